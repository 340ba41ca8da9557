"""The device's own loudspeaker in simulated rooms, at playback delays that the canceller is not told."""

import subprocess
import sys

import numpy as np
import pytest

from duomic import RATE
from duomic.echo.canceller import EchoCanceller
from rigs import loudspeaker as room
from rigs import scenes
from rigs.loudspeaker import LOUD, ROOMS, cancelled, decibels, figure, span, spoken, through_the_cleaner


def own_sound(kind, seconds, seed):
    sounds = {"reply": lambda: scenes.clip("tv"), "music": lambda: scenes.music(seconds, seed)}
    return room.placed(seconds, (0.3, room.alarm(seconds, 330 * seed) if kind == "alarm" else sounds[kind]()))


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
@pytest.mark.parametrize(("kind", "least"), [("reply", 36), ("music", 29), ("alarm", 25)])
def test_the_echo_falls_on_both_channels(kind, least, seed, delay):
    playback = own_sound(kind, 9, seed)
    echo = room.at_level(room.echo(playback, delay, seed), LOUD)
    near = cancelled(echo + room.hiss(echo), playback)
    assert figure(kind, decibels(echo[span(4, 8.5)], near[span(4, 8.5)]).min()) > least


@pytest.mark.parametrize("trouble", ["drift", "jump", "louder", "stereo", "off and on", "on late"])
def test_it_follows_what_real_playback_does(trouble):
    playback = own_sound("reply", 12, 4)
    echo, later = room.echo(playback, 0.1, 4, ppm=80 * (trouble == "drift")), slice(5 * RATE, None)
    if trouble == "jump":
        echo[later] = room.echo(playback, 0.1437, 4)[later]
    elif trouble == "louder":
        echo[later] *= 3
    elif trouble in ("off and on", "on late"):
        echo[span(2.5 * (trouble == "off and on"), 6)] = 0
    elif trouble == "stereo":
        right = own_sound("music", 12, 4)
        playback, echo = np.stack([playback, right], 1), echo + room.echo(right, 0.1, 4, source=room.RIGHT)
    echo = room.at_level(echo, LOUD)
    near = cancelled(echo + room.hiss(echo), playback)
    assert figure(trouble, decibels(echo[span(8, 11.5)], near[span(8, 11.5)]).min()) > 32


