"""A mixture's E-step on one frame, for the live path."""

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import exp, log

SHARPNESS = 50.0  # independent bins in a frame, in effect; all 2049 would make every posterior one-hot


@kernel
def explain(
    power: np.ndarray, precision: np.ndarray, variance: np.ndarray, work: np.ndarray, expected: np.ndarray
) -> f32:
    """Fill `expected` (K,) with the variance that the model gives `power` (K,), at the frame's own level.

    precision, variance: (S, K), a Mixture's. work: (2, S). Returns the best state's log-likelihood per bin,
    less that of the frame's own spectrum: at most 0, and -0.58 for a true model of Gaussian noise.
    """
    states, bins = precision.shape
    own, least = f32(0), f32(np.inf)
    for k in range(bins):
        own += log(power[k] + f32(1e-20))
        expected[k] = f32(0)
    for s in range(states):
        total = f32(0)
        for k in range(bins):
            total += power[k] * precision[s, k]
        work[0, s] = total / f32(bins) + f32(1e-20)
        least = min(least, work[0, s])
    total = f32(0)
    for s in range(states):
        work[1, s] = exp(f32(SHARPNESS) * log(least / work[0, s]))
        total += work[1, s]
    for s in range(states):
        if work[1, s] > f32(1e-2):
            level = work[0, s] * work[1, s] / total
            for k in range(bins):
                expected[k] += level * variance[s, k]
    return own / f32(bins) - log(least)
