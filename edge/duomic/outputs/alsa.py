"""Playing the voice to an ALSA device, such as one end of a loopback."""

import threading
from collections import deque
from contextlib import closing
from typing import Any

import numpy as np
import soxr

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.pcm import alsa
from duomic.outputs.base import Chunk, Event, Interrupted, Output

RETRY_S = 1.0
MAX_QUEUED_S = 0.5
LEAD_IN_S = 0.128  # silence played first, as blocks arrive in bursts


class AlsaOutput(Output):
    """ALSA's writes block, so they are made on a thread of their own."""

    name = "alsa"
    dropped_seconds: float = 0.0

    def __init__(self, device: str) -> None:
        self._alsa = alsa()
        self._device = device
        self._queue: deque[np.ndarray] = deque()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="alsa output", daemon=True)
        self._thread.start()

    def write(self, chunk: Chunk) -> None:
        with self._changed:
            while sum(map(len, self._queue)) > MAX_QUEUED_S * RATE:
                self.dropped_seconds += len(self._queue.popleft()) / RATE
                self.problem = self.problem or f"{self._device} is not taking audio in time"
            self._queue.append(chunk.voice.copy())
            self._changed.notify()

    def notify(self, event: Event) -> None:
        if event == Interrupted(muted=True):
            with self._changed:
                self._queue.clear()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join(2)

    def _run(self) -> None:
        wanted = {"device": self._device, "rate": RATE, "channels": 1, "periodsize": 1024, "periods": 8}
        while not self._closed.is_set():
            try:
                with closing(self._alsa.PCM(self._alsa.PCM_PLAYBACK, **wanted)) as pcm:
                    self._play(pcm)
            except Exception as error:  # whatever the cause, it is reported and tried again
                self.problem = f"cannot play to {self._device}: {error}"
                self._closed.wait(RETRY_S)

    def _play(self, pcm: Any) -> None:
        granted = pcm.info()
        rate, channels, sample_format = granted["rate"], granted["channels"], granted["format_name"]
        if sample_format not in ("S16_LE", "S32_LE"):
            raise DuomicError(f"it wants {sample_format} samples: name it as plughw:, not hw:")
        resampler = soxr.ResampleStream(RATE, rate, 1) if rate != RATE else None

        def play(sound: np.ndarray) -> bool:
            """False after an underrun."""
            data = np.rint(sound * 32768).clip(-32768, 32767).astype("<i2").repeat(channels)
            return pcm.write((data.astype("<i4") << 16 if sample_format == "S32_LE" else data).tobytes()) >= 0

        running = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed.is_set())
                if self._closed.is_set():
                    pcm.drop()
                    return
                voice = self._queue.popleft()
                if not self._queue:
                    self.problem = None
            sound = resampler.resample_chunk(voice) if resampler else voice
            if len(sound) and not (running and play(sound)):
                running = play(np.concatenate([np.zeros(int(LEAD_IN_S * rate), np.float32), sound]))
                if not running:
                    raise DuomicError("it reports nothing but underruns")
