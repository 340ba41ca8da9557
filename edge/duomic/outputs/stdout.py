"""Raw 16 kHz mono S16_LE on standard output."""

import os
import stat
import sys
import threading
from queue import SimpleQueue

from duomic import RATE
from duomic.errors import DuomicError
from duomic.outputs.base import Chunk, Output

MAX_QUEUED_BLOCKS = 1000  # for a file: 8 s of the shortest
CLOSE_S = 5.0


class StandardOutput(Output):
    """What a slow reader's pipe cannot hold is dropped, in whole samples.

    A write to a file can block whatever its flags, so a thread makes those.
    """

    name = "stdout"
    dropped_seconds: float = 0.0

    def __init__(self) -> None:
        self._descriptor = sys.stdout.fileno()
        if os.isatty(self._descriptor):
            raise DuomicError("[outputs] stdout would write audio to the terminal: pipe it to a program")
        self._was_blocking = os.get_blocking(self._descriptor)
        os.set_blocking(self._descriptor, False)
        self._odd_byte = b""  # the rest of a sample that was written in part
        self._queued: SimpleQueue[bytes | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._send_queued, name="stdout", daemon=True)
        if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            self._writer.start()

    def write(self, chunk: Chunk) -> None:
        if not self._writer.is_alive():
            self._send(chunk.pcm)
        elif self._queued.qsize() < MAX_QUEUED_BLOCKS:
            self._queued.put(chunk.pcm)
        else:
            self.problem = "audio for standard output is being dropped: its disk is too slow"
            self.dropped_seconds += len(chunk.voice) / RATE

    def close(self) -> None:
        if self._writer.is_alive():
            self._queued.put(None)
            self._writer.join(CLOSE_S)
        os.set_blocking(self._descriptor, self._was_blocking)

    def _send_queued(self) -> None:
        for pcm in iter(self._queued.get, None):
            self._send(pcm)

    def _send(self, pcm: bytes) -> None:
        data, written = self._odd_byte + pcm, 0
        try:
            written = os.write(self._descriptor, data)
        except OSError as error:
            self.ended = isinstance(error, BrokenPipeError)
            reason = "its reader is too slow" if isinstance(error, BlockingIOError) else error.strerror
            self.problem = f"audio for standard output is being dropped: {reason}"
        else:
            self.problem = None
        left = len(data) - written
        self._odd_byte = data[written : written + left % 2]
        self.dropped_seconds += left // 2 / RATE
