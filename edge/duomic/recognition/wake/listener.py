"""Listening for the wake word, and giving the floor to whoever says it.

Until there is evidence, a TV and a person on the phone sound alike, and the cleaner passes both. So while
such a sound goes on, a second cleaner takes it for background. A wake word that survives there came from
someone else, and the first cleaner takes over the second's state: its filter has learnt that voice from
the word's own frames.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from duomic import RATE
from duomic.recognition.wake.detector import WakeDetector
from duomic.separation.live.cleaner import Cleaner

REFRACTORY_SAMPLES = 2 * RATE
_WORD_SAMPLES = RATE  # a wake needs a voice this recently


class Wake(NamedTuple):
    word: str  # such as "okay_nabu"
    probability: float


class _Stream:
    def __init__(self, word: str | Path, cleaner: Cleaner) -> None:
        self.detector, self.cleaner, self._voiceless = WakeDetector(word), cleaner, _WORD_SAMPLES

    def probability(self, voice: np.ndarray, tv_sounding: bool) -> float:
        """The detector hardly depends on level, so it can hear a word in what is left of a TV."""
        self._voiceless = 0 if self.cleaner.voice_present else self._voiceless + len(voice)
        probability = self.detector.process(voice)
        return 0.0 if tv_sounding and self._voiceless >= _WORD_SAMPLES else probability


class WakeListener:
    """threshold: in place of the model's own probability cutoff."""

    def __init__(self, word: str | Path, cleaner: Cleaner, threshold: float | None = None) -> None:
        self._main, self._second = _Stream(word, cleaner), _Stream(word, cleaner.twin())
        self.word, self.phrase = self._main.detector.name, self._main.detector.phrase
        self._threshold = self._main.detector.threshold if threshold is None else threshold
        self._refractory, self._doubting = 0, False

    def process(self, microphones: np.ndarray, voice: np.ndarray, *, near_end: bool = True) -> Wake | None:
        """microphones: (n, 2), which the cleaner has just been given. voice: what came of them.

        near_end: False while all that is heard may be the device's own loudspeaker.
        """
        cleaner, twin = self._main.cleaner, self._second.cleaner
        main, second = self._main.probability(voice, cleaner.sounding is not None), 0.0
        if self._doubting:
            second = near_end * self._second.probability(twin.process(microphones), tv_sounding=True)
        self._refractory = max(self._refractory - len(voice), 0)
        if second > self._threshold:
            cleaner.adopt(twin)
        self._doubting = twin.follow(cleaner, resume=self._doubting)
        if self._refractory or max(main, second) <= self._threshold:
            return None
        self._refractory = REFRACTORY_SAMPLES
        cleaner.give_floor()
        return Wake(self.word, max(main, second))
