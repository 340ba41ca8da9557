"""The ratemap, pitch and fragments."""

import numpy as np
import pytest

from duomic import RATE
from duomic.recognition.barker import fragments, pitch
from duomic.recognition.barker.scene import Scene
from duomic.recognition.model import CHANNELS, HOP
from duomic.recognition.ratemap import BANDWIDTHS_HZ, CENTRES_HZ, Ratemap, ratemap, spoken
from rigs import scenes

TIME = np.arange(RATE // 2) / RATE


def tone(hertz):
    return np.sin(2 * np.pi * hertz * TIME).astype(np.float32)


def vowel(hertz, low, high):
    return sum(tone(partial) for partial in np.arange(hertz, high, hertz) if partial >= low)


@pytest.mark.parametrize("channel", [10, 24, 40])
def test_a_channel_is_a_fourth_order_gammatone(channel):
    centre = ratemap(tone(CENTRES_HZ[channel]))[-1]
    beside = ratemap(tone(CENTRES_HZ[channel] + BANDWIDTHS_HZ[channel]))[-1]
    assert centre.argmax() == channel
    assert centre[channel] == pytest.approx(1, rel=0.05)
    assert 10 * np.log10(beside[channel]) == pytest.approx(-12, abs=2)


def test_blocks_do_not_matter():
    rng = np.random.default_rng(0)
    x, stream = rng.normal(size=8000).astype(np.float32), Ratemap()
    parts = [stream.process(part) for part in np.split(x, np.sort(rng.integers(len(x), size=40)))]
    np.testing.assert_array_equal(np.concatenate(parts), ratemap(x))


def test_it_ignores_dc_and_recovers_from_samples_that_are_no_numbers():
    spoilt = tone(500) + 3
    spoilt[100:103] = np.nan, np.inf, 1e30
    np.testing.assert_allclose(ratemap(spoilt)[-1], ratemap(tone(500))[-1], atol=1e-4)


def test_silence_leaves_no_subnormals():
    assert ratemap(np.pad(tone(500), (0, 3 * RATE))).min() > np.finfo(np.float32).tiny


def test_a_distant_click_is_not_part_of_the_speech():
    x = np.pad(tone(700), RATE)
    x[2000] = 3
    assert spoken(ratemap(x)).start == pytest.approx(100, abs=2)
    assert spoken(ratemap(x)).stop == pytest.approx(152, abs=4)


def test_two_pitches_give_two_tracks():
    x = vowel(125, 100, 700) + vowel(190, 900, 3000)
    waves = np.empty((len(x), CHANNELS), np.float32)
    power = Ratemap().process(x, waves)
    tracks = pitch.tracks(pitch.candidates(pitch.correlogram(waves), np.cbrt(power)))
    found = sorted(RATE / 2 / np.median(track.periods) for track in tracks if len(track.periods) > 40)
    assert found == pytest.approx([125, 190], rel=0.02)


def test_a_track_breaks_at_a_jump_and_a_crossing():
    jump = np.array([[50, 0]] * 5 + [[80, 0]] * 5)
    assert [track.start for track in pitch.tracks(jump)] == [0, 5]
    crossing = np.c_[np.arange(50, 70), np.arange(70, 50, -1)]
    assert max(len(track.periods) for track in pitch.tracks(crossing)) < 15


def test_fragments_keep_sources_apart():
    """Two voices at once and then a burst of noise, with quiet around them."""
    burst = np.random.default_rng(0).normal(size=RATE // 5)
    sources = [np.zeros(2 * RATE, np.float32) for _ in range(3)]
    sources[0][4000:12000], sources[1][4000:12000] = vowel(125, 100, 700), vowel(190, 900, 3000)
    sources[2][18000:21200] = 3 * burst
    scene = Scene(sum(sources))
    cells, _, spans, harmonic = scene.fragments
    owner = np.argmax([ratemap(source) for source in sources], axis=0)
    shares = np.array([np.bincount(owner[cells == i], scene.power[cells == i], 3) for i in range(len(spans))])
    assert shares.max(axis=1).sum() > 0.97 * scene.power.sum()
    assert shares[harmonic, :2].sum() > 0.9 * shares[:, :2].sum()
    assert shares[~harmonic, 2].sum() > 0.7 * shares[:, 2].sum()


def test_however_busy_the_scene_few_fragments_are_active():
    length = 300 * HOP
    x = sum(scenes.clip(name)[:length] for name in ("tv", "talk", "third", "fourth")) + scenes.music(3)
    cells, _, spans, _ = Scene(x).fragments
    taken = np.zeros((len(cells), fragments.MAX_ACTIVE), int)
    for index, (start, end, lane) in enumerate(spans):
        taken[start:end, lane] += 1
        assert set(np.nonzero(cells == index)[0]) <= set(range(start, end))
    assert len(spans) > 50
    assert taken.max() == 1


def test_the_separator_sets_each_fragments_prior():
    voice, other = (np.pad(x, 4000) for x in (vowel(125, 100, 700), vowel(190, 1500, 3000)))
    scene = Scene(voice + 0.1 * other, other)
    cells = scene.fragments.cells[30:70]
    assert (scene.odds()[cells[:, 8]] > 0).all()
    assert (scene.odds()[cells[:, 30]] < 0).all()
    assert not Scene(voice).odds().any()
