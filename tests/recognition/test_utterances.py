"""Where utterances start and end."""

from duomic import RATE
from duomic.recognition.utterances import UtteranceTracker


def play(*spans):
    """Spans are (tenths of a second, voice, competing). Returns each tenth's result."""
    tracker = UtteranceTracker()
    return [
        tracker.update(RATE // 10, voice=voice, woke=False, competing=competing)
        for tenths, voice, competing in spans
        for _ in range(tenths)
    ]


def test_a_talker_over_an_older_sound_starts_one_new_utterance():
    results = play((50, True, False), (40, True, True), (5, True, False), (10, True, True))
    assert [(at, ago) for at, (_, ago) in enumerate(results) if ago] == [(50, 0.8 * RATE)]


def test_someone_who_cuts_in_early_starts_none():
    assert not any(ago for _, ago in play((15, True, False), (40, True, True)))


def test_a_pause_after_the_first_word_may_be_longer_than_later_ones():
    assert all(present for present, _ in play((8, True, False), (8, False, False), (20, True, False)))
    assert not all(present for present, _ in play((30, True, False), (8, False, False), (20, True, False)))


def test_a_request_is_not_split_when_the_tv_under_it_pauses():
    assert not any(ago for _, ago in play((35, True, True), (5, True, False), (20, True, True)))


def test_a_talker_over_a_tv_that_has_just_paused_starts_a_new_utterance():
    results = play((40, True, False), (10, False, False), (20, True, False), (30, True, True))
    assert [at for at, (_, ago) in enumerate(results) if ago] == [70]


def test_a_pause_over_another_talker_may_be_longer():
    assert all(present for present, _ in play((30, True, True), (7, False, True), (20, True, True)))
