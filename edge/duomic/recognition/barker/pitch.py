"""Pitch from the correlogram: up to two candidates in a frame, linked into tracks."""

from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.recognition.model import CHANNELS, HOP
from duomic.recognition.ratemap import CENTRES_HZ

# The correlogram runs at half the sample rate; periods are in its samples.
_HOP, _WINDOW = HOP // 2, 240
MIN_LAG, MAX_LAG = 20, 118  # 400 and 68 Hz
PERIODIC = 0.55  # the correlation at which a cell follows a period
_RESOLVED_CHANNELS = int(
    np.searchsorted(CENTRES_HZ, 1100)
)  # higher channels carry the pitch in their envelope
_GLIDE = 0.08  # the most that a period changes from one frame to the next, as a fraction
_CROSSING = 0.04  # two tracks this close could swap, so both end
_MIN_FRAMES = 3


class Track(NamedTuple):
    start: int  # frame
    periods: list[int]


def correlogram(waves: np.ndarray) -> np.ndarray:
    """Normalised autocorrelation, (frames, MAX_LAG + 2, CHANNELS), of the filter outputs, (n, CHANNELS)."""
    frames = len(waves) // HOP
    lead = (_WINDOW + MAX_LAG - _HOP) // 2
    signal = np.zeros((frames * _HOP + _WINDOW + 2 * MAX_LAG, CHANNELS), f32)
    _hair_cells(waves, signal[lead:])
    return _correlate(signal, frames)


@kernel
def _hair_cells(waves: np.ndarray, out: np.ndarray) -> None:
    """Low channels keep their waveform. High ones are rectified, and filtered to about 60-800 Hz."""
    once, twice, mean = np.zeros(CHANNELS, f32), np.zeros(CHANNELS, f32), np.zeros(CHANNELS, f32)
    for n in range(len(waves)):
        for c in range(CHANNELS):
            once[c] += f32(0.25) * (abs(waves[n, c]) - once[c])
            twice[c] += f32(0.25) * (once[c] - twice[c])
            mean[c] += f32(0.025) * (twice[c] - mean[c])
            out[n // 2, c] = (waves[n, c] if c < _RESOLVED_CHANNELS else twice[c] - mean[c]) + f32(1e-12)


@kernel
def _correlate(signal: np.ndarray, frames: int) -> np.ndarray:
    """A window is three hops, so each hop's products are summed once and used three times."""
    lags, parts = MAX_LAG + 2, _WINDOW // _HOP
    energy = np.zeros((len(signal) + 1, CHANNELS))
    for n in range(len(signal)):
        for c in range(CHANNELS):
            energy[n + 1, c] = energy[n, c] + signal[n, c] * signal[n, c]
    flat, products = signal.reshape(-1), np.empty(_HOP * CHANNELS, f32)
    out = np.zeros((frames + parts - 1, lags, CHANNELS), f32)
    for t in range(len(out)):
        for lag in range(MIN_LAG - 1, lags):
            at = (t * _HOP + (lags - lag) // 2) * CHANNELS  # centred, whatever the lag
            early, late, total = flat[at:], flat[at + lag * CHANNELS :], out[t, lag]
            for i in range(len(products)):
                products[i] = early[i] * late[i]
            for n in range(_HOP):
                for c in range(CHANNELS):
                    total[c] += products[n * CHANNELS + c]
    for t in range(frames):
        for lag in range(MIN_LAG - 1, lags):
            a = t * _HOP + (lags - lag) // 2
            for c in range(CHANNELS):
                both = (
                    energy[a + _WINDOW, c] - energy[a, c] + energy[a + lag + _WINDOW, c] - energy[a + lag, c]
                )
                total_product = out[t, lag, c] + out[t + 1, lag, c] + out[t + 2, lag, c]
                out[t, lag, c] = f32(2) * total_product / (f32(both) + f32(1e-20))
    return out[:frames]


def candidates(correlations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(frames, 2) periods, or 0. The first best fits all the cells; the second, those that it leaves.

    `weights`, (frames, CHANNELS), say how much each cell matters.
    """
    frames, periods = np.arange(len(weights)), np.zeros((len(weights), 2), int)
    # Multiples of a period fit as well as it does, so longer lags are penalised.
    preference = 1 - 0.12 * np.arange(correlations.shape[1], dtype=f32) / MAX_LAG
    squared = np.maximum(correlations, 0)
    squared *= squared
    least = 0.08 * weights.sum(axis=1)
    for rank in range(2):
        summary = (squared @ weights[..., None])[..., 0]
        peaks = (summary[:, 1:-1] > summary[:, :-2]) & (summary[:, 1:-1] >= summary[:, 2:])
        best = MIN_LAG + ((summary * preference)[:, 1:-1] * peaks)[:, MIN_LAG - 1 :].argmax(axis=1)
        explained = agreement(correlations, frames, best) > PERIODIC
        found = ((weights * explained).sum(axis=1) > least) & ((explained & (weights > 0)).sum(axis=1) >= 3)
        periods[:, rank] = best * found
        weights = weights * ~explained * found[:, None]
    return periods


def agreement(correlations: np.ndarray, frames: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """How well each cell of each frame follows that frame's period: (frames, CHANNELS)."""
    before, at, after = (correlations[frames, periods + step] for step in (-1, 0, 1))
    # A true period lies between samples: take the top of a parabola, at most half a sample away.
    bend, tilt = np.minimum(before + after - 2 * at, -1e-6), (after - before) / 2
    shift = np.clip(-tilt / bend, -0.5, 0.5)
    return at + shift * tilt + shift**2 * np.where(bend < -1e-6, bend, 0) / 2


def tracks(periods: np.ndarray) -> list[Track]:
    """Link candidates that glide. A track breaks at a gap, a jump or a crossing."""
    found: list[Track] = []
    live: list[Track] = []
    for t, frame in enumerate(periods.tolist()):
        if len(live) == 2 and _distance(live[0].periods[-1], live[1].periods[-1]) < _CROSSING:
            live = []
        waiting, live = live, []
        for period in filter(None, frame):
            track = min(waiting, key=lambda track: _distance(track.periods[-1], period), default=None)
            if track and _distance(track.periods[-1], period) < _GLIDE:
                waiting.remove(track)
            else:
                found.append(track := Track(t, []))
            track.periods.append(period)
            live.append(track)
    return [track for track in found if len(track.periods) >= _MIN_FRAMES]


def _distance(a: int, b: int) -> float:
    return abs(a - b) / max(a, b)
