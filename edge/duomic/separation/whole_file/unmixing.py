"""The unmixing matrix G of a whole recording, and its M-steps (Attias, section 4.2).

L microphones, M frames, K bins. Bins are the last axis of every array, so that loops over them vectorise.
The correlations are diagonally loaded by (L / M)^2, and a bin whose outputs sum to over twice the input's
power is orthogonalised, so that short recordings from many microphones stay on the scale of the input.
"""

from itertools import combinations
from typing import Any

import numpy as np

from duomic.dsp.stft import power
from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import LANES, load, multiply_add, store
from duomic.separation.closed_form import closed_form

_SUMS = 1 << 18  # running sums that stay in the cache
_GROUP = 4  # frames that are accumulated together
_MAX_OUTPUT_POWER = 2  # of all outputs over the first microphone, in a bin; uncorrelated sources give 1
_GRADIENT_STEPS, _GRADIENT_RATE = 20, 0.3  # in one M-step by equation 12


class Unmixing:
    """G for the sensor frames Y, (L, M, K), which are whitened in place and kept.

    Close microphones are almost fully coherent at low frequencies. After whitening, float32 is enough.
    """

    def __init__(self, frames: np.ndarray) -> None:
        count, _, bins = frames.shape
        self.frames = frames
        self.whitener = self.matrix = identity(count, bins)  # (L, L, K); G is matrix @ whitener
        for _ in range(2):  # the second pass removes the first's rounding error
            root = _cholesky(self.correlations(np.ones((1, *frames.shape[1:]), f32))[0])
            step = _invert_lower(root)
            _transform(step, frames, frames)
            self.whitener = product(step, self.whitener)
        self.mixing = _invert_lower(self.whitener)  # (L, L, K): the inverse of G; microphone, source

    def powers(self, out: np.ndarray) -> np.ndarray:
        """|X|^2 of equation 1 for the first len(out) sources, (N, M, K)."""
        _powers(self.matrix, self.frames, out)
        return out

    def image_powers(self, out: np.ndarray) -> np.ndarray:
        """The same, as the first microphone hears each source."""
        _powers(self.matrix * self.mixing[0, :, None], self.frames, out)
        return out

    def correlations(self, precisions: np.ndarray) -> np.ndarray:
        """Equation 11 for (N, M, K) precisions: (N, L, L, K)."""
        count, _, bins = self.frames.shape
        out = np.empty((len(precisions), count, count, bins), np.complex64)
        _correlations(self.frames, precisions, out)
        return out

    def maximise(self, correlations: np.ndarray) -> None:
        """The closed form (equations 13-19) on each pair of sources in turn; for L = 2, the maximum."""
        matrix, mixing, bins = self.matrix.copy(), self.mixing, self.matrix.shape[2]
        pair_correlations, projector, no_softness = (
            np.empty((2, 4, bins), f32),
            np.empty((6, bins), f32),
            np.zeros(bins, f32),
        )
        for i, j in combinations(range(len(matrix)), 2):
            _output_correlation(correlations[i], matrix[i], matrix[j], pair_correlations[0])
            _output_correlation(correlations[j], matrix[i], matrix[j], pair_correlations[1])
            closed_form(pair_correlations[0], pair_correlations[1], no_softness, projector)
            _recombine(projector, pair_correlations, matrix, mixing, i, j)
        self.matrix = matrix

    def ascend_gradient(self, correlations: np.ndarray) -> None:
        """Equation 12, the relative gradient, with equation 17's scales before each step."""
        eye, matrix = identity(*self.matrix.shape[1:]), self.matrix
        for _ in range(_GRADIENT_STEPS):
            weighted = np.sum(matrix[:, :, None] * correlations, axis=1)  # row i of G C^i
            scale = np.sum(weighted * matrix.conj(), axis=1, keepdims=True).real ** f32(-0.5)
            matrix = matrix * scale
            gradient = eye - product(weighted * scale, adjoint(matrix))
            # Row i has curvature (G C^i G^H)_jj along row j; a step beyond its inverse would overshoot.
            curvature = np.array(
                [np.sum(product(matrix, c) * matrix.conj(), axis=(0, 1)).real for c in correlations]
            )
            matrix = matrix + (_GRADIENT_RATE * len(matrix) / curvature)[:, None] * product(gradient, matrix)
        self.matrix = matrix
        self._invert(np.arange(matrix.shape[2]))

    def stabilise(self) -> None:
        """Orthogonalise G in bins whose outputs cancel one another, so that none is far over the input."""
        if len(self.matrix) > 2:  # rounding builds up over many pairwise updates
            self._invert(np.arange(self.matrix.shape[2]))
        outputs = np.sum(
            power(self.matrix).sum(axis=1) * self.gains(), axis=0
        )  # whitened frames have unit power
        bins = np.flatnonzero(outputs * power(self.whitener[0, 0]) > _MAX_OUTPUT_POWER)
        if not len(bins):
            return
        rows = self.matrix[:, :, bins].transpose(2, 0, 1)
        lengths = np.linalg.norm(rows, axis=2, keepdims=True)
        left, _, right = np.linalg.svd(rows / lengths)
        self.matrix[:, :, bins] = (lengths * (left @ right)).transpose(1, 2, 0)
        self._invert(bins)

    def _invert(self, bins: np.ndarray) -> None:
        matrix, whitener = (
            a[:, :, bins].transpose(2, 0, 1).astype(complex) for a in (self.matrix, self.whitener)
        )
        self.mixing[:, :, bins] = np.linalg.inv(matrix @ whitener).transpose(1, 2, 0)

    def reorder(self, order: np.ndarray) -> None:
        """In bin k, source i becomes what source order[i, k] was."""
        self.matrix = np.ascontiguousarray(np.take_along_axis(self.matrix, order[:, None], axis=0))
        self.mixing = np.ascontiguousarray(np.take_along_axis(self.mixing, order[None], axis=1))

    def unmixing(self) -> np.ndarray:
        """G, for frames that have not been whitened."""
        return product(self.matrix, self.whitener)

    def gains(self) -> np.ndarray:
        """(L, K): what turns each source's power into its power at the first microphone."""
        return power(self.mixing[0])


