"""Cancel the loudspeaker, clean, detect and recognise, block by block. No I/O."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from duomic import RATE
from duomic.kernels.jit import f32, kernel

if TYPE_CHECKING:
    from duomic.echo.canceller import EchoCanceller
    from duomic.recognition.commands import Intent
    from duomic.separation.live.cleaner import Cleaner

HANGOVER = RATE // 2  # samples: a shorter pause does not end an utterance
AFTER_MUTE = RATE // 4  # samples until the delay lines and filters hold nothing from before an unmute


class Recogniser(Protocol):
    def process(self, voice: np.ndarray, background: np.ndarray) -> "list[Intent]": ...

    def reset(self) -> None: ...


class Heard(NamedTuple):
    voice: np.ndarray  # (n,) float32
    pcm: bytes  # the same, as S16_LE
    background: np.ndarray  # (n,) float32
    present: bool
    muted: bool  # all is zeros, and the microphones must not be passed on either
    intents: "list[Intent]"


@kernel
def _quantise(voice: np.ndarray) -> np.ndarray:
    pcm = np.empty(len(voice), np.int16)
    for i in range(len(voice)):
        pcm[i] = np.int32(min(max(np.rint(voice[i] * f32(32768)), f32(-32768)), f32(32767)))
    return pcm


class Pipeline:
    """While `muted` the cleaner keeps following the room, but nothing comes out and nothing is recognised."""

    def __init__(
        self,
        cleaner: "Cleaner",
        *,
        echo: "EchoCanceller | None" = None,
        recogniser: Recogniser | None = None,
    ) -> None:
        self.cleaner, self.echo, self.recogniser = cleaner, echo, recogniser
        self.delay = cleaner.delay + (echo.delay if echo else 0)  # samples
        self.muted = False
        self._silent = self._hangover = 0  # samples left

    def warm_up(self) -> None:
        """Compile or load the kernels that the stages have not loaded already."""
        _quantise(self.cleaner.process(np.zeros((RATE // 4, 2), np.float32)))
        self.cleaner.reset()
        if self.echo:
            self.echo.warm_up()

    def mute(self, muted: bool) -> None:
        if muted:
            self._silent, self._hangover = AFTER_MUTE, 0
            if self.recogniser:
                self.recogniser.reset()
        self.muted = muted

    def process(self, microphones: np.ndarray, playback: np.ndarray | None = None) -> Heard:
        """microphones, playback: (n, 2) float32. The voice is `delay` samples late."""
        if self.echo and playback is not None:
            near = self.echo.guard.admit(self.echo.cancel(microphones, playback))
            voice, background = self.echo.guard.suppress(*self.cleaner.split(near))
            present = self.cleaner.voice_present and self.echo.guard.open
        else:
            voice, background = self.cleaner.split(microphones)
            present = self.cleaner.voice_present
        if self._silent > 0:
            self._silent -= 0 if self.muted else len(voice)
            zeros = np.zeros_like(voice)
            return Heard(zeros, bytes(2 * len(voice)), zeros, False, True, [])
        self._hangover = HANGOVER if present else max(self._hangover - len(voice), 0)
        intents = self.recogniser.process(voice, background) if self.recogniser else []
        return Heard(voice, _quantise(voice).tobytes(), background, self._hangover > 0, False, intents)
