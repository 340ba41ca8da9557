"""The background's late reverberation is predicted and removed, and the voice's is left."""

import numpy as np

from duomic import RATE, Cleaner
from rigs import scenes
from rigs.live import cleaned, lowered


def with_and_without(mix):
    cleaners = Cleaner(post_filter=False), Cleaner(post_filter=False)
    cleaners[1]._state["dereverberating"] = 0
    return [cleaned(mix, cleaner) for cleaner in cleaners]


def test_less_of_a_reverberant_background_is_left():
    talk = np.pad(scenes.clip("talk")[: 6 * RATE], (12 * RATE, 0))
    noise, voice = (x / x.std() * scenes.LEVEL for x in scenes.images([scenes.noise(18), talk], t60=0.6))
    outputs = with_and_without(mix := 3 * noise + voice)
    ours, plain = (lowered(output, mix, 8, 12) for output in outputs)
    assert ours > plain + 1.5
    ours, plain = (scenes.si_sdr(output[12 * RATE :], voice[12 * RATE :, 0]) for output in outputs)
    assert ours > plain


def test_a_lone_talker_in_a_reverberant_room_is_unchanged():
    voice = scenes.images([scenes.clip("talk")] * 2, t60=0.6)[0]
    assert scenes.si_sdr(*with_and_without(voice / voice.std() * scenes.LEVEL)) > 40
