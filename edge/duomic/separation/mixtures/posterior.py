"""A mixture's E-step on one frame, for the live path."""

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import exp, log

EFFECTIVE_BINS = 50.0  # independent bins in a frame, in effect; all 2049 would make every posterior one-hot


@kernel
def expected_variance(
    power: np.ndarray, precision: np.ndarray, variance: np.ndarray, work: np.ndarray, expected: np.ndarray
) -> f32:
    """Fill `expected` (K,) with the variance that the model gives `power` (K,), at the frame's own level.

    precision, variance: (S, K), a Mixture's. work: (2, S). Returns the best state's log-likelihood per bin,
    less that of the frame's own spectrum: at most 0, and -0.58 for a true model of Gaussian noise.
    """
    states, bins = precision.shape
    levels, weights = work[0], work[1]  # of each state
    log_power, least = f32(0), f32(np.inf)
    for k in range(bins):
        log_power += log(power[k] + f32(1e-20))
        expected[k] = f32(0)
    for s in range(states):
        total = f32(0)
        for k in range(bins):
            total += power[k] * precision[s, k]
        levels[s] = total / f32(bins) + f32(1e-20)
        least = min(least, levels[s])
    total = f32(0)
    for s in range(states):
        weights[s] = exp(f32(EFFECTIVE_BINS) * log(least / levels[s]))
        total += weights[s]
    for s in range(states):
        if weights[s] > f32(1e-2):
            level = levels[s] * weights[s] / total
            for k in range(bins):
                expected[k] += level * variance[s, k]
    return log_power / f32(bins) - log(least)
