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

LEARNING, REFINING = 8, 3  # EM iterations: for A and the noise, then for each stretch's sources alone
CAUTION = 2.5  # variances free to follow each frame take up part of the noise, so it counts this much more
_NEARBY = 7  # bins that share a variance
_LOADING = 1e-4  # of the whitened frames' unit variance


class NoisyMixing:
    """A and the noise covariance, learnt in the whitened frames of a noise-free solution."""

    def __init__(self, start: Unmixing, sources: int, model: SourceModel) -> None:
        frames = start.frames
        count, length, _ = frames.shape
        self._whitener, self._start = start.whitener, start.matrix[:sources]
        self.mixing = product(start.whitener, start.mixing[:, :sources])  # (L, N, K)

        # The noise starts as what is heard while the sources are weakest.
        power = start.powers(np.empty((sources, *frames.shape[1:]), f32))
        pauses = (power / power.mean(axis=1, keepdims=True)).mean(axis=(0, 2)) ** -4
        weights = np.broadcast_to((pauses / pauses.mean())[:, None], frames.shape[1:])
        self.noise = start.correlations(np.ascontiguousarray(weights[None]))[0] / 2  # (L, L, K)

        by_bin = np.ascontiguousarray(frames.transpose(2, 0, 1))
        for _ in range(LEARNING):
            precisions = model.precisions(power.copy(), start.gains()[:sources])
            precisions /= np.mean(precisions * power, axis=1, keepdims=True)
            mean, variance, covariance = self._expect(frames, precisions, self._beams())
            power = stft.power(mean) + variance
            right = np.conjugate(mean.transpose(2, 1, 0), order="C")  # (K, M, N)
            cross = by_bin @ right / f32(length)
            mixing = cross @ np.linalg.inv(
                right.conj().mT @ right / f32(length) + covariance.transpose(2, 0, 1)
            )
            self.mixing = mixing.transpose(1, 2, 0)
            self.noise = (np.eye(count, dtype=f32) - mixing @ cross.conj().mT).transpose(1, 2, 0)
        self._heard = product(product(start.mixing[:1], start.matrix), self.mixing)[
            0
        ]  # at the first microphone
        self._final = self._beams() / f32(CAUTION)

    def _beams(self) -> np.ndarray:
        """A^H noise^-1, (N, L, K)."""
        loaded = self.noise.transpose(2, 0, 1) + _LOADING * np.eye(len(self.noise), dtype=f32)
        return adjoint(np.linalg.solve(loaded, self.mixing.transpose(2, 0, 1)).transpose(1, 2, 0))

    def _expect(
        self, frames: np.ndarray, precisions: np.ndarray, beams: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The posterior's mean and variance, (N, M, K), and its covariance over all frames, (N, N, K)."""
        mean, information = product(beams, frames), product(beams, self.mixing)
        variance, covariance = np.empty_like(precisions), np.zeros_like(information)
        _posterior(information, precisions, mean, variance, covariance)
        return mean, variance, covariance / f32(frames.shape[1])

    def sources(self, frames: np.ndarray) -> np.ndarray:
        """The expected sources at the first microphone, (N, M, K), given any sensor frames (L, M, K).

        Each source's variance is its own local power, which keeps the harmonics that a state would blur.
        """
        frames = product(self._whitener, frames)
        power = stft.power(product(self._start, frames))
        for _ in range(REFINING):
            local = np.abs(uniform_filter1d(power, _NEARBY)) + f32(1e-9)
            mean, variance, _ = self._expect(frames, 1 / local, self._final)
            power = stft.power(mean) + variance
        return mean * self._heard[:, None]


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
    work, beams = np.empty_like(information), np.empty((count, bins), np.complex64)
    pivot, factor = np.empty(bins, f32), np.empty(bins, np.complex64)
    for m in range(length):
        for i in range(count):
            for j in range(count):
                for k in range(bins):
                    work[i, j, k] = information[i, j, k] + (precisions[i, m, k] if i == j else f32(0))
            for k in range(bins):
                beams[i, k] = mean[i, m, k]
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
                    factor[k] += work[i, j, k] * beams[j, k]
                    covariance[i, j, k] += work[i, j, k]
            for k in range(bins):
                mean[i, m, k] = factor[k]
                variance[i, m, k] = abs(work[i, i, k].real)
