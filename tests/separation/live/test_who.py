"""Who counts as the voice, on synthetic speakers and rooms that the network never met."""

import numpy as np
import pytest

from duomic import RATE, Cleaner, DuomicError
from rigs import scenes
from rigs.live import HOP, cleaned, lowered, presence, score, stage

TV, TALK, COMMAND = (scenes.clip(name) for name in ("tv", "talk", "command-1"))


def fidelity(output, image, start, end):
    span = slice(int(start * RATE), int(end * RATE))
    return scenes.si_sdr(output[span], image[span, 0])


@pytest.mark.parametrize("post_filter", [True, False])
@pytest.mark.parametrize("background", ["tv", "music", "noise"])
def test_a_talker_is_heard_over_the_background(background, post_filter):
    scene = scenes.scene(background, seconds=20, seed=2)
    assert score(cleaned(scene.mix, post_filter=post_filter), scene) > score(scene.mix[:, 0], scene) + 6


def test_a_lone_talker_is_left_alone_however_long_they_speak():
    mix, (talker,) = stage(180, (np.resize(TALK, 180 * RATE), 0))
    output = cleaned(mix)
    assert min(fidelity(output, talker, start, start + 10) for start in range(0, 180, 10)) > 25


def test_a_monologue_over_music_is_kept():
    mix, (talker, _) = stage(90, (np.resize(TALK, 90 * RATE), 0), (scenes.music(90), 0))
    output = cleaned(mix)
    assert min(fidelity(output, talker, start, start + 10) for start in range(0, 90, 10)) > 5


def test_the_tv_stays_background_through_pauses_and_changes_of_speaker():
    pause = np.zeros(2 * RATE, np.float32)
    voices = [TV, pause, scenes.clip("third"), TALK, pause, scenes.clip("fourth")]
    programme = np.resize(np.concatenate([x / (x.std() or 1) for x in voices]), 240 * RATE)
    mix, (person, _) = stage(240, (COMMAND, 5), (programme, 0))
    output = cleaned(mix)
    assert fidelity(output, person, 5, 5 + len(COMMAND) / RATE) > 5
    assert min(lowered(output, mix, start, start + 10) for start in range(10, 240, 10)) > 15


def test_a_talker_keeps_the_floor_when_someone_cuts_in():
    mix, (first, _) = stage(9, (TALK[: 5 * RATE], 2), (TV, 3.5))
    assert fidelity(cleaned(mix), first, 3.5, 7) > 5


def test_the_listening_hint_holds_the_talker_through_a_late_interruption():
    mix, (first, second) = stage(14, (TALK, 1), (TV, 8))
    assert fidelity(cleaned(mix), second, 9, 14) > 3
    cleaner = Cleaner()
    cleaner.process(mix[: 2 * RATE])
    cleaner.hint_listening(15)
    assert fidelity(cleaned(mix[2 * RATE :], cleaner), first[2 * RATE :], 7, 12) > 5


def test_two_people_in_a_quick_exchange_are_both_kept():
    silence = np.zeros(4 * RATE, np.float32)
    first, second = (np.r_[x[: 4 * RATE], silence, x[4 * RATE : 8 * RATE]] for x in (TALK, TV))
    mix, images = stage(17, (first, 1), (second, 5))
    output = cleaned(mix)
    assert min(fidelity(output, images.sum(axis=0), start, start + 4) for start in (1, 5, 9, 13)) > 10


def test_the_tv_hint_removes_long_running_speech_but_not_a_newcomer():
    mix, _ = stage(24, (TV, 0))
    cleaner = Cleaner()
    cleaner.hint_tv(600)
    output = cleaned(mix, cleaner)
    assert lowered(output, mix, 0, 5) < 1
    assert lowered(output, mix, 11, 24) > 15


def test_the_tv_hint_expires():
    mix, _ = stage(24, (TV, 3))
    cleaner = Cleaner()
    cleaner.hint_tv(2)
    assert lowered(cleaned(mix, cleaner), mix, 14, 24) < 1
    with pytest.raises(DuomicError, match="0 seconds or more"):
        cleaner.hint_tv(-1)


@pytest.mark.parametrize("background", [None, "tv", "music", "noise"])
def test_presence_opens_on_the_first_syllable_and_closes_soon_after_the_last(background):
    scene = scenes.scene(background, seconds=24, seed=3)
    flags = presence(scene.mix)
    for start, end in scene.turns:
        level = np.abs(scene.voice[start:end, 0])
        first, last = start + np.flatnonzero(level > 0.1 * level.max())[[0, -1]]
        assert flags[first // HOP : (first + RATE // 4) // HOP].any()
        assert not flags[(last + RATE // 2) // HOP : (last + RATE) // HOP].any()


@pytest.mark.parametrize("sound", [scenes.music, scenes.noise])
def test_music_or_noise_alone_is_not_a_voice(sound):
    mix, _ = stage(40, (sound(40), 0))
    cleaner = Cleaner()
    assert presence(mix, cleaner).mean() < 0.02
    assert cleaner.reduction_db > 20


@pytest.mark.parametrize("degrees", [-60, 0, 30])
def test_direction(degrees):
    spectrum = np.fft.rfft(COMMAND, 1 << 16)
    delay = np.sin(np.radians(degrees)) * scenes.SPACING / 343
    first = np.fft.irfft(spectrum * np.exp(-2j * np.pi * np.fft.rfftfreq(1 << 16, 1 / RATE) * delay))
    mix = np.stack([first, 0.9 * np.fft.irfft(spectrum)], axis=1)
    cleaner = Cleaner()
    assert cleaner.direction is None
    cleaner.process(mix + np.random.default_rng(0).normal(0, 1e-3, mix.shape))
    assert cleaner.direction == pytest.approx(degrees, abs=4)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_result_holds_after_ten_hours():
    scene, cleaner = scenes.scene("tv", seconds=25, seed=4), Cleaner()
    scores = [score(cleaned(scene.mix, cleaner), scene) for _ in range(10 * 3600 // 25)]
    assert min(scores[1:]) > scores[0] - 1


@pytest.mark.parametrize("wiring", [[[1, 0], [0, 0]], [[0, 1], [0, 0]], [[1, 1], [0, 0]]])
def test_a_lone_talker_is_kept_with_one_microphone(wiring):
    mix, (talker,) = stage(60, (np.resize(TALK, 60 * RATE), 0))
    output = cleaned(mix @ np.float32(wiring))
    assert min(fidelity(output, talker, start, start + 10) for start in range(0, 60, 10)) > 20
