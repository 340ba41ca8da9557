"""Putting a lone talker back together.

EM always finds as many sources as microphones. Given one talker, it makes the others from the talker's
reverberation, head movements and frequency ranges. All arrays of band powers are (N, M, B).
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

PROBE_BINS = 513  # up to 2 kHz: above that, a turn of the head looks like a second source
_BANDS = slice(2, 32)
_SECOND_SOURCE = 0.03  # share of the mixture that a second source dominates in its best `_WINDOW_FRAMES`
_WINDOW_FRAMES = 10
_MIN_CORRELATION = 0.4  # of a log envelope with the talker's


def is_alone(bands: np.ndarray) -> bool:
    """Whether two outputs hold one source and steady noise: the weaker never rises well over the stronger."""
    bands = bands[:, :, _BANDS]
    mixture = bands.sum(axis=0)
    stronger = np.where(bands[0].std(axis=0) > bands[1].std(axis=0), bands[0], bands[1])
    weaker = mixture - stronger
    stronger[2:] += 0.3 * stronger[:-2]  # its reverberation
    excess = np.maximum(weaker - 2 * np.quantile(weaker, 0.1, axis=0) - 3 * stronger, 0)
    share = np.mean(excess / (mixture + 0.03 * mixture.mean(axis=0)), axis=1)
    return bool(uniform_filter1d(share, _WINDOW_FRAMES, mode="constant").max() < _SECOND_SOURCE)


def parts(bands: np.ndarray, talker: int) -> np.ndarray:
    """(N, B): whether each band of each output is mostly the talker's, and not steady or independent."""
    bands = np.abs(uniform_filter1d(bands / bands.mean(axis=1, keepdims=True), 3))
    modulated = np.quantile(bands, 0.1, axis=1) < 0.4
    envelopes = _standardised(np.log(bands + 0.03))
    overall = _standardised(envelopes[talker, :, _BANDS].mean(axis=1, keepdims=True))
    correlation = np.maximum((envelopes * envelopes[talker]).mean(axis=1), (envelopes * overall).mean(axis=1))
    return modulated & (correlation > _MIN_CORRELATION)


def _standardised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=-2, keepdims=True)) / (x.std(axis=-2, keepdims=True) + 1e-6)
