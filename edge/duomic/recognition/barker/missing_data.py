"""Missing-data scores: how well each HMM state explains a frame when something may be masking the speech.

Barker's integral of p(x|q) p(x|y,s) / p(x) factorises into one term for each cell and Gaussian:

    speech:  A = N(y; mu, sigma)
    masked:  B = ALPHA * P(0 < x < b) / b

The bound b is the observed y, or higher if a separator may have removed some of the speech.
The 1 / b is the speech-prior term: what 1 / p(x) leaves when x is uniform a priori. It makes B a density
like A, so that scores under different masks can be compared. A soft mask w gives w A + (1 - w) B.
A delta scores its likelihood ratio against a prior, as far as its cell is speech.
"""

from typing import NamedTuple

import numpy as np

from duomic.kernels import simd
from duomic.kernels.jit import f32, inlined, kernel
from duomic.recognition.model import CHANNELS, Mixtures

ALPHA = 0.9  # below 1, a cell is more readily labelled speech
OUTLIER = 2e-3  # the least density of a cell, so that a few wrongly labelled ones cannot veto a state
_NEGLIGIBLE = 0.05  # P(speech) below which a cell's delta is not scored
_ROOT_TAU = float(np.sqrt(2 * np.pi))


class Mask(NamedTuple):
    """How to score each cell. Both are (frames, CHANNELS)."""

    speech: np.ndarray  # P(the cell is speech)
    delta_weights: np.ndarray  # exponent of its delta's likelihood ratio


class Gaussians(NamedTuple):
    """Mixtures laid out for the kernels: components and states along one axis."""

    means: np.ndarray  # (2 CHANNELS, Gaussians)
    inverse_sigma: np.ndarray  # 1 / sigma
    below_zero: np.ndarray  # (CHANNELS, Gaussians): P(x < 0)
    log_weights: np.ndarray  # (components, states)
    delta_prior: np.ndarray  # (CHANNELS,): the scale of a Laplacian over the deltas of any speech

    @classmethod
    def of(cls, mixtures: Mixtures) -> "Gaussians":
        means, deviations = (a.reshape(2 * CHANNELS, -1) for a in (mixtures.means, mixtures.deviations))
        spread = np.sqrt((means**2 + deviations**2)[CHANNELS:].mean(axis=1) / 2)
        below_zero = _below(np.ascontiguousarray(-means[:CHANNELS] / deviations[:CHANNELS]))
        return cls(means, 1 / deviations, below_zero, mixtures.log_weights, spread)


@inlined
def _normal(z: f32) -> tuple[f32, f32]:
    """The standard normal density and distribution, from one exponential (Abramowitz and Stegun 26.2.16)."""
    density = simd.exp(f32(-0.5) * z * z) * f32(1 / _ROOT_TAU)
    t = f32(1) / (f32(1) + f32(0.33267) * abs(z))
    tail = density * t * (f32(0.4361836) + t * (f32(-0.1201676) + t * f32(0.937298)))
    return density, f32(1) - tail if z > 0 else tail


@kernel
def _below(z: np.ndarray) -> np.ndarray:
    out = np.empty_like(z)
    for c in range(len(z)):
        for g in range(z.shape[1]):
            out[c, g] = _normal(z[c, g])[1]
    return out


