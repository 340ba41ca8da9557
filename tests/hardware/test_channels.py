from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic.hardware.channels import ChannelMonitor
from rigs import scenes


@cache
def room(background="tv"):
    return scenes.scene(background, seconds=9).mix


def hiss(level_db, seed=0):
    return np.random.default_rng(seed).normal(0, 10 ** (level_db / 20), room().shape).astype(np.float32)


def verdicts(sound, watch=None, chunk=1000):
    watch, seen = watch or ChannelMonitor(), {}
    for start in range(0, len(sound), chunk):
        watch.update(sound[start : start + chunk].astype(np.float32))
        seen |= watch.problems
    return seen


@pytest.mark.parametrize("background", ["tv", "music", "noise", None])
def test_a_healthy_pair_raises_nothing(background):
    assert verdicts(room(background) * [1, 0.7]) == {}


def test_a_silent_room_is_healthy():
    assert verdicts(hiss(-85)) == {}


@pytest.mark.parametrize(
    ("damage", "code", "words"),
    [
        (lambda x: 0 * x, "muted", "both"),
        (lambda x: 0 * x + 0.1, "muted", "both"),
        (lambda x: x * [0, 1], "dead", "left microphone is dead"),
        (lambda x: x * [1, 0] + hiss(-75), "dead", "right"),
        (lambda x: x * [0.02, 1], "dead", "left microphone is dead"),
        (lambda x: x * [0.05, 1], "dead", "left microphone is much quieter"),
        (lambda x: x + hiss(-15) * [1, 0], "noisy", "the left microphone carries"),
        (lambda x: hiss(-70) + hiss(-45, 1) * [0, 1], "noisy", "the right microphone carries"),
        (lambda x: np.clip(40 * x, -1, 1), "clipping", "gain_db"),
        (lambda x: x[:, [0, 0]], "duplicated", "same microphone"),
    ],
)
def test_each_fault_is_named_and_clears(damage, code, words):
    watch = ChannelMonitor()
    found = verdicts(damage(room()), watch)
    assert list(found) == [code]
    assert words in found[code]
    verdicts(room(), watch)
    assert watch.problems == {}


def test_a_dead_microphone_stays_dead_when_the_room_falls_silent():
    watch = ChannelMonitor()
    verdicts(room() * [1, 0] + hiss(-75), watch)
    verdicts(hiss(-75), watch)
    assert list(watch.problems) == ["dead"]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(100, 200_000))
def test_chunk_size_changes_nothing(chunk):
    whole, pieces = ChannelMonitor(), ChannelMonitor()
    assert verdicts(room() * [0, 1], whole) == verdicts(room() * [0, 1], pieces, chunk)
    assert whole.levels_db == pieces.levels_db


def test_one_knock_is_no_fault():
    sound = hiss(-60)
    sound[:200] = 1, 0
    assert verdicts(sound) == {}
