"""Listening for the wake word, and giving the floor to whoever says it.

Until there is evidence, a TV and a person on the phone sound alike, and the cleaner passes both. So while
such a sound goes on, a second cleaner takes it for background. A wake word that survives there came from
someone else, and the first cleaner takes over the second's state: its filter has learnt that voice from
the word's own frames.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from duomic import RATE
from duomic.recognition.wake.detector import WakeDetector
from duomic.separation.live.cleaner import Cleaner

# In samples.
REFRACTORY = 2 * RATE
_WORD = 3 * RATE // 2  # the longest wake word, with the detector's lag
_PAUSE = RATE // 4  # without a voice, after which a word opens an utterance
_GAIN_MEMORY = RATE // 2
_SETTLING = RATE  # after a gap in its input, for which a detector still answers for the sound before

# Removing a background distorts the word, so the cutoff is lowered for one that opens an utterance over a
# background. On 2.4 h of running speech, "alexa" fired 0 times at its own 0.9, twice at 0.75 and 7 at 0.5.
_DISTORTED_CUTOFF_SHARE = 0.83
_MIN_KEPT_SHARE = 0.03  # of the removed power: with less, the word is a residue of the removed talker's own


class Wake(NamedTuple):
    word: str  # such as "okay_nabu"
    phrase: str  # such as "Okay Nabu"
    probability: float


class _Stream:
    """A cleaner, and each word's detector on its linear output."""

    def __init__(self, cleaner: Cleaner) -> None:
        self.cleaner = cleaner
        self.detectors: list[WakeDetector] = []
        self._since_voice, self._since_opening = 0, _WORD  # sound from the first sample opens nothing
        self.settling = 0

    @property
    def heard_voice(self) -> bool:
        """In the last second."""
        return self._since_voice < RATE

    @property
    def opened(self) -> bool:
        """Whether a word that ends now would have followed a pause."""
        return self._since_opening < _WORD

    def detect(self, linear: np.ndarray, *, background: bool, person: bool = True) -> Wake | None:
        """The word that has just been said, if any. person: the voice is not in doubt."""
        opening = self.cleaner.voice_present and self._since_voice >= _PAUSE
        self._since_opening = 0 if opening else self._since_opening + len(linear)
        self._since_voice = 0 if self.cleaner.voice_present else self._since_voice + len(linear)
        self.settling = max(self.settling - len(linear), 0)
        heard = [Wake(each.name, each.phrase, each.process(linear)) for each in self.detectors]
        if self.settling or (background and not self.heard_voice):
            return None  # a detector hardly depends on level, and would hear what is left of a TV
        share = _DISTORTED_CUTOFF_SHARE if background and person and self.opened else 1
        cutoffs = (share * each.threshold for each in self.detectors)
        return next(
            (wake for wake, cutoff in zip(heard, cutoffs, strict=True) if wake.probability > cutoff), None
        )


class WakeListener:
    """threshold: in place of the model's own probability cutoff."""

    def __init__(self, word: str | Path, cleaner: Cleaner, threshold: float | None = None) -> None:
        self._main, self._second = _Stream(cleaner), _Stream(cleaner.twin())
        self._refractory, self._following = 0, False
        self._clear = 0  # samples for which the word is one that the first cleaner heard in a pause
        self._twin_powers = np.zeros(2)  # recent, of what the second cleaner keeps and removes
        self.add(word, threshold)
        self.word = self._main.detectors[0].name

    def add(self, word: str | Path, threshold: float | None = None) -> None:
        """Listen for this word too."""
        for stream in (self._main, self._second):
            stream.detectors.append(WakeDetector(word, threshold))

    def process(self, microphones: np.ndarray, linear: np.ndarray, *, near_end: bool = True) -> Wake | None:
        """microphones: (n, 2), which the cleaner has just been given. linear: (n,), its output.

        near_end: False while all that is heard may be the device's own loudspeaker.
        """
        cleaner, twin = self._main.cleaner, self._second.cleaner
        person = not self._following or self._second.heard_voice or cleaner.talker_in_background
        main = self._main.detect(linear, background=cleaner.removing, person=person)
        if self._following:
            voice, removed, twin_linear = twin.outputs(microphones)
            self._twin_powers *= math.exp(-len(voice) / _GAIN_MEMORY)
            self._twin_powers += voice @ voice, removed @ removed
            second = self._second.detect(twin_linear, background=True, person=twin.removing)
        else:
            second, self._second.settling = None, _SETTLING
        self._clear = _WORD if main and self._main.opened else max(self._clear - len(linear), 0)
        if second and near_end and not self._clear and self._said_by_another():
            cleaner.adopt(twin)
        self._following = twin.follow(cleaner, resume=self._following)
        self._refractory = max(self._refractory - len(linear), 0)
        if self._refractory or not (near_end and (main or second)):
            return None
        self._refractory = REFRACTORY
        cleaner.give_floor()
        return max(filter(None, (main, second)), key=lambda wake: wake.probability)

    def _said_by_another(self) -> bool:
        """Whether the word came over the ongoing sound, rather than from its talker or after it."""
        kept, removed = self._twin_powers
        if not self._second.cleaner.removing or kept < _MIN_KEPT_SHARE * removed:
            return False
        return bool(kept < removed or not self._main.cleaner.ongoing_dominates)
