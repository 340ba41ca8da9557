"""Vector arithmetic for kernels: aligned records, a small matrix product, and functions that vectorise.

A `Lanes` value is 16 floats. LLVM maps it to four NEON registers, two AVX2 or one AVX-512, so one
source serves the Pi and the workstation.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from duomic.kernels.jit import f32, inlined, kernel

LANES = 16
_CACHE_LINE = 64  # bytes
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]], inbounds=True)


@intrinsic
def load(typer: Any, array: Any, index: Any) -> Any:
    """The 16 numbers from `index` of a C-ordered float32 or int8 array, taken as flat."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        lanes = builder.load(builder.bitcast(address, stored.as_pointer()), align=array.dtype.bitwidth // 8)
        return lanes if stored == _VECTOR else builder.sitofp(lanes, _VECTOR)

    return Lanes()(array, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.none(array, types.intp, lanes), emit


def _fused(builder: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(fused, operands)


@intrinsic
def multiply_add(typer: Any, a: Any, b: Any, total: Any) -> Any:
    """total + a * b."""
    return Lanes()(a, b, total), lambda _, builder, __, args: _fused(builder, *args)


@intrinsic
def add_product(typer: Any, array: Any, index: Any, lanes: Any, total: Any) -> Any:
    """total + array.flat[index] * lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor = builder.load(_address(context, builder, signature, arguments))
        first = builder.insert_element(_VECTOR(None), factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return _fused(builder, spread, *arguments[2:])

    return Lanes()(array, types.intp, lanes, total), emit


@intrinsic
def _zeros(typer: Any) -> Any:
    return Lanes()(), lambda *_: _VECTOR(None)


@intrinsic
def _sum(typer: Any, a: Any, b: Any) -> Any:
    return Lanes()(a, b), lambda _, builder, __, args: builder.fadd(*args)


@intrinsic
def _bits(typer: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(32))


@intrinsic
def _from_bits(typer: Any, value: Any) -> Any:
    return types.float32(types.int32), lambda _, builder, __, args: builder.bitcast(args[0], ir.FloatType())


def record(fields: list[tuple]) -> np.ndarray:
    """A zeroed structure that starts on a cache line. Kernels see its shapes as constants.

    It has no dimensions, and a kernel opens it with `[()]`: numba takes 25 times as long to pass a scalar.
    """
    return _aligned(_kind(*fields))


def clone(original: np.ndarray) -> np.ndarray:
    """A copy of a `record`, aligned likewise."""
    copy = _aligned(original.dtype)
    copy[...] = original
    return copy


def _aligned(kind: np.dtype) -> np.ndarray:
    spare = np.zeros(kind.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray((), kind, spare, -spare.ctypes.data % _CACHE_LINE)


@cache  # on each call of a kernel, numba compares a dtype field by field unless it is the very same one
def _kind(*fields: tuple) -> np.dtype:
    return np.dtype(list(fields), align=True)


def panels(matrix: np.ndarray) -> np.ndarray:
    """(..., rows, outputs) weights in the order that `dense` reads them: (..., outputs / 16, rows, 16)."""
    return matrix.reshape(*matrix.shape[:-1], -1, LANES).swapaxes(-3, -2).copy()


@kernel
def dense(x: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """out = x @ matrix[:-1] + matrix[-1], where `weights` are the `panels` of the matrix.

    x: (rows, stride), matrix: (inputs + 1, outputs), out: (rows, outputs); all C-ordered and float32.
    With inputs > stride a row runs on into the next ones: a convolution.
    """
    (rows, outputs), stride = out.shape, x.shape[1]
    step = weights.shape[2]  # LANES, but unknown to LLVM, whose unrolling would spill a Pi's registers
    for panel in range(len(weights)):
        first, last = panel * weights.shape[1] * step, ((panel + 1) * weights.shape[1] - 1) * step
        for row in range(0, rows - 5, 6):  # six sums and the weights just fit the registers of NEON or AVX2
            a = b = c = d = e = f = load(weights, last)
            at, i = first, row * stride
            while at < last:
                w = load(weights, at)
                a = add_product(x, i, w, a)
                b = add_product(x, i + stride, w, b)
                c = add_product(x, i + 2 * stride, w, c)
                d = add_product(x, i + 3 * stride, w, d)
                e = add_product(x, i + 4 * stride, w, e)
                f = add_product(x, i + 5 * stride, w, f)
                at, i = at + step, i + 1
            at = row * outputs + panel * LANES
            store(out, at, a)
            store(out, at + outputs, b)
            store(out, at + 2 * outputs, c)
            store(out, at + 3 * outputs, d)
            store(out, at + 4 * outputs, e)
            store(out, at + 5 * outputs, f)
        for row in range(rows - rows % 6, rows):
            store(out, row * outputs + panel * LANES, row_product(x, row * stride, weights, panel))


@inlined
def row_product(x: np.ndarray, start: int, weights: np.ndarray, panel: int) -> Any:
    """16 outputs of `dense` for the one row at x.flat[start]. These `weights` may be int8."""
    step = weights.shape[2]
    at, last, i = panel * weights.shape[1] * step, ((panel + 1) * weights.shape[1] - 1) * step, start
    a = load(weights, last)
    b = c = d = _zeros()
    while at + 3 * LANES < last:  # four sums, so that none waits for itself
        a = add_product(x, i, load(weights, at), a)
        b = add_product(x, i + 1, load(weights, at + LANES), b)
        c = add_product(x, i + 2, load(weights, at + 2 * LANES), c)
        d = add_product(x, i + 3, load(weights, at + 3 * LANES), d)
        at, i = at + 4 * step, i + 4
    while at < last:
        a = add_product(x, i, load(weights, at), a)
        at, i = at + step, i + 1
    return _sum(_sum(a, b), _sum(c, d))


@inlined
def log(x: f32) -> f32:
    """Natural logarithm of a positive, normal float, within 1e-5."""
    bits = _bits(x)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # leaves a mantissa in [0.707, 1.414)
    mantissa = _from_bits(np.int32(bits - (exponent << np.int32(23))))
    z = (mantissa - f32(1)) / (mantissa + f32(1))
    square = z * z
    return f32(np.int32(exponent)) * f32(0.69314718) + z * (
        f32(2) + square * (f32(2 / 3) + square * f32(0.41))
    )


@inlined
def exp(x: f32) -> f32:
    """Within 1e-5 of itself. The argument is held to +-40, so a product of two results stays normal."""
    octaves = min(max(x, f32(-40)), f32(40)) * f32(1.44269504)
    whole = np.floor(octaves + f32(0.5))
    r = (octaves - whole) * f32(0.69314718)
    series = f32(1) + r * (f32(1) + r * (f32(0.5) + r * (f32(1 / 6) + r * (f32(0.0419) + r * f32(1 / 120)))))
    return series * _from_bits(np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)))


@inlined
def sigmoid(x: f32) -> f32:
    return f32(1) / (f32(1) + exp(-x))


@inlined
def tanh(x: f32) -> f32:
    return f32(2) / (f32(1) + exp(f32(-2) * x)) - f32(1)
