"""The network as a whole-file source model: each source's estimate in, its precisions out."""

from functools import cache

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import LANES, log, sigmoid
from duomic.separation.band_network import BAND_OF_CELL, Network, forget, infer, load_network, pool, ratio
from duomic.separation.layout import BANDS, BINS, CELLS, LOG_SCALE, TINY, WHOLE_FILE, network_settings
from duomic.storage import modelfile


@cache
def _shipped() -> modelfile.ModelFile:
    stored = modelfile.load(modelfile.SHIPPED / "whole-file.npz", "network")
    stored.require(**network_settings("whole-file"))
    return stored


class Rich:
    def __init__(self) -> None:
        self._net = load_network(_shipped(), WHOLE_FILE)

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        count, frames, bins = power.shape
        shared = min(bins, BINS)
        heard = np.zeros((count, frames, BINS), f32)
        np.multiply(power[:, :, :shared], gains[:, None, :shared], out=heard[:, :, :shared])
        total, out = heard.sum(axis=0), np.empty((frames, BINS), f32)
        usual = total.mean(axis=0)
        for source, own in zip(power, heard, strict=True):
            forget(self._net)
            _precisions(self._net, own, total, usual, out)
            source[:, :shared], source[:, shared:] = out[:, :shared], out[:, -1:]
        return power


@kernel
def _cues(own: np.ndarray, total: np.ndarray, usual: np.ndarray, t: int, rows: np.ndarray) -> None:
    """Fill rows (6, BINS) for frame t: the source, the others, three cues, and the source's logarithm."""
    before, after = max(t - 1, 0), min(t + 1, len(own) - 1)
    own0, own1, own2, all0, all1, all2 = (
        own[before],
        own[t],
        own[after],
        total[before],
        total[t],
        total[after],
    )
    for k in range(BINS):
        rows[0, k], rows[1, k] = own1[k], max(all1[k] - own1[k], f32(0))
    for k in range(BINS):
        around = own0[k] + own1[k] + own2[k]
        rows[3, k] = ratio(around, max(all0[k] + all1[k] + all2[k] - around, f32(0)))
    for k in range(BINS):
        rows[2, k], rows[4, k] = ratio(rows[0, k], rows[1, k]), ratio(all1[k], usual[k])
        rows[5, k] = log(rows[0, k] + f32(TINY))


@kernel
def _precisions(
    rich: Network, own: np.ndarray, total: np.ndarray, usual: np.ndarray, out: np.ndarray
) -> None:
    """own, total, out: (M, BINS). usual: (BINS,), the mean of `total`."""
    net, frames = rich[()], len(own)
    rows, means = np.empty((6, BINS), f32), np.empty((frames, 6, BANDS), f32)
    mean, level = np.zeros((2, BANDS), f32), f32(0)
    for t in range(frames):
        _cues(own, total, usual, t, rows)
        pool(rows, means[t])
        for band in range(BANDS):
            mean[0, band] += means[t, 0, band] / f32(frames)
            mean[1, band] += means[t, 1, band] / f32(frames)
            level += means[t, 0, band] / f32(frames * BANDS)

    for t in range(frames):
        now, soon, later = means[t], means[min(t + 1, frames - 1)], means[min(t + 3, frames - 1)]
        for band in range(BANDS):
            f, power = net.features[band + 1], now[0, band]
            f[0], f[1], f[2] = (
                ratio(power, level),
                ratio(power, mean[0, band]),
                ratio(now[1, band], mean[1, band]),
            )
            f[3], f[4], f[5], f[6] = ratio(power, now[1, band]), now[2, band], now[3, band], now[4, band]
            f[7] = f32(LOG_SCALE) * (now[5, band] - log(power + f32(TINY)))
            for i in range(2):
                f[8 + 2 * i], f[9 + 2 * i] = (
                    ratio(soon[i, band], mean[i, band]),
                    ratio(later[i, band], mean[i, band]),
                )
        infer(net)
        _cues(own, total, usual, t, rows)
        for cell in range(CELLS):
            bias, now_slope, around_slope, rise_slope = net.outputs[BAND_OF_CELL[cell], :4]
            for k in range(cell * LANES, (cell + 1) * LANES):
                rows[5, k] = (
                    bias + now_slope * rows[2, k] + around_slope * rows[3, k] + rise_slope * rows[4, k]
                )
        for k in range(BINS):
            out[t, k] = (sigmoid(rows[5, k]) + f32(1e-6)) / (total[t, k] + f32(0.03) * usual[k] + f32(TINY))
