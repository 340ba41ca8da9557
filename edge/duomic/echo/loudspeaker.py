"""What the loudspeaker does to the far end before the room does: a Hammerstein model with a varying gain.

    u = g (x + c1 (clip(x, peak / 3) - x) + c2 (clip(x, peak / 7) - x) + c3 |x|)

A limiter, a compressor or a volume knob moves g within milliseconds. A linear filter cannot follow that, and
takes the error for near-end speech. So a small Kalman filter fits g and c to each block before W is updated.
It also learns how fast g moves, so with a linear loudspeaker the model stays at rest.
"""

from typing import Any

import numpy as np
from rocket_fft import c2r, r2c

from duomic.echo.state import (
    BINS,
    BLOCK,
    INDEPENDENCE,
    JUMP,
    LAST_AXIS,
    LEAKAGE,
    PARTITIONS,
    PEAK_TAP,
    TERMS,
    held,
    power,
)
from duomic.kernels.jit import f32, inlined, kernel

GAINS = (0.1, 10.0)  # the least and most
GAIN_RETURN = 0.001  # towards 1 in a block, which fixes the scale that g and W share
GAIN_VARIANCES = (1e-6, 0.1)  # the least and most
DISTORTION_PRIOR, DISTORTION_NOISE = 0.3, 1e-6  # variance of each c at the start, and added in a block
_LONGEST_GAP = 64  # blocks without a fit over which the gain's uncertainty grows
# A change of gain spreads over the samples whose echo peaks in this block.
_RAMP = np.clip((np.arange(2 * BLOCK) - (BLOCK - PEAK_TAP)) / BLOCK, 0, 1).astype(f32)


@inlined
def gain_uncertainty(s: Any) -> f32:
    """The variance of the gain's relative error, which grows from the latest fit."""
    return f32(min(0.5 * min(s.count - s.fitted + 1, _LONGEST_GAP) * s.gain_variance, 1))


@kernel
def drive(s: Any) -> None:
    """From `far` to `terms` and the newest block of `driven`."""
    peak = s.peak
    for i in range(BLOCK):
        peak = max(peak, abs(s.far[0, BLOCK + i]))
    s.peak, high, low = peak, peak / f32(3), peak / f32(7)
    gain = s.gain
    c1, c2, c3 = f32(s.distortion[1]), f32(s.distortion[2]), f32(s.distortion[3])
    for i in range(2 * BLOCK):
        x = s.far[0, i]
        s.terms[1, i], s.terms[2, i] = (
            gain * (min(max(x, -high), high) - x),
            gain * (min(max(x, -low), low) - x),
        )
        s.terms[3, i] = gain * abs(x)
        s.terms[0, i] = gain * x + c1 * s.terms[1, i] + c2 * s.terms[2, i] + c3 * s.terms[3, i]
    for i in range(2 * BLOCK):
        s.driven[0, i], s.driven[1, i] = s.driven[0, BLOCK + i], s.driven[1, BLOCK + i]
    for i in range(BLOCK, 2 * BLOCK):
        s.driven[0, BLOCK + i], s.driven[1, BLOCK + i] = s.terms[0, i], gain * s.far[1, i]
    for i in range(2 * BLOCK):
        s.terms[0, i] *= _RAMP[i]


