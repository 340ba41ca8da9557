"""The network as a whole-file source model: each source's estimate in, its precisions out."""

from functools import cache

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import LANES, clone, log, sigmoid
from duomic.separation.band_network import BAND_OF_CELL, Network, forget, infer, load_network, pool, ratio
from duomic.separation.layout import BANDS, BINS, CELLS, LOG_SCALE, TINY, WHOLE_FILE, network_settings
from duomic.separation.whole_file.features import LOOKAHEAD_FRAMES, MEAN_POWER_FLOOR, Features
from duomic.storage import modelfile

# Rows of one frame's per-bin values. They are averaged over each band to make the features.
_ROWS = 6
_SOURCE, _OTHERS, _SIR, _SMOOTHED_SIR, _MIXTURE_RISE, _LOG_SOURCE = range(_ROWS)


@cache
def _shipped() -> Network:
    stored = modelfile.load(modelfile.SHIPPED / "whole-file.npz", "network")
    stored.require(**network_settings("whole-file"))
    return load_network(stored, WHOLE_FILE)


class NeuralModel:
    """A recurrent network weights each bin by how far the other sources dominate it."""

    def __init__(self) -> None:
        self._net = clone(_shipped())

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        frames, shared = power.shape[1], min(power.shape[2], BINS)
        images, mixture = np.zeros((len(power), frames, BINS), f32), np.zeros((frames, BINS), f32)
        _images(power, gains, images, mixture)
        mean_mixture = np.ones(frames, f32) @ mixture / f32(frames)
        for source, image in zip(power, images, strict=True):
            forget(self._net)
            _precisions(self._net, image, mixture, mean_mixture, source)
            source[:, shared:] = source[:, shared - 1 : shared]
        return power


@kernel
def _images(power: np.ndarray, gains: np.ndarray, images: np.ndarray, mixture: np.ndarray) -> None:
    """Each source's (N, M, BINS) power at the first microphone, and their (M, BINS) sum."""
    for t in range(len(mixture)):
        for i in range(len(power)):
            for k in range(min(power.shape[2], BINS)):
                images[i, t, k] = power[i, t, k] * gains[i, k]
                mixture[t, k] += images[i, t, k]


@kernel
def _cues(
    source: np.ndarray, mixture: np.ndarray, mean_mixture: np.ndarray, t: int, rows: np.ndarray
) -> None:
    """Fill `rows` (_ROWS, BINS) for frame t, except for `_LOG_SOURCE`."""
    before, after = max(t - 1, 0), min(t + 1, len(source) - 1)
    source0, source1, source2 = source[before], source[t], source[after]
    mixture0, mixture1, mixture2 = mixture[before], mixture[t], mixture[after]
    for k in range(BINS):
        rows[_SOURCE, k], rows[_OTHERS, k] = source1[k], max(mixture1[k] - source1[k], f32(0))
    for k in range(BINS):
        smoothed = source0[k] + source1[k] + source2[k]
        others = max(mixture0[k] + mixture1[k] + mixture2[k] - smoothed, f32(0))
        rows[_SMOOTHED_SIR, k] = ratio(smoothed, others)
    for k in range(BINS):
        rows[_SIR, k] = ratio(rows[_SOURCE, k], rows[_OTHERS, k])
        rows[_MIXTURE_RISE, k] = ratio(mixture1[k], mean_mixture[k])


@kernel
def _precisions(
    network: Network, source: np.ndarray, mixture: np.ndarray, mean_mixture: np.ndarray, out: np.ndarray
) -> None:
    """source, mixture: (M, BINS) powers. mean_mixture: (BINS,). out: (M, K) precisions."""
    net, frames = network[()], len(source)
    rows, bands = np.empty((_ROWS, BINS), f32), np.empty((frames, _ROWS, BANDS), f32)
    logits = np.empty(BINS, f32)
    mean_source, mean_others, level = np.zeros(BANDS, f32), np.zeros(BANDS, f32), f32(0)
    for t in range(frames):
        _cues(source, mixture, mean_mixture, t, rows)
        for k in range(BINS):
            rows[_LOG_SOURCE, k] = log(rows[_SOURCE, k] + f32(TINY))
        pool(rows, bands[t])
        for band in range(BANDS):
            mean_source[band] += bands[t, _SOURCE, band] / f32(frames)
            mean_others[band] += bands[t, _OTHERS, band] / f32(frames)
            level += bands[t, _SOURCE, band] / f32(frames * BANDS)

    for t in range(frames):
        now, following = bands[t], bands[min(t + LOOKAHEAD_FRAMES[0], frames - 1)]
        later = bands[min(t + LOOKAHEAD_FRAMES[1], frames - 1)]
        for band in range(BANDS):
            power, others = now[_SOURCE, band], now[_OTHERS, band]
            features = Features(
                level=ratio(power, level),
                rise=ratio(power, mean_source[band]),
                others_rise=ratio(others, mean_others[band]),
                sir=ratio(power, others),
                bin_sir=now[_SIR, band],
                bin_smoothed_sir=now[_SMOOTHED_SIR, band],
                bin_mixture_rise=now[_MIXTURE_RISE, band],
                flatness=f32(LOG_SCALE) * (now[_LOG_SOURCE, band] - log(power + f32(TINY))),
                rise_next=ratio(following[_SOURCE, band], mean_source[band]),
                rise_later=ratio(later[_SOURCE, band], mean_source[band]),
                others_rise_next=ratio(following[_OTHERS, band], mean_others[band]),
                others_rise_later=ratio(later[_OTHERS, band], mean_others[band]),
            )
            for i in range(len(features)):
                net.features[band + 1, i] = features[i]
        infer(net)
        _cues(source, mixture, mean_mixture, t, rows)
        for cell in range(CELLS):
            bias, sir_slope, smoothed_slope, rise_slope = net.outputs[BAND_OF_CELL[cell], :4]
            for k in range(cell * LANES, (cell + 1) * LANES):
                logits[k] = (
                    bias
                    + sir_slope * rows[_SIR, k]
                    + smoothed_slope * rows[_SMOOTHED_SIR, k]
                    + rise_slope * rows[_MIXTURE_RISE, k]
                )
        for k in range(min(out.shape[1], BINS)):
            floor = f32(MEAN_POWER_FLOOR) * mean_mixture[k]
            out[t, k] = (sigmoid(logits[k]) + f32(1e-6)) / (mixture[t, k] + floor + f32(TINY))
