"""The recurrent network behind the neural source models and the post-filter, run one frame at a time.

Dense layers are shared by all bands. A full-band GRU tracks which source is the target, and a per-band GRU
tracks each band by itself. `duomic.training.separation.band_network` is the same network in PyTorch.
"""

from typing import Any

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import LANES, dense, log, panels, record, row_product, sigmoid, store, tanh
from duomic.separation.layout import (
    BAND_EDGES,
    BANDS,
    CELLS,
    INT8_LAYERS,
    LOG_SCALE,
    SCALARS,
    SQUEEZE,
    TINY,
    Shape,
)
from duomic.storage.modelfile import ModelFile

_PAIRS = BANDS // 2
BAND_OF_CELL = np.repeat(np.arange(BANDS), np.diff(BAND_EDGES))

Network = Any  # the record that `load_network` makes


def load_network(model: ModelFile, shape: Shape, prefix: str = "") -> Network:
    """One record of weights, in the order of their use, then state and scratch.

    The caller fills `features[1:-1]` (the outer rows are zero padding), and reads `outputs` and `scalars`.
    """
    inputs, band_size, full_size, outputs = shape
    sizes = {
        "encode": (3 * inputs, band_size),
        "blend": (3 * band_size, band_size),
        "squeeze": (2 * band_size, SQUEEZE),
        "gather": (_PAIRS * SQUEEZE, full_size),
        "full_input": (full_size, 3 * full_size),
        "full_state": (full_size, 3 * full_size),
        "scalars": (full_size, SCALARS),
        "scatter": (full_size, _PAIRS * SQUEEZE),
        "spread": (SQUEEZE, 2 * band_size),
        "broadcast": (full_size, band_size),
        "band_input": (band_size, 3 * band_size),
        "band_state": (band_size, 3 * band_size),
        "decode": (band_size, band_size),
        "head": (band_size, outputs),
    }
    weights = {"place": model.array(f"{prefix}place", (BANDS, band_size))}  # band embedding
    for name, (rows, columns) in sizes.items():
        matrix = model.array(f"{prefix}{name}.weight", (columns, rows)).T
        bias = model.array(f"{prefix}{name}.bias", (columns,))
        if name in INT8_LAYERS:
            scale = np.abs(matrix).max(axis=0) / 127 + 1e-30
            weights[f"{name}_layer"] = panels(np.vstack([np.rint(matrix / scale), 0 * bias])).astype(np.int8)
            weights[f"{name}_affine"] = np.array([scale, bias])
        else:
            weights[f"{name}_layer"] = panels(np.vstack([matrix, bias]))
    net = record(
        [
            *((name, "i1" if each.dtype == np.int8 else "f4", each.shape) for name, each in weights.items()),
            ("full", "f4", (1, full_size)),  # full-band GRU state, in [-1, 1]
            ("band", "f4", (BANDS, band_size)),  # per-band GRU state, in [-1, 1]
            ("outputs", "f4", (BANDS, outputs)),
            ("scalars", "f4", (1, SCALARS)),
            ("encoded", "f4", (1 + BANDS + 1, band_size)),
            ("scratch", "f4", (2, 3 * BANDS * band_size)),
            ("features", "f4", (1 + BANDS + 1, inputs)),
        ]
    )
    for name, values in weights.items():
        net[name] = values
    return net


def forget(net: Network) -> None:
    """Reset both GRUs."""
    net["full"] = net["band"] = 0


@inlined
def ratio(a: f32, b: f32) -> f32:
    """A log ratio of powers, floored at -70 dB."""
    return f32(LOG_SCALE) * log((a + f32(TINY)) / (b + f32(TINY)) + f32(1e-7))


@kernel
def pool(bins: np.ndarray, means: np.ndarray) -> None:
    """Each band's mean: (rows, K) to (rows, BANDS). A Nyquist bin at the end is left out."""
    width = bins.shape[1] // CELLS
    for row in range(len(bins)):
        for band in range(BANDS):
            members = bins[row, BAND_EDGES[band] * width : BAND_EDGES[band + 1] * width]
            total = f32(0)
            for k in range(len(members)):
                total += members[k]
            means[row, band] = total / f32(len(members))


