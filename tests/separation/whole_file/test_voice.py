"""Which source is the voice, and whether it is alone."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

from duomic import RATE, separate
from duomic.dsp import stft
from duomic.separation.mixtures.directory import Choice
from duomic.separation.whole_file import voice, voicing
from duomic.separation.whole_file.batch import Separator
from rigs import scenes, shoebox

SPEECH, MUSIC = Choice("speech", None, "speech", 0), Choice("music", None, "music", -4)


def hiss(shape):
    return np.random.default_rng(0).normal(0, scenes.LEVEL / 100, shape).astype(np.float32)


def power_of(sound):
    return stft.power(stft.spectra(sound[:, None])[0])


def active(*spans):
    """(sources, frames) activity over 12 s, from each source's start, end and level."""
    time = np.arange(12 * RATE // stft.HOP) * stft.HOP / RATE
    return np.array([level * ((start <= time) & (time < end)) for start, end, level in spans])


@pytest.mark.parametrize(
    ("wanted", "other"),
    [
        pytest.param((5, 8, 0.3), (0, 12, 0.3), id="starts over a settled talker"),
        pytest.param((0, 12, 0.3), (1.5, 12, 0.4), id="is cut in on early"),
        pytest.param((0, 5, 0.3), (4.8, 12, 0.5), id="speaks first and gives way"),
        pytest.param((0.4, 12, 0.4), (0, 12, 0.2), id="starts together and dominates"),
        pytest.param((2, 12, 0.5), (0, 1.5, 0.01), id="follows a faint trace"),
    ],
)
def test_which_talker_is_the_voice(wanted, other):
    assert voice.order(active(wanted, other), [SPEECH] * 2) == [0, 1]
    assert voice.order(active(other, wanted), [SPEECH] * 2) == [1, 0]


def test_a_talker_comes_before_music_that_starts_over_them():
    assert voice.order(active((5, 8, 0.5), (0, 12, 0.3)), [MUSIC, SPEECH]) == [1, 0]


def test_only_speech_has_a_changing_pitch():
    def nats(dry):
        power = power_of(scenes.images([dry])[0, :, 0])
        return voicing.speech_nats(power, np.sqrt(power.mean(axis=1)))

    buzz = np.float32(np.arange(6 * RATE) % 128 == 0) + scenes.noise(6)
    assert min(nats(scenes.clip(name)) for name in ("talk", "tv", "command-1")) > 3
    assert max(nats(dry) for dry in (scenes.noise(6), scenes.music(6), buzz)) < 0


@pytest.mark.parametrize("background", ["music", "noise"])
def test_a_voice_that_speaks_once_is_named_speech(background):
    x = scenes.scene(background, seconds=14, seed=2, snr_db=-5, start=8).mix
    assert Separator([x], RATE, 2).names == ["speech", background]


def test_bursts_of_noise_do_not_take_the_floor_from_a_talker():
    time = np.arange(8 * RATE) / RATE
    bursts = scenes.noise(8) * (time > 4) * np.exp(-8 * (time % 0.7))
    images = scenes.images([scenes.clip("talk"), bursts], seed=1)
    out = separate(images.sum(axis=0) + hiss(images.shape[1:]), RATE)
    assert scenes.si_sdr(out[:, 0], images[0, :, 0]) > 13


def test_bass_that_outlasts_the_talkers_pauses_is_handed_to_the_music():
    talker = power_of(scenes.clip("talk")[: 8 * RATE])
    talker[:, :26] += talker[:, 40:60].mean()  # a steady bass line up to 100 Hz
    shares = voice.bass_shares(np.stack([talker, power_of(scenes.music(8))]), [SPEECH, MUSIC])
    assert shares[1, 0, :25].min() > 0.9 and shares[0, 0, 50:].min() > 0.9
    assert shares.sum(axis=0) == pytest.approx(1)


@pytest.mark.parametrize("microphones", [2, 4])
def test_a_talker_who_walks_across_the_room_comes_out_whole(microphones):
    dry, places = scenes.clip("talk")[: 8 * RATE], 7
    fades = np.clip(1 - np.abs(np.linspace(0, places - 1, len(dry)) - np.arange(places)[:, None]), 0, 1)
    array = [[2.4, 2, 1], [2.46, 2, 1], [2.46, 1.94, 1], [2.4, 1.94, 1]][:microphones]
    x = heard(dry * np.sqrt(fades), array, np.linspace([1.6, 3, 1.5], [3.3, 3.1, 1.5], places)).sum(axis=0)
    assert scenes.si_sdr(separate(x + hiss(x.shape), RATE)[:, 0], x[:, 0]) > 20


def heard(dry, microphones, places):
    """(sources, n, microphones) in a room of 5 by 4 m."""
    responses = shoebox.responses([5, 4, 2.5], 0.2, np.array(microphones), places)
    images = [[fftconvolve(x, row[i])[: len(x)] for row in responses] for i, x in enumerate(dry)]
    return np.float32(images).transpose(0, 2, 1) * np.float32(scenes.LEVEL / np.sum(images, axis=0).std())


def test_talkers_who_sound_alike_at_the_first_two_microphones_are_separated():
    dry = [scenes.clip(name)[: 6 * RATE] for name in ("talk", "tv")]
    images = heard(dry, [[2.4, 2, 1], [2.46, 2, 1], [2.43, 2.05, 1]], [[2.9, 3, 1.3], [2.9, 1, 1.3]])
    out = separate(images.sum(axis=0) + hiss(images.shape[1:]), RATE)
    assert min(max(scenes.si_sdr(channel, image[:, 0]) for channel in out.T) for image in images) > 13


def test_a_faint_second_talker_is_kept(talkers):
    out = separate(talkers[0] + talkers[1] / 8 + hiss(talkers.shape[1:]), RATE)
    assert max(scenes.si_sdr(channel, talkers[1, :, 0]) for channel in out.T) > -2  # from -18 dB


def test_two_who_take_turns_after_a_pause_are_not_one_who_moved(talkers):
    time = np.arange(talkers.shape[1])[:, None] / RATE
    turns = talkers * [time < 3, time > 5]
    out = separate(turns.sum(axis=0) + 5 * hiss(turns.shape[1:]), RATE)
    assert min(scenes.si_sdr(*pair) for pair in zip(out.T, turns[:, :, 0], strict=True)) > 10


def test_a_stated_second_source_is_never_joined_to_the_first(talkers):
    x = talkers[0] + hiss(talkers.shape[1:])
    assert separate(x, RATE, sources=2)[:, 1].std() > 0.01 * x.std()
