"""One EM step on the newest block: the source model's E-step, equation 11 with forgetting, the closed form.

`s` is the record of `state.py`. Loops run cell by cell, as a cell's 16 bins share their band's controls.
"""

from typing import Any

import numpy as np

from duomic.kernels.jit import f32, inlined, ir_inlined, kernel
from duomic.kernels.simd import LANES, log, sigmoid
from duomic.separation import layout
from duomic.separation.band_network import Network, infer, ratio
from duomic.separation.closed_form import closed_form, unit_trace
from duomic.separation.layout import BAND_EDGES, BANDS, DIFFUSE, LOG_SCALE, SPREAD, TINY

Matrix = tuple[f32, f32, f32, f32]  # alpha, gamma, Re beta, Im beta
_RAW, _MEANS = 12, 28  # band means that need more arithmetic before they are features; all band means


@inlined
def power(z: np.complex64) -> f32:
    return z.real * z.real + z.imag * z.imag


@inlined
def estimate(s: Any, k: int) -> np.complex64:
    """Equation 1: the voice in bin k, as the first microphone hears it."""
    p = s.projector
    return complex(p[0, k], p[1, k]) * s.spectra[0, k] + complex(p[2, k], p[3, k]) * s.spectra[1, k]


@inlined
def _overlap(a: Matrix, b: Matrix) -> f32:
    """trace(A adj(B)): small when both point the same way."""
    return max(a[0] * b[1] + a[1] * b[0] - f32(2) * (a[2] * b[2] + a[3] * b[3]), f32(1e-6))


@inlined
def _score(s: Any, j: int, row: int, here: Matrix, total: f32, memory: Matrix) -> f32:
    """How well a bin's direction fits a remembered correlation: an angular Gaussian log-likelihood."""
    residual = _overlap(here, memory)
    spread = f32(LOG_SCALE) * log(f32(0.5) * _overlap(memory, memory))
    fit = spread - f32(2 * LOG_SCALE) * log(residual)
    s.sums[4 + row, j] += residual * total
    s.sums[12 + row, j] += fit
    s.sums[16 + row, j] += spread
    return fit


@inlined
def _observe_cell(s: Any, start: int) -> None:
    """Add one cell's bins to `sums`. Leave their cues, frame and old sound for `_accumulate`."""
    for j in range(LANES):
        k = start + j
        y1, y2 = s.spectra[0, k], s.spectra[1, k]
        first, second, cross = power(y1), power(y2), y1 * y2.conjugate()
        total = first + second + f32(TINY)
        recent = s.recent[0, k] + f32(layout.RECENT_RATE) * (total - s.recent[0, k])
        s.recent[0, k] = recent
        s.frame[0, k], s.frame[1, k] = first / recent, second / recent
        s.frame[2, k], s.frame[3, k] = cross.real / recent, cross.imag / recent
        voice = estimate(s, k)
        voice_power, rest_power = power(voice), power(y1 - voice)
        s.cues[1, k], s.cues[2, k] = ratio(voice_power, rest_power), ratio(total, recent)
        s.sums[0, j] += total
        s.sums[1, j] += first
        s.sums[2, j] += voice_power
        s.sums[3, j] += rest_power
        s.sums[9, j] += log(total)
        s.sums[23, j] += s.cues[1, k]
        s.sums[24, j] += s.cues[2, k]
        s.sums[25, j] += abs(s.cues[2, k])

        here = first / total, second / total, cross.real / total, cross.imag / total
        near, far = unit_trace(s.voice, k, f32(SPREAD)), unit_trace(s.background, k, f32(SPREAD))
        new, old = unit_trace(s.blind[0], k, f32(SPREAD)), unit_trace(s.blind[2], k, f32(SPREAD))
        s.cues[0, k] = _score(s, j, 0, here, total, near) - _score(s, j, 1, here, total, far)
        _score(s, j, 2, here, total, new)
        _score(s, j, 3, here, total, old)
        s.old[0, k], s.old[1, k], s.old[2, k], s.old[3, k] = old
        s.sums[8, j] += s.cues[0, k] * total
        s.sums[10, j] += s.voice[0, k] + s.voice[1, k]
        s.sums[11, j] += s.background[0, k] + s.background[1, k]
        s.sums[20, j] += here[0] - here[1]
        s.sums[21, j] += f32(2) * here[2]
        s.sums[22, j] += f32(2) * here[3]
        s.sums[26, j] += f32(LOG_SCALE) * log(_overlap(near, far))
        s.sums[27, j] += f32(LOG_SCALE) * log(_overlap(new, old))


