"""How close an output is to what was wanted, in dB."""

from collections.abc import Sequence
from itertools import product

import numpy as np

CEILING_DB = 100.0  # either way: a perfect copy would score infinity
TAPS = 512  # of the filter that BSS Eval allows each reference
_FFT_SIZE = 1 << 14
_BLOCK_SAMPLES = _FFT_SIZE - TAPS


def _decibels(wanted: np.ndarray | float, unwanted: np.ndarray | float) -> np.ndarray:
    limit = 10 ** (CEILING_DB / 10)
    return 10 * np.log10(np.clip(wanted / np.maximum(unwanted, wanted / limit + 1e-300), 1 / limit, limit))


def si_sdr(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Scale-invariant signal-to-distortion ratio (Le Roux, Wisdom, Erdogan and Hershey, 2019)."""
    estimate, reference = np.asarray(estimate, float), np.asarray(reference, float)
    explained = np.dot(estimate, reference) ** 2 / np.dot(reference, reference)
    return float(_decibels(explained, np.dot(estimate, estimate) - explained))


def assign(table: np.ndarray) -> list[int]:
    """The best estimate for each reference, from (references, estimates) scores, while estimates last."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(table[: table.shape[1]], maximize=True)[1].tolist()


def match(outputs: np.ndarray, references: np.ndarray) -> list[int]:
    """The row of `outputs` for each reference. With too few outputs, for the first references only."""
    return assign(np.array([[si_sdr(output, reference) for output in outputs] for reference in references]))


def bss_eval(outputs: np.ndarray, references: np.ndarray) -> np.ndarray:
    """SDR, SIR and SAR as (3, len(outputs)), where row i of `outputs` is meant to be reference i."""
    correlations = Correlations(len(references), len(outputs))
    correlations.add(references, outputs)
    return correlations.bss_eval(range(len(outputs)), range(len(outputs)))


class Correlations:
    """Scores for sound of any length, from correlations between J references and E estimates.

    Each ratio compares the energies of orthogonal projections, which need only correlations at `TAPS` lags.
    mir_eval gives the same values, but holds whole signals: 712 MB for two minutes.
    """

    def __init__(self, references: int, estimates: int) -> None:
        self._history = np.zeros((references, TAPS))
        self._spectra = np.zeros((references, references + estimates, _FFT_SIZE // 2 + 1), complex)
        self.energies = np.zeros(estimates)

    def add(self, references: np.ndarray, estimates: np.ndarray) -> None:
        """The next (J, n) and (E, n) samples."""
        for start in range(0, references.shape[1], _BLOCK_SAMPLES):  # overlap-save
            block = np.vstack(
                [x[:, start : start + _BLOCK_SAMPLES] for x in (references, estimates)], dtype=float
            )
            past = np.hstack([self._history, block[: len(references)]])
            present = np.fft.rfft(np.pad(block, ((0, 0), (TAPS, 0))), _FFT_SIZE)
            self._spectra += np.fft.rfft(past, _FFT_SIZE).conj()[:, None] * present
            self._history = past[:, -TAPS:]
            self.energies += np.sum(block[len(references) :] ** 2, axis=1)

    def _lags(self) -> tuple[np.ndarray, np.ndarray]:
        """Each delayed reference's product with each reference, (J, J, TAPS), and estimate, (J, E, TAPS)."""
        lags = np.fft.irfft(self._spectra)[..., :TAPS]
        return lags[:, : len(lags)], lags[:, len(lags) :]

    def reference_products(self) -> np.ndarray:
        """(J, J) inner products."""
        return self._lags()[0][..., 0]

    def si_sdr(self) -> np.ndarray:
        """(J, E): each estimate against each reference."""
        explained = self._lags()[1][..., 0] ** 2 / self.reference_products().diagonal()[:, None]
        return _decibels(explained, self.energies - explained)

    def bss_eval(self, references: Sequence[int], estimates: Sequence[int]) -> np.ndarray:
        """SDR, SIR and SAR (Vincent, Gribonval and Fevotte, 2006) of these pairs, as (3, pairs)."""
        own = np.array([self._projected([j])[e] for j, e in zip(references, estimates, strict=True)])
        every = self._projected(range(len(self._history)))[list(estimates)]
        total = self.energies[list(estimates)]
        return np.array(
            [_decibels(own, total - own), _decibels(own, every - own), _decibels(every, total - every)]
        )

    def _projected(self, references: Sequence[int]) -> np.ndarray:
        """(E,) energy of each estimate that filtering these references can explain."""
        from scipy import linalg

        auto, cross = self._lags()
        blocks = np.empty((len(references), TAPS, len(references), TAPS))
        for (row, i), (column, j) in product(enumerate(references), repeat=2):
            blocks[row, :, column] = linalg.toeplitz(auto[i, j], auto[j, i])
        gram = blocks.reshape(len(references) * TAPS, -1)
        gram[np.diag_indices_from(gram)] *= 1 + 1e-12  # a band-limited reference makes it singular
        products = cross[list(references)].transpose(0, 2, 1).reshape(len(gram), -1)
        filters = linalg.lu_solve(linalg.lu_factor(gram.T, overwrite_a=True), products)
        return np.sum(products * filters, axis=0)
