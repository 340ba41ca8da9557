"""MP3 goes to the decoder through a pipe. Given a file, it guesses a length, and stops short at the guess."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_PADDING = 1 << 16  # bytes of zeros that may follow a tag


def start(path: Path) -> int | None:
    """Where the first frame is, past any ID3 tags, or None if this is not MP3."""
    at = 0
    with path.open("rb") as file:
        while (head := os.pread(file.fileno(), _PADDING, at)).startswith(b"ID3"):
            at += 10 + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=False))
    frames = head.lstrip(b"\0")
    is_mp3 = not frames.startswith((b"fLaC", b"RIFF")) if at else head.startswith(b"\xff")
    return at + len(head) - len(frames) if is_mp3 else None


def piped(path: Path, at: int) -> BinaryIO:
    """The file from byte `at` on. Close it when done."""
    ours, theirs = os.pipe()

    def feed() -> None:
        with suppress(OSError), os.fdopen(theirs, "wb") as pipe, path.open("rb") as file:
            file.seek(at)
            shutil.copyfileobj(file, pipe)

    threading.Thread(target=feed, name="mp3", daemon=True).start()
    return os.fdopen(ours, "rb")


def more_follows(pipe: BinaryIO) -> bool:
    """Whether another MP3 file comes after the frames that this one's header counted."""
    rest = pipe.read(_PADDING)
    rest = rest[128:] if rest.startswith(b"TAG") else rest
    return len(rest) > 8192 and rest.startswith((b"ID3", b"\xff"))