def identity(count: int, bins: int) -> np.ndarray:
    return np.repeat(np.eye(count, dtype=np.complex64)[:, :, None], bins, axis=2)


def adjoint(a: np.ndarray) -> np.ndarray:
    return np.conjugate(a.swapaxes(0, 1), order="C")


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The matrix product in each bin: (I, J, K) by (J, M, K)."""
    out = np.empty((len(a), *b.shape[1:]), np.complex64)
    _transform(np.ascontiguousarray(a), np.ascontiguousarray(b), out)
    return out


def _cholesky(a: np.ndarray) -> np.ndarray:
    """The lower factor of each Hermitian matrix, kept invertible when rounding says otherwise."""
    root = np.zeros_like(a)
    for j in range(len(a)):
        column = a[j:, j] - np.sum(root[j:, :j] * root[j, :j].conj(), axis=1)
        pivot = np.sqrt(np.maximum(column[0].real, 1e-6 * a[j, j].real + 1e-30))
        root[j:, j] = column / pivot
        root[j, j] = pivot
    return root


def _invert_lower(a: np.ndarray) -> np.ndarray:
    inverse = identity(*a.shape[1:])
    for i in range(len(a)):
        inverse[i] = (inverse[i] - np.sum(a[i, :i, None] * inverse[:i], axis=0)) / a[i, i].real
    return inverse


@kernel
def _row(weights: np.ndarray, frames: np.ndarray, m: int, out: np.ndarray) -> None:
    """out (K,) = the sum over j of weights[j] frames[j, m]."""
    for k in range(len(out)):
        out[k] = weights[0, k] * frames[0, m, k]
    for j in range(1, len(frames)):
        for k in range(len(out)):
            out[k] += weights[j, k] * frames[j, m, k]


@kernel
def _transform(matrix: np.ndarray, frames: np.ndarray, out: np.ndarray) -> None:
    """Equation 1: out (I, M, K) = matrix (I, L, K) frames (L, M, K). `out` may be `frames`."""
    rows = np.empty((len(out), out.shape[2]), np.complex64)
    for m in range(out.shape[1]):
        for i in range(len(out)):
            _row(matrix[i], frames, m, rows[i])
        for i in range(len(out)):
            for k in range(out.shape[2]):
                out[i, m, k] = rows[i, k]


@kernel
def _powers(matrix: np.ndarray, frames: np.ndarray, out: np.ndarray) -> None:
    row = np.empty(out.shape[2], np.complex64)
    for m in range(out.shape[1]):
        for i in range(len(out)):
            if len(frames) == 2:  # in one pass
                for k in range(len(row)):
                    x = matrix[i, 0, k] * frames[0, m, k] + matrix[i, 1, k] * frames[1, m, k]
                    out[i, m, k] = x.real * x.real + x.imag * x.imag
            else:
                _row(matrix[i], frames, m, row)
                for k in range(len(row)):
                    out[i, m, k] = row[k].real * row[k].real + row[k].imag * row[k].imag


@inlined
def _add_weighted(weights: np.ndarray, products: np.ndarray, width: int, sums: np.ndarray) -> None:
    """sums (N, 2, tile) += weights (N, _GROUP, tile) times products (2, _GROUP, tile), over the group."""
    tile = sums.shape[2]
    for k in range(0, width, LANES):
        for i in range(len(sums)):
            real, imag = load(sums, 2 * i * tile + k), load(sums, (2 * i + 1) * tile + k)
            for j in range(_GROUP):
                weight = load(weights, (i * _GROUP + j) * tile + k)
                real = multiply_add(weight, load(products, j * tile + k), real)
                imag = multiply_add(weight, load(products, (_GROUP + j) * tile + k), imag)
            store(sums, 2 * i * tile + k, real)
            store(sums, (2 * i + 1) * tile + k, imag)


@kernel
def _correlations(frames: np.ndarray, precisions: np.ndarray, out: np.ndarray) -> None:
    """Each frame is read from memory once, and each running sum is touched once for `_GROUP` frames."""
    count, length, bins = frames.shape
    tile = min(_SUMS // (len(out) * count * count), bins + LANES - 1) // LANES * LANES
    sums = np.empty((count * (count + 1) // 2, len(out), 2, tile), f32)
    products, weights = np.zeros((2, _GROUP, tile), f32), np.zeros((len(out), _GROUP, tile), f32)
    for start in range(0, bins, tile):
        width = min(tile, bins - start)
        sums.fill(0)
        for first in range(0, length, _GROUP):
            for j in range(_GROUP):
                share = f32(first + j < length) / f32(length)
                for i in range(len(out)):
                    given = precisions[i, min(first + j, length - 1), start:]
                    for k in range(width):
                        weights[i, j, k] = given[k] * share
            for a in range(count):
                for b in range(a + 1):
                    for j in range(_GROUP):
                        m = min(first + j, length - 1)
                        one, other = frames[a, m, start:], frames[b, m, start:]
                        for k in range(width):
                            pair = one[k] * other[k].conjugate()
                            products[0, j, k], products[1, j, k] = pair.real, pair.imag
                    _add_weighted(weights, products, width, sums[a * (a + 1) // 2 + b])
        for a in range(count):
            for b in range(a + 1):
                total = sums[a * (a + 1) // 2 + b]
                for i in range(len(out)):
                    for k in range(width):
                        mean = complex(total[i, 0, k], total[i, 1, k])
                        out[i, a, b, start + k], out[i, b, a, start + k] = mean, mean.conjugate()


@kernel
def _output_correlation(
    correlation: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    """The 2x2 correlation of the outputs of two rows of G, in the closed form's four rows."""
    out.fill(0)
    for a in range(len(first)):
        for b in range(len(first)):
            for k in range(out.shape[1]):
                one = correlation[a, b, k] * first[b, k].conjugate()
                other = correlation[a, b, k] * second[b, k].conjugate()
                cross = first[a, k] * other
                out[0, k] += (first[a, k] * one).real
                out[1, k] += (second[a, k] * other).real
                out[2, k] += cross.real
                out[3, k] += cross.imag


