"""How close an output is to what was wanted, in dB."""

import warnings

import numpy as np

from duomic.errors import DuomicError

CEILING = 100.0  # dB, either way: a perfect copy would score infinity


def si_sdr(estimate: np.ndarray, reference: np.ndarray) -> float:
    """Scale-invariant signal-to-distortion ratio (Le Roux, Wisdom, Erdogan and Hershey, 2019)."""
    estimate, reference = np.asarray(estimate, float), np.asarray(reference, float)
    explained = np.dot(estimate, reference) ** 2 / np.dot(reference, reference)
    ratio = explained / max(np.dot(estimate, estimate) - explained, 1e-300)
    return float(10 * np.log10(np.clip(ratio, 10 ** (-CEILING / 10), 10 ** (CEILING / 10))))


def match(outputs: np.ndarray, references: np.ndarray) -> list[int]:
    """The row of `outputs` for each reference. With too few outputs, for the first references only."""
    from scipy.optimize import linear_sum_assignment

    table = [[si_sdr(output, reference) for output in outputs] for reference in references[: len(outputs)]]
    return linear_sum_assignment(table, maximize=True)[1].tolist()


def bss_eval(outputs: np.ndarray, references: np.ndarray) -> np.ndarray:
    """BSS Eval's SDR, SIR and SAR (Vincent, Gribonval and Fevotte, 2006) as (3, len(outputs)).

    Row i of `outputs` is meant to be row i of `references`; all the other references are interference.
    """
    try:
        from mir_eval.separation import bss_eval_sources
    except ImportError as error:
        raise DuomicError("scoring needs mir_eval: pip install 'mir_eval<0.9'") from error
    with warnings.catch_warnings(action="ignore"):  # it leaves mir_eval in 0.9, and divides by a perfect fit
        padded = np.resize(outputs, references.shape)
        ratios = bss_eval_sources(references.astype(float), padded.astype(float), compute_permutation=False)
    return np.clip(ratios[:3], -CEILING, CEILING)[:, : len(outputs)]
