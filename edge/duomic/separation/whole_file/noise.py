"""Separation with a noise term: Y = A X + U, for N <= L sources (Attias, section 6).

U is steady and Gaussian, with any covariance between the microphones, so it covers sensor noise and
diffuse noise alike. X is no longer a function of Y; the E-step gives its Gaussian posterior.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from duomic.dsp import stft
from duomic.kernels.jit import f32, kernel
from duomic.separation.whole_file.source_models import SourceModel
from duomic.separation.whole_file.unmixing import Unmixing, adjoint, product

MIXING_ITERATIONS, SOURCE_ITERATIONS = 8, 3  # of EM: for A and the noise, then for each segment's sources
NOISE_OVERESTIMATE = 2.5  # on its covariance, since per-frame source variances absorb part of the noise
_SMOOTHING_BINS = 7  # that share a variance
_LOADING = 1e-4  # of the whitened frames' unit variance


class NoisyMixing:
    """A and the noise covariance, learnt in the whitened frames of a noise-free solution."""

    def __init__(self, start: Unmixing, sources: int, model: SourceModel) -> None:
        frames = start.frames
        count, length, _ = frames.shape
        self._whitener, self._start = start.whitener, start.matrix[:sources]
        self.mixing = product(start.whitener, start.mixing[:, :sources])  # (L, N, K)

        # The noise covariance starts from the frames in which the sources are weakest.
        power = start.powers(np.empty((sources, *frames.shape[1:]), f32))
        pauses = (power / power.mean(axis=1, keepdims=True)).mean(axis=(0, 2)) ** -4
        weights = np.broadcast_to((pauses / pauses.mean())[:, None], frames.shape[1:])
        self.noise = start.correlations(np.ascontiguousarray(weights[None]))[0] / 2  # (L, L, K)

        by_bin = np.ascontiguousarray(frames.transpose(2, 0, 1))
        for _ in range(MIXING_ITERATIONS):
            precisions = model.precisions(power.copy(), start.gains()[:sources])
            precisions /= np.mean(precisions * power, axis=1, keepdims=True)
            mean, variance, covariance = self._expect(frames, precisions, self._matched_filters())
            power = stft.power(mean) + variance
            right = np.conjugate(mean.transpose(2, 1, 0), order="C")  # (K, M, N)
            cross = by_bin @ right / f32(length)
            mixing = cross @ np.linalg.inv(
                right.conj().mT @ right / f32(length) + covariance.transpose(2, 0, 1)
            )
            self.mixing = mixing.transpose(1, 2, 0)
            self.noise = (np.eye(count, dtype=f32) - mixing @ cross.conj().mT).transpose(1, 2, 0)
        to_first_microphone = product(start.mixing[:1], start.matrix)
        self._projection_back = product(to_first_microphone, self.mixing)[0]
        self._output_filters = self._matched_filters() / f32(NOISE_OVERESTIMATE)

    def _matched_filters(self) -> np.ndarray:
        """A^H noise^-1, (N, L, K)."""
        loaded = self.noise.transpose(2, 0, 1) + _LOADING * np.eye(len(self.noise), dtype=f32)
        return adjoint(np.linalg.solve(loaded, self.mixing.transpose(2, 0, 1)).transpose(1, 2, 0))

    def _expect(
        self, frames: np.ndarray, precisions: np.ndarray, matched: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The posterior's mean and variance, (N, M, K), and its covariance over all frames, (N, N, K)."""
        mean, information = product(matched, frames), product(matched, self.mixing)
        variance, covariance = np.empty_like(precisions), np.zeros_like(information)
        _posterior(information, precisions, mean, variance, covariance)
        return mean, variance, covariance / f32(frames.shape[1])

    def sources(self, frames: np.ndarray) -> np.ndarray:
        """The expected sources at the first microphone, (N, M, K), given any sensor frames (L, M, K).

        Each source's variance is its own local power, which keeps the harmonics that a state would blur.
        """
        frames = product(self._whitener, frames)
        power = stft.power(product(self._start, frames))
        for _ in range(SOURCE_ITERATIONS):
            local = np.abs(uniform_filter1d(power, _SMOOTHING_BINS)) + f32(1e-9)
            mean, variance, _ = self._expect(frames, 1 / local, self._output_filters)
            power = stft.power(mean) + variance
        return mean * self._projection_back[:, None]


@kernel
def _posterior(
    information: np.ndarray,
    precisions: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """With J = A^H noise^-1 A as `information`, each frame's covariance is (J + diag(precisions))^-1.

    `mean` holds A^H noise^-1 Y, and is multiplied by that covariance. `covariance` sums it over the frames.
    """
    count, length, bins = mean.shape
    work, matched = np.empty_like(information), np.empty((count, bins), np.complex64)
    pivot, factor = np.empty(bins, f32), np.empty(bins, np.complex64)
    for m in range(length):
        for i in range(count):
            for j in range(count):
                for k in range(bins):
                    work[i, j, k] = information[i, j, k] + (precisions[i, m, k] if i == j else f32(0))
            for k in range(bins):
                matched[i, k] = mean[i, m, k]
        for p in range(count):  # Gauss-Jordan inversion in place; a positive matrix needs no pivoting
            for k in range(bins):
                pivot[k] = f32(1) / max(work[p, p, k].real, precisions[p, m, k])
                work[p, p, k] = 1
            for j in range(count):
                for k in range(bins):
                    work[p, j, k] *= pivot[k]
            for i in range(count):
                if i != p:
                    for k in range(bins):
                        factor[k] = work[i, p, k]
                        work[i, p, k] = 0
                    for j in range(count):
                        for k in range(bins):
                            work[i, j, k] -= factor[k] * work[p, j, k]
        for i in range(count):
            factor[:] = 0
            for j in range(count):
                for k in range(bins):
                    factor[k] += work[i, j, k] * matched[j, k]
                    covariance[i, j, k] += work[i, j, k]
            for k in range(bins):
                mean[i, m, k] = factor[k]
                variance[i, m, k] = abs(work[i, i, k].real)
