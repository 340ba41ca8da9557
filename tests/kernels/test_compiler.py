"""Kernels give what Python gives, wherever `lowering.py` takes numba's place."""

import gc
import sys
from itertools import product

import numpy as np

from duomic.kernels.jit import inlined, kernel
from duomic.kernels.simd import record


@kernel
def _copy_rows(source, out):
    for row in range(len(source)):
        for column in range(source.shape[1]):
            out[row, column] = source[row, column]
    return len(source)


@kernel
def _select(state, plane, start, stop, out):
    s = state[()]
    s.cube[plane, -1, 0] += s.cube[0, 1, plane]
    return _copy_rows(s.cube[plane, start:stop], out) + len(s.cube[start:]) + _copy_rows(s.square, s.copy)


@kernel
def _count(start, stop):
    total = 0
    for i in range(start, stop):
        total = 3 * total + i
    for i in range(stop, start, -2):
        total = 3 * total + i
    return total


@inlined
def _extremes(a, b):
    return min(a, b), max(a, b)


@kernel
def _arithmetic(a, b, z):
    return _extremes(a, b), z * z.conjugate() * np.complex64(1 + 2j)


@kernel
def _tail(x):
    return x[1:]


@kernel
def _tail_of_tail(x):
    return _tail(_tail(x))


def test_indices_and_slices_wrap_and_clamp():
    for plane, start, stop in product((-3, -1, 0, 2), range(-6, 7), range(-6, 7)):
        state = record([("cube", "f4", (3, 4, 5)), ("square", "f4", (2, 2)), ("copy", "f4", (2, 2))])
        state["cube"], state["square"] = np.arange(60).reshape(3, 4, 5), [[1, 2], [3, 4]]
        cube, out = state["cube"].copy(), np.zeros((4, 5), np.float32)
        cube[plane, -1, 0] += cube[0, 1, plane]
        rows = cube[plane, start:stop]
        assert _select(state, plane, start, stop, out) == len(rows) + len(cube[start:]) + 2
        assert out.tolist() == np.pad(rows, ((0, 4 - len(rows)), (0, 0))).tolist()
        assert state["copy"].tolist() == [[1, 2], [3, 4]]


def test_loops_count_as_in_python():
    for bounds in product(range(-3, 4), repeat=2):
        assert _count(*bounds) == _count.py_func(*bounds)


def test_min_max_and_complex_products_are_pythons():
    for a, b in product((-1.0, 2.0, np.nan), repeat=2):
        extremes, z = _arithmetic(a, b, np.complex64(3 - 4j))
        np.testing.assert_equal(extremes, (min(a, b), max(a, b)))
        assert z == 25 + 50j


def test_a_view_holds_its_array_and_then_releases_it():
    x = np.arange(5.0)
    references = sys.getrefcount(x)
    view = _tail_of_tail(x)
    assert view.tolist() == [2, 3, 4]
    assert sys.getrefcount(x) == references + 1
    del view
    assert sys.getrefcount(x) == references
    assert gc.isenabled()
