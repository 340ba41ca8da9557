"""Raw 16 kHz mono S16_LE on standard output."""

import os
import sys

from duomic import RATE
from duomic.errors import DuomicError
from duomic.outputs.base import Chunk, Output


class StandardOutput(Output):
    """What a slow reader's pipe cannot hold is dropped, in whole samples."""

    name = "stdout"
    dropped_seconds: float = 0.0

    def __init__(self) -> None:
        self._descriptor = sys.stdout.fileno()
        if os.isatty(self._descriptor):
            raise DuomicError("[outputs] stdout would write audio to the terminal: pipe it to a program")
        self._was_blocking = os.get_blocking(self._descriptor)
        os.set_blocking(self._descriptor, False)
        self._odd_byte = b""  # the rest of a sample that was written in part

    def write(self, chunk: Chunk) -> None:
        data, written = self._odd_byte + chunk.pcm, 0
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

    def close(self) -> None:
        os.set_blocking(self._descriptor, self._was_blocking)
