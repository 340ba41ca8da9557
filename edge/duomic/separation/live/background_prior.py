"""A user's mixture model of the background, as a second opinion in the live E-step.

A bin that is louder than the mixture expects moves a little toward the voice's correlation, and a quieter one
toward the background's. The network finds a steady noise well by itself, so more trust only does harm.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import exp, log
from duomic.separation.layout import BINS
from duomic.separation.live.em import power
from duomic.separation.mixtures.mixture import Mixture
from duomic.separation.mixtures.posterior import explain

TRUST = 0.3  # log odds for each nat beyond MARGIN
MARGIN = 0.5  # nats over the expected power at which the mixture has nothing to say
_PERFECT = -0.58  # what `explain` returns for a true model of Gaussian noise


class Known(NamedTuple):
    """With no states, there is no model."""

    precision: np.ndarray  # (S, BINS + 1)
    variance: np.ndarray
    work: np.ndarray  # (2, S)
    rows: np.ndarray  # (2, BINS + 1) the frame's power, and what is expected


def load_known(path: Path | str | None) -> Known:
    precision = variance = np.zeros((0, BINS + 1), f32)
    if path:
        mixture = Mixture.load(Path(path))
        precision, variance = mixture.precision, mixture.variance
    return Known(precision, variance, np.zeros((2, len(precision)), f32), np.zeros((2, BINS + 1), f32))


@kernel
def weigh_known(s: Any, known: Known) -> None:
    """Fill `s.evidence` from `s.spectra`."""
    heard, expected = known.rows[0], known.rows[1]
    for k in range(BINS + 1):
        heard[k] = power(s.spectra[0, k])
    fit = explain(heard, known.precision, known.variance, known.work, expected)
    inflation = exp(f32(_PERFECT) - fit)  # a voice raises the mean level far more than the typical bin's
    for k in range(BINS):
        excess = log(heard[k] * inflation / (expected[k] + f32(1e-30)) + f32(1e-20)) - f32(MARGIN)
        s.evidence[k] = f32(TRUST) * min(max(excess, f32(-1)), f32(3))