@kernel
def add_cell(
    model: Gaussians, x: np.ndarray, c: int, bound: f32, w: f32, delta_weight: f32, total: np.ndarray
) -> None:
    """Add to `total`, (Gaussians,), the log score of channel c of the frame x under the soft mask w."""
    y, means, inverse_sigma, below_zero = x[c], model.means[c], model.inverse_sigma[c], model.below_zero[c]
    masked = (f32(1) - w) * f32(ALPHA) / bound
    for g in range(len(total)):
        density, _ = _normal((y - means[g]) * inverse_sigma[g])
        _, below = _normal((bound - means[g]) * inverse_sigma[g])
        total[g] += simd.log(
            w * density * inverse_sigma[g] + masked * max(below - below_zero[g], f32(0)) + f32(OUTLIER)
        )
    if delta_weight > 0 and w > f32(_NEGLIGIBLE):
        y, means, inverse_sigma = (
            x[CHANNELS + c],
            model.means[CHANNELS + c],
            model.inverse_sigma[CHANNELS + c],
        )
        inverse_prior = f32(2) * model.delta_prior[c] * simd.exp(min(abs(y) / model.delta_prior[c], f32(5)))
        for g in range(len(total)):
            z = (y - means[g]) * inverse_sigma[g]
            ratio = simd.exp(f32(-0.5) * z * z) * inverse_sigma[g] * inverse_prior * f32(1 / _ROOT_TAU)
            total[g] += delta_weight * simd.log(w * ratio + f32(1.02) - w)


@kernel
def log_sum_rows(logs: np.ndarray, out: np.ndarray) -> None:
    """out = log of the sum of exp(logs) over the first axis: (terms, n) to (n,)."""
    total = np.zeros(len(out), f32)
    for i in range(len(out)):
        out[i] = logs[0, i]
    for k in range(1, len(logs)):
        for i in range(len(out)):
            out[i] = max(out[i], logs[k, i])
    for k in range(len(logs)):
        for i in range(len(out)):
            total[i] += simd.exp(logs[k, i] - out[i])
    for i in range(len(out)):
        out[i] += simd.log(total[i])


def delta_usable(labels: np.ndarray) -> np.ndarray:
    """Cells labelled like the frames on either side, so that their delta is from one source."""
    padded = np.pad(labels, ((1, 1), (0, 0)), "edge")
    return (padded[:-2] == labels) & (padded[2:] == labels)


@kernel
def masked_emissions(model: Gaussians, x: np.ndarray, bounds: np.ndarray, mask: Mask) -> np.ndarray:
    """Log scores, (frames, states), of features x. `bounds` is (frames, CHANNELS)."""
    emissions = np.empty((len(x), model.log_weights.shape[1]), f32)
    for t in range(len(x)):
        total = model.log_weights.copy()
        for c in range(CHANNELS):
            add_cell(
                model, x[t], c, bounds[t, c], mask.speech[t, c], mask.delta_weights[t, c], total.reshape(-1)
            )
        log_sum_rows(total, emissions[t])
    return emissions


@kernel
def combined_emissions(model: Gaussians, background: Gaussians, x: np.ndarray) -> np.ndarray:
    """Model combination: log of p(y | q) summed over the background's states, (frames, states).

    The louder source takes each cell: the density is p_speech P(other < y) + p_other P(speech < y).
    """
    (components, states), kinds = model.log_weights.shape, background.log_weights.size
    count = components * states
    emissions, total = np.empty((len(x), states), f32), np.empty((kinds, count), f32)
    product, density, below = np.empty((kinds, count), f32), np.empty(count, f32), np.empty(count, f32)
    weights, other_weights = model.log_weights.reshape(-1), background.log_weights.reshape(-1)
    for t in range(len(x)):
        for k in range(kinds):
            for g in range(count):
                total[k, g], product[k, g] = weights[g] + other_weights[k], f32(1)
        for c in range(CHANNELS):
            y, means, inverse_sigma = x[t, c], model.means[c], model.inverse_sigma[c]
            for g in range(count):
                height, below[g] = _normal((y - means[g]) * inverse_sigma[g])
                density[g] = height * inverse_sigma[g]
            for k in range(kinds):
                height, other_below = _normal((y - background.means[c, k]) * background.inverse_sigma[c, k])
                other = height * background.inverse_sigma[c, k]
                for g in range(count):
                    product[k, g] *= density[g] * other_below + other * below[g] + f32(OUTLIER)
                if c % 8 == 7:  # a longer product could leave float32's range
                    for g in range(count):
                        total[k, g] += simd.log(product[k, g])
                        product[k, g] = f32(1)
        log_sum_rows(total.reshape(-1, states), emissions[t])
    return emissions
