"""The set-up check's advice, in simulated rooms."""

import numpy as np
import pytest

from duomic import RATE
from duomic.tools.placement import advise, measure
from rigs import scenes

HISS = np.random.default_rng(0).normal(0, 1e-4, (8 * RATE, 2))


def heard(name, place, seed):
    """From the first or the second of a room's two places, which lie about 90 degrees apart."""
    return scenes.images([scenes.clip(name)[: len(HISS)]] * 2, seed, t60=0.4)[place]


def to_change(tv, voice, quiet=HISS):
    steps = [None if x is None else measure((x + quiet).clip(-1, 1), scenes.SPACING) for x in (0, tv, voice)]
    return {finding.topic: finding for finding in advise(*steps) if not finding.good}


@pytest.mark.parametrize("seed", range(3))
def test_only_a_talker_in_line_with_the_tv_is_told_to_turn_the_device(seed):
    tv, voice = heard("tv", 0, seed), heard("talk", 1, seed)
    assert not to_change(tv, voice)
    assert set(to_change(tv, heard("talk", 0, seed))) == {"direction"}
    assert measure(tv, scenes.SPACING).direction_deg > 20 > -15 > measure(voice, scenes.SPACING).direction_deg


@pytest.mark.parametrize("scale", [0.05, 8])
def test_following_the_advice_on_gain_settles_it(scale):
    tv, voice = scale * heard("tv", 0, 0), scale * heard("talk", 1, 0)
    gain = 10 ** (to_change(tv, voice)["gain"].gain_change_db / 20)
    assert not to_change(gain * tv, gain * voice, gain * HISS)


def test_each_other_fault_is_named():
    tv, voice = heard("tv", 0, 0), heard("talk", 1, 0)
    assert not to_change(None, voice)
    assert "right microphone" in to_change(tv * [1, 0], voice * [1, 0])["microphones"].advice
    assert "drowns" in to_change(tv, voice / 6)["tv"].title
    assert "TV was not heard" in to_change(0 * tv, voice)["tv"].title
    assert "voice was not heard" in to_change(tv, 0 * voice)["noise"].title
    assert "faint" in to_change(tv, voice, 120 * HISS)["noise"].title
    assert "silent" in to_change(0 * tv, 0 * voice, 0 * HISS)["microphones"].advice
