"""The post-filter: a mask on the two separated sources, a bypass for a lone talker, and voice activity."""

import math

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import log, sigmoid
from duomic.separation.band_network import Network, infer, pool, ratio
from duomic.separation.layout import BANDS, LOG_SCALE, TINY
from duomic.separation.live import features
from duomic.separation.live.buffers import POWER, ROW, TOTAL, State
from duomic.separation.live.em import listening_hint, power, tv_hint
from duomic.separation.live.features import POST
from duomic.separation.live.framing import BAND_OF_SHORT_BIN, SHORT, SHORT_BINS, TAPER

HANGOVER_HOPS = 7  # bridges the gaps between words
_ONSET_LOG_ODDS = 2.0  # start presence; even odds sustain it
_LOWEST_BIN = 8  # 125 Hz: lower bins do not count toward presence
_REMOVED_RATE = 1 / 64  # 2 s
_OVERLAP_SHARE = 0.02  # of the power: with less removed, the voice is alone
_DIRECTION_RATE = 0.06  # 0.5 s
_POWER_PER_SAMPLE = 2 / (SHORT * (SHORT - TAPER))  # Parseval, for the short window
_OWN_FEATURES = len(POST)


@kernel
def _observe(s: State, source_outputs: np.ndarray, inputs: np.ndarray) -> None:
    """Fill `inputs` (BANDS, n) from `s.short_spectra` and the source model's outputs (BANDS, n)."""
    rows, means, x = s.rows, s.row_means, s.features
    for k in range(SHORT_BINS):
        y1, y2, estimated = s.short_spectra[0, k], s.short_spectra[1, k], s.short_spectra[2, k]
        first, voice, background = power(y1), power(estimated), power(y1 - estimated)
        cross = y1 * y2.conjugate()
        rows[ROW.first, k], rows[ROW.second, k] = first, power(y2)
        rows[ROW.voice, k], rows[ROW.background, k] = voice, background
        rows[ROW.cross_re, k], rows[ROW.cross_im, k] = cross.real, cross.imag
        rows[ROW.source_ratio, k] = ratio(voice, background)
        rows[ROW.log_voice, k] = f32(LOG_SCALE) * log(voice + f32(TINY))
        rows[ROW.log_first, k] = log(first + f32(TINY))
    pool(rows, means)
    mean_level = f32(0)
    for band in range(BANDS):
        mean_level += s.band_power[0, band] / f32(BANDS)
    for band in range(BANDS):
        first, second, voice = means[ROW.first, band], means[ROW.second, band], means[ROW.voice, band]
        both = first + second + f32(TINY)
        s.voice_level[band] = f32(LOG_SCALE) * log(voice + f32(TINY))
        x[POST.level, band] = ratio(first, mean_level)
        x[POST.onset, band] = ratio(first, s.band_power[0, band])
        x[POST.voice_gain, band] = ratio(voice, first)
        x[POST.background_gain, band] = ratio(means[ROW.background, band], first)
        x[POST.difference_gain, band] = ratio(max(both - f32(2) * means[ROW.cross_re, band], f32(0)), both)
        x[POST.level_difference, band] = (first - second) / both
        x[POST.coherence_im, band] = f32(2) * means[ROW.cross_im, band] / both
        x[POST.source_ratio, band] = means[ROW.source_ratio, band]
        x[POST.voice_flatness, band] = means[ROW.log_voice, band] - s.voice_level[band]
        x[POST.flatness, band] = f32(LOG_SCALE) * (means[ROW.log_first, band] - log(first + f32(TINY)))
        x[POST.tv_hint, band] = tv_hint(s)
        x[POST.listening_hint, band] = listening_hint(s)
    for band in range(BANDS):
        for row in range(_OWN_FEATURES):
            inputs[band, row] = x[row, band]
        for row in range(_OWN_FEATURES, inputs.shape[1]):
            inputs[band, row] = source_outputs[band, features.EMBEDDING + row - _OWN_FEATURES]


@inlined
def _logit(s: State, outputs: np.ndarray, column: int, k: int) -> f32:
    """A bias, and slopes on the bin's source ratio and on its height above the band's mean."""
    band = BAND_OF_SHORT_BIN[k]
    height = s.rows[ROW.log_voice, k] - s.voice_level[band]
    return (
        outputs[band, column]
        + outputs[band, column + 1] * s.rows[ROW.source_ratio, k]
        + outputs[band, column + 2] * height
    )


