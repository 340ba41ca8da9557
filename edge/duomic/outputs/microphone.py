"""The virtual microphone: a FIFO behind a PipeWire or PulseAudio source, which outlives the daemon."""

import os
import termios
from array import array
from collections.abc import Callable
from fcntl import ioctl

import numpy as np
import soxr

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware import pipes
from duomic.outputs.base import Chunk, Event, Interrupted, Output

STALE_S = 0.25  # audio that has waited this long is dropped, not delivered late
BYTES_PER_S = 4 * pipes.MICROPHONE_RATE
LEAD_IN = bytes(4 * 2048)  # silence sent first: PulseAudio and PipeWire 0.3 have no jitter buffer


class VirtualMicrophone(Output):
    """`relay` gives the voice to send for each chunk, where an assistant's output may hold it back."""

    name = "microphone"
    dropped_seconds: float = 0.0

    def __init__(self, path: str, relay: Callable[[Chunk], np.ndarray] | None = None) -> None:
        self._path, self._relay = path, relay
        self._pipe: pipes.Pipe | None = None
        self._reopened: pipes.Pipe | None = None  # handed from `upkeep` to `write`
        self._resampler = soxr.ResampleStream(RATE, pipes.MICROPHONE_RATE, 1)
        self._lead_in = LEAD_IN
        self._samples_since_stale = RATE
        self._unread_bytes = array("i", [0])
        self.upkeep()

    def upkeep(self) -> None:
        """Open the FIFO if it is new: PulseAudio makes its own afresh at each start."""
        if not self._reopened and (not self._pipe or self._pipe.replaced()):
            try:
                self._reopened, self.problem = pipes.Pipe(self._path), None
            except DuomicError as error:
                self.problem = f"there is no virtual microphone: {error}"

    def write(self, chunk: Chunk) -> None:
        voice = self._relay(chunk) if self._relay else chunk.voice
        if self._reopened:
            self._switch_pipe()
        if not self._pipe:
            self.dropped_seconds += len(chunk.voice) / RATE
            return
        data = self._resampler.resample_chunk(voice[:, None])
        try:
            written = os.writev(self._pipe.descriptor, (self._lead_in, data.data))
        except BlockingIOError:
            written = 0
        self.dropped_seconds += (len(self._lead_in) + data.nbytes - written) / BYTES_PER_S
        self._lead_in = b""
        ioctl(self._pipe.descriptor, termios.FIONREAD, self._unread_bytes)
        self._samples_since_stale += len(chunk.voice)
        if self._unread_bytes[0] > STALE_S * BYTES_PER_S:
            self.dropped_seconds += len(self._pipe.drain()) / BYTES_PER_S
            if self._samples_since_stale < RATE:  # the second time within a second
                self.problem = f"nothing reads the virtual microphone at {self._path}: start PipeWire"
            self._samples_since_stale, self._lead_in = 0, LEAD_IN
        elif self._samples_since_stale >= RATE:
            self.problem = None

    def notify(self, event: Event) -> None:
        if event == Interrupted(muted=True):
            self._discard()

    def close(self) -> None:
        while self._pipe or self._reopened:
            self._switch_pipe()

    def _discard(self) -> None:
        self._resampler.clear()
        self._lead_in = LEAD_IN
        if self._pipe:
            self._pipe.drain()

    def _switch_pipe(self) -> None:
        self._discard()
        old, self._pipe = self._pipe, self._reopened
        self._reopened = None
        if old:
            old.close()
