"""One online EM step: a learnt E-step, equation 11 with forgetting, and Attias's closed-form M-step.

Loops run cell by cell, as a cell's 16 bins share their band's network outputs.
"""

import math

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import LANES, log, sigmoid
from duomic.separation.band_network import Network, infer, ratio
from duomic.separation.closed_form import closed_form, unit_trace
from duomic.separation.layout import BAND_EDGES, BANDS, LOG_SCALE, TINY
from duomic.separation.live import features
from duomic.separation.live.buffers import State
from duomic.separation.live.features import CASCADE_RATES, CUE, DIFFUSE, SCORE_LOADING, SOURCE
from duomic.separation.live.spatial_signature import FINE, SMOOTH

Matrix = tuple[f32, f32, f32, f32]  # alpha, gamma, Re beta, Im beta
_FEATURES = len(SOURCE)
_VOICE, _BACKGROUND, _RECENT, _DELAYED = range(4)  # order of the correlations in each group of features


@inlined
def power(z: np.complex64) -> f32:
    return z.real * z.real + z.imag * z.imag


@inlined
def estimate(s: State, k: int) -> np.complex64:
    """Equation 1: the voice in bin k, as the first microphone hears it."""
    p = s.projector
    return complex(p[0, k], p[1, k]) * s.spectra[0, k] + complex(p[2, k], p[3, k]) * s.spectra[1, k]


@inlined
def distance(a: Matrix, b: Matrix) -> f32:
    """trace(A adj(B)): small when both have the same principal direction."""
    return max(a[0] * b[1] + a[1] * b[0] - f32(2) * (a[2] * b[2] + a[3] * b[3]), f32(1e-6))


@inlined
def tv_hint(s: State) -> f32:
    return f32(s.tv_hint_hops > 0 and not s.tv_known)


@inlined
def listening_hint(s: State) -> f32:
    return f32(s.listening_hint_hops > 0 or s.floor_hops > 0)


@inlined
def _score(s: State, lane: int, which: int, frame: Matrix, total: f32, correlation: Matrix) -> f32:
    """The angular Gaussian log-likelihood of one bin under a unit-trace correlation."""
    residual = distance(frame, correlation)
    log_determinant = f32(LOG_SCALE) * log(f32(0.5) * distance(correlation, correlation))
    likelihood = log_determinant - f32(2 * LOG_SCALE) * log(residual)
    s.sums[SOURCE.voice_residual + which, lane] += residual * total
    s.sums[SOURCE.voice_likelihood + which, lane] += likelihood
    s.sums[SOURCE.voice_diffuseness + which, lane] += log_determinant
    return likelihood


@inlined
def _observe_cell(s: State, start: int) -> None:
    """Add one cell's bins to `sums`, and fill their `cues`, `outer` and `delayed`."""
    loading = f32(SCORE_LOADING)
    for j in range(LANES):
        k = start + j
        y1, y2 = s.spectra[0, k], s.spectra[1, k]
        first, second, cross = power(y1), power(y2), y1 * y2.conjugate()
        total = first + second + f32(TINY)
        mean = s.bin_power[0, k] + f32(features.BIN_POWER_RATE) * (total - s.bin_power[0, k])
        s.bin_power[0, k] = mean
        s.outer[0, k], s.outer[1, k] = first / mean, second / mean
        s.outer[2, k], s.outer[3, k] = cross.real / mean, cross.imag / mean
        estimated = estimate(s, k)
        voice_power, background_power = power(estimated), power(y1 - estimated)
        source_ratio, flux = ratio(voice_power, background_power), ratio(total, mean)
        s.cues[CUE.source_ratio, k], s.cues[CUE.flux, k] = source_ratio, flux
        s.sums[SOURCE.level, j] += total
        s.sums[SOURCE.onset, j] += first
        s.sums[SOURCE.voice_gain, j] += voice_power
        s.sums[SOURCE.background_gain, j] += background_power
        s.sums[SOURCE.flatness, j] += log(total)
        s.sums[SOURCE.source_ratio, j] += source_ratio
        s.sums[SOURCE.flux, j] += flux
        s.sums[SOURCE.absolute_flux, j] += abs(flux)

        frame = first / total, second / total, cross.real / total, cross.imag / total
        voice, background = unit_trace(s.voice, k, loading), unit_trace(s.background, k, loading)
        recent, delayed = unit_trace(s.cascade[0], k, loading), unit_trace(s.cascade[2], k, loading)
        odds = _score(s, j, _VOICE, frame, total, voice) - _score(s, j, _BACKGROUND, frame, total, background)
        _score(s, j, _RECENT, frame, total, recent)
        _score(s, j, _DELAYED, frame, total, delayed)
        s.cues[CUE.likelihood_ratio, k] = odds
        s.delayed[0, k], s.delayed[1, k], s.delayed[2, k], s.delayed[3, k] = delayed
        s.sums[SOURCE.likelihood_ratio, j] += odds * total
        s.sums[SOURCE.voice_trace, j] += s.voice[0, k] + s.voice[1, k]
        s.sums[SOURCE.background_trace, j] += s.background[0, k] + s.background[1, k]
        s.sums[SOURCE.level_difference, j] += frame[0] - frame[1]
        s.sums[SOURCE.coherence_re, j] += f32(2) * frame[2]
        s.sums[SOURCE.coherence_im, j] += f32(2) * frame[3]
        s.sums[SOURCE.source_distance, j] += f32(LOG_SCALE) * log(distance(voice, background))
        s.sums[SOURCE.spatial_change, j] += f32(LOG_SCALE) * log(distance(recent, delayed))


