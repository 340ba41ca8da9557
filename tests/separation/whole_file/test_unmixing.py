"""The paper's equations, checked on the whole-file EM."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.linalg

from duomic import RATE
from duomic.separation.mixtures.directory import library
from duomic.separation.whole_file import batch, excerpts, noise
from duomic.separation.whole_file.alignment import align
from duomic.separation.whole_file.source_models import FixedLevelMixture, FrameVariance
from duomic.separation.whole_file.unmixing import Unmixing


def complex_normal(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def problem(count, seed=0):
    """An Unmixing of mixed sources with known variances, and its weighted correlations."""
    rng = np.random.default_rng(seed)
    variances = rng.gamma(1, size=(count, 300, 40)).astype(np.float32) + 0.02
    sources = complex_normal(rng, *variances.shape) * np.sqrt(variances)
    frames = np.einsum("jik,imk->jmk", complex_normal(rng, count, count, 40), sources)
    unmixing = Unmixing(np.ascontiguousarray(frames))
    return unmixing, unmixing.correlations(1 / variances), variances


def equation_13(unmixing, correlations):
    return np.einsum("iak,iabk,jbk->kij", unmixing.matrix, correlations, unmixing.matrix.conj())


def objective(unmixing, correlations):
    volume = 2 * np.linalg.slogdet(unmixing.matrix.transpose(2, 0, 1))[1]
    return volume - np.trace(equation_13(unmixing, correlations), axis1=1, axis2=2).real


def test_correlations_are_equation_11():
    unmixing, correlations, variances = problem(3)
    frames = unmixing.frames.astype(complex)
    wanted = np.einsum("imk,amk,bmk->iabk", 1 / variances, frames, frames.conj()) / frames.shape[1]
    np.testing.assert_allclose(correlations, wanted, atol=1e-4)


@pytest.mark.parametrize(("count", "sweeps"), [(2, 1), (3, 8), (8, 12)])
def test_equation_13_holds_and_the_mixing_stays_the_inverse(count, sweeps):
    unmixing, correlations, _ = problem(count)
    for _ in range(sweeps):
        unmixing.maximise(correlations)
    assert np.abs(equation_13(unmixing, correlations) - np.eye(count)).max() < 1e-3
    assert (
        np.abs(np.einsum("ijk,jlk->kil", unmixing.unmixing(), unmixing.mixing) - np.eye(count)).max() < 1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_closed_form_agrees_with_a_general_eigen_solver(seed):
    unmixing, correlations, _ = problem(2, seed)
    unmixing.maximise(correlations)
    for k in range(correlations.shape[3]):
        vectors = scipy.linalg.eigh(correlations[1, :, :, k], correlations[0, :, :, k])[1]
        for row, vector in zip(unmixing.matrix[:, :, k], vectors.T[::-1], strict=True):
            assert abs(row @ vector) / np.linalg.norm(row) / np.linalg.norm(vector) > 1 - 1e-5


def test_equation_12_climbs_to_the_closed_forms_optimum():
    (exact, correlations, _), climber = problem(2), problem(2)[0]
    exact.maximise(correlations)
    path = []
    for _ in range(30):
        climber.ascend_gradient(correlations)
        path.append(objective(climber, correlations))
    assert np.diff(path, axis=0).min() > -1e-4
    np.testing.assert_allclose(path[-1], objective(exact, correlations), atol=1e-3)


@pytest.mark.parametrize("gradient", [False, True])
def test_the_objective_never_falls(band, gradient):
    unmixing = Unmixing(excerpts.select([band.sum(axis=0)], 2).frames)
    power, stage = (
        np.empty(unmixing.frames.shape, np.float32),
        batch.Stage(FixedLevelMixture(library()), 1, gradient=gradient),
    )
    batch.iterate(unmixing, batch.Stage(FrameVariance(0.5), 1), power)
    batch.iterate(unmixing, stage, power)
    path = []
    for _ in range(12):  # equation 9, for each bin and frame
        volume = 2 * np.linalg.slogdet(unmixing.matrix.transpose(2, 0, 1).astype(complex))[1].mean()
        batch.iterate(unmixing, stage, power)
        path.append(volume + stage.model.log_likelihood / power[0].size)
    assert all(after > before - 1e-6 for before, after in pairwise(path))
    assert path[-1] > path[0] + 0.05


def test_outputs_that_cancel_each_other_are_brought_back_to_scale():
    unmixing, correlations, variances = problem(3)
    unmixing.maximise(correlations)
    unmixing.matrix[1, :, :10] = unmixing.matrix[0, :, :10] + 1e-3 * unmixing.matrix[1, :, :10]
    unmixing.stabilise()
    images = unmixing.image_powers(np.empty_like(variances)).mean(axis=1).sum(axis=0)
    assert images[:10] * np.abs(unmixing.whitener[0, 0, :10]) ** 2 == pytest.approx(1, abs=0.01)


def test_a_long_recordings_excerpt_has_its_loudest_segment_and_even_ones():
    x = np.random.default_rng(0).normal(size=(80 * RATE, 2)).astype(np.float32)
    x[int(67.8 * RATE) :][: RATE // 2] *= 10
    x[: 40 * RATE] /= 2
    levels = [piece.std() for piece in excerpts._segments([x], 8, 1)]
    assert len(levels) == 8 and max(levels) > 3 and sum(level < 0.6 for level in levels) >= 2


def test_the_noisy_e_step_is_the_gaussian_posterior():
    rng = np.random.default_rng(0)
    root, beams = complex_normal(rng, 3, 4, 5), complex_normal(rng, 3, 6, 5)
    information = np.ascontiguousarray(np.einsum("iak,jak->ijk", root, root.conj()))
    precisions = rng.uniform(0.1, 3, beams.shape).astype(np.float32)
    mean, variance, total = beams.copy(), np.empty_like(precisions), np.zeros_like(information)
    noise._posterior(information, precisions, mean, variance, total)
    wanted = np.linalg.inv(information.transpose(2, 0, 1) + np.einsum("imk,ij->mkij", precisions, np.eye(3)))
    np.testing.assert_allclose(mean, np.einsum("mkij,jmk->imk", wanted, beams), atol=1e-4)
    np.testing.assert_allclose(variance, np.einsum("mkii->imk", wanted).real, atol=1e-4)
    np.testing.assert_allclose(total, np.einsum("mkij->ijk", wanted), atol=1e-4)


def test_a_swapped_band_is_put_back_but_senseless_phases_are_left():
    delays = np.array([[0, 0], [-1.5, 2.0]])
    true = np.exp(-1j * np.pi * delays[:, :, None] * np.linspace(0, 1, 2049)).astype(np.complex64)
    swapped = true.copy()
    swapped[:, :, 320:800] = true[:, ::-1, 320:800]
    assert np.array_equal(np.take_along_axis(swapped, align(swapped, 2)[None], axis=1), true)
    assert not align(complex_normal(np.random.default_rng(0), 2, 2, 2049), 2)[0].any()
