"""Microphones that are weak, crackle or change places."""

import numpy as np
import pytest

from duomic import RATE, Cleaner
from rigs import scenes
from rigs.live import cleaned, score


@pytest.fixture(scope="module")
def scene():
    return scenes.scene("tv", seconds=22, seed=1)


def best_score(output, scene, turns=slice(None)):
    """Either microphone's view of the voice is right."""
    views = (scenes.Scene(scene.mix, scene.voice[:, [i]], None, scene.turns[turns]) for i in (0, 1))
    return max(score(output, view) for view in views)


@pytest.mark.parametrize("gains", [(0.18, 1), (1, 0.18), (0.06, 1)])
def test_a_weak_microphone_is_raised(scene, gains):
    cleaner = Cleaner()
    output = cleaned(scene.mix * np.float32(gains), cleaner)
    assert score(output, scene) > score(cleaned(scene.mix), scene) - 1.5
    turn = slice(*scene.turns[-1])
    assert output[turn].std() == pytest.approx(scene.voice[turn, 0].std(), rel=0.3)


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize("share", [1, 0.002], ids=["static", "crackle"])
def test_a_noisy_microphone_is_left_out(channel, share):
    scene, rng = scenes.scene(None, seconds=20, seed=2), np.random.default_rng(0)
    mix, cleaner = scene.mix.copy(), Cleaner()
    noise = rng.normal(0, 0.15 / share**0.25, 12 * RATE) * (rng.random(12 * RATE) < share)
    mix[8 * RATE :, channel] += noise
    assert best_score(cleaned(mix, cleaner), scene, slice(1, None)) > 20
    cleaner.process(mix[-RATE:])
    assert cleaner.microphones == ("second", "first")[channel]
    cleaner.process(scene.mix[: 11 * RATE])
    assert cleaner.microphones == "both"


@pytest.mark.parametrize("hiss", [0, 1e-4, 1e-3])
def test_a_dead_microphone_that_hisses_is_not_raised(hiss):
    scene = scenes.scene(None, seconds=12, seed=2)
    mix = scene.mix.copy()
    mix[:, 0] = np.random.default_rng(0).normal(0, hiss, len(mix))
    assert best_score(cleaned(mix), scene) > 20


def test_a_fricative_that_one_microphone_hears_louder_is_no_static(scene):
    mix, cleaner = scene.mix[: 3 * RATE].copy(), Cleaner()
    mix[2 * RATE :][:1024, 1] += np.random.default_rng(0).normal(
        0, 2.2 * mix[2 * RATE :][:1024, 0].std(), 1024
    )
    cleaner.process(mix)
    assert cleaner.microphones == "both"


def test_channels_that_change_places_are_put_back(scene):
    at = scene.turns[1][0] - 3 * RATE // 2
    output = cleaned(np.r_[scene.mix[:at], scene.mix[at:, ::-1]])
    assert best_score(output, scene, slice(1, 2)) > 10
    assert best_score(output, scene, slice(2, 3)) > best_score(cleaned(scene.mix), scene, slice(2, 3)) - 1
