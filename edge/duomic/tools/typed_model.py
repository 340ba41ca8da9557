"""`duomic models get typed`: fetch Moonshine tiny from its makers, and export it for the device."""

import hashlib
import shutil
import struct
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.kernels.simd import LANES, panels
from duomic.recognition.typed import weights
from duomic.recognition.typed.weights import Linear, Weights
from duomic.storage.files import replacing
from duomic.tools.progress import Report, unreported

CREDIT = "Moonshine tiny (English), copyright (c) 2025 Moonshine AI, MIT licence"
# The makers' own package. Its later versions do not hold the model.
URL = (
    "https://files.pythonhosted.org/packages/b6/7a/245402af9a56879cf24f36ba86087240ef8d5f807064fdd510c58de88947/"
    "moonshine_voice-0.0.73-py3-none-manylinux_2_34_x86_64.whl"
)
SHA256 = {
    "encoder_model.ort": "94e90a4654fc45cdfedb77c4c08e1739f48862998e58fada384b25118134f221",
    "decoder_model_merged.ort": "cf524c4862d36e9e5ab032eddc73637efd822d70e868ac575cf1a46e1e4708a0",
    "tokenizer.bin": "6884b35fd6377d4c4d32336a0bc152f36b64d1e45b6503683cdc238250a8472d",
}
_IN_WHEEL = "moonshine_voice/assets/tiny-en/"


def get(
    source: Path | None = None, target: Path | None = None, report: Report = unreported
) -> tuple[Path, bool]:
    """Install the model unless it is there. Returns its path, and whether it is new.

    `source` replaces the download: an exported model, the makers' wheel, or a folder that holds either, or
    their three files.
    """
    target = target or weights.path()
    if _is_sound(target):
        return target, False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DuomicError(f"cannot write {target.parent}: {error.strerror}") from error
    if source and source.is_dir():
        held = [*source.glob(weights.path().name), *sorted(source.glob("moonshine_voice-0.0.73-*.whl"))]
        source = held[0] if held else source
    if source and source.suffix == ".npz":
        weights.load(source)
        with replacing(target) as scratch:
            shutil.copyfile(source, scratch)
    else:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            files = _read(source or download(Path(folder) / "model.whl", report))
        report("converting the model", None)
        weights.save(target, export(*files), CREDIT)
    return target, True


def _is_sound(path: Path) -> bool:
    try:
        return bool(weights.load(path))
    except DuomicError:
        return False


def download(path: Path, report: Report = unreported) -> Path:
    try:
        with urllib.request.urlopen(URL, timeout=60) as response, path.open("wb") as file:
            size = response.length
            while file.write(response.read(1 << 18)):
                report("downloading the model", file.tell() / size if size else None)
    except (OSError, HTTPException) as error:
        raise DuomicError(f"cannot download {URL} ({error}): fetch it elsewhere, and use --from") from error
    return path


def _read(source: Path) -> list[bytes]:
    """The makers' files, checked, from their wheel or a folder."""
    try:
        folder = source if source.is_dir() else zipfile.Path(source, _IN_WHEEL)
        files = [(folder / name).read_bytes() for name in SHA256]
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        wanted = f"{weights.path().name}, the wheel of moonshine-voice 0.0.73, or {', '.join(SHA256)}"
        raise DuomicError(f"{source} does not hold the model: it needs {wanted}") from error
    for (name, digest), data in zip(SHA256.items(), files, strict=True):
        if hashlib.sha256(data).hexdigest() != digest:
            raise DuomicError(f"{name} in {source} is damaged, or is not from moonshine-voice 0.0.73")
    return files


