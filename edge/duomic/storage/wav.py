"""The check of a WAV file's stated length, for RIFF, RIFX, RF64, BW64 and Wave64.

A recorder that is killed, or writes to a pipe, never corrects that length, and decoders stop at it.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap
from typing import Literal

_CHUNK_HEADERS = {b"RIFF": "<4sI", b"RIFX": ">4sI", b"RF64": "<4sI", b"BW64": "<4sI", b"riff": "<4s12xQ"}
_PLACEHOLDER_BYTES = 0x7FFF0000  # a recorder that cannot know the length states 0, or at least this

State = Literal["finished", "unfinished", "truncated", "joined"]


@dataclass(frozen=True)
class Header:
    magic: bytes
    format: bytes  # the body of the "fmt " chunk
    start: int  # offset of the first sample
    length: int | None  # stated bytes of samples, or None for a placeholder

    @property
    def block_align(self) -> int:
        return max(int.from_bytes(self.format[12:14], "big" if self.magic == b"RIFX" else "little"), 1)

    def state(self, data: mmap) -> State:
        """How the whole file compares with its stated length."""
        if self.length is None:
            return "unfinished"
        if (end := self.start + self.length) > len(data):
            return "truncated"
        if len(data) - end < 8 or data[end : end + 3] in (b"TAG", b"ID3"):
            return "finished"
        for at in (end + -end % _alignment(self.magic), end):  # some writers omit the padding
            following = list(_chunks(data, self.magic, at))
            if any(name in _CHUNK_HEADERS for name, _, _ in following):
                return "joined"
            if any(start + size <= len(data) for _, start, size in following):
                return "finished"
        return "unfinished"


def header(data: bytes | mmap) -> Header | None:
    """The header at the start of `data`, or None if there is no whole WAV header."""
    if (magic := data[:4]) not in _CHUNK_HEADERS:
        return None
    bodies: dict[bytes, bytes] = {}
    for name, start, size in _chunks(data, magic, 40 if magic == b"riff" else 12):
        if name == b"data" and b"fmt " in bodies:
            size = int.from_bytes(bodies[b"ds64"][8:16], "little") if b"ds64" in bodies else size
            placeholder = size <= 0 or (size >= _PLACEHOLDER_BYTES and start + size > len(data))
            return Header(magic, bodies[b"fmt "], start, None if placeholder else size)
        bodies[name] = data[start : start + min(size, 1024)]
    return None


def open_ended(format: bytes, *, magic: bytes = b"RIFF", comment: str = "") -> bytes:
    """The header of a stream whose length is unknown."""
    magic = magic if magic == b"RIFX" else b"RIFF"
    chunk = struct.Struct(_CHUNK_HEADERS[magic]).pack
    text = comment.encode() + bytes(2 - len(comment) % 2)
    info = chunk(b"LIST", 12 + len(text)) + b"INFO" + chunk(b"ISFT", len(text)) + text
    described = chunk(b"fmt ", len(format)) + format + bytes(len(format) % 2)
    return chunk(magic, 0xFFFFFFFF) + b"WAVE" + described + info + chunk(b"data", 0xFFFFFFFF)


def _alignment(magic: bytes) -> int:
    return 8 if magic == b"riff" else 2


def _chunks(data: bytes | mmap, magic: bytes, at: int) -> Iterator[tuple[bytes, int, int]]:
    """The name, offset and stated size of each chunk from `at` on, for as long as the names are text."""
    layout = struct.Struct(_CHUNK_HEADERS[magic])
    while at + layout.size <= len(data):
        name, size = layout.unpack_from(data, at)
        if not (name.isascii() and name.decode().isprintable()):
            return
        size = max(size - layout.size, 0) if magic == b"riff" else size  # Wave64 counts the header too
        yield name, at + layout.size, size
        at += layout.size + size + -size % _alignment(magic)
