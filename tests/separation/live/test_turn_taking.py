"""The verdict on an overlap, from each interval's statistics."""

from dataclasses import replace

import numpy as np
import pytest

from duomic.separation.live.candidates import Candidate, Interval
from duomic.separation.live.turn_taking import TurnTaking, Verdict


def interval(gain, overlap_s, *, competing, voice):
    return Interval(np.zeros(0), [], 0.0, 1.0, gain, overlap_s, competing, voice)


ALONE = interval(1, 0, competing=False, voice=True)
OVERLAP = interval(0.5, 0.5, competing=True, voice=True)
REMOVED = interval(0.001, 0, competing=True, voice=False)


def after(*intervals):
    """The memory is 1 while one talker is alone, and 2 afterwards."""
    memory = np.ones(1)
    turns, verdicts = TurnTaking([memory]), []
    for each in intervals:
        memory[0] = 1 if each is ALONE else 2
        verdicts.append(turns.update(each))
    return turns, memory, verdicts


@pytest.mark.parametrize(("earlier_talker", "intervals"), [(False, 1), (True, 3)])
def test_a_talker_removed_after_a_brief_overlap_is_released(earlier_talker, intervals):
    turns, memory, _ = after(*[ALONE] * 4, *[OVERLAP] * 3, *[REMOVED] * (intervals - 1))
    assert not turns.release(earlier_talker=earlier_talker)
    turns.update(REMOVED)
    assert turns.release(earlier_talker=earlier_talker)
    assert memory[0] == 1
    for _ in range(intervals):
        turns.update(REMOVED)
    assert turns.release(earlier_talker=earlier_talker)
    assert memory[0] == 0


def test_a_talker_who_goes_on_through_the_pauses_of_a_request_stays_removed():
    turns, memory, verdicts = after(*[ALONE] * 4, OVERLAP, OVERLAP, REMOVED, OVERLAP, OVERLAP, *[REMOVED] * 4)
    assert verdicts.count(Verdict.GOES_ON) == 1
    assert not turns.release(earlier_talker=True)
    assert memory[0] == 2


def test_the_overlaps_at_two_changes_of_turn_do_not_add_up():
    lingering = interval(1, 0, competing=True, voice=True)
    assert Verdict.GOES_ON not in after(*[OVERLAP] * 3, *[lingering] * 2, *[OVERLAP] * 3)[2]


@pytest.mark.parametrize(("gain", "contrast", "kept"), [(1, 0.5, True), (1, 0.3, False), (0.3, 0.5, False)])
def test_an_ongoing_talker_who_is_still_the_output_is_not_being_talked_over(gain, contrast, kept):
    candidate, sound = Candidate(), replace(ALONE, signature=np.zeros((4, 1)))
    for _ in range(6):
        candidate = candidate.follow(sound, 0.5)
    assert candidate.is_kept(replace(OVERLAP, gain=gain), contrast) == kept
