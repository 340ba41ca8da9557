"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from duomic.kernels.cache import cached

Function = TypeVar("Function", bound=Callable[..., Any])

# numba turns `x * 0.5` into float64, so kernels spell each constant `f32(0.5)`.
f32 = np.float32

# Everything in fastmath except the promise that NaN and infinity never occur: kernels test for them.
_FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS = {"fastmath": _FAST, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk."""
    return cached(numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A scalar helper that becomes part of its caller's loop, so that the loop still vectorises."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def ir_inlined(function: Function) -> Function:
    """A step that calls other kernels, compiled as part of its caller's source.

    numba compiles a kernel's callees over again with it, so each further level would cost seconds.
    """
    return numba.njit(inline="always", **_OPTIONS)(function)