@inlined
def _remix(s: State, k: int, voice_gain: f32, background_gain: f32) -> np.complex64:
    voice, y1 = s.short_spectra[2, k], s.short_spectra[0, k]
    return complex(voice_gain - background_gain, f32(0)) * voice + complex(background_gain, f32(0)) * y1


@inlined
def _track_direction(s: State) -> None:
    """Average the normalised cross-spectrum over the bins that the voice dominates."""
    rate = f32(_DIRECTION_RATE)
    for k in range(SHORT_BINS):
        share = min(s.cleaned_power[k] / (s.rows[ROW.first, k] + f32(TINY)), f32(1))
        weight = share * share / (s.rows[ROW.first, k] + s.rows[ROW.second, k] + f32(TINY))
        s.voice_cross[0, k] += rate * (weight * s.rows[ROW.cross_re, k] + f32(TINY) - s.voice_cross[0, k])
        s.voice_cross[1, k] += rate * (weight * s.rows[ROW.cross_im, k] + f32(TINY) - s.voice_cross[1, k])


@kernel
def _mask(s: State, outputs: np.ndarray, scalars: np.ndarray) -> None:
    """Apply the network's outputs (BANDS, n) and scalars (SCALARS,)."""
    for k in range(SHORT_BINS):
        s.mask_logits[0, k] = _logit(s, outputs, features.VOICE_MASK, k)
        s.mask_logits[1, k] = _logit(s, outputs, features.BACKGROUND_MASK, k)
    bypass, before, after, removed = sigmoid(scalars[features.BYPASS]), f32(TINY), f32(TINY), f32(TINY)
    counted_removed = f32(0)
    for k in range(SHORT_BINS):
        voice, background = sigmoid(s.mask_logits[0, k]), sigmoid(s.mask_logits[1, k])
        y1, counted = s.short_spectra[0, k], f32(k >= _LOWEST_BIN)
        cleaned = _remix(s, k, voice + bypass * (f32(1) - voice), background + bypass * (f32(1) - background))
        s.masked[0, k], s.cleaned_power[k] = cleaned, power(cleaned)
        before, after = before + counted * s.rows[ROW.first, k], after + counted * s.cleaned_power[k]
        s.removed_power[k] = power(y1 - cleaned)
        removed += s.removed_power[k]
        counted_removed += counted * s.removed_power[k]
    s.totals[TOTAL.input_power] += before * f32(_POWER_PER_SAMPLE)
    s.totals[TOTAL.output_power] += after * f32(_POWER_PER_SAMPLE)
    mean = s.mean_power
    mean[POWER.removed] += f32(_REMOVED_RATE) * (removed * f32(_POWER_PER_SAMPLE) - mean[POWER.removed])
    comfort_power = min(mean[POWER.removed] * s.comfort_share, before * f32(_POWER_PER_SAMPLE))
    s.comfort_amplitude = math.sqrt(comfort_power)

    # An output far below the input is more likely to be residual hum than a voice.
    odds = scalars[features.PRESENCE] + min(log(after / before) + f32(1), f32(0))
    present = odds > f32(0 if s.presence_hops else _ONSET_LOG_ODDS)
    s.presence_hops = HANGOVER_HOPS + 1 if present else max(s.presence_hops - 1, 0)
    if s.presence_hops and s.competing and counted_removed > f32(_OVERLAP_SHARE) * before:
        s.totals[TOTAL.overlap] += f32(1)
    if present:
        _track_direction(s)

    s.linear_bypass = sigmoid(scalars[features.LINEAR_BYPASS])
    if not s.post_filter:
        bypass = s.linear_bypass
        for k in range(SHORT_BINS):
            s.masked[0, k] = _remix(s, k, f32(1), bypass)
    s.masked[0, SHORT_BINS] = complex(bypass, f32(0)) * s.short_spectra[0, SHORT_BINS]


@kernel
def post_filter(s: State, source_model: Network, net: Network) -> None:
    """From `s.short_spectra` to `s.masked`."""
    _observe(s, source_model.outputs, net.features[1:-1])
    infer(net)
    _mask(s, net.outputs, net.scalars[0])
