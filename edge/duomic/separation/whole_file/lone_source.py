"""Recognising a lone talker in two outputs, and putting the talker back together.

EM always finds as many sources as microphones. Given one talker, it makes the others from the talker's
reverberation, movements and frequency ranges. Powers are (N, M, K), and band powers (N, M, B).
The thresholds were chosen on simulated rooms.
"""

from enum import Enum, auto

import numpy as np
from scipy.ndimage import uniform_filter1d

from duomic.separation.whole_file.voice import BAND_BINS, band_powers

PROBE_BINS = 513  # up to 2 kHz: above that, a turn of the head looks like a second source
_BANDS = slice(2, 32)
_BINS = slice(_BANDS.start * BAND_BINS, _BANDS.stop * BAND_BINS)
# The share of the mixture that a second source dominates in its best `_WINDOW_FRAMES`. A probe asks for more:
# a faint source that it misses is still separated, with two microphones.
SHARE, PROBE_SHARE = 0.015, 0.03
_WINDOW_FRAMES = 10
_HANDOVER_FRAMES = 8  # 0.5 s of sound, in which a walking talker cannot pass from one output to the other
_PAUSE = 0.1  # of the mean level over the noise floor
_MIN_CORRELATION = 0.4  # of a log envelope with the talker's


class Scene(Enum):
    """What a pair of outputs holds."""

    STILL_TALKER = auto()
    MOVING_TALKER = auto()
    SEVERAL_SOURCES = auto()


def classify(power: np.ndarray, bands: np.ndarray, least_share: float = SHARE) -> Scene:
    """Judge two outputs. Steady noise does not count as a source."""
    bands = bands[:, :, _BANDS]
    mixture = bands.sum(axis=0)
    noise_share = np.mean(_floor(mixture) / mixture.mean(axis=0))
    if _weaker_share(bands) < least_share * max(1 - 5 * noise_share, 0.1):  # noise hides a second source
        return Scene.STILL_TALKER
    abruptness = _abruptness(bands)
    if abruptness < 0.5 and abruptness < np.exp(5 * (_harmonic_similarity(power) - 0.58)):
        return Scene.MOVING_TALKER
    return Scene.SEVERAL_SOURCES


def parts(bands: np.ndarray, talker: int, scene: Scene) -> np.ndarray:
    """(N, B): whether each band of each output is mostly the talker's, and not steady or independent."""
    bands = np.abs(uniform_filter1d(bands / bands.mean(axis=1, keepdims=True), 3))
    modulated = _floor(bands)[:, 0] < 0.4
    if scene is Scene.MOVING_TALKER:  # the outputs hold different stretches, so their envelopes differ
        return modulated
    envelopes = _standardised(np.log(bands + 0.03))
    overall = _standardised(envelopes[talker, :, _BANDS].mean(axis=1, keepdims=True))
    correlation = np.maximum((envelopes * envelopes[talker]).mean(axis=1), (envelopes * overall).mean(axis=1))
    return modulated & (correlation > _MIN_CORRELATION)


def _weaker_share(bands: np.ndarray) -> float:
    """The most of the mixture that the weaker output holds over its floor and well over the stronger."""
    mixture = bands.sum(axis=0)
    stronger = np.where(bands[0].std(axis=0) > bands[1].std(axis=0), bands[0], bands[1])
    weaker = mixture - stronger
    excess = np.maximum(weaker - 2 * _floor(weaker) - 3 * _with_reverberation(stronger), 0)
    share = np.mean(excess / (mixture + 0.03 * mixture.mean(axis=0)), axis=1)
    return float(uniform_filter1d(share, _WINDOW_FRAMES, mode="constant").max())


def _abruptness(bands: np.ndarray) -> float:
    """From 0 to 1: how nearly both outputs reach their peak dominance in one window, pauses left out.

    Two sources overlap or take over from each other at once. A moving talker fades between the outputs.
    """
    mixture, rise = bands.sum(axis=0), np.maximum(bands - 2 * _floor(bands), 0)
    mean = mixture.mean(axis=0)
    excess = np.maximum(rise - 4 * _with_reverberation(bands[::-1]), 0)
    level = np.mean(rise.sum(axis=0) / mean, axis=1)
    dominance = np.mean(excess / (mixture + 0.1 * mean), axis=2)[:, level >= _PAUSE * level.mean()]
    dominance = np.abs(uniform_filter1d(dominance, _HANDOVER_FRAMES, mode="constant")) + 1e-6
    return float(np.sqrt(dominance.prod(axis=0).max() / dominance.max(axis=1).prod()))


def _harmonic_similarity(power: np.ndarray) -> float:
    """From -1 to 1: how far both outputs have the same harmonics, equally strong, in the same frames."""
    cells = band_powers(power[:, :, _BINS], 4)  # 16 Hz
    ripple = np.sqrt(np.maximum(cells - _floor(cells[:, ::3]), 0) / cells.sum(axis=0).mean(axis=0))
    ripple = ripple.reshape(2, -1, 12)
    ripple -= ripple.mean(axis=2, keepdims=True)
    return float(2 * np.vdot(*ripple) / (np.vdot(ripple, ripple) + 1e-9))


def _floor(x: np.ndarray) -> np.ndarray:
    """The tenth percentile over the frames of (..., M, B), as (..., 1, B)."""
    return np.sort(x, axis=-2)[..., x.shape[-2] // 10, None, :]


def _with_reverberation(bands: np.ndarray) -> np.ndarray:
    out = bands.copy()
    out[..., 2:, :] += 0.3 * bands[..., :-2, :]
    return out


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=-2, keepdims=True)) / (x.std(axis=-2, keepdims=True) + 1e-6)