def test_a_talker_keeps_level_and_phase_in_each_channel():
    playback = own_sound("reply", 9, 4)
    talker, end = spoken(9, 5, 4, LOUD)
    near = cancelled(room.at_level(room.echo(playback, 0.1, 4), LOUD) + talker, playback)
    assert decibels(talker[span(5, end)], near[span(5, end)] - talker[span(5, end)]).min() > 20


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
def test_a_word_over_an_alarm_15_db_louder_comes_through(seed, delay):
    playback = own_sound("alarm", 9, seed)
    echo = room.at_level(room.echo(playback, delay, seed), LOUD, 5, 7)
    talker, end = spoken(9, 5, seed, LOUD * 10 ** (-15 / 20))
    voice, present = through_the_cleaner(echo + talker, playback)
    assert figure("word", scenes.si_sdr(voice[span(5, end)], talker[span(5, end), 0])) > 10
    assert decibels(voice[span(5, end)], talker[span(5, end), 0]) > -3
    assert present[span(5, 5.5)].any()
    assert not present[span(0, 5)].any()


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
def test_an_answer_a_fifth_of_a_second_after_the_first_reply_comes_through(seed, delay):
    playback = room.placed(7, (0.3, scenes.clip("tv")[: int(2.7 * RATE)]))
    echo, start = room.at_level(room.echo(playback, delay, seed), LOUD, 1, 3), 3.2 + delay
    talker, end = spoken(7, start, seed, LOUD / 5)
    voice, present = through_the_cleaner(echo + talker, playback)
    without_reply = through_the_cleaner(talker, 0 * playback)[0]
    for part in (span(start, start + 0.4), span(start, end)):
        attainable = min(scenes.si_sdr(without_reply[part], talker[part, 0]), 20)
        assert figure("answer", scenes.si_sdr(voice[part], talker[part, 0])) > max(attainable - 4, 8)
        assert decibels(voice[part], talker[part, 0]) > -2
    assert present[span(start + 0.5, end - 0.3)].all()
    assert not present[span(0, start)].any()


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
@pytest.mark.parametrize(("distortion", "fan"), [(0, 0), (1, 0), (0, 0.005)])
def test_its_own_voice_never_counts(seed, delay, distortion, fan):
    playback = room.placed(12, (1, scenes.clip("tv")[: 4 * RATE]), (7, scenes.clip("talk")[: 3 * RATE]))
    echo = room.at_level(room.echo(playback, delay, seed, distortion=distortion), LOUD, 2, 5)
    noise = room.at_level(room.heard(scenes.noise(12, seed), room.TV, seed), fan)
    voice, present = through_the_cleaner(echo + noise, playback)
    assert not present[RATE:].any()
    assert decibels(echo[span(7, 11), 0], voice[span(7, 11)]) > 25


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
def test_over_a_radio_the_reply_is_no_voice_and_the_answer_is(seed, delay):
    playback, start = room.placed(13, (7, scenes.clip("talk")[: 3 * RATE])), 10.2 + delay
    echo = room.at_level(room.echo(playback, delay, seed), LOUD, 7.5, 10)
    radio = room.at_level(room.heard(scenes.music(13, seed), room.TV, seed), LOUD / 5)
    talker, end = spoken(13, start, seed, LOUD / 5)
    voice, present = through_the_cleaner(echo + radio + talker, playback)
    assert not present[span(7 + delay, start)].any()
    assert present[span(start, end)].any()
    assert (
        figure("answer over a radio", scenes.si_sdr(voice[span(start, end)], talker[span(start, end), 0])) > 7
    )


def test_with_headphones_the_talker_is_untouched():
    playback = own_sound("music", 8, 4)
    talker, end = spoken(8, 4, 4, 0.02)
    near = cancelled(talker + room.hiss(talker), playback)
    assert decibels(talker[span(4, end)], near[span(4, end)] - talker[span(4, end)]).min() > 35
    assert through_the_cleaner(talker, playback)[1][span(4.5, end - 0.3)].all()


def test_with_nothing_playing_it_is_an_exact_delay():
    x = scenes.scene("tv", seconds=9).mix
    assert np.array_equal(cancelled(x, 0 * x, 999), x[: -EchoCanceller.delay])
    canceller = EchoCanceller()
    voice, background = canceller.guard.suppress(*canceller.guard.admit(canceller.cancel(x, 0 * x)).T)
    assert np.array_equal(np.stack([voice, background], 1)[canceller.delay :], x[: -canceller.delay])
    assert canceller.guard.near_end_possible


@pytest.mark.parametrize("level", [0, 1e-30, 1])
def test_degenerate_microphones_stay_finite(level):
    playback = np.sign(own_sound("alarm", 3, 3))
    assert np.abs(cancelled(np.full((len(playback), 2), level), playback)).max() <= 4 * level + 1e-6


def test_warming_up_loads_every_kernel():
    """One that is compiled at its first use stalls the capture, and words are lost."""
    code = """
from numba.core.dispatcher import Dispatcher
from duomic.echo import canceller, double_talk, guard, kalman
canceller.EchoCanceller().warm_up()
found = {n: k for m in (canceller, double_talk, guard, kalman) for n, k in vars(m).items()}
import inspect
kernels = {name: value for name, value in found.items() if isinstance(value, Dispatcher)}
inner = "".join(inspect.getsource(k.py_func).split(":", 1)[1] for k in kernels.values())
print([name for name, k in kernels.items() if not k.signatures and f"{name}(" not in inner])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
