"""Source models for whole-file EM: source estimates in, precisions out (the weights of equation 11)."""

from functools import lru_cache
from typing import Protocol

import numpy as np

from duomic.separation.mixtures.directory import Library
from duomic.separation.mixtures.mixture import Mixture

f32 = np.float32


class SourceModel(Protocol):
    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """The expected 1 / |X|^2 of each source, frame and bin. The result may overwrite `power`.

        power: (N, M, K) float32 |X|^2, on the scale of the precisions returned last (equation 17).
        gains: (N, K); power times these is each source's power at the first microphone.
        """
        ...


@lru_cache(maxsize=8)
def _bands(count: int, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping triangles: a (K, B) matrix that averages over them, and a (B, K) one that interpolates."""
    place = np.linspace(0, count - 1, bins)
    triangles = np.maximum(1 - np.abs(place - np.arange(count)[:, None]), 0).astype(f32)
    return np.ascontiguousarray((triangles / triangles.sum(axis=1, keepdims=True)).T), triangles


def _band_precisions(power: np.ndarray, count: int, out: np.ndarray | None = None) -> np.ndarray:
    """1 / the power in `count` bands, shrunk toward the frame's mean and interpolated over the bins."""
    average, spread = _bands(count, power.shape[-1])
    bands = power @ average
    return np.matmul(
        1 / (f32(0.9) * bands + f32(0.1) * bands.mean(axis=-1, keepdims=True) + f32(1e-6)), spread, out=out
    )


class FrameVariance:
    """IVA's spherical model: all the bins of a frame share one variance.

    An exponent of 0.5 gives the Laplace density, and 1 the time-varying Gaussian.
    """

    def __init__(self, exponent: float, band_bins: int = 16) -> None:
        self.exponent, self.band_bins = f32(exponent), band_bins
        self._weights: np.ndarray | None = None

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        if self._weights is None:  # bands count by their modulation, which is about 0.15 in steady noise
            average, spread = _bands(power.shape[2] // self.band_bins, power.shape[2])
            bands = power @ average
            modulation = (
                np.clip(np.max(bands.var(axis=1) / bands.mean(axis=1) ** 2, axis=0) - f32(0.15), 0.01, 1)
                @ spread
            )
            self._weights = modulation / modulation.sum()
        level = (power @ self._weights)[:, :, None]
        power[:] = (level + f32(1e-3) * level.mean(axis=1, keepdims=True)) ** -self.exponent
        return power


class Given:
    """Precisions that were found beforehand."""

    def __init__(self, precisions: np.ndarray) -> None:
        self._precisions = precisions

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        power[:] = self._precisions
        return power


class BandVariance:
    """A variance for each of a few broad bands of each frame."""

    def __init__(self, count: int) -> None:
        self.count = count

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return _band_precisions(power, self.count, out=power)


class FixedLevelMixture:
    """The paper's E-step: equation 6, and the states' precisions averaged under it.

    Each source's model is chosen from the library when the first estimates arrive.
    """

    def __init__(self, library: Library) -> None:
        self.library = library
        self.models: list[Mixture] = []
        self.log_likelihood = 0.0  # of the last estimates: equation 9's second term, less a constant

    def precisions(self, power: np.ndarray, gains: np.ndarray) -> np.ndarray:
        if not self.models:
            gains = gains + f32(1e-12)
            power *= (gains / np.mean(power.mean(axis=1) * gains, axis=1, keepdims=True))[:, None]
            self.models = [self.library.choose(source).model.below(power.shape[2]) for source in power]
        self.log_likelihood = 0.0
        for source, model in zip(power, self.models, strict=True):
            self._expect(source, model)
        return power

    def _expect(self, power: np.ndarray, model: Mixture) -> None:
        evidence, level = model.evidence(power, fixed_level=True)
        posterior, log_likelihood = model.posterior(evidence * power.shape[1])
        self.log_likelihood += log_likelihood
        np.matmul(posterior / level, model.precision, out=power)


class FreeLevelMixture(FixedLevelMixture):
    """The same states with a free gain for each frame and band, to fit an unseen source and room."""

    EFFECTIVE_BINS = 15  # independent bins in a frame, in effect; all 2049 would make every posterior one-hot
    BANDS = 16

    def _expect(self, power: np.ndarray, model: Mixture) -> None:
        evidence, level = model.evidence(power)
        precisions = (model.posterior(evidence * self.EFFECTIVE_BINS)[0] / level) @ model.precision
        power *= precisions
        np.multiply(_band_precisions(power, self.BANDS, out=power), precisions, out=power)
