"""Moonshine tiny as stored: its shapes, 8-bit matrices and tokens. Loads no numba."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from duomic.errors import DuomicError
from duomic.separation.mixtures.directory import user_directory
from duomic.storage import modelfile

KIND = "speech-to-text"
LAYERS, WIDTH, HEADS, HIDDEN = 6, 288, 8, 1152
CONVOLUTIONS = ((127, 64, WIDTH), (7, 3, 2 * WIDTH), (3, 2, WIDTH))  # taps, stride, channels
START, END = 0, 1  # tokens


class Linear(NamedTuple):
    """y = x @ (scale * (codes - zero)) + bias."""

    codes: np.ndarray  # int8 `simd.panels`, (outputs / 16, inputs + 1, 16), with a last row of zeros
    scale: np.float32
    zero: np.float32
    bias: np.ndarray  # (outputs,)


class Weights(NamedTuple):
    """Names are the makers', such as "decoder.layers.0.mlp.fc1"."""

    linears: dict[str, Linear]
    vectors: dict[str, np.ndarray]  # of the normalisations, (WIDTH,)
    tokens: list[str]  # the text of each row of "proj_out"


def path() -> Path:
    return user_directory() / "typed" / "moonshine-tiny.npz"


def save(target: Path, weights: Weights, credit: str) -> None:
    arrays = dict(weights.vectors)
    for name, layer in weights.linears.items():
        arrays |= {f"{name}.codes": layer.codes, f"{name}.bias": layer.bias}
    steps = {name: [float(layer.scale), float(layer.zero)] for name, layer in weights.linears.items()}
    settings = {"name": "moonshine-tiny", "quantisation": steps, "tokens": "\n".join(weights.tokens)}
    modelfile.save(target, modelfile.ModelFile(KIND, settings, credit, arrays))


def shapes(tokens: int) -> dict[str, tuple[int, int]]:
    """The inputs and outputs of every linear layer."""
    found, channels = {"proj_out": (WIDTH, tokens)}, 1
    for number, (taps, _, outputs) in enumerate(CONVOLUTIONS, 1):
        found[f"encoder.conv{number}"], channels = (taps * channels, outputs), outputs
    for layer in range(LAYERS):
        encoder, decoder = f"encoder.layers.{layer}", f"decoder.layers.{layer}"
        for block in (f"{encoder}.self_attn", f"{decoder}.self_attn", f"{decoder}.encoder_attn"):
            found |= {f"{block}.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"}
        found |= {f"{encoder}.mlp.fc1": (WIDTH, HIDDEN), f"{encoder}.mlp.fc2": (HIDDEN, WIDTH)}
        found |= {f"{decoder}.mlp.fc1": (WIDTH, 2 * HIDDEN), f"{decoder}.mlp.fc2": (HIDDEN, WIDTH)}
    return found


def vector_names() -> list[str]:
    names = ["encoder.groupnorm.bias", "encoder.groupnorm", "encoder.layer_norm", "decoder.norm"]
    for layer in range(LAYERS):
        for side in ("encoder", "decoder"):
            names += [f"{side}.layers.{layer}.{norm}_layernorm" for norm in ("input", "post_attention")]
        names.append(f"decoder.layers.{layer}.final_layernorm")
    return names


def load(source: Path) -> Weights:
    """Every shape is checked, as the kernels check none."""
    file = modelfile.load(source, KIND)
    file.require(name="moonshine-tiny")
    try:
        tokens, linears = file.settings["tokens"].split("\n"), {}
        for name, (inputs, outputs) in shapes(len(tokens)).items():
            codes = file.array(f"{name}.codes", (outputs // 16, inputs + 1, 16))
            scale, zero = map(np.float32, file.settings["quantisation"][name])
            bias = file.array(f"{name}.bias", (len(codes) * 16,)).astype(np.float32)
            linears[name] = Linear(np.ascontiguousarray(codes, np.int8), scale, zero, bias)
        vectors = {name: file.array(name, (WIDTH,)).astype(np.float32) for name in vector_names()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DuomicError(f"{source} is damaged: delete it, and run `duomic models get typed`") from error
    return Weights(linears, vectors, tokens)