@kernel
def _observe(s: Any, features: np.ndarray) -> None:
    """Fill features (BANDS, 32) with what the source model is shown of this block."""
    level = f32(0)
    for band in range(BANDS):
        for row in range(_MEANS):
            for j in range(LANES):
                s.sums[row, j] = f32(0)
        for cell in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            _observe_cell(s, (cell & 0xFF) * LANES)  # the mask tells the compiler that no index is negative
        share = f32(1) / f32(LANES * (BAND_EDGES[band + 1] - BAND_EDGES[band]))
        for row in range(_MEANS):
            total = f32(0)
            for j in range(LANES):
                total += s.sums[row, j]
            s.means[row, band] = total * share
        s.slow[0, band] += f32(layout.SLOW_RATE) * (s.means[0, band] - s.slow[0, band])
        level += s.slow[0, band] / f32(BANDS)

    m = s.means
    for band in range(BANDS):
        total, first, slow = m[0, band], m[1, band], s.slow[0, band]
        m[0, band], m[1, band] = ratio(total, level), ratio(total, slow)
        m[2, band], m[3, band] = ratio(m[2, band], first), ratio(m[3, band], first)
        for row in range(4, 8):
            m[row, band] = ratio(m[row, band], total)
        m[8, band] /= total
        m[9, band] = f32(LOG_SCALE) * (m[9, band] - log(total))
        for row in range(10, _RAW):
            m[row, band] = f32(LOG_SCALE) * log(m[row, band] + f32(1e-3))
        m[_MEANS, band] = ratio(s.short_power[1, band], slow)
        m[_MEANS + 1, band] = ratio(s.short_power[0, band], slow)
        m[_MEANS + 2, band], m[_MEANS + 3, band] = f32(s.tv_hint > 0), f32(s.listening_hint > 0)
    for band in range(BANDS):
        for row in range(features.shape[1]):
            features[band, row] = m[row, band]


@inlined
def _logit(s: Any, weights: tuple[f32, f32, f32, f32], k: int) -> f32:
    return weights[0] + weights[1] * s.cues[0, k] + weights[2] * s.cues[1, k] + weights[3] * s.cues[2, k]


@inlined
def _four(controls: np.ndarray, band: int, at: int) -> tuple[f32, f32, f32, f32]:
    return controls[band, at], controls[band, at + 1], controls[band, at + 2], controls[band, at + 3]


@kernel
def _accumulate(s: Any, controls: np.ndarray) -> None:
    """Equation 11. Each source's precision weighs the other source's correlation. controls: (BANDS, n)."""
    longest = f32(1 - layout.MIN_FORGETTING)
    fast, middle, late = f32(layout.BLIND_RATES[0]), f32(layout.BLIND_RATES[1]), f32(layout.BLIND_RATES[2])
    for band in range(BANDS):
        voice, background = (
            _four(controls, band, layout.VOICE_WEIGHT),
            _four(controls, band, layout.BACKGROUND_WEIGHT),
        )
        keep_voice = longest * sigmoid(-controls[band, layout.VOICE_FORGET])
        keep_background = longest * sigmoid(-controls[band, layout.BACKGROUND_FORGET])
        recall = f32(layout.MAX_RECALL) * sigmoid(controls[band, layout.RECALL])
        prior = sigmoid(controls[band, layout.PRIOR])
        softness = f32(layout.MIN_SOFTNESS) + sigmoid(controls[band, layout.SOFTNESS])
        for cell in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            for j in range(LANES):
                k = (cell & 0xFF) * LANES + j
                voice_weight = sigmoid(_logit(s, voice, k) + s.evidence[k])
                background_weight = sigmoid(_logit(s, background, k) - s.evidence[k])
                amplitude = np.sqrt(s.recent[0, k])
                for row in range(4):  # TINY keeps a decaying entry from ever becoming subnormal
                    frame = s.frame[row, k]
                    s.voice[row, k] = keep_voice * s.voice[row, k] + (voice_weight * frame + f32(TINY))
                    added = background_weight * frame + recall * s.old[row, k] + f32(TINY)
                    s.background[row, k] = keep_background * s.background[row, k] + added
                    s.blind[0, row, k] += fast * (frame * amplitude + f32(TINY) - s.blind[0, row, k])
                    s.blind[1, row, k] += middle * (s.blind[0, row, k] - s.blind[1, row, k])
                    s.blind[2, row, k] += late * (s.blind[1, row, k] - s.blind[2, row, k])
                s.primed[0, k], s.primed[1, k] = s.voice[0, k] + prior, s.voice[1, k] + prior
                s.primed[2, k], s.primed[3, k] = s.voice[2, k] + prior * DIFFUSE[k], s.voice[3, k]
                s.softness[k] = softness


@ir_inlined
def em_step(s: Any, source_model: Network) -> None:
    """From `s.spectra` to a new `s.projector`."""
    _observe(s, source_model.features[1:-1])
    infer(source_model)
    _accumulate(s, source_model.outputs[:])
    closed_form(s.background[:], s.primed[:], s.softness[:], s.projector[:])
