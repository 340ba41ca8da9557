"""The trained source model (Attias, section 3.1): states that are zero-mean Gaussians over whole frames.

With transitions between its states it is a hidden Markov model. Unlike the paper's, each frame may have
a level of its own, so that a state is a spectral shape and serves loud and quiet sound alike.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from duomic import RATE
from duomic.dsp import stft
from duomic.errors import DuomicError
from duomic.separation.mixtures import temporal_features
from duomic.storage import modelfile

# Format 1 stores `density` in the arrays whose names start with "habits_".
KINDS = ("mixture", "hmm")
ANALYSIS = {"rate": RATE, "window": "hann", "size": stft.SIZE, "hop": stft.HOP}
_RANGE = 30.0  # nats: stored logarithms beyond this would overflow float32 products


@dataclass(frozen=True, eq=False)
class Mixture:
    shapes: np.ndarray  # (S, K) log variance of each state, with zero mean over the bins
    levels: np.ndarray  # (S,) log of each state's mean level, in sound of unit mean power
    log_prior: np.ndarray  # (S,)
    log_transitions: np.ndarray | None = None  # (S, S), from the row's state to the column's
    density: temporal_features.FeatureDensity | None = None  # tells speech, music and noise apart

    @cached_property
    def variance(self) -> np.ndarray:
        return np.exp(self.shapes)

    @cached_property
    def precision(self) -> np.ndarray:
        return np.exp(-self.shapes)

    def evidence(self, power: np.ndarray, *, fixed_level: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Equation 4 for (M, K) power, per bin and less a constant, and the level it assumes.

        Both are (M, S). Since the shapes' logarithms sum to zero, the determinant is the level's alone.
        """
        level = power @ self.precision.T / np.float32(power.shape[1]) + np.float32(1e-12)
        if not fixed_level:
            return -1 - np.log(level), level
        mean_level = np.exp(self.levels)
        return -self.levels - level / mean_level, np.broadcast_to(mean_level, level.shape)

    def posterior(
        self, log_likelihood: np.ndarray, counts: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """Equation 6 for successive frames: (M, S) state probabilities, and the log-likelihood of them all.

        A hidden Markov model also adds its expected transitions to the (S, S) `counts`, if given.
        """
        if self.log_transitions is not None:
            from duomic.separation.mixtures.hmm import forward_backward  # only this needs numba

            return forward_backward(
                log_likelihood, np.exp(self.log_prior), np.exp(self.log_transitions), counts
            )
        joint = log_likelihood + self.log_prior
        top = joint.max(axis=1, keepdims=True)
        joint = np.exp(np.maximum(joint - top, -_RANGE))
        total = joint.sum(axis=1, keepdims=True)
        return joint / total, float(np.sum(top + np.log(total), dtype=float))

    def below(self, bins: int) -> Self:
        """The model of the lowest `bins` bins alone."""
        if bins == self.shapes.shape[1]:
            return self
        mean = self.shapes[:, :bins].mean(axis=1)
        return replace(self, shapes=self.shapes[:, :bins] - mean[:, None], levels=self.levels + mean)

    def fit(self, power: np.ndarray) -> np.ndarray:
        """(M,) log-likelihood per bin of each frame's best state, for comparing models."""
        return self.below(power.shape[1]).evidence(power)[0].max(axis=1)

    def save(self, path: Path, credit: str = "") -> None:
        arrays = {"shapes": self.shapes, "levels": self.levels, "log_prior": self.log_prior}
        if self.log_transitions is not None:
            arrays["log_transitions"] = self.log_transitions
        if self.density:
            arrays |= {f"habits_{name}": values for name, values in asdict(self.density).items()}
        kind = KINDS[self.log_transitions is not None]
        modelfile.save(path, modelfile.ModelFile(kind, ANALYSIS, credit, arrays), int8=frozenset({"shapes"}))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = modelfile.load(Path(path), *KINDS)
        stored.require(**ANALYSIS)

        def logarithms(name: str, *shape: int | None) -> np.ndarray:
            values = stored.array(name, shape).astype(np.float32)
            if np.abs(values).max() > _RANGE:
                raise DuomicError(f"model {path} is damaged: '{name}' is out of range")
            return values

        shapes = logarithms("shapes", None, stft.BINS)
        states, density = len(shapes), None
        if "habits_means" in stored.arrays:
            means = stored.array("habits_means", (None, temporal_features.COUNT))
            whiteners = stored.array("habits_whiteners", (*means.shape, temporal_features.COUNT))
            density = temporal_features.FeatureDensity(
                means, whiteners, stored.array("habits_offsets", (len(means),))
            )
        return cls(
            shapes - shapes.mean(axis=1, keepdims=True),
            logarithms("levels", states),
            logarithms("log_prior", states),
            logarithms("log_transitions", states, states) if stored.kind == "hmm" else None,
            density,
        )