def export(encoder: bytes, decoder: bytes, tokenizer: bytes) -> Weights:
    """The makers' 8-bit codes are kept as they are. Tokens that English text does not use are dropped."""
    tensors: dict[str, np.ndarray] = {}
    matrices: dict[str, tuple] = {}  # uint8 (inputs, outputs), scale, zero
    for side, data in (("encoder", encoder), ("decoder", decoder)):
        own, nodes = _read_ort(data)
        tensors |= {_name(side, name): values for name, values in own.items()}
        for node, inputs in nodes.items():
            if node.endswith("/MatMul_quant"):
                stem = next(name for name in inputs if name in own).removesuffix("quantized")
                name = "proj_out" if "proj_out" in node else _name(side, node.removesuffix("/MatMul_quant"))
                matrices[name] = own[f"{stem}quantized"], own[f"{stem}scale"], own[f"{stem}zero_point"]
    for number in (1, 2, 3):  # stored as floats, but already on a grid of 256 levels
        kernel = tensors[f"encoder.conv{number}"].T  # (taps, inputs, outputs)
        kernel = kernel.reshape(-1, kernel.shape[2])
        scale = np.ptp(kernel) / 255
        matrices[f"encoder.conv{number}"] = (
            np.rint((kernel - kernel.min()) / scale),
            scale,
            -kernel.min() / scale,
        )
    texts = ["<s>", "</s>", *list(pieces(tokenizer))[259:32000]]  # between them are single bytes
    kept = [i for i, text in enumerate(texts) if text.replace("°", "").isascii() and text.isprintable()]
    kept.sort(key=lambda i: i > weights.END and len(texts[i]) > 1)  # so that rounding drops no character
    kept = kept[: len(kept) // LANES * LANES]
    codes, scale, zero = matrices["proj_out"]
    matrices["proj_out"] = codes[:, np.r_[1, 2, 259:32000][kept]], scale, zero
    linears = {}
    for name, (_, outputs) in weights.shapes(len(kept)).items():
        codes, scale, zero = matrices[name]
        signed = np.pad((codes.astype(np.int16) - 128).astype(np.int8), ((0, 1), (0, 0)))
        bias = tensors.get(f"{name}.bias", np.zeros(outputs, np.float32))
        linears[name] = Linear(panels(signed), np.float32(scale), np.float32(zero) - 128, bias)
    tensors["encoder.groupnorm"] = tensors["encoder.onnx::Mul_2080"]
    tensors["encoder.groupnorm.bias"] = tensors["encoder.onnx::Add_2081"]
    vectors = {name: tensors[name].ravel() for name in weights.vector_names()}
    return Weights(linears, vectors, [texts[i] for i in kept])


def _name(side: str, name: str) -> str:
    """The PyTorch module that an ONNX node or tensor came from."""
    name = name.replace("/", ".").strip(".").removeprefix("model.decoder.")
    return f"{side}.{name.removesuffix('_merged_0').removesuffix('_add_tensor').removesuffix('.weight')}"


def pieces(data: bytes) -> Iterator[str]:
    """Each token's text, after a byte of its length."""
    at = 0
    while at < len(data):
        yield data[at + 1 : at + 1 + data[at]].decode(errors="replace").replace("\u2581", " ")
        at += 1 + data[at]


class _Table:
    """A FlatBuffers table. ONNX Runtime's own reader would add 50 MB of packages to read five fields."""

    def __init__(self, data: bytes, reference: int) -> None:
        self._data = data
        self._at = reference + self._number("I", reference)

    def _number(self, kind: str, at: int) -> int:
        return struct.unpack_from(f"<{kind}", self._data, at)[0]

    def _field(self, slot: int) -> int:
        """Where the field is, or 0 if it is absent."""
        vtable = self._at - self._number("i", self._at)
        offset = 4 + 2 * slot < self._number("H", vtable) and self._number("H", vtable + 4 + 2 * slot)
        return offset and self._at + offset

    def integer(self, slot: int) -> int:
        return self._number("i", self._field(slot))

    def table(self, slot: int) -> "_Table | None":
        return _Table(self._data, at) if (at := self._field(slot)) else None

    def array(self, kind: str = "u1") -> np.ndarray:
        """This as a vector: its length, then its items."""
        return np.frombuffer(self._data, kind, self._number("I", self._at), self._at + 4)

    def tables(self, slot: int) -> "list[_Table]":
        vector = self.table(slot)
        return (
            [_Table(self._data, vector._at + 4 + 4 * i) for i in range(len(vector.array()))] if vector else []
        )

    def vector(self, slot: int, kind: str = "u1") -> np.ndarray:
        return vector.array(kind) if (vector := self.table(slot)) else np.empty(0, kind)


def _read_ort(data: bytes) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Every float32 and uint8 tensor, and every node's inputs. Slots are those of ONNX Runtime's ort.fbs."""
    tensors, nodes = {}, {}
    model = _Table(data, 0).table(1)
    graphs = [model and model.table(7)]
    for graph in filter(None, graphs):
        for tensor in graph.tables(0):
            if kind := {1: "<f4", 2: "u1"}.get(tensor.integer(3)):
                values = tensor.vector(4).view(kind).reshape(tensor.vector(2, "<i8"))
                tensors[tensor.vector(0).tobytes().decode()] = values
        for node in graph.tables(2):
            nodes[node.vector(0).tobytes().decode()] = [
                name.array().tobytes().decode() for name in node.tables(8)
            ]
            graphs += [attribute.table(7) for attribute in node.tables(10)]
    return tensors, nodes
