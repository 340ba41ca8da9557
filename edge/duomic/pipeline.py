"""The signal path, block by block: cancel the echo, clean, listen for the wake word, recognise. No I/O."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from duomic import RATE
from duomic.kernels.jit import f32, kernel
from duomic.recognition.utterances import UtteranceTracker

if TYPE_CHECKING:
    from duomic.echo.canceller import EchoCanceller
    from duomic.recognition.commands import Intent, Miss
    from duomic.recognition.wake.listener import Wake, WakeListener
    from duomic.separation.live.cleaner import Cleaner

UNMUTE_SAMPLES = 2048  # dropped after an unmute: the longest capture block, which may have begun before it


class Recogniser(Protocol):
    def process(self, voice: np.ndarray, background: np.ndarray) -> "Sequence[Intent | Miss]": ...

    def wake(self, phrase: str) -> None: ...

    def reset(self) -> None: ...


class Heard(NamedTuple):
    voice: np.ndarray  # (n,) float32
    pcm: bytes  # the same, as S16_LE
    background: np.ndarray  # (n,) float32
    present: bool
    muted: bool  # all is zeros, and the microphones must not be passed on either
    intents: "Sequence[Intent | Miss]"
    wake: "Wake | None" = None
    new_talker_samples: int = 0  # if not 0, the last so many samples of the voice begin a new utterance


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
        wake: "WakeListener | None" = None,
        recogniser: Recogniser | None = None,
    ) -> None:
        self.cleaner, self.echo, self.wake, self.recogniser = cleaner, echo, wake, recogniser
        self.delay = cleaner.delay + (echo.delay if echo else 0)  # samples
        self.muted = False
        self._silence = 0  # samples left
        self._utterances = UtteranceTracker()

    def warm_up(self) -> None:
        """Compile or load the kernels that the stages have not loaded already."""
        _quantise(self.cleaner.process(np.zeros((RATE // 4, 2), np.float32)))
        self.cleaner.reset()
        if self.echo:
            self.echo.warm_up()

    def mute(self, muted: bool) -> None:
        if muted:
            self._silence, self._utterances = UNMUTE_SAMPLES, UtteranceTracker()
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
        voice, background, linear = self.cleaner.outputs(near)
        if self.echo:
            voice, background = self.echo.guard.suppress(voice, background)
        near_end = not self.echo or self.echo.guard.near_end_possible

        if silenced:
            self._silence -= 0 if self.muted else len(voice)
            zeros = np.zeros_like(voice)
            return Heard(zeros, bytes(2 * len(voice)), zeros, False, True, [])

        wake = self.wake.process(near, linear, near_end=near_end) if self.wake else None
        present, new_talker = self._utterances.update(
            len(voice),
            voice=near_end and self.cleaner.voice_present,
            woke=wake is not None,
            competing=self.cleaner.talker_in_background,
        )
        intents = self.recogniser.process(voice, background) if self.recogniser else []
        if wake and self.recogniser:
            self.recogniser.wake(wake.phrase)
        return Heard(voice, _quantise(voice).tobytes(), background, present, False, intents, wake, new_talker)
