"""The whole signal path with a loudspeaker in it: chunking, hints and the mute."""

from functools import cache
from itertools import cycle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from duomic import RATE, Cleaner
from duomic.echo.canceller import EchoCanceller
from duomic.pipeline import UNMUTE_SAMPLES, Pipeline
from rigs import loudspeaker as room
from rigs import scenes


def new_pipeline(echo=True):
    return Pipeline(Cleaner(), echo=EchoCanceller(lag=Cleaner.delay) if echo else None)


def run(pipeline, microphones, playback, sizes=(1024,)):
    """The voice and the background, (2, n)."""
    heard, at = [], 0
    for size in cycle(sizes):
        heard.append(pipeline.process(microphones[at : at + size], playback[at : at + size]))
        if (at := at + size) >= len(microphones):
            return np.hstack([(block.voice, block.background) for block in heard])


@cache
def dialogue():
    """Two replies, with the canceller idle between them. Someone interrupts each, and a fan runs."""
    playback = room.placed(13, (0.3, scenes.clip("tv")[: 4 * RATE]), (8.5, scenes.clip("talk")[: 4 * RATE]))
    words = room.placed(13, (3.5, scenes.clip("command-1")), (10, scenes.clip("command-2")[:RATE]))
    echo = room.at_level(room.echo(playback, 0.1, 4), 0.1, 1, 4)
    echo[9 * RATE :] *= 1.5
    talker = room.at_level(room.heard(words, room.TALKER, 4), 0.05, 10, 11)
    fan = room.at_level(room.heard(scenes.noise(13), room.TV, 4), 0.001)
    return (echo + talker + fan).astype(np.float32), np.stack([playback] * 2, axis=1)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3000), max_size=4), st.integers(100, 3000))
@example([], 128)
@example([1], 13 * RATE)
def test_the_output_does_not_depend_on_the_chunks(sizes, last):
    chunked, usual = new_pipeline(), new_pipeline()
    assert np.abs(run(chunked, *dialogue(), [*sizes, last]) - run(usual, *dialogue())).max() < 1e-5
    assert chunked.echo.reduction_db == pytest.approx(usual.echo.reduction_db)
    assert chunked.echo.guard.near_end_possible == usual.echo.guard.near_end_possible


def test_the_gain_moves_without_steps():
    """A stand-in for the cleaner that only delays shows the guard's own gain."""
    canceller = EchoCanceller(lag=1024)
    near = canceller.cancel(*dialogue())
    admitted = canceller.guard.admit(np.ones_like(near))[:, 0]
    delayed = np.r_[np.zeros(1024, "f4"), admitted][: len(admitted)]
    gain = canceller.guard.suppress(delayed, delayed)[0][1024:]
    assert gain.min() == pytest.approx(0.05) and gain.max() == pytest.approx(1)
    assert (np.diff(gain > 0.5) != 0).sum() >= 4
    assert np.abs(np.diff(gain)).max() < 1 / 250


@pytest.mark.parametrize(("fan", "bypassed"), [(0, True), (30, False)])
def test_only_a_quiet_room_is_passed_uncleaned(fan, bypassed):
    """With a cleaner that gives silence, the output is what went round it."""
    microphones, playback = dialogue()
    noise = room.at_level(room.heard(scenes.noise(13), room.TV, 4), 0.001 * fan)
    canceller = EchoCanceller(lag=1024)
    near = canceller.cancel((microphones + noise).astype(np.float32), playback)
    silence = 0 * canceller.guard.admit(np.ones_like(near))[:, 0]
    assert (canceller.guard.suppress(silence, silence)[0][2 * RATE :].max() > 0.5) == bypassed


@pytest.mark.parametrize(("seconds", "expired"), [(3, True), (3.3, False)])
def test_a_hint_runs_down_while_the_loudspeaker_plays(seconds, expired):
    microphones, playback = dialogue()
    pipeline, reply = new_pipeline(), int(3.2 * RATE)
    pipeline.cleaner.hint_tv(seconds)
    run(pipeline, microphones[:reply], playback[:reply])
    assert (pipeline.cleaner._state["tv_hint_hops"] == 0) == expired


@pytest.mark.parametrize("echo", [False, True])
def test_nothing_after_an_unmute_depends_on_what_was_heard_while_muted(echo):
    microphones, playback = dialogue()
    muted, results = slice(RATE, 3 * RATE), []
    for secret in (microphones, scenes.images([scenes.clip("talk")])[0]):
        pipeline, x = new_pipeline(echo), microphones.copy()
        x[muted.start : muted.stop + UNMUTE_SAMPLES] = secret[: 2 * RATE + UNMUTE_SAMPLES]
        run(pipeline, x[:RATE], playback[:RATE])
        pipeline.mute(True)
        assert not run(pipeline, x[muted], playback[muted]).any()
        pipeline.mute(False)
        readings = pipeline.cleaner.direction, pipeline.cleaner.reduction_db, pipeline.cleaner.voice_present
        results.append((readings, run(pipeline, x[muted.stop :], playback[muted.stop :])))
    assert results[0][0] == results[1][0]
    assert np.array_equal(results[0][1], results[1][1]) and results[0][1].any()


def test_the_echo_path_outlasts_a_mute():
    playback = np.stack([scenes.clip("tv")[: 10 * RATE]] * 2, axis=1)
    echo = room.at_level(room.echo(playback[:, 0], 0.1, 4), 0.1)
    pipeline, x = new_pipeline(), (echo + room.hiss(echo)).astype(np.float32)
    for muted, part in ((False, slice(4 * RATE)), (True, slice(4 * RATE, 8 * RATE))):
        pipeline.mute(muted)
        run(pipeline, x[part], playback[part])
    pipeline.mute(False)
    heard = [
        pipeline.process(x[at : at + 1000], playback[at : at + 1000])
        for at in range(8 * RATE, 9 * RATE, 1000)
    ]
    assert not any(block.present for block in heard)
    assert np.concatenate([block.voice for block in heard]).std() < 0.03 * echo[8 * RATE : 9 * RATE].std()
