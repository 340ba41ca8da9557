"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from duomic.kernels.cache import cached
from duomic.kernels.compiler import Callee, Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

# numba turns `x * 0.5` into float64, so kernels spell each constant `f32(0.5)`.
f32 = np.float32

# Everything in fastmath except the promise that NaN and infinity never occur: kernels test for them.
_FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS = {"fastmath": _FAST, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk."""
    return cached(Kernel(function, **_OPTIONS))


def inlined(function: Function) -> Function:
    """A helper that becomes part of its caller's loop, so that the loop vectorises. It cannot make arrays."""
    return Callee(function, forceinline=True, _nrt=False, **_OPTIONS)