@kernel
def fit(s: Any, near: np.ndarray) -> None:
    """Update g and c from this block's error, and correct `near` (BLOCK, 2), E, Y and X to match."""
    # Each term's echo in this block, through the first partition: rows 2 * term + microphone.
    r2c(s.terms[:], s.term_bins[:], LAST_AXIS, True, f32(1), 1)
    w = s.weights[0, 0]
    for row in range(2 * TERMS):
        re, im, term, out = w[2 * (row % 2)], w[2 * (row % 2) + 1], s.term_bins[row // 2], s.bins[row]
        for k in range(BINS):
            out[k] = complex(re[k], im[k]) * term[k]
    c2r(s.bins[:], s.frames[:], LAST_AXIS, False, f32(0.5 / BLOCK), 1)
    for row in range(2 * TERMS):
        for i in range(BLOCK):
            s.frames[row, i] = 0
    r2c(s.frames[:], s.bins[:], LAST_AXIS, True, f32(1), 1)

    step = _solve(s)
    x = s.spectra[0, s.count % PARTITIONS]
    for term in range(TERMS):
        a = f32(step[term])
        for i in range(2 * BLOCK):
            s.driven[0, BLOCK + i] += a * s.terms[term, i]
        for k in range(BINS):
            x[0, k] += a * s.term_bins[term, k].real
            x[1, k] += a * s.term_bins[term, k].imag
        for mic in range(2):
            for i in range(BLOCK):
                near[i, mic] -= a * s.frames[2 * term + mic, BLOCK + i]
            for k in range(BINS):
                echo = complex(a * s.bins[2 * term + mic, k].real, a * s.bins[2 * term + mic, k].imag)
                s.block[mic, k] -= echo
                s.block[2 + mic, k] += echo
    for k in range(BINS):
        before, x[2, k] = x[2, k], x[0, k] * x[0, k] + x[1, k] * x[1, k]
        s.smeared[k] += s.variances[0, 0, k] * max(x[2, k] - before, f32(0))


@kernel
def _solve(s: Any) -> np.ndarray:
    """The Kalman update of g and c, from E and the terms' echoes in `bins`. Returns the (TERMS,) step."""
    weight, floor = np.empty(BINS, f32), f32(0)
    for k in range(BINS):
        weight[k] = held(s.noise[k], f32(0.5) * (power(s.block[0, k]) + power(s.block[1, k])))
        floor += f32(LEAKAGE / BINS) * weight[k]
    for k in range(BINS):
        weight[k] = f32(INDEPENDENCE) / (f32(0.5) * s.smeared[k] + weight[k] + floor)
    information, score = np.empty((TERMS, TERMS)), np.empty(TERMS)
    for i in range(TERMS):
        score[i] = _inner(s.bins[2 * i :], s.block[:], weight)
        for j in range(i + 1):
            information[i, j] = information[j, i] = _inner(s.bins[2 * i :], s.bins[2 * j :], weight)

    covariance = s.covariance
    for i in range(TERMS):
        covariance[i, i] = min(covariance[i, i] + DISTORTION_NOISE, max(covariance[i, i], DISTORTION_PRIOR))
        covariance[0, i] = covariance[i, 0] = 0
    elapsed, s.fitted = min(s.count - s.fitted, _LONGEST_GAP), s.count  # blocks
    jump = (score[0] ** 2 / (information[0, 0] + 1e-9) - JUMP) / (information[0, 0] + 1e-9)
    covariance[0, 0] = min(max(elapsed * s.gain_variance, jump), 1.0)
    # P becomes (I + P J)^-1 P, by Gauss-Jordan elimination.
    system = np.eye(TERMS)
    for i in range(TERMS):
        for j in range(TERMS):
            for m in range(TERMS):
                system[i, j] += covariance[i, m] * information[m, j]
    for i in range(TERMS):
        pivot = system[i, i]
        for m in range(TERMS):
            system[i, m] /= pivot
            covariance[i, m] /= pivot
        for j in range(TERMS):
            factor = system[j, i] * (j != i)
            for m in range(TERMS):
                system[j, m] -= factor * system[i, m]
                covariance[j, m] -= factor * covariance[i, m]
    step = np.zeros(TERMS)
    for i in range(TERMS):
        for j in range(TERMS):
            step[i] += covariance[i, j] * score[j]
        s.distortion[i] += step[i]

    gain = s.gain * (1 + min(max(step[0], -0.6), 3))
    gain = min(max(gain + GAIN_RETURN * (1 - gain), GAINS[0]), GAINS[1])
    step[0], s.gain = gain / s.gain - 1, gain
    # An EM step on the gain's variance, biased low so that it falls when there is no evidence.
    variance = 0.9 * s.gain_variance + 0.095 * (step[0] ** 2 + covariance[0, 0]) / elapsed
    s.gain_variance = min(max(variance, GAIN_VARIANCES[0]), GAIN_VARIANCES[1])
    return step


@inlined
def _inner(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> f32:
    """The real, weighted inner product of the first two rows of each."""
    total = f32(0)
    for mic in range(2):
        for k in range(BINS):
            total += weight[k] * (a[mic, k].real * b[mic, k].real + a[mic, k].imag * b[mic, k].imag)
    return total
