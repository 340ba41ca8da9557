"""The echo reference: what the loudspeaker plays, one sample for each microphone sample."""

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.pcm import Overrun, Stream, decode
from duomic.hardware.pipes import Pipe

MARGIN_SAMPLES = RATE // 64  # of jitter buffer
CHECK_INTERVAL_SAMPLES = 2 * RATE  # between trims of the backlog, and between attempts to open
_FRAME_BYTES = 4


class Reference:
    """Reads a FIFO (16 kHz stereo S16_LE) or an ALSA capture device, and never waits.

    The echo canceller needs each sample before its echo, and at a steady lead. So the backlog is kept small,
    and is changed only when it underruns or stays too long; the canceller then finds the new delay.
    """

    def __init__(self, source: str) -> None:
        self.problem: str | None = None
        self._name = source
        self._source: Pipe | Stream | None = None
        self._backlog = b""  # it may end in part of a frame
        self._min_backlog = 0  # the shortest backlog since the last check, in samples
        self._until_check = 0
        self._flowing = False

    def take(self, count: int) -> np.ndarray:
        """The next (count, 2) samples; silence where there are none."""
        if self._until_check <= 0:
            self._check()
        self._until_check -= count
        arrived, size = self._read_available(), count * _FRAME_BYTES
        waiting = self._backlog + arrived
        if not self._flowing or not size <= len(waiting) <= size + CHECK_INTERVAL_SAMPLES * _FRAME_BYTES:
            self._flowing = bool(arrived)
            if arrived:  # resynchronise to the newest sample, keeping MARGIN_SAMPLES buffered
                kept = size + MARGIN_SAMPLES * _FRAME_BYTES + len(waiting) % _FRAME_BYTES
                waiting = waiting[-kept:].rjust(kept, b"\0")
            else:
                whole = len(waiting) - len(waiting) % _FRAME_BYTES
                waiting = waiting[:whole].ljust(size, b"\0") + waiting[whole:]
        data, self._backlog = waiting[:size], waiting[size:]
        self._min_backlog = min(self._min_backlog, len(self._backlog) // _FRAME_BYTES)
        if data == bytes(size):  # nothing is playing
            return np.zeros((count, 2), np.float32)
        return decode(data, "S16_LE").reshape(count, 2)

    def restart(self) -> None:
        """The microphones lost audio: skip what was played meanwhile."""
        self._flowing = False

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._source, self._backlog = None, b""

    def _check(self) -> None:
        if self._min_backlog > 2 * MARGIN_SAMPLES:
            self._backlog = self._backlog[(self._min_backlog - MARGIN_SAMPLES) * _FRAME_BYTES :]
        self._min_backlog = self._until_check = CHECK_INTERVAL_SAMPLES
        if isinstance(self._source, Pipe) and self._source.replaced():
            self.close()
        if self._source is None:
            name = self._name
            try:
                self._source = Pipe(name) if name[0] == "/" else Stream(name, RATE, wide=False, period_ms=16)
                self.problem = None
            except DuomicError as error:
                self._fail(error)

    def _read_available(self) -> bytes:
        if isinstance(self._source, Pipe):
            return self._source.drain()
        parts: list[bytes] = []
        try:
            while self._source and len(parts) < 64 and (part := self._source.read_ready()) is not None:
                parts.append((part.clip(-1, 1) * 32767).round().astype("<i2").tobytes())
        except Overrun:
            self.restart()
        except DuomicError as error:
            self._fail(error)
        return b"".join(parts)

    def _fail(self, error: DuomicError) -> None:
        self.close()
        self.problem = f"the loudspeaker's sound is not being cancelled: {error}"
