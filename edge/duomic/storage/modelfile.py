"""The `.npz` container that every kind of model is stored in. It holds no pickles."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from duomic.errors import DuomicError
from duomic.storage.files import replacing

FORMAT = 1
SHIPPED = Path(str(files("duomic.shipped")))
MAX_BYTES = 64 << 20  # unpacked
_HEADER, _SCALE = "header", ".scale"


@dataclass(frozen=True)
class ModelFile:
    """A model as stored: what it is, how its sound was analysed, whose data made it, and its numbers."""

    kind: str
    settings: dict[str, Any]
    credit: str
    arrays: dict[str, np.ndarray]
    path: Path | None = None  # where it was loaded from, for messages

    def array(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """The named array, checked against `shape`, in which None allows any size but zero."""
        found = self.arrays.get(name)
        if (
            found is None
            or found.ndim != len(shape)
            or not all(have and want in (None, have) for have, want in zip(found.shape, shape, strict=True))
        ):
            raise DuomicError(f"model {self.path} is damaged: '{name}' is missing or has the wrong shape")
        return found

    def require(self, **settings: object) -> None:
        """Refuse a model that was analysed with other settings than these."""
        for name, wanted in settings.items():
            if (found := self.settings.get(name)) != wanted:
                raise DuomicError(f"model {self.path} has {name} = {found}, not {wanted}: train it again")


def save(path: Path, model: ModelFile, *, int8: frozenset[str] = frozenset()) -> None:
    """Write atomically. Floats become int16, or int8 if named, with one scale along the last axis."""
    header = {"format": FORMAT, "kind": model.kind, "settings": model.settings, "credit": model.credit}
    stored: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for name, values in model.arrays.items():
        if values.dtype.kind == "f":
            integer = np.int8 if name in int8 else np.int16
            scale = np.maximum(np.abs(values).max(axis=-1, keepdims=True), 1e-30) / np.iinfo(integer).max
            stored[name + _SCALE] = scale.astype(np.float32)
            values = np.rint(values / scale).astype(integer)
        stored[name] = values
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **stored)


def load(path: Path, *kinds: str) -> ModelFile:
    """Read and check a model of one of `kinds` (any, if none is named). Scaled arrays come back float32."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if archive.zip and sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
                raise DuomicError(f"model {path} unpacks to more than {MAX_BYTES >> 20} MB")
            stored = {name: np.asarray(values) for name, values in archive.items()}
        header = json.loads(stored.pop(_HEADER).tobytes())
        if header["format"] > FORMAT:
            raise DuomicError(f"model {path} has format {header['format']}: upgrade duomic to open it")
        arrays = {name: values for name, values in stored.items() if not name.endswith(_SCALE)}
        for name, values in arrays.items():
            if name + _SCALE in stored:
                arrays[name] = values.astype(np.float32) * stored[name + _SCALE].astype(np.float32)
            if not np.isfinite(arrays[name]).all():
                raise DuomicError(f"model {path} is damaged: '{name}' is not finite")
        model = ModelFile(header["kind"], dict(header["settings"]), header["credit"], arrays, path)
    except DuomicError:
        raise
    except OSError as error:
        raise DuomicError(f"cannot read model {path}: {error.strerror or error}") from error
    except (
        EOFError,
        KeyError,
        RuntimeError,
        TokenError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DuomicError(f"model {path} is damaged, or is not a duomic model") from error
    if kinds and model.kind not in kinds:
        raise DuomicError(f"model {path} is a {model.kind} model; this needs a {' or '.join(kinds)} model")
    return model
