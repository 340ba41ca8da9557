"""Reading what users type, and writing files so that a failure or a power cut loses nothing."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duomic.errors import DuomicError

_METADATA_BYTES = 1 << 16
_FFMPEG_TAG = rb"Lavf\d\d"  # FFmpeg copies other programs' tags into an edited file, and adds this one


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


def tag(writer: str) -> str:
    """What `writer`, such as "clean", puts in the metadata of its files in order to recognise them later."""
    return f"written by duomic {writer}"


def written_by(path: Path, writer: str) -> bool:
    """Whether the file holds `writer`'s tag. Every format that duomic writes has metadata at one end."""
    with path.open("rb") as file:
        ends = file.read(_METADATA_BYTES)
        file.seek(max(path.stat().st_size - _METADATA_BYTES, 0))
        ends += file.read()
    return tag(writer).encode() in ends and not re.search(_FFMPEG_TAG, ends)


def require_replaceable(path: Path, *, inputs: Iterable[Path] = (), writer: str | None = None) -> None:
    """Refuse to replace any of `inputs`, under any name. With a `writer`, also any file but its own."""
    if not path.exists():
        return
    if not path.is_file():
        raise DuomicError(f"{path} is not a plain file: name a file to write")
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise DuomicError(f"{path} is also the input: choose another name for the output")
    if writer and path.stat().st_size and not written_by(path, writer):
        raise DuomicError(
            f"{path} exists, and this command did not write it: choose another name, or add --force"
        )


@contextmanager
def replacing(path: Path, *, inputs: Iterable[Path] = (), writer: str | None = None) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds.

    `inputs` and `writer` are as for `require_replaceable`.
    """
    require_replaceable(path, inputs=inputs, writer=writer)
    target = path.resolve()
    scratch = target.with_name(f".duomic-{secrets.token_hex(8)}{path.suffix}")
    try:
        try:
            scratch.touch(exist_ok=False)
        except OSError as error:
            raise DuomicError(f"cannot write {path}: {error.strerror}") from error
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        _sync(scratch)
        require_replaceable(path, writer=writer)  # another program may have written it meanwhile
        scratch.replace(target)
        _sync(target.parent)
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def making_folder(folder: Path) -> Iterator[None]:
    """Create `folder` and its parents. If the block fails, remove those that are new and still empty."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DuomicError(f"cannot make the folder {folder}: {error.strerror}") from error
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for each in new:
                each.rmdir()
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