@kernel
def _layer(x: np.ndarray, weights: np.ndarray, rows: int, scratch: np.ndarray) -> np.ndarray:
    """A dense layer's (rows, outputs), stored in `scratch`."""
    out = scratch[: rows * len(weights) * LANES].reshape(rows, len(weights) * LANES)
    dense(x, weights, out)
    return out


@kernel
def _int8_layer(x: np.ndarray, weights: np.ndarray, affine: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """An int8 layer's (1, outputs), stored in `scratch`. affine: (2, outputs) scales and biases."""
    out = scratch[: affine.shape[1]].reshape(1, affine.shape[1])
    for panel in range(len(weights)):
        store(out, panel * LANES, row_product(x, 0, weights, panel))
    for i in range(out.shape[1]):
        out[0, i] = out[0, i] * affine[0, i] + affine[1, i]
    return out


@kernel
def _gru_update(from_input: np.ndarray, from_state: np.ndarray, state: np.ndarray) -> None:
    """A gated recurrent unit. from_input, from_state: (rows, 3 n), for the reset, update and new gates."""
    rows, n = state.shape
    for row in range(rows):
        x, h, hidden = from_input[row], from_state[row], state[row]
        x_update, h_update, x_new, h_new = x[n:], h[n:], x[2 * n :], h[2 * n :]
        for i in range(n):
            new = tanh(x_new[i] + sigmoid(x[i] + h[i]) * h_new[i])
            hidden[i] = new + sigmoid(x_update[i] + h_update[i]) * (hidden[i] - new)


@kernel
def _add(total: np.ndarray, term: np.ndarray, term_floor: f32, total_floor: f32) -> None:
    """total += term, where either may be rectified by a floor of 0."""
    a, b = total.reshape(total.size), term.reshape(term.size)
    for i in range(len(a)):
        a[i] = max(a[i] + max(b[i], term_floor), total_floor)


@kernel
def infer(net: Network) -> None:
    """From `features` to `outputs` and `scalars`, advancing the state by one frame."""
    a, b, full, band = net.scratch[0], net.scratch[1], net.full, net.band
    x, zero, no_floor = net.encoded[1:-1], f32(0), f32(-1e30)
    bands, pairs = len(x), len(x) // 2

    dense(net.features, net.encode_layer, x)
    _add(x, net.place, no_floor, zero)
    _add(x, _layer(net.encoded, net.blend_layer, bands, a), zero, no_floor)

    squeezed = _layer(x.reshape(pairs, 2 * x.shape[1]), net.squeeze_layer, pairs, a)
    summary = _int8_layer(squeezed.reshape(1, pairs * SQUEEZE), net.gather_layer, net.gather_affine, b)
    for i in range(summary.shape[1]):
        summary[0, i] = max(summary[0, i], zero)
    from_input = _int8_layer(summary, net.full_input_layer, net.full_input_affine, a)
    _gru_update(from_input, _int8_layer(full, net.full_state_layer, net.full_state_affine, b), full)
    dense(full, net.scalars_layer, net.scalars)

    scattered = _int8_layer(full, net.scatter_layer, net.scatter_affine, a).reshape(pairs, SQUEEZE)
    _add(x, _layer(scattered, net.spread_layer, pairs, b), no_floor, no_floor)
    common = _layer(full, net.broadcast_layer, len(full), a)
    for row in range(bands):
        for i in range(x.shape[1]):
            x[row, i] += common[0, i]
    from_input = _layer(x, net.band_input_layer, bands, a)
    _gru_update(from_input, _layer(band, net.band_state_layer, bands, b), band)
    _add(x, _layer(band, net.decode_layer, bands, a), no_floor, zero)
    dense(x, net.head_layer, net.outputs)
