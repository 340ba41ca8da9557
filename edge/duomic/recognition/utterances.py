"""Where utterances start and end, from the cleaner's voice activity."""

from duomic import RATE

# In samples.
HANGOVER = RATE // 2  # a shorter pause does not end an utterance
_OPENING_HANGOVER = RATE  # nor does this after its first word, which may be a wake word
_WAKE_HANGOVER = 3 * RATE // 2  # nor this after a wake word
_OPENING = 3 * RATE // 2  # the longest first word, with the cleaner's own hangover
_ONGOING = 3 * RATE  # a talker who starts over a sound this old takes the floor
_COMPETING_LAG = 4 * RATE // 5  # the most by which the cleaner reports that late


class UtteranceTracker:
    def __init__(self) -> None:
        self._length = self._hangover = 0  # of the present utterance; what is left of its hangover
        self._competing = False
        self._has_floor = False  # the utterance began with a wake word, or over another

    def update(self, samples: int, *, voice: bool, woke: bool, competing: bool) -> tuple[bool, int]:
        """Returns whether an utterance is going on, and if another talker has just taken over, how long ago.

        competing: the cleaner is removing a talker, who may be the one that it has been passing.
        """
        new_talker = 0
        if woke and self._length > _OPENING + HANGOVER:
            new_talker = self._length = _OPENING
        elif competing and not (self._competing or self._has_floor) and self._length > _ONGOING:
            new_talker = self._length = _COMPETING_LAG
        self._competing = competing
        self._hangover = max(self._hangover - samples, 0)
        if voice:
            self._hangover = max(self._hangover, _OPENING_HANGOVER if self._length <= _OPENING else HANGOVER)
        if woke:
            self._hangover = _WAKE_HANGOVER
        self._length = self._length + samples if self._hangover else 0
        self._has_floor = bool(self._hangover and (self._has_floor or woke or new_talker))
        return self._hangover > 0, new_talker
