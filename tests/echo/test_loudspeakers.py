"""Loudspeakers that compress, clip or slip, a faint echo, and a stored echo path."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from duomic import RATE, Cleaner
from duomic.echo.canceller import DUCK_BLOCKS, EchoCanceller
from duomic.echo.state import BLOCK
from duomic.errors import DuomicError
from rigs import loudspeaker as room
from rigs import scenes
from rigs.loudspeaker import (
    LOUD,
    ROOMS,
    cancelled,
    decibels,
    figure,
    span,
    spoken,
    stereo,
    through_the_cleaner,
)

KINDS = {
    "compressor": room.compressed,
    "clipping": room.clipped,
    "asymmetry": lambda x: x + 0.15 * np.abs(x),
    "both": lambda x: room.clipped(room.compressed(x), 2),
}
LEAST_DB = {"compressor": 18, "clipping": 24, "asymmetry": 35, "both": 15}


def replies():
    return room.placed(13, (0.3, scenes.clip("tv")[: 4 * RATE]), (7.5, scenes.clip("talk")[: 5 * RATE]))


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_distorted_reply_is_cancelled_and_can_be_interrupted(kind, seed, delay):
    playback = replies()
    echo = room.at_level(room.echo(KINDS[kind](playback), delay, seed), LOUD, 8, 12)
    talker, end = spoken(13, 10.5, seed, LOUD)
    near, alone = cancelled(echo + talker + room.hiss(echo), playback), span(7.5, 10.4)
    assert figure(kind, decibels(echo[alone], near[alone]).min()) > LEAST_DB[kind]
    voice, present = through_the_cleaner(echo + talker, playback)
    assert figure(f"{kind}, in all", decibels(echo[alone, 0], voice[alone])) > 20
    assert not present[span(0, 10.5)].any()
    assert present[span(11, end - 0.3)].all()
    assert figure(f"{kind}, talker", scenes.si_sdr(voice[span(10.5, end)], talker[span(10.5, end), 0])) > 8


@pytest.mark.parametrize("at", [6, 9], ids=["between replies", "in a reply"])
@pytest.mark.parametrize("samples", [-3, 1, 2, 40, -300, 900])
def test_a_slip_is_no_voice(samples, at):
    playback = replies()
    echo = room.echo(playback, 0.1, 4)
    echo[at * RATE :] = np.roll(echo, samples, axis=0)[at * RATE :]
    echo = room.at_level(echo, LOUD, 8, 12)
    voice, present = through_the_cleaner(echo, playback)
    assert not present.any()
    assert figure(f"slip at {at}", decibels(echo[span(7.5, 12), 0], voice[span(7.5, 12)])) > (
        35 if at == 6 else 15
    )
    if abs(samples) < 64:
        after = span(at + 0.2, at + 3)
        assert decibels(echo[after], cancelled(echo, playback)[after]).min() > 20


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
@pytest.mark.parametrize("kind", ["music", "alarm"])
def test_the_guard_never_lowers_a_talker_in_mid_word(kind, seed, delay):
    """Tones have few independent bins, so double talk can look like a slip or a wrong path."""
    playback = room.placed(8, (0.3, scenes.music(8, seed) if kind == "music" else room.alarm(8, 330 * seed)))
    talker, end = spoken(8, 5, seed, LOUD)
    microphones = room.at_level(room.echo(playback, delay, seed), LOUD) + talker
    voice, word = through_the_cleaner(microphones, playback, cleaner=room.Delay())[0], span(5.2, end - 0.5)
    assert scenes.si_sdr(voice[word], talker[word, 0]) > 15


def test_a_jump_in_the_delay_does_not_cut_off_a_talker():
    playback, (talker, end) = room.placed(8, (0.3, scenes.clip("tv"))), spoken(8, 5, 4, LOUD / 2)
    echo = room.at_level(room.echo(playback, 0.1, 4), LOUD)
    echo[span(5.5, 8)] = np.roll(echo, 900, axis=0)[span(5.5, 8)]
    voice = through_the_cleaner(echo + talker, playback, cleaner=room.Delay())[0]
    for start in np.arange(5.5, end - 0.8, 0.2):
        assert decibels(voice[span(start, start + 0.2)], talker[span(start, start + 0.2), 0]) > -2


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
def test_microphones_that_clip_on_the_echo_report_no_voice(seed, delay):
    """The loudspeaker's model cannot explain this, so the guard must learn it."""
    playback = replies()
    echo = room.at_level(room.echo(playback, delay, seed), LOUD, 8, 12).clip(-2 * LOUD, 2 * LOUD)
    assert not through_the_cleaner(echo, playback, cleaner=room.Delay())[1][span(9 + delay, 12)].any()


