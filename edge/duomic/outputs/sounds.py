"""A short sound that confirms or declines a command."""

import threading
import time
from contextlib import closing

import numpy as np

from duomic import RATE
from duomic.hardware.pcm import alsa
from duomic.outputs.base import PROBLEM_SHOWN_S, Answered, Event, Output

NOTES_HZ = {True: (660, 880), False: (330, 247)}  # rising to confirm, falling to decline
NOTE_S = 0.09
LEVEL = 0.2
SILENCE_S = 0.15  # before and after: an amplifier takes time to wake


def sound(confirmed: bool) -> np.ndarray:
    """(n,) int16 at 16 kHz."""
    time_s = np.arange(round(NOTE_S * RATE)) / RATE
    envelope = LEVEL * np.sin(np.pi * time_s / NOTE_S)
    notes = np.concatenate([envelope * np.sin(2 * np.pi * hertz * time_s) for hertz in NOTES_HZ[confirmed]])
    return np.rint(32767 * np.pad(notes, round(SILENCE_S * RATE))).astype("<i2")


class SoundOutput(Output):
    """Opens `device` only for each sound, on a thread of its own. Only the latest of a burst is played."""

    name = "sounds"

    def __init__(self, device: str) -> None:
        self._device = device
        self._confirmed = self._closed = False
        self._wanted = threading.Event()
        self._failure, self._shown_until = "", 0.0
        threading.Thread(target=self._run, name="sounds", daemon=True).start()

    @property
    def problems(self) -> dict[str, str]:
        return {self.name: self._failure} if time.monotonic() < self._shown_until else {}

    def notify(self, event: Event) -> None:
        if isinstance(event, Answered):
            self._confirmed = event.confirmed
            self._wanted.set()

    def close(self) -> None:
        self._closed = True
        self._wanted.set()

    def _run(self) -> None:
        while self._wanted.wait() and not self._closed:
            self._wanted.clear()
            try:
                self._play(sound(self._confirmed))
            except Exception as error:  # whatever the cause, it is reported
                fix = 'set commands.sounds to a device that `aplay -L` lists, or to "off"'
                self._failure = f"cannot play to {self._device} ({error}): {fix}"
                self._shown_until = time.monotonic() + PROBLEM_SHOWN_S

    def _play(self, samples: np.ndarray) -> None:
        wanted = {"device": self._device, "rate": RATE, "channels": 1, "periodsize": 1024, "periods": 8}
        with closing(alsa().PCM(alsa().PCM_PLAYBACK, **wanted)) as pcm:
            granted = pcm.info()
            if (granted["rate"], granted["channels"], granted["format_name"]) != (RATE, 1, "S16_LE"):
                raise ValueError("it does not convert: name it as plughw:, not hw:")
            pcm.write(samples.tobytes())
            pcm.drain()
