"""A gentle mask on the two separated sources, a gate that lets a lone talker through, and presence."""

from typing import Any

import numpy as np

from duomic.kernels.jit import f32, inlined, ir_inlined, kernel
from duomic.kernels.simd import log, sigmoid
from duomic.separation import layout
from duomic.separation.band_network import BAND_OF_CELL, Network, infer, pool, ratio
from duomic.separation.layout import BANDS, CELLS, LOG_SCALE, SHORT_BINS, TINY
from duomic.separation.live.buffers import REMOVED
from duomic.separation.live.em import power

HANGOVER = 7  # hops for which presence outlasts the network's word: bridges the gaps between words
_OPENING_ODDS = 2.0  # log odds that open presence; even odds keep it open
_LOWEST = 8  # short bins below 125 Hz say nothing of presence
_REMOVED_RATE = 1 / 64  # the removed power is averaged over 2 s
# From a short spectrum's power to a sample's.
_PER_SAMPLE = 2 / (layout.SHORT * (layout.SHORT - layout.TAPER))
_BEARING_RATE = 0.06  # direction follows a talker within half a second
_BAND_OF_BIN = np.repeat(BAND_OF_CELL, SHORT_BINS // CELLS)
_BALANCE, _SHAPE = 6, 7  # the rows of `s.rows` that are also per-bin cues


@kernel
def _observe(s: Any, message: np.ndarray, features: np.ndarray) -> None:
    """Fill features (BANDS, 28). message: the source model's outputs."""
    r, m = s.rows, s.means
    for k in range(SHORT_BINS):
        y1, y2, voice = s.short_spectra[0, k], s.short_spectra[1, k], s.short_spectra[2, k]
        first, voice_power, rest_power, cross = (
            power(y1),
            power(voice),
            power(y1 - voice),
            y1 * y2.conjugate(),
        )
        r[0, k], r[1, k], r[2, k], r[3, k] = first, voice_power, rest_power, power(y2)
        r[4, k], r[5, k] = cross.real, cross.imag
        r[_BALANCE, k] = ratio(voice_power, rest_power)
        r[_SHAPE, k], r[8, k] = f32(LOG_SCALE) * log(voice_power + f32(TINY)), log(first + f32(TINY))
    pool(r[:], m[:])
    level = f32(0)
    for band in range(BANDS):
        level += s.slow[0, band] / f32(BANDS)
    for band in range(BANDS):
        first, voice_power, rest_power, second = m[0, band], m[1, band], m[2, band], m[3, band]
        both, height = first + second + f32(TINY), f32(LOG_SCALE) * log(voice_power + f32(TINY))
        m[0, band], m[1, band] = ratio(first, level), ratio(first, s.slow[0, band])
        m[2, band], m[3, band] = ratio(voice_power, first), ratio(rest_power, first)
        m[4, band] = ratio(max(both - f32(2) * m[4, band], f32(0)), both)
        m[9, band] = f32(LOG_SCALE) * (m[8, band] - log(first + f32(TINY)))
        m[8, band], m[7, band] = m[_SHAPE, band] - height, m[_BALANCE, band]
        m[6, band], m[5, band] = f32(2) * m[5, band] / both, (first - second) / both
        m[10, band], m[11, band], m[12, band] = f32(s.tv_hint > 0), f32(s.listening_hint > 0), height
    for band in range(BANDS):
        for row in range(12):
            features[band, row] = m[row, band]
        for row in range(12, features.shape[1]):
            features[band, row] = message[band, layout.MESSAGE + row - 12]


@inlined
def _logit(s: Any, controls: np.ndarray, column: int, k: int) -> f32:
    band = _BAND_OF_BIN[k]
    peak = s.rows[_SHAPE, k] - s.means[12, band]
    return (
        controls[band, column]
        + controls[band, column + 1] * s.rows[_BALANCE, k]
        + controls[band, column + 2] * peak
    )


@inlined
def _mixed(s: Any, k: int, own: f32, other: f32) -> np.complex64:
    """So much of the voice, and so much of the rest."""
    voice, y1 = s.short_spectra[2, k], s.short_spectra[0, k]
    return complex(own - other, f32(0)) * voice + complex(other, f32(0)) * y1


@inlined
def _follow(s: Any) -> None:
    """For direction: average the cross-spectrum of the bins that the voice fills."""
    for k in range(SHORT_BINS):
        share = min(s.rows[1, k] / (s.rows[0, k] + f32(TINY)), f32(1))
        weight = share * share / (s.rows[0, k] + s.rows[3, k] + f32(TINY))
        s.bearing[0, k] += f32(_BEARING_RATE) * (weight * s.rows[4, k] + f32(TINY) - s.bearing[0, k])
        s.bearing[1, k] += f32(_BEARING_RATE) * (weight * s.rows[5, k] + f32(TINY) - s.bearing[1, k])


@ir_inlined
def post_filter(s: Any, source_model: Network, net: Network) -> None:
    """From `s.short_spectra` to `s.masked`."""
    _observe(s, source_model.outputs[:], net.features[1:-1])
    infer(net)
    _mask(s, net.outputs[:], net.scalars[0])


@kernel
def _mask(s: Any, controls: np.ndarray, scalars: np.ndarray) -> None:
    """Apply the network's answer. controls: (BANDS, n); scalars: (SCALARS,)."""
    for k in range(SHORT_BINS):
        s.rows[1, k] = _logit(s, controls, layout.VOICE_MASK, k)
        s.rows[2, k] = _logit(s, controls, layout.BACKGROUND_MASK, k)
    passing, heard, kept, removed = sigmoid(scalars[layout.PASS]), f32(TINY), f32(TINY), f32(TINY)
    for k in range(SHORT_BINS):
        own, other = sigmoid(s.rows[1, k]), sigmoid(s.rows[2, k])
        y1, counted = s.short_spectra[0, k], f32(k >= _LOWEST)
        cleaned = _mixed(s, k, own + passing * (f32(1) - own), other + passing * (f32(1) - other))
        s.masked[0, k], s.rows[1, k] = cleaned, power(cleaned)
        heard, kept = heard + counted * s.rows[0, k], kept + counted * s.rows[1, k]
        removed += power(y1 - cleaned)
    s.loudness[REMOVED] += f32(_REMOVED_RATE) * (removed * f32(_PER_SAMPLE) - s.loudness[REMOVED])
    s.comfort = np.sqrt(min(s.loudness[REMOVED] * s.comfort_share, heard * f32(_PER_SAMPLE)))

    # A voice that is far below the background is more likely to be a hum's imitation of one.
    odds = scalars[layout.PRESENCE] + min(log(kept / heard) + f32(1), f32(0))
    present = odds > f32(0 if s.presence else _OPENING_ODDS)
    s.presence = HANGOVER + 1 if present else max(s.presence - 1, 0)
    if present:
        _follow(s)

    if not s.post_filter:
        passing = sigmoid(scalars[layout.LINEAR_PASS])
        for k in range(SHORT_BINS):
            s.masked[0, k] = _mixed(s, k, f32(1), passing)
    s.masked[0, SHORT_BINS] = complex(passing, f32(0)) * s.short_spectra[0, SHORT_BINS]