def test_the_filter_learns_nothing_from_muted_microphones():
    playback = room.placed(9, (0.3, scenes.clip("tv")))
    echo = room.at_level(room.echo(playback, 0.1, 4), LOUD)
    microphones, after = echo + room.hiss(echo), span(8, 8.5)
    microphones[span(5, 8)] = 0
    assert decibels(echo[after], cancelled(microphones, playback)[after]).min() > 30


@pytest.mark.parametrize("factor", [0.25, 3])
def test_a_turn_of_the_amplifiers_knob_is_followed_at_once(factor):
    playback = room.placed(7, (0.3, scenes.clip("tv")))
    echo = room.at_level(room.echo(playback, 0.1, 4), LOUD / 3)
    echo[5 * RATE :] *= factor
    near, after = cancelled(echo + room.hiss(echo), playback), span(5.2, 6.5)
    assert figure("knob", decibels(echo[after], near[after]).min()) > 20
    assert not through_the_cleaner(echo, playback)[1].any()


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
def test_a_moved_loudspeaker_is_learnt_again(seed, delay):
    playback = room.placed(12, (0.3, scenes.clip("tv")))
    echo = room.echo(playback, delay, seed)
    echo[5 * RATE :] = room.echo(playback, delay, seed, source=room.MOVED)[5 * RATE :]
    echo = room.at_level(echo, LOUD)
    near = cancelled(echo + room.hiss(echo), playback)
    assert figure("moved", decibels(echo[span(8, 11.5)], near[span(8, 11.5)]).min()) > 15


@pytest.mark.parametrize(("seed", "delay"), ROOMS)
@pytest.mark.parametrize("db", [10, 20, 30])
def test_a_talker_over_a_faint_echo_is_heard(db, seed, delay):
    """The cleaner only delays, so that it is the guard alone that is judged."""
    playback = room.placed(10, (0, scenes.clip("tv")))
    talker = room.at_level(room.heard(room.placed(10, (0, scenes.clip("talk"))), room.TALKER, seed), LOUD)
    echo = room.at_level(room.echo(playback, delay, seed), LOUD * 10 ** (-db / 20))
    voice, present = through_the_cleaner(echo + talker, playback, cleaner=room.Delay())
    assert present[2 * RATE :].mean() > 0.95
    assert figure("faint", scenes.si_sdr(voice[span(2, 9.5)], talker[span(2, 9.5), 0])) > min(db, 20)


@cache
def learnt(seed=4):
    playback, canceller = room.placed(6, (0.3, scenes.clip("tv"))), EchoCanceller()
    echo = room.at_level(room.echo(playback, 0.1, seed), LOUD)
    assert canceller.export_path() is None
    canceller.cancel((echo + room.hiss(echo)).astype(np.float32), stereo(playback))
    return canceller.export_path(), echo.std() / room.echo(playback, 0.1, seed).std()


def restored(path):
    canceller = EchoCanceller(lag=Cleaner.delay)
    canceller.restore_path(path)
    return canceller


