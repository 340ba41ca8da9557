import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic.kernels import simd


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 15), st.integers(1, 23), st.integers(1, 4), st.sampled_from([1, 3]))
def test_dense_is_a_matrix_product_or_a_convolution(rows, stride, vectors, span):
    rng = np.random.default_rng(rows * stride)
    x = rng.standard_normal((rows + span - 1, stride), np.float32)
    weights = rng.standard_normal((span * stride + 1, vectors * simd.LANES), np.float32)
    out = np.empty((rows, weights.shape[1]), np.float32)
    simd.dense(x, simd.panels(weights), out)
    windows = np.hstack([x[i : i + rows] for i in range(span)])
    np.testing.assert_allclose(out, windows @ weights[:-1] + weights[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "exact", "x"),
    [
        (simd.log, np.log, np.geomspace(1e-30, 1e30, 5001)),
        (simd.exp, np.exp, np.linspace(-40, 40, 5001)),
        (simd.tanh, np.tanh, np.linspace(-100, 100, 5001)),
        (simd.sigmoid, lambda x: 1 / (1 + np.exp(-x)), np.linspace(-100, 100, 5001)),
    ],
)
def test_elementary_functions_are_accurate(ours, exact, x):
    x = x.astype(np.float32)
    found = numba.vectorize(lambda value: ours(value))(x)
    np.testing.assert_allclose(found, exact(x.astype(float)), rtol=1e-5, atol=1e-5)
