"""Telling a TV that is talked over from people who overlap: a TV goes on regardless, and a person gives way.

The source model must choose one talker as soon as two overlap. This checks its choice afterwards.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from duomic.separation.live.candidates import INTERVAL_S, Interval

REGARDLESS_S = 2.2  # people in conversation overlap for less
_ALONE_S = 1.5  # of one talker, after which an overlap is over
_SNAPSHOT_AGE_S = 12.0  # at most


class Verdict(Enum):
    UNDECIDED = auto()
    GOES_ON = auto()  # the removed talker has gone on under the voice
    GAVE_WAY = auto()  # the voice has been alone


class TurnTaking:
    """memory: the arrays that hold the cleaner's belief of who is the voice."""

    def __init__(self, memory: Sequence[np.ndarray]) -> None:
        self._memory, self._snapshot = memory, [array.copy() for array in memory]
        self._snapshot_age_s = self._since_overlap_s = np.inf
        self._overlap_s = self._voice_alone_s = self._removed_alone_s = 0.0
        self.confirmed = False  # the removed talker has gone on regardless, and has not given way since

    def update(self, interval: Interval) -> Verdict:
        """Gives each verdict once in a turn, in the interval in which it is reached."""
        overlap_s, voice_alone_s = self._overlap_s, self._voice_alone_s
        self._snapshot_age_s += INTERVAL_S
        removed_alone = interval.background_only and interval.competing
        self._removed_alone_s = (self._removed_alone_s + INTERVAL_S) * removed_alone
        if interval.overlap_s > INTERVAL_S / 4:
            pause_s = self._since_overlap_s if self._since_overlap_s < _ALONE_S else 0  # between two words
            self._overlap_s, self._voice_alone_s = overlap_s + pause_s + interval.overlap_s, 0
            self._since_overlap_s = (INTERVAL_S - interval.overlap_s) * (overlap_s > 0) - INTERVAL_S
        elif interval.voice and not interval.competing:
            self._voice_alone_s += INTERVAL_S
            if not interval.overlap_s:
                copy_arrays(self._memory, self._snapshot)
                self._snapshot_age_s = 0
        elif self._removed_alone_s >= _ALONE_S:
            self._overlap_s = self._voice_alone_s = 0
        if interval.voice and not interval.overlap_s:  # two changes of turn must not add up to one overlap
            self._overlap_s, self._since_overlap_s = max(self._overlap_s - INTERVAL_S, 0), np.inf
        self._since_overlap_s += INTERVAL_S

        if voice_alone_s < _ALONE_S <= self._voice_alone_s:
            self._overlap_s, self.confirmed = 0, False
            return Verdict.GAVE_WAY
        if overlap_s < REGARDLESS_S <= self._overlap_s:
            self.confirmed = True
            return Verdict.GOES_ON
        return Verdict.UNDECIDED

    def release(self, *, earlier_talker: bool) -> bool:
        """If a talker is being removed after only a brief overlap, go back to before that overlap.

        earlier_talker: they were there first, so a wake word may have been said, with a request to follow.
        """
        patience_s = _ALONE_S if earlier_talker else INTERVAL_S
        if self.confirmed or self._removed_alone_s < patience_s or self._snapshot_age_s > _SNAPSHOT_AGE_S:
            return False
        copy_arrays(self._snapshot, self._memory)
        for array in self._snapshot:  # if they are removed again, that state was wrong too: start afresh
            array[...] = 0
        self._removed_alone_s = 0
        return True


def copy_arrays(sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source