@inlined
def _observe_place_cell(s: State, start: int) -> None:
    """Add one cell's fit to the recalled place to `sums`, and fill its `recalled`."""
    loading, c = f32(SCORE_LOADING), s.place
    for j in range(LANES):
        k = start + j
        frame, signature = unit_trace(s.outer, k, f32(0)), unit_trace(c[FINE], k, f32(0))
        fine = log(distance(frame, (c[FINE, 0, k], c[FINE, 1, k], c[FINE, 2, k], c[FINE, 3, k])))
        smooth = log(distance(frame, (c[SMOOTH, 0, k], c[SMOOTH, 1, k], c[SMOOTH, 2, k], c[SMOOTH, 3, k])))
        voice, background = unit_trace(s.voice, k, loading), unit_trace(s.background, k, loading)
        total = (s.outer[0, k] + s.outer[1, k]) * s.bin_power[0, k]
        s.recalled[0, k], s.recalled[1, k], s.recalled[2, k], s.recalled[3, k] = signature
        s.sums[SOURCE.place_residual, j] += distance(frame, signature) * total
        s.sums[SOURCE.place_likelihood, j] -= f32(2 * LOG_SCALE) * fine
        s.sums[SOURCE.place_contrast, j] += smooth - fine
        s.sums[SOURCE.place_voice_distance, j] += f32(LOG_SCALE) * log(distance(signature, voice))
        s.sums[SOURCE.place_background_distance, j] += f32(LOG_SCALE) * log(distance(signature, background))


@kernel
def observe(s: State, inputs: np.ndarray) -> None:
    """Fill the source model's `inputs` (BANDS, len(SOURCE)) from `s.spectra`."""
    x, mean_level = s.features, f32(0)
    for band in range(BANDS):
        for row in range(_FEATURES):
            for j in range(LANES):
                s.sums[row, j] = f32(0)
        for cell in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            _observe_cell(s, (cell & 0xFF) * LANES)  # the mask tells the compiler that no index is negative
            if s.place_recalled:
                _observe_place_cell(s, (cell & 0xFF) * LANES)
        share = f32(1) / f32(LANES * (BAND_EDGES[band + 1] - BAND_EDGES[band]))
        for row in range(_FEATURES):
            total = f32(0)
            for j in range(LANES):
                total += s.sums[row, j]
            x[row, band] = total * share
        s.band_power[0, band] += f32(features.BAND_POWER_RATE) * (
            x[SOURCE.level, band] - s.band_power[0, band]
        )
        mean_level += s.band_power[0, band] / f32(BANDS)

    for band in range(BANDS):
        total, first, usual = x[SOURCE.level, band], x[SOURCE.onset, band], s.band_power[0, band]
        x[SOURCE.level, band], x[SOURCE.onset, band] = ratio(total, mean_level), ratio(total, usual)
        x[SOURCE.voice_gain, band] = ratio(x[SOURCE.voice_gain, band], first)
        x[SOURCE.background_gain, band] = ratio(x[SOURCE.background_gain, band], first)
        for row in range(SOURCE.voice_residual, SOURCE.delayed_residual + 1):
            x[row, band] = ratio(x[row, band], total)
        x[SOURCE.likelihood_ratio, band] /= total
        x[SOURCE.flatness, band] = f32(LOG_SCALE) * (x[SOURCE.flatness, band] - log(total))
        for row in range(SOURCE.voice_trace, SOURCE.background_trace + 1):
            x[row, band] = f32(LOG_SCALE) * log(x[row, band] + f32(1e-3))
        x[SOURCE.previous_hop_onset, band] = ratio(s.hop_power[1, band], usual)
        x[SOURCE.hop_onset, band] = ratio(s.hop_power[0, band], usual)
        x[SOURCE.tv_hint, band] = tv_hint(s)
        x[SOURCE.listening_hint, band] = listening_hint(s)
        x[SOURCE.place_recalled, band] = f32(1)
        x[SOURCE.place_residual, band] = ratio(x[SOURCE.place_residual, band], total)
        for row in range(SOURCE.place_recalled, _FEATURES):
            x[row, band] *= f32(features.PLACE_GAIN) * f32(s.place_recalled)
    for band in range(BANDS):
        for row in range(inputs.shape[1]):
            inputs[band, row] = x[row, band]


