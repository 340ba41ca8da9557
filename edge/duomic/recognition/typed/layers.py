"""The transformer's kernels: float32 arithmetic on 8-bit weights."""

import numpy as np

from duomic.kernels import simd
from duomic.kernels.jit import f32, kernel
from duomic.kernels.simd import LANES, add_product, load, store
from duomic.recognition.typed.weights import HEADS, WIDTH

HEAD = WIDTH // HEADS  # 36
_ROTARY = 32  # of a head's dimensions carry position
_FREQUENCIES = (1e4 ** -(np.arange(0, _ROTARY, 2) / _ROTARY)).astype(f32)  # radians a position
_ZEROS, _ONE = np.zeros(LANES, f32), np.ones(1, f32)


@kernel
def linear(
    x: np.ndarray, codes: np.ndarray, scale: f32, zero: f32, bias: np.ndarray, out: np.ndarray
) -> None:
    """A `Linear` layer for many rows, by `simd.dense`, whose strides it shares. out: (rows, outputs).

    Each panel is converted to floats once, in the cache.
    """
    panel, part = np.empty((1, codes.shape[1], LANES), f32), np.empty((len(out), LANES), f32)
    floats = panel.reshape(-1)
    for p in range(len(codes)):
        source = codes[p].reshape(-1)
        for i in range(len(source)):
            floats[i] = scale * (f32(source[i]) - zero)
        store(floats, len(floats) - LANES, load(bias, p * LANES))
        simd.dense(x, panel, part)
        for row in range(len(out)):
            store(out, row * out.shape[1] + p * LANES, load(part, row * LANES))


@kernel
def few_linear(x: np.ndarray, codes: np.ndarray, scale: f32, zero: f32, bias: np.ndarray) -> np.ndarray:
    """The same for the decoder's one to four rows, converting each weight as it is used."""
    (rows, inputs), outputs, step = x.shape, len(bias), codes.shape[2]
    out = np.empty((4, outputs), f32)
    second, third, fourth = min(1, rows - 1) * inputs, min(2, rows - 1) * inputs, (rows - 1) * inputs
    for p in range(len(codes)):
        if rows == 1:
            store(out, p * LANES, simd.row_product(x, 0, codes, p))
            continue
        at = p * codes.shape[1] * step
        a = b = c = d = load(codes, at + inputs * step)
        for i in range(inputs):
            w = load(codes, at + i * step)
            a, b = add_product(x, i, w, a), add_product(x, second + i, w, b)
            c, d = add_product(x, third + i, w, c), add_product(x, fourth + i, w, d)
        store(out, p * LANES, a)
        store(out, outputs + p * LANES, b)
        store(out, 2 * outputs + p * LANES, c)
        store(out, 3 * outputs + p * LANES, d)
    for row in range(rows):
        offset, y = zero * x[row].sum(), out[row]
        for j in range(outputs):
            y[j] = scale * (y[j] - offset) + bias[j]
    return out[:rows]


@kernel
def layer_norm(x: np.ndarray, gain: np.ndarray) -> np.ndarray:
    out = np.empty_like(x)
    for row in range(len(x)):
        total = squares = f32(0)
        for i in range(WIDTH):
            total += x[row, i]
        mean = total / f32(WIDTH)
        for i in range(WIDTH):
            squares += (x[row, i] - mean) * (x[row, i] - mean)
        scale = f32(1) / np.sqrt(squares / f32(WIDTH) + f32(1e-5))
        for i in range(WIDTH):
            out[row, i] = (x[row, i] - mean) * scale * gain[i]
    return out


@kernel
def gelu(x: np.ndarray) -> None:
    """In place: x Phi(x), with Phi within 3e-4."""
    flat = x.reshape(-1)
    for i in range(len(flat)):
        v = flat[i]
        flat[i] = v * simd.sigmoid(v * (f32(1.5957691) + f32(0.0713548) * v * v))


@kernel
def swiglu(x: np.ndarray) -> np.ndarray:
    """(rows, 2 n) values and gates to (rows, n)."""
    half = x.shape[1] // 2
    out = np.empty((len(x), half), f32)
    for row in range(len(x)):
        values, gates = x[row, :half], x[row, half:]
        for i in range(half):
            out[row, i] = values[i] * gates[i] * simd.sigmoid(gates[i])
    return out


def rotations(positions: np.ndarray) -> np.ndarray:
    """Rotary position embedding: (rows, 1, _ROTARY / 2) unit complex numbers."""
    return np.exp(1j * positions[:, None, None].astype(f32) * _FREQUENCIES)


def rotate(x: np.ndarray, by: np.ndarray) -> np.ndarray:
    """In place: turn neighbouring pairs in each head of x, (rows, WIDTH)."""
    x.view(np.complex64).reshape(len(x), HEADS, -1)[..., : _ROTARY // 2] *= by
    return x


@kernel
def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Multi-head attention of queries, (rows, WIDTH), over the first n keys and values.

    keys: (WIDTH, capacity); values: (capacity + 1, WIDTH); masks: (rows or 1, n), added to the scores.
    n is a multiple of 16.
    """
    count, capacity = masks.shape[1], keys.shape[1]
    out, scores, mixed = np.empty_like(queries), np.empty(count, f32), np.empty(3 * LANES, f32)
    for first in range(0, WIDTH, HEAD):
        for row in range(len(queries)):
            for j in range(0, count, LANES):
                a, b = load(masks, row % len(masks) * count + j), load(_ZEROS, 0)
                for i in range(first, first + HEAD, 2):
                    a = add_product(queries, row * WIDTH + i, load(keys, i * capacity + j), a)
                    b = add_product(queries, row * WIDTH + i + 1, load(keys, (i + 1) * capacity + j), b)
                store(scores, j, add_product(_ONE, 0, b, a))
            top, total = f32(-1e30), f32(0)
            for j in range(count):
                top = max(top, scores[j])
            for j in range(count):
                scores[j] = simd.exp((scores[j] - top) * f32(HEAD**-0.5))
                total += scores[j]
            a = b = c = load(_ZEROS, 0)
            for j in range(count):  # 48 columns, of which the last 12 are another head's and are dropped
                at = j * WIDTH + first
                a = add_product(scores, j, load(values, at), a)
                b = add_product(scores, j, load(values, at + LANES), b)
                c = add_product(scores, j, load(values, at + 2 * LANES), c)
            store(mixed, 0, a)
            store(mixed, LANES, b)
            store(mixed, 2 * LANES, c)
            for i in range(HEAD):
                out[row, first + i] = mixed[i] / total
    return out


@kernel
def log_softmax(logits: np.ndarray) -> None:
    """In place, along each row."""
    for row in logits:
        top, total = f32(-1e30), f32(0)
        for i in range(len(row)):
            top = max(top, row[i])
        for i in range(len(row)):
            total += simd.exp(row[i] - top)
        top += simd.log(total)
        for i in range(len(row)):
            row[i] -= top
