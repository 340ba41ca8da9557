"""Where utterances start and end, from the cleaner's voice activity."""

from duomic import RATE

# In samples.
HANGOVER = RATE // 2  # a shorter pause does not end an utterance
_OPENING_HANGOVER = RATE  # nor does this after its first word, which may be a wake word
_OPENING = 3 * RATE // 2  # the longest first word, with the cleaner's own hangover
_ONGOING = 3 * RATE  # a talker who starts over a sound this old takes the floor
_COMPETING_LAG = 4 * RATE // 5  # the most by which the cleaner reports that late


class Endpointer:
    def __init__(self) -> None:
        self._length = self._hangover = 0  # of the present utterance; what is left of its hangover
        self._competing = False

    def update(self, samples: int, *, voice: bool, woke: bool, competing: bool) -> tuple[bool, int]:
        """Returns whether an utterance is going on, and if another talker has just taken over, how long ago.

        competing: the cleaner is removing a talker, who may be the one that it has been passing.
        """
        new_talker = 0
        if woke and self._length > _OPENING + HANGOVER:
            new_talker = self._length = _OPENING
        elif competing and not self._competing and self._length > _ONGOING:
            new_talker = self._length = _COMPETING_LAG
        self._competing = competing
        if voice or woke:
            self._hangover = _OPENING_HANGOVER if self._length <= _OPENING else HANGOVER
        else:
            self._hangover = max(self._hangover - samples, 0)
        self._length = self._length + samples if self._hangover else 0
        return self._hangover > 0, new_talker
