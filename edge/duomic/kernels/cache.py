"""A disk cache for compiled kernels, in which any fault only costs a compilation.

numba's own raises if its folder is read-only or full or its index is damaged, and passes damaged machine
code to LLVM. A power cut on an SD card can cause any of these. numba has no public hook for this.
"""

import pickle
import re
import zlib
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from numba.core import caching, config, serialize
from numba.core.runtime import rtsys

_IMPORT = re.compile(r"^import ([\w.]+)", re.MULTILINE)
_FROM_IMPORT = re.compile(r"^from (\w[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imported_files(path: Path, root: Path) -> set[Path]:
    """The source files under `root` that the module at `path` imports at its top level."""
    modules = set(_IMPORT.findall(source := path.read_text()))
    for package, names in _FROM_IMPORT.findall(source):
        modules |= {package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))}
    stems = (root.joinpath(*module.split(".")) for module in modules)
    return {
        file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()
    }


@cache
def _fingerprint(path: Path, module: str) -> int:
    """A checksum of a module's source and of all that it imports, directly or not, from the same tree."""
    root = path.parents[module.count(".")]
    files, pending = set(), {path}
    while pending:
        files |= pending
        pending = set().union(*(_imported_files(file, root) for file in pending)) - files
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(files)))


class _Relocatable(caching.UserProvidedCacheLocator):
    """Names a folder in NUMBA_CACHE_DIR after the module, so that it serves the same source at any path."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self._cache_path = str(Path(config.CACHE_DIR, function.__module__))


class _Checksummed(caching.CompileResultCacheImpl):
    _locator_classes = (_Relocatable, caching.InTreeCacheLocator, caching.UserWideCacheLocator)

    def reduce(self, result: Any) -> tuple[int, bytes]:
        # Unpickling an environment imports its module. numba's own are unused, and import SciPy: 27 MB.
        *parts, environments = super().reduce(result)
        ours = tuple(each for each in environments if not each.globals["__name__"].startswith("numba."))
        packed = serialize.dumps((*parts, ours))
        return zlib.crc32(packed), packed

    def rebuild(self, context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, packed = payload
        return super().rebuild(context, pickle.loads(packed)) if zlib.crc32(packed) == checksum else None


class _FaultTolerant(caching.FunctionCache):
    _impl_class = _Checksummed

    def __init__(self, function: Any) -> None:
        # numba notices a change to a kernel's own file, but not to the kernels and constants that it imports.
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(
            Path(function.__code__.co_filename), function.__module__
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own first imports its whole compiler and scipy.linalg, which costs 0.18 s and 22 MB.
        # Compiled code needs only the runtime, and the symbols that `hashing` adds.
        rtsys.initialize(context)
        import_module("numba.cpython.hashing")
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling damaged bytes can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def cached(dispatcher: Any) -> Any:
    """What `numba.njit(cache=True)` does, but any fault in the cache only costs a compilation."""
    with suppress(RuntimeError):  # no folder can be written
        dispatcher._cache = _FaultTolerant(dispatcher.py_func)
    return dispatcher
