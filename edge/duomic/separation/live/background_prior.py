"""A user's mixture model of the background, as a prior in the live E-step.

A bin that is louder than the mixture expects moves a little toward the voice's correlation, and a quieter one
toward the background's. The network finds a steady noise well by itself, so a steeper slope does harm.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import exp, log
from duomic.separation.layout import BINS
from duomic.separation.live.buffers import State
from duomic.separation.live.em import power
from duomic.separation.mixtures.mixture import Mixture
from duomic.separation.mixtures.posterior import expected_variance

SLOPE = 0.3  # log odds for each nat beyond MARGIN_NATS
MARGIN_NATS = 0.5  # over the expected power, at which the odds are even
_PERFECT = -0.58  # what `expected_variance` returns for a true model of Gaussian noise


class BackgroundPrior(NamedTuple):
    """With no states, there is no model."""

    precision: np.ndarray  # (S, BINS + 1)
    variance: np.ndarray
    work: np.ndarray  # (2, S)
    rows: np.ndarray  # (2, BINS + 1) the frame's power, and what is expected


def load_prior(path: Path | str | None) -> BackgroundPrior:
    return prior_of(Mixture.load(Path(path)) if path else None)


def prior_of(mixture: Mixture | None) -> BackgroundPrior:
    precision = variance = np.zeros((0, BINS + 1), f32)
    if mixture:
        precision, variance = mixture.precision, mixture.variance
    return BackgroundPrior(
        precision, variance, np.zeros((2, len(precision)), f32), np.zeros((2, BINS + 1), f32)
    )


@kernel
def apply_prior(s: State, prior: BackgroundPrior) -> None:
    """Fill `s.prior_odds` from `s.spectra`."""
    observed, expected = prior.rows[0], prior.rows[1]
    for k in range(BINS + 1):
        observed[k] = power(s.spectra[0, k])
    fit = expected_variance(observed, prior.precision, prior.variance, prior.work, expected)
    inflation = exp(f32(_PERFECT) - fit)  # a voice raises the mean level far more than the typical bin's
    for k in range(BINS):
        excess = log(observed[k] * inflation / (expected[k] + f32(1e-30)) + f32(1e-20)) - f32(MARGIN_NATS)
        s.prior_odds[k] = f32(SLOPE) * min(max(excess, f32(-1)), f32(3))
