"""Removing the background's late reverberation from both microphones, ahead of the M-step.

The closed form cancels only what reaches the microphones within its window. This is weighted prediction
error (Nakatani et al., 2010) with the post-filter's background as the regressor, so it leaves the voice
as it is, and does nothing where there is no background. Each frame is predicted from frames that ended
before it began, which adds no delay.
"""

import math

import numpy as np
from rocket_fft import c2r, r2c

from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import LANES
from duomic.separation.layout import FRAME, TINY
from duomic.separation.live.buffers import LATE_BINS, REGRESSORS, ROW, State
from duomic.separation.live.em import power
from duomic.separation.live.framing import BAND_OF_SHORT_BIN, HOP, SHORT, SHORT_BINS, SINE_WINDOW

_FORGETTING = 1 / 320  # for each hop of background: 10 s
_VOICE_PENALTY = 10.0  # a bin that holds the voice counts this many times less
_POWER_FLOOR = 1e-3  # of the band's long-term power in the long frame
_LOADING, _PRIOR_HOPS = 1e-3, 6.0  # diagonal loading: relative, and absolute
_NEWEST = REGRESSORS + 2  # rows of `past`, oldest first: the regressors, the frame before, and this frame
_AXIS_1 = np.array([1])


@kernel
def subtract_late(s: State) -> None:
    """From the newest hop of the history."""
    for row in range(2):
        for i in range(HOP):
            s.reverberant[row, i] = s.reverberant[row, HOP + i]
            s.reverberant[row, HOP + i] = s.history[row, FRAME - HOP + i]
            s.history[row, FRAME - HOP + i] -= s.late[row, i]


@inlined
def _scaled(z: np.complex64, factor: f32) -> complex:
    return complex(z.real * factor, z.imag * factor)


@kernel
def _accumulate(s: State) -> None:
    """Add this frame to the upper triangle of the normal equations, and its background to `past`."""
    past, share, weight = s.past, s.late_weights[0], s.late_weights[1]
    for k in range(LATE_BINS):
        y1, y2 = s.short_spectra[0, k], s.short_spectra[1, k]
        past[_NEWEST, k], past[_NEWEST + 1, k] = y1, y2
        share[k] = math.sqrt(min(s.removed_power[k] / (s.rows[ROW.first, k] + f32(TINY)), f32(1)))
        penalty = f32(1) + f32(_VOICE_PENALTY) * (f32(1) - share[k]) * (f32(1) - share[k])
        floor = f32(_POWER_FLOOR) * s.band_power[0, BAND_OF_SHORT_BIN[k]] + f32(TINY)
        weight[k] = f32(1) / (f32(0.5) * (power(y1) + power(y2)) * penalty + floor)
    for i in range(REGRESSORS):
        for j in range(i, REGRESSORS + 2):
            entry, left, right = s.normal[i, j], past[i], past[j + 2 * (j >= REGRESSORS)]
            for k in range(LATE_BINS):
                kept = _scaled(entry[k], f32(1) - f32(_FORGETTING) * share[k])
                entry[k] = kept + _scaled(left[k].conjugate() * right[k], weight[k])
    for row in range(_NEWEST, _NEWEST + 2):
        for k in range(LATE_BINS):
            past[row, k] = _scaled(past[row, k], share[k])


@kernel
def _solve(s: State, start: int) -> None:
    """The predictor of LANES bins, by Gaussian elimination. The last two columns are the microphones."""
    m = s.elimination
    for i in range(REGRESSORS):
        for j in range(i, REGRESSORS + 2):
            for k in range(LANES):
                m[i, j, k] = s.normal[i, j, start + k]
        for k in range(LANES):
            m[i, i, k] = complex(m[i, i, k].real * f32(1 + _LOADING) + f32(_PRIOR_HOPS), f32(0))
        for above in range(i):
            for j in range(i, REGRESSORS + 2):
                for k in range(LANES):
                    factor = _scaled(m[above, i, k].conjugate(), f32(1) / m[above, above, k].real)
                    m[i, j, k] -= factor * m[above, j, k]
    for i in range(REGRESSORS - 1, -1, -1):
        for j in range(REGRESSORS, REGRESSORS + 2):
            for below in range(i + 1, REGRESSORS):
                for k in range(LANES):
                    m[i, j, k] -= m[i, below, k] * m[below, j, k]
            for k in range(LANES):
                m[i, j, k] = _scaled(m[i, j, k], f32(1) / m[i, i, k].real)
                s.predictor[j - REGRESSORS, i, start + k] = m[i, j, k]


@kernel
def predict_late(s: State) -> None:
    """After the post-filter: learn from this hop, and fill `late` for the next."""
    for row in range(2):
        for i in range(SHORT):
            s.shorts[row, i] = s.reverberant[row, i] * SINE_WINDOW[i]
    r2c(s.shorts[:], s.short_spectra[:], _AXIS_1, True, f32(1), 1)
    _accumulate(s)
    s.solved_bin = (s.solved_bin + LANES) % LATE_BINS  # each bin is solved twice a second
    _solve(s, s.solved_bin)
    for row in range(2):
        for k in range(SHORT_BINS + 1):
            s.short_spectra[row, k] = 0
        for i in range(REGRESSORS):
            for k in range(LATE_BINS):
                s.short_spectra[row, k] += s.predictor[row, i, k] * s.past[i + 4, k]  # two frames ahead
    for row in range(_NEWEST):
        for k in range(LATE_BINS):
            s.past[row, k] = s.past[row + 2, k]
    c2r(s.short_spectra[:], s.shorts[:], _AXIS_1, False, f32(1 / SHORT), 1)
    for row in range(2):
        for i in range(HOP):
            s.late[row, i] = s.late[row, HOP + i] + s.shorts[row, i] * SINE_WINDOW[i]
            s.late[row, HOP + i] = s.shorts[row, HOP + i] * SINE_WINDOW[HOP + i]
