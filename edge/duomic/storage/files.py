"""Reading what users type, and writing files so that a failure or a power cut loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from duomic.errors import DuomicError


def read_text(path: Path, most: int = 1 << 20) -> str:
    """UTF-8, with or without a byte order mark, of at most `most` characters."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most + 1)
    except OSError as error:
        raise DuomicError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise DuomicError(f"{path} is not UTF-8 text: save it as UTF-8")
    if len(text) > most:
        raise DuomicError(f"{path} is too long: the limit is {most:,} characters")
    return text


@contextmanager
def replacing(path: Path, *, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds.

    Refuses to replace any of `inputs`, under whatever name it is reached.
    """
    if path.exists():
        if not path.is_file():
            raise DuomicError(f"{path} is not a plain file: name a file to write")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise DuomicError(f"{path} is also the input: choose another name for the output")
    target = path.resolve()
    scratch = target.with_name(f".duomic-{secrets.token_hex(4)}{path.suffix}")
    try:
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise DuomicError(f"cannot write {path}: {error.strerror}") from error
    try:
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        _sync(scratch)
        scratch.replace(target)
        _sync(target.parent)
    finally:
        scratch.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
