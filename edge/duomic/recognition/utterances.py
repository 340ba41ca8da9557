"""Where utterances start and end, from the cleaner's voice activity."""

from duomic import RATE

# In samples.
HANGOVER = RATE // 2  # a shorter pause does not end an utterance
_MASKED_HANGOVER = 4 * RATE // 5  # nor does this over another talker, who masks the ends of words
_OPENING_HANGOVER = RATE  # nor this after its first word, which may be a wake word
_WAKE_HANGOVER = 3 * RATE // 2  # nor this after a wake word
_OPENING = 3 * RATE // 2  # the longest first word, with the cleaner's own hangover
_ONGOING = 3 * RATE  # a talker who starts over a sound this old takes the floor
_ONGOING_PAUSE = 2 * RATE  # the longest in such a sound
_COMPETING_LAG = 4 * RATE // 5  # the most by which the cleaner reports that late


class UtteranceTracker:
    def __init__(self) -> None:
        self._length = self._hangover = 0  # of the present utterance; what is left of its hangover
        self._alone = self._paused = 0  # for which there has been a voice and no other talker; no voice
        self._woke = False  # the utterance has held a wake word

    def update(self, samples: int, *, voice: bool, woke: bool, competing: bool) -> tuple[bool, int]:
        """Returns whether an utterance is going on, and if another talker has just taken over, how long ago.

        competing: the cleaner is removing a talker, who may be the one that it has been passing.
        """
        new_talker = 0
        if woke and self._length > _OPENING + HANGOVER:
            new_talker = self._length = _OPENING
        elif competing and not self._woke and self._length > _COMPETING_LAG and self._alone > _ONGOING:
            new_talker = self._length = _COMPETING_LAG
        self._paused = 0 if voice else self._paused + samples
        self._alone = 0 if competing or self._paused > _ONGOING_PAUSE else self._alone + samples * voice
        self._hangover = max(self._hangover - samples, 0)
        if voice:
            later = _MASKED_HANGOVER if competing else HANGOVER
            self._hangover = max(self._hangover, _OPENING_HANGOVER if self._length <= _OPENING else later)
        if woke:
            self._hangover = _WAKE_HANGOVER
        self._length = self._length + samples if self._hangover else 0
        self._woke = bool(self._hangover and (self._woke or woke))
        return self._hangover > 0, new_talker