@kernel
def _scale(u: complex, v: complex, pair_correlations: np.ndarray, i: int, k: int) -> f32:
    """Equation 17: what gives the row (u, v) a weighted power of 1."""
    alone = (u * u.conjugate()).real * pair_correlations[i, 0, k] + (
        v * v.conjugate()
    ).real * pair_correlations[i, 1, k]
    cross = (u * v.conjugate() * complex(pair_correlations[i, 2, k], pair_correlations[i, 3, k])).real
    return f32(1) / np.sqrt(max(alone + f32(2) * cross, f32(1e-6) * abs(alone) + f32(1e-20)))


@kernel
def _recombine(
    projector: np.ndarray,
    pair_correlations: np.ndarray,
    matrix: np.ndarray,
    mixing: np.ndarray,
    i: int,
    j: int,
) -> None:
    """Replace rows i and j of G by the larger rows of P and of I - P, and keep G's inverse in step."""
    one: Any = np.complex64(1)
    zero = one - one
    for k in range(matrix.shape[2]):
        p11 = complex(projector[0, k], projector[1, k])
        p12, p21 = complex(projector[2, k], projector[3, k]), complex(projector[4, k], projector[5, k])
        a, b, c, d = p11, p12, -p21, p11
        if p11.real < 0.5:
            a, b, c, d = p21, one - p11, one - p11, -p12
        # Equal eigenvalues give no projector, and nearly parallel rows no inverse: the rows then stay.
        miss, determinant = p11 * (one - p11) - p12 * p21, a * d - b * c
        size = (determinant * determinant.conjugate()).real
        if not ((miss * miss.conjugate()).real < f32(1e-4) and f32(0.1) < size < f32(1e6)):
            a, b, c, d, determinant, size = one, zero, zero, one, one, one.real
        inverse = determinant.conjugate() * (f32(1) / size)
        first, second = _scale(a, b, pair_correlations, 0, k), _scale(c, d, pair_correlations, 1, k)
        for n in range(matrix.shape[1]):
            u, v = matrix[i, n, k], matrix[j, n, k]
            matrix[i, n, k], matrix[j, n, k] = (a * u + b * v) * first, (c * u + d * v) * second
            u, v = mixing[n, i, k] * inverse, mixing[n, j, k] * inverse
            mixing[n, i, k] = (u * d - v * c) * (f32(1) / first)
            mixing[n, j, k] = (v * a - u * b) * (f32(1) / second)
