"""Cancelling mains hum and periodic ticks: a harmonic series of steady spectral lines.

Left in, they are one more source, and the unmixing spends a null on them that a talker or a TV needs.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.fft
from scipy.special import ndtr

from duomic import RATE
from duomic.dsp import stft

CHUNK_SECONDS = 16  # the series is found afresh in each, so that it may drift
MIN_SECONDS = 4  # in less, a held note looks like a line
MAINS_HZ, MAINS_DEVIATION_HZ = (50, 60), 0.2
TICKS_HZ = (1.9, 130)
_PROMINENCE = 8  # of a line's power over the median nearby, in both halves of a chunk
_NEARBY_BINS = 31
# A series must have lines at this many of so many successive harmonics. Sequenced music has sparser ones.
_MAINS_DENSITY, _TICKS_DENSITY = (6, 24), (45, 50)
_TRACKING_SECONDS, _TRACKING_PERIODS = 1.0, 16  # least deviation of the window that averages each line


class HumCanceller:
    def __init__(self, rate: int) -> None:
        self.rate = rate
        self.found = False  # in any chunk so far

    def split(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """For each chunk of a stream of (n, L) blocks: the sound without its hum, and the hum if any."""
        for chunk in _chunks(blocks, CHUNK_SECONDS * self.rate):
            long_enough = len(chunk) >= MIN_SECONDS * self.rate
            if long_enough and (series := _series(*_lines(chunk[:, 0], self.rate))):
                self.found, hum = True, _comb_filter(chunk, self.rate, *series)
                yield chunk - hum, hum
            else:
                yield chunk, None


def _lines(sound: np.ndarray, rate: int) -> tuple[np.ndarray, float]:
    """The frequencies of the spectral peaks that both halves of (n,) sound share, and the resolution."""
    size = len(sound) // 2048 * 1024
    halves = np.stack([sound[:size], sound[-size:]])
    halves *= np.sin(np.linspace(0, np.pi, size, dtype=np.float32))
    bins = RATE // 2 * size // rate // _NEARBY_BINS * _NEARBY_BINS
    power = stft.power(scipy.fft.rfft(halves, overwrite_x=True)[:, :bins])
    nearby = power.reshape(2, -1, _NEARBY_BINS)
    median = np.sort(nearby)[:, :, _NEARBY_BINS // 2, None]
    peaks = np.flatnonzero((nearby > _PROMINENCE * median).all(axis=0).ravel()[1:-1]) + 1
    left, centre, right = (power[:, peaks + step].sum(axis=0) for step in (-1, 0, 1))
    centroids = peaks + (right - left) / (left + centre + right)
    return centroids[(centre > left) & (centre >= right)] * rate / size, rate / size


def _series(lines: np.ndarray, resolution: float) -> tuple[float, int] | None:
    """The fundamental in Hz and the highest harmonic of a series among the lines, if there is one."""
    if len(lines) < _MAINS_DENSITY[0]:
        return None
    candidates = [(float(hertz), MAINS_DEVIATION_HZ, _MAINS_DENSITY) for hertz in MAINS_HZ]
    gaps = np.sort(np.diff(lines))
    gaps = gaps[(gaps > TICKS_HZ[0]) & (gaps < TICKS_HZ[1])]
    if len(gaps) >= _TICKS_DENSITY[0]:  # the commonest gap between lines is the rate of any ticks
        alike = np.searchsorted(gaps, gaps + resolution) - np.arange(len(gaps))
        gap = gaps[alike.argmax() :][: alike.max()].mean()
        candidates.insert(0, (gap, resolution / 2 / np.sqrt(alike.max()), _TICKS_DENSITY))
    for nominal, deviation, (least, span) in candidates:
        trials = nominal + np.linspace(-deviation, deviation, 401)
        errors = lines[:100] - np.rint(lines[:100] / trials[:, None]) * trials[:, None]
        fundamental = trials[np.minimum(np.abs(errors), 2 * resolution).sum(axis=1).argmin()]
        for tolerance in (2 * resolution, resolution / 2):
            numbers = np.maximum(np.rint(lines / fundamental), 1)
            member = np.abs(lines - numbers * fundamental) < tolerance
            if len(numbers := numbers[member]) < least:
                break
            fundamental = numbers @ lines[member] / (numbers @ numbers)
        else:
            if (numbers[least - 1 :] - numbers[: 1 - least] < span).any():
                return float(fundamental), int(numbers[-1])
    return None


def _comb_filter(chunk: np.ndarray, rate: int, fundamental: float, harmonics: int) -> np.ndarray:
    """A narrow Gaussian band-pass filter at each harmonic, corrected for the edges of the (n, L) chunk."""
    seconds = max(_TRACKING_SECONDS, _TRACKING_PERIODS / fundamental)
    size = scipy.fft.next_fast_len(len(chunk) + int(4 * seconds * rate), real=True)
    hertz = scipy.fft.rfftfreq(size, 1 / rate)
    offset = hertz - fundamental * np.clip(np.rint(hertz / fundamental), 1, harmonics)
    response = np.exp(-0.5 * np.minimum((2 * np.pi * seconds * offset) ** 2, 60), dtype=np.float32)
    spectrum = scipy.fft.rfft(chunk.T - chunk.mean(axis=0)[:, None], size)
    time = np.arange(len(chunk), dtype=np.float32) / np.float32(seconds * rate)
    inside = ndtr(time) + ndtr(time[::-1]) - 1  # share of the filter's window that lies in the chunk
    return (scipy.fft.irfft(spectrum * response, size)[:, : len(chunk)] / inside).T


def _chunks(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Recut a stream into chunks of `size` samples. The last has up to half as many more, or fewer."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count >= size * 3 // 2:
            joined = np.concatenate(held) if len(held) > 1 else held[0]
            yield joined[:size]
            held, count = [joined[size:]], count - size
    yield np.concatenate(held)
