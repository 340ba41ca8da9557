"""The sound before and after cleaning, or its spectrogram, for as long as the page asks for it."""

import struct
import time
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from duomic.dsp.spectrogram import FRAME, spectrogram
from duomic.errors import DuomicError
from duomic.outputs.base import Chunk, Controller, Event, Interrupted, Output
from duomic.outputs.mqtt.connection import Connection
from duomic.outputs.mqtt.requests import Request, Requests

MAX_LEASE_S = 120.0
MESSAGE_SAMPLES = 4 * FRAME
POSITION = struct.Struct("<q")  # starts each `web/sound` message: its first sample's place in the capture
_NOTHING = np.zeros((0, 2), np.float32), np.zeros(0, np.float32)


class Lease(Request):
    """Asks for a stream until `seconds` from now. It never shortens another asker's time."""

    seconds: Annotated[float, msgspec.Meta(gt=0, le=MAX_LEASE_S)]


def require_audio(connection: Connection, controls: Controller) -> None:
    """Raise unless sound and words may leave the device."""
    if connection.broker.audio == "off":
        raise DuomicError('this device sends no sound: set mqtt.audio = "voice" in its settings')
    if controls.muted:
        raise DuomicError("the device is muted: unmute it first")


class Preview(Output):
    def __init__(self, connection: Connection, requests: Requests, controls: Controller) -> None:
        self._connection, self._controls = connection, controls
        self._until = {"sound": 0.0, "spectrogram": 0.0}  # by time.monotonic
        self._captured = 0  # samples
        self._microphones, self._voice = _NOTHING  # not yet sent
        for stream in self._until:
            requests.serve(stream, Lease, partial(self._lease, stream))

    def status(self) -> dict[str, Any]:
        return {"audio": self._connection.broker.audio or "voice"}

    def poll(self) -> None:
        sharing = time.monotonic() < max(self._until.values())
        if sharing != self._controls.sharing:
            self._controls.sharing = sharing
            self._controls.request_status()
            self._forget()

    def write(self, chunk: Chunk) -> None:
        self._captured += len(chunk.voice)
        if chunk.muted or not self._controls.sharing:
            return self._forget()
        self._microphones = np.concatenate([self._microphones, chunk.microphones])
        # The voice lags the microphones, so at first it covers less of them, or none.
        covered = len(self._microphones) - (self._captured - chunk.end_sample)
        voice = np.concatenate([self._voice, chunk.voice])
        self._voice = voice[len(voice) - max(covered, 0) :]
        while len(self._voice) >= MESSAGE_SAMPLES:
            rows = np.column_stack([self._microphones[:MESSAGE_SAMPLES], self._voice[:MESSAGE_SAMPLES]])
            self._send(rows, chunk.end_sample - len(self._voice), time.monotonic() - chunk.end_s)
            self._microphones = self._microphones[MESSAGE_SAMPLES:]
            self._voice = self._voice[MESSAGE_SAMPLES:]

    def notify(self, event: Event) -> None:
        if isinstance(event, Interrupted):
            self._forget()
            if event.muted:  # an unmute does not resume what was asked for before
                self._until = dict.fromkeys(self._until, 0.0)

    def _lease(self, stream: str, lease: Lease) -> None:
        require_audio(self._connection, self._controls)
        self._until[stream] = max(self._until[stream], time.monotonic() + lease.seconds)

    def _forget(self) -> None:
        self._microphones, self._voice = _NOTHING

    def _send(self, rows: np.ndarray, sample: int, age_s: float) -> None:
        """rows: (MESSAGE_SAMPLES, 3), both microphones and the voice, aligned."""
        now, topic = time.monotonic(), self._connection.prefix + "web/"
        if now < self._until["sound"]:
            pcm = np.rint(rows * 32768).clip(-32768, 32767).astype("<i2")
            self._connection.publish_timely(topic + "sound", POSITION.pack(sample) + pcm.tobytes(), age_s)
        if now < self._until["spectrogram"]:
            self._connection.publish_timely(topic + "spectrogram", spectrogram(rows[:, ::2]).tobytes(), age_s)
