"""Moonshine's encoder and decoder (Jeffries et al., 2024, arXiv:2410.15608).

Long steps are shared among up to four threads, which quarters the wait on a Raspberry Pi.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from duomic.kernels.jit import f32
from duomic.kernels.simd import LANES
from duomic.recognition.typed import layers
from duomic.recognition.typed.weights import CONVOLUTIONS, LAYERS, WIDTH, Weights

MAX_ROWS = 4  # in one step of the decoder
MAX_STEPS = 64
_MASKED = f32(-1e9)
_THREADS = min(os.cpu_count() or 1, 4)
_POOL = ThreadPoolExecutor(_THREADS, "moonshine")

Result = TypeVar("Result")


def _shared(work: Callable[[slice], Result], count: int) -> list[Result]:
    """Run `work` on a part of range(count) in each thread. Parts are whole blocks of `simd.dense`."""
    size = 6 * -(-count // (6 * _THREADS))
    return list(_POOL.map(work, [slice(at, min(at + size, count)) for at in range(0, count, size)]))


class Memory:
    """Keys and values to attend to, laid out for `layers.attend`."""

    def __init__(self, size: int) -> None:
        capacity = -(-size // LANES) * LANES
        self.keys, self.values = np.zeros((WIDTH, capacity), f32), np.zeros((capacity + 1, WIDTH), f32)
        self.mask = np.where(np.arange(capacity) < size, f32(0), _MASKED)[None]

    def write(self, rows: slice, keys: np.ndarray, values: np.ndarray) -> None:
        self.keys[:, rows], self.values[rows] = keys.T, values


class Encoder:
    def __init__(self, weights: Weights) -> None:
        self._linears, self._vectors = weights.linears, weights.vectors

    def encode(self, samples: np.ndarray) -> list[Memory]:
        """(n >= 895,) at 16 kHz to what each layer of the decoder attends to: a frame each 24 ms."""
        x = self._convolve(samples[:, None], 0)
        np.tanh(x, out=x)
        x -= x.mean()
        x *= self._vectors["encoder.groupnorm"] / np.sqrt(np.vdot(x, x) / x.size + f32(1e-5))
        x += self._vectors["encoder.groupnorm.bias"]
        x = self._convolve(self._convolve(x, 1), 2)
        queries, memory, rotations = np.empty_like(x), Memory(len(x)), layers.rotations(np.arange(len(x)))

        def project(layer: str, rows: slice) -> None:
            h = layers.layer_norm(x[rows], self._vectors[f"{layer}.input_layernorm"])
            q, k, v = (self._linear(h, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            queries[rows] = layers.rotate(q, rotations[rows])
            memory.write(rows, layers.rotate(k, rotations[rows]), v)

        def update(layer: str, rows: slice) -> None:
            h = layers.attend(queries[rows], memory.keys, memory.values, memory.mask)
            x[rows] += self._linear(h, f"{layer}.self_attn.o_proj")
            h = layers.layer_norm(x[rows], self._vectors[f"{layer}.post_attention_layernorm"])
            layers.gelu(h := self._linear(h, f"{layer}.mlp.fc1"))
            x[rows] += self._linear(h, f"{layer}.mlp.fc2")

        def finish(rows: slice) -> None:
            h = layers.layer_norm(x[rows], self._vectors["encoder.layer_norm"])
            for layer, output in enumerate(outputs):
                block = f"decoder.layers.{layer}.encoder_attn"
                output.write(rows, self._linear(h, f"{block}.k_proj"), self._linear(h, f"{block}.v_proj"))

        for layer in range(LAYERS):
            _shared(partial(project, f"encoder.layers.{layer}"), len(x))
            _shared(partial(update, f"encoder.layers.{layer}"), len(x))
        outputs = [Memory(len(x)) for _ in range(LAYERS)]
        _shared(finish, len(x))
        return outputs

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        out = np.empty((len(x), len(self._linears[name].bias)), f32)
        layers.linear(x, *self._linears[name], out)
        return out

    def _convolve(self, x: np.ndarray, index: int) -> np.ndarray:
        """(frames, channels) to fewer frames. All but the first convolution end in a GELU."""
        taps, stride, channels = CONVOLUTIONS[index]
        out = np.empty(((len(x) - taps) // stride + 1, channels), f32)
        strided = x[: len(x) // stride * stride].reshape(-1, stride * x.shape[1])  # rows run on into x

        def work(rows: slice) -> None:
            layers.linear(strided[rows], *self._linears[f"encoder.conv{index + 1}"], out[rows])
            if index:
                layers.gelu(out[rows])

        _shared(work, len(out))
        return out


class Decoder:
    """Grows a tree of token sequences for one utterance. Each row fed attends to its ancestors alone."""

    def __init__(self, weights: Weights, encoded: list[Memory]) -> None:
        self._linears, self._vectors, self._encoded = weights.linears, weights.vectors, encoded
        self._past = [Memory(MAX_ROWS * MAX_STEPS) for _ in range(LAYERS)]
        self._masks = np.full((MAX_ROWS * MAX_STEPS + 1, MAX_ROWS * MAX_STEPS), _MASKED)  # last: no parent
        self.size = 0  # rows fed so far, which are numbered in order

    def step(self, tokens: list[int], parents: list[int]) -> np.ndarray:
        """Log probabilities, (rows, vocabulary), of the token after each of `tokens`.

        `parents` are the numbers of the rows that they follow, or -1.
        """
        rows = slice(self.size, self.size + len(tokens))
        self.size = rows.stop
        self._masks[rows] = self._masks[parents]
        np.fill_diagonal(self._masks[rows, rows], 0)
        masks = self._masks[rows, : -(-self.size // LANES) * LANES].copy()
        rotations = layers.rotations(np.count_nonzero(masks == 0, axis=1) - 1)
        codes, scale, zero, bias = self._linears["proj_out"]  # tied to the embedding
        panel, lane = np.divmod(tokens, LANES)
        x = np.ascontiguousarray(scale * (codes[panel, :-1, lane] - zero))
        for number, (past, encoded) in enumerate(zip(self._past, self._encoded, strict=True)):
            layer = f"decoder.layers.{number}"
            h = layers.layer_norm(x, self._vectors[f"{layer}.input_layernorm"])
            q, k, v = (self._linear(h, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            past.write(rows, layers.rotate(k, rotations), v)
            h = layers.attend(layers.rotate(q, rotations), past.keys, past.values, masks)
            x += self._linear(h, f"{layer}.self_attn.o_proj")
            h = layers.layer_norm(x, self._vectors[f"{layer}.post_attention_layernorm"])
            q = self._linear(h, f"{layer}.encoder_attn.q_proj")
            h = layers.attend(q, encoded.keys, encoded.values, encoded.mask)
            x += self._linear(h, f"{layer}.encoder_attn.o_proj")
            h = layers.layer_norm(x, self._vectors[f"{layer}.final_layernorm"])
            x += self._linear(layers.swiglu(self._linear(h, f"{layer}.mlp.fc1")), f"{layer}.mlp.fc2")
        x = layers.layer_norm(x, self._vectors["decoder.norm"])

        def project(panels: slice) -> np.ndarray:
            return layers.few_linear(
                x, codes[panels], scale, zero, bias[panels.start * LANES : panels.stop * LANES]
            )

        layers.log_softmax(logits := np.hstack(_shared(project, len(codes))))
        return logits

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return layers.few_linear(x, *self._linears[name])


class Ensemble:
    """Decoders of several versions of one utterance. Their log probabilities are averaged."""

    def __init__(self, decoders: list[Decoder]) -> None:
        self._decoders = decoders

    @property
    def size(self) -> int:
        return self._decoders[0].size

    def step(self, tokens: list[int], parents: list[int]) -> np.ndarray:
        layers.log_softmax(scores := np.mean([each.step(tokens, parents) for each in self._decoders], axis=0))
        return scores