@inlined
def _logit(s: State, line: tuple[f32, f32, f32, f32], k: int) -> f32:
    """line: a bias, and a slope for each cue."""
    return line[0] + line[1] * s.cues[0, k] + line[2] * s.cues[1, k] + line[3] * s.cues[2, k]


@inlined
def _line(outputs: np.ndarray, band: int, at: int) -> tuple[f32, f32, f32, f32]:
    return outputs[band, at], outputs[band, at + 1], outputs[band, at + 2], outputs[band, at + 3]


@kernel
def accumulate(s: State, outputs: np.ndarray) -> None:
    """Equation 11: each source's precision weighs the other source's correlation. outputs: (BANDS, n)."""
    max_retention = f32(1 - features.MIN_FORGETTING)
    rate0, rate1, rate2 = f32(CASCADE_RATES[0]), f32(CASCADE_RATES[1]), f32(CASCADE_RATES[2])
    for band in range(BANDS):
        voice_line = _line(outputs, band, features.VOICE_WEIGHT)
        background_line = _line(outputs, band, features.BACKGROUND_WEIGHT)
        keep_voice = max_retention * sigmoid(-outputs[band, features.VOICE_FORGET])
        keep_background = max_retention * sigmoid(-outputs[band, features.BACKGROUND_FORGET])
        recall = f32(features.MAX_RECALL_BLOCKS) * sigmoid(outputs[band, features.RECALL])
        place_recall = f32(features.MAX_RECALL_BLOCKS * s.place_recalled) * sigmoid(
            outputs[band, features.PLACE_RECALL]
        )
        prior = sigmoid(outputs[band, features.PRIOR])
        softness = f32(features.MIN_SOFTNESS) + sigmoid(outputs[band, features.SOFTNESS])
        for cell in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
            for j in range(LANES):
                k = (cell & 0xFF) * LANES + j
                voice_weight = sigmoid(_logit(s, voice_line, k) + s.prior_odds[k])
                background_weight = sigmoid(_logit(s, background_line, k) - s.prior_odds[k])
                amplitude = math.sqrt(s.bin_power[0, k])
                for row in range(4):  # TINY keeps a decaying entry from ever becoming subnormal
                    outer = s.outer[row, k]
                    s.voice[row, k] = keep_voice * s.voice[row, k] + (voice_weight * outer + f32(TINY))
                    added = background_weight * outer + recall * s.delayed[row, k] + f32(TINY)
                    added += place_recall * s.recalled[row, k]
                    s.background[row, k] = keep_background * s.background[row, k] + added
                    s.cascade[0, row, k] += rate0 * (outer * amplitude + f32(TINY) - s.cascade[0, row, k])
                    s.cascade[1, row, k] += rate1 * (s.cascade[0, row, k] - s.cascade[1, row, k])
                    s.cascade[2, row, k] += rate2 * (s.cascade[1, row, k] - s.cascade[2, row, k])
                s.voice_with_prior[0, k] = s.voice[0, k] + prior
                s.voice_with_prior[1, k] = s.voice[1, k] + prior
                s.voice_with_prior[2, k] = s.voice[2, k] + prior * DIFFUSE[k]
                s.voice_with_prior[3, k] = s.voice[3, k]
                s.softness[k] = softness


@kernel
def em_step(s: State, source_model: Network) -> None:
    """From `s.spectra` to a new `s.projector`."""
    observe(s, source_model.features[1:-1])
    infer(source_model)
    accumulate(s, source_model.outputs)
    closed_form(s.background, s.voice_with_prior, s.softness, s.projector)
