"""The signal path, block by block: cancel the echo, clean, suppress the residual echo, recognise. No I/O."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from duomic import RATE
from duomic.kernels.jit import f32, kernel

if TYPE_CHECKING:
    from duomic.echo.canceller import EchoCanceller
    from duomic.recognition.commands import Intent
    from duomic.separation.live.cleaner import Cleaner

HANGOVER_SAMPLES = RATE // 2  # a shorter pause does not end an utterance
UNMUTE_SAMPLES = 2048  # dropped after an unmute: the longest capture block, which may have begun before it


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
    """While `muted`, every stage gets digital silence: hints run down, and no state learns of the room."""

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
        self._silence = self._hangover = 0  # samples left

    def warm_up(self) -> None:
        """Compile or load the kernels that the stages have not loaded already."""
        _quantise(self.cleaner.process(np.zeros((RATE // 4, 2), np.float32)))
        self.cleaner.reset()
        if self.echo:
            self.echo.warm_up()

    def mute(self, muted: bool) -> None:
        if muted:
            self._silence, self._hangover = UNMUTE_SAMPLES, 0
            if self.recogniser:
                self.recogniser.reset()
        self.muted = muted

    def process(self, microphones: np.ndarray, playback: np.ndarray | None = None) -> Heard:
        """microphones, playback: (n, 2) float32. The voice is `delay` samples late."""
        silenced = self._silence > 0
        near = np.zeros_like(microphones) if silenced else microphones

        if self.echo:
            near = self.echo.cancel(near, np.zeros_like(near) if playback is None else playback)
            near = self.echo.guard.admit(near)
        voice, background = self.cleaner.split(near)
        present = self.cleaner.voice_present
        if self.echo:
            voice, background = self.echo.guard.suppress(voice, background)
            present &= self.echo.guard.near_end_possible

        if silenced:
            self._silence -= 0 if self.muted else len(voice)
            zeros = np.zeros_like(voice)
            return Heard(zeros, bytes(2 * len(voice)), zeros, False, True, [])
        self._hangover = HANGOVER_SAMPLES if present else max(self._hangover - len(voice), 0)
        intents = self.recogniser.process(voice, background) if self.recogniser else []
        return Heard(voice, _quantise(voice).tobytes(), background, self._hangover > 0, False, intents)
