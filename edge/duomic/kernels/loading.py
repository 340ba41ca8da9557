"""Loading compiled kernels quickly, and then releasing the memory that loading took.

Each use of numba's, llvmlite's and rocket-fft's internals here is measured on loading the cleaner (0.35 s,
76 MB resident), and `tests/kernels/` fails if one stops working.
"""

import ctypes
import gc
import mmap
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

# Read-only mappings of LLVM's library that hold no modified page.
_LLVM_MAPPING = r"^(\w+)-(\w+) r-.*libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +0 kB"
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # malloc.h


@contextmanager
def loading_kernels() -> Iterator[None]:
    """A long-running process loads its kernels inside this."""
    gc.disable()  # importing numba makes many objects and little garbage
    _limit_heap()  # before any thread starts
    _import_rocket_fft()
    yield
    gc.freeze()  # later collections need not traverse numba
    gc.enable()
    _release_llvm()
    ctypes.CDLL(None).malloc_trim(0)


def _import_rocket_fft() -> None:
    """It imports scipy.fft only to overload its names, which no kernel uses. Saves 0.14 s and 11 MB."""
    if "scipy.fft" not in sys.modules:
        sys.modules["scipy.fft"] = None  # type: ignore[assignment]
        import_module("rocket_fft")
        del sys.modules["scipy.fft"]


def _release_llvm() -> None:
    """Drop LLVM's code pages, which are read back from the file if it is called again. Saves 66 MB."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    mappings = Path("/proc/self/smaps").read_text(errors="replace")
    for start, end in re.findall(_LLVM_MAPPING, mappings, re.MULTILINE):
        madvise(int(start, 16), int(end, 16) - int(start, 16), mmap.MADV_DONTNEED)


def _limit_heap() -> None:
    """glibc would otherwise keep an arena for each thread, and the memory of the longest utterance."""
    library = ctypes.CDLL(None)
    library.mallopt(_M_ARENA_MAX, 1)
    library.mallopt(_M_MMAP_THRESHOLD, 256 << 10)
