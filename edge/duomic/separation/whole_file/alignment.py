"""Putting the sources in the same order in every band, by where their sound comes from.

EM ties the bins together through the source models, but can settle with two sources swapped over a whole
range of frequencies. Their delays between the microphones show it.
"""

from itertools import combinations

import numpy as np
import scipy.fft

from duomic.dsp import stft

WIDTH = 32  # bins that are swapped together
MIN_SWAP_GAIN = 0.1  # of summed cosines: a swap that gains less is not made
TRUSTED = 0.25  # mean cosine below which no single delay describes the sources
_STEPS = 4  # delays tried for each sample


def align(mixing: np.ndarray, sources: int) -> np.ndarray:
    """(L, K) new order of the columns of (L, L, K) `mixing`; only the first `sources` move."""
    count, _, bins = mixing.shape
    phases = mixing[1:, :sources] * mixing[0, :sources].conj()  # (microphone, source, K)
    phases /= np.abs(phases) + np.float32(1e-30)
    order = np.repeat(np.arange(count)[:, None], bins, axis=1)
    starts, size = np.arange(0, bins - 1, WIDTH), _STEPS * stft.SIZE
    widths = np.diff(starts, append=bins)
    for _ in range(2):
        ordered = np.take_along_axis(phases, order[None, :sources], axis=1)
        lags = scipy.fft.irfft(ordered, size)
        if lags.max(axis=2).mean() * size / (2 * bins) < TRUSTED:
            break
        turns = (lags.argmax(axis=2)[..., None] * np.arange(bins) % size).astype(np.float32) * np.float32(
            2 * np.pi / size
        )
        cosines, sines = np.cos(turns), np.sin(turns)
        agreement = sum(
            cosines[j, :, None] * ordered[j].real - sines[j, :, None] * ordered[j].imag
            for j in range(count - 1)
        )  # (place, source now there, K)
        match = np.add.reduceat(agreement, starts, axis=2) / (widths * (count - 1))
        before = order.copy()
        for i, j in combinations(range(sources), 2):
            swap = match[i, j] + match[j, i] - match[i, i] - match[j, j] > MIN_SWAP_GAIN
            match[:, [i, j]] = np.where(swap, match[:, [j, i]], match[:, [i, j]])
            order[[i, j]] = np.where(np.repeat(swap, widths), order[[j, i]], order[[i, j]])
        if np.array_equal(order, before):
            break
    return order
