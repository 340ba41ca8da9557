"""Cutting the cleaned voice into the WAV files that MQTT messages carry."""

import json
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from duomic import RATE
from duomic.errors import DuomicError
from duomic.outputs.base import WIDTH, Chunk, Event, Interrupted

PRE_ROLL_S = 0.512  # presence rises within 0.3 s of the first syllable
_FORMAT = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, RATE, RATE * WIDTH, WIDTH, 8 * WIDTH)


class Clip(NamedTuple):
    pcm: bytes  # 16 kHz mono S16_LE
    sequence: int  # counts this topic's clips since the daemon started, sent or not
    sample: int  # the first sample's place in all that was captured since then
    time: float  # Unix time at which the first sample was captured

    @property
    def seconds(self) -> float:
        return len(self.pcm) / (RATE * WIDTH)

    def to_wav(self, *, stamped: bool = True) -> bytes:
        """A whole WAV file. The stamp is JSON in the standard comment tag, which players skip."""
        tag = b""
        if stamped:
            stamp = b'{"sequence": %d, "sample": %d, "time": %.3f}' % self[1:]
            stamp += b" " * (1 - len(stamp) % 2) + b"\0"  # chunks have even lengths
            tag = struct.pack("<4sI4s4sI", b"LIST", 12 + len(stamp), b"INFO", b"ICMT", len(stamp)) + stamp
        riff = struct.pack("<4sI4s", b"RIFF", 36 + len(tag) + len(self.pcm), b"WAVE")
        return b"".join((riff, _FORMAT, tag, struct.pack("<4sI", b"data", len(self.pcm)), self.pcm))

    @classmethod
    def from_wav(cls, wav: bytes | bytearray) -> "Clip":
        """The inverse of `to_wav`."""
        try:
            layout, tag, length = struct.unpack_from("<12x24s12x4sI", wav)
            if layout != _FORMAT or tag != b"ICMT":
                raise ValueError
            stamp = json.loads(wav[56 : 55 + length])
            pcm = bytes(wav[64 + length :])
            if len(pcm) % WIDTH:
                raise ValueError
            return cls(pcm, int(stamp["sequence"]), int(stamp["sample"]), float(stamp["time"]))
        except (KeyError, OverflowError, TypeError, ValueError, struct.error):
            raise DuomicError("the message is not duomic audio") from None


class Cutter:
    """Emits clips of at most `seconds` while audio is wanted, starting `PRE_ROLL_S` before it was.

    `emit(clip, age_s)` is also told how long ago the clip's first sample was captured.
    With `split_s`, a new talker starts a new clip, up to that long ago: a full clip waits as long for one.
    """

    def __init__(self, seconds: float, emit: Callable[[Clip, float], None], split_s: float = 0) -> None:
        self._size = round(seconds * RATE) * WIDTH
        self._pre_roll = round(PRE_ROLL_S * RATE) * WIDTH
        self._reserve = round(split_s * RATE) * WIDTH
        self._emit = emit
        self._held = bytearray()
        self._open = False
        self._sequence = 0
        self._end_sample, self._end_s = 0, 0.0  # as in the newest chunk

    def write(self, chunk: Chunk, wanted: bool) -> None:
        if chunk.muted:
            return
        if self._open and not wanted:
            self._flush()
        self._held += chunk.pcm
        self._end_sample, self._end_s, self._open = chunk.end_sample, chunk.end_s, wanted
        if not wanted:
            del self._held[: -self._pre_roll]
        elif self._reserve and chunk.new_talker_samples:
            self._cut_all_but(chunk.new_talker_samples * WIDTH)
        while wanted and len(self._held) >= self._size + self._reserve:
            self._cut(self._size)

    def notify(self, event: Event) -> None:
        if isinstance(event, Interrupted):
            self._flush(discard=event.muted)

    def _flush(self, *, discard: bool = False) -> None:
        """Emit the rest of what was wanted, and forget the pre-roll."""
        if self._open and not discard:
            self._cut_all_but(0)
        self._held.clear()
        self._open = False

    def _cut_all_but(self, kept_bytes: int) -> None:
        while len(self._held) > kept_bytes:
            self._cut(min(len(self._held) - kept_bytes, self._size))

    def _cut(self, size: int) -> None:
        samples = len(self._held) // WIDTH
        pcm = bytes(self._held[:size])
        del self._held[:size]
        age_s = time.monotonic() - self._end_s + samples / RATE
        self._emit(Clip(pcm, self._sequence, self._end_sample - samples, time.time() - age_s), age_s)
        self._sequence += 1