@pytest.mark.parametrize("delay", [0.1, 0.1015, 0.085, 0.2])
def test_a_stored_path_silences_the_first_syllable(delay):
    (path, level), playback = learnt(), room.placed(4, (0.3, scenes.clip("talk")))
    echo, first = level * room.echo(playback, delay, 4), span(0.3, 1)
    voice, present = through_the_cleaner(echo, playback, canceller=restored(path))
    assert figure(f"stored, at {delay}", decibels(echo[first, 0], voice[first])) > (
        40 if delay == 0.1 else 25
    )
    assert decibels(echo[span(1, 3.5), 0], voice[span(1, 3.5)]) > 35
    assert not present.any()


@pytest.mark.parametrize("scale", [0.01, 1, 30])
@pytest.mark.parametrize("wrong", ["room", "noise"])
def test_a_wrong_path_mends_itself(wrong, scale):
    path = dict(learnt()[0])
    if wrong == "noise":
        path["responses"] = np.random.default_rng(0).normal(0, 0.02, path["responses"].shape)
    path["responses"] = scale * path["responses"]
    playback = room.placed(8, (0.3, scenes.clip("talk")))
    echo = room.at_level(room.echo(playback, 0.1, 5, source=room.RIGHT), LOUD)
    talker, end = spoken(8, 5, 5, LOUD / 2)
    voice, present = through_the_cleaner(
        echo + talker, playback, canceller=restored(path), cleaner=room.Delay()
    )
    cold = through_the_cleaner(echo + talker, playback, cleaner=room.Delay())[0]
    assert not present[span(1.5, 5)].any()  # the stand-in is a voice until the playback, and a hangover
    assert present[span(5.5, end - 0.3)].all()
    scores = [scenes.si_sdr(output[span(5, end)], talker[span(5, end), 0]) for output in (voice, cold)]
    assert scores[0] > min(scores[1] - 3, 15)
    assert np.abs(voice[span(0, 5)]).max() < 1.5 * np.abs(echo).max()


def test_a_stored_path_with_headphones_costs_the_talker_half_a_second_at_most():
    playback = room.placed(6, (0.3, scenes.music(6)))
    talker, end = spoken(6, 0.5, 4, LOUD)
    voice = through_the_cleaner(talker, playback, canceller=restored(learnt()[0]), cleaner=room.Delay())[0]
    rest = span(0.6 + DUCK_BLOCKS * BLOCK / RATE, end)
    assert scenes.si_sdr(voice[rest], talker[rest, 0]) > 25


def test_a_path_is_restored_as_it_was_exported():
    path = learnt()[0]
    again = restored(path | {"other": np.zeros(3)}).export_path()
    assert again.keys() == path.keys() == {"responses", "alignment"}
    assert all(np.allclose(again[name], path[name], atol=1e-5) for name in path)
    assert np.abs(path["responses"][0, 0]).argmax() == pytest.approx(path["alignment"][1], abs=2)


@pytest.mark.parametrize(
    "damage",
    [
        {"responses": None},
        {"responses": np.ones((2, 2, 100))},
        {"responses": np.zeros((2, 2, 4096))},
        {"responses": np.full((2, 2, 4096), 1e300)},
        {"responses": np.full((2, 2, 4096), np.nan)},
        {"alignment": np.array(["100", "96"])},
        {"alignment": np.array([1e9, 96])},
        {"alignment": np.array([100, -1.0])},
    ],
)
def test_a_damaged_path_is_refused(damage):
    with pytest.raises(DuomicError, match="echo path"):
        (canceller := EchoCanceller()).restore_path(learnt()[0] | damage)
    assert canceller.export_path() is None


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    arrays("f4", (2, 2, 4096), elements=st.floats(-2, 2, width=32)),
    st.sampled_from([0, 700.5, 12288]),
    st.floats(0, 255),
)
def test_any_path_that_is_accepted_leaves_the_output_on_the_scale_of_the_input(responses, shift, peak):
    responses[0, 0, 0] = 1
    playback = room.placed(2, (0, scenes.clip("tv")))
    echo = room.at_level(room.echo(playback, 0.1, 4), LOUD).astype(np.float32)
    canceller = restored({"responses": responses, "alignment": np.array([shift, peak], float)})
    assert canceller.cancel(echo, stereo(playback)).std() < 1.3 * echo.std()
