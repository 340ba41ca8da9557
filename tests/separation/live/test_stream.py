"""The cleaner as a stream: chunks, delay, state and bad input."""

import tracemalloc
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import RATE, Cleaner, DuomicError
from duomic.separation.live.buffers import RECURSIVE
from rigs import scenes
from rigs.live import cleaned, score


@pytest.fixture(scope="module")
def scene():
    return scenes.scene("tv", seconds=22, seed=1)


@pytest.fixture(scope="module")
def usual(scene):
    return score(cleaned(scene.mix), scene)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.integers(0, 3000), min_size=1, max_size=5).filter(lambda sizes: sum(sizes) > 8))
def test_output_does_not_depend_on_the_chunks(scene, sizes):
    x, cleaner, pieces, at = scene.mix[3 * RATE : 6 * RATE], Cleaner(), [], 0
    for size in cycle(sizes):
        if at >= len(x):
            break
        pieces.append(cleaner.process(x[at : at + size]))
        at += size
    assert np.array_equal(np.concatenate(pieces), Cleaner().process(x))


@pytest.mark.parametrize("cut", [70_000, 70_143, 70_144])
def test_no_output_depends_on_later_input(scene, cut):
    x = scene.mix[:80_000]
    changed = np.r_[x[:cut], -x[cut:]]
    before, after = Cleaner().process(x), Cleaner().process(changed)
    assert np.array_equal(before[: cut + 1], after[: cut + 1])
    assert not np.array_equal(before, after)


def test_no_strength_is_the_microphone_delayed_by_at_most_64_ms(scene):
    assert Cleaner.delay <= 0.064 * RATE
    assert np.array_equal(cleaned(scene.mix, strength=0), scene.mix[:, 0])


def test_strength_lowers_the_background_steadily(scene):
    left = [
        np.std(cleaned(scene.mix, strength=s)[5 * RATE :] - scene.voice[5 * RATE :, 0]) for s in (0, 0.3, 0.6)
    ]
    assert left[0] > 1.3 * left[1] > 1.3**2 * left[2]


@pytest.mark.parametrize("strength", [-0.1, 1.5, np.nan])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises(DuomicError, match="from 0 to 1"):
        Cleaner(strength=strength)


@pytest.mark.parametrize("shape", [(100,), (100, 1), (2, 100)])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(DuomicError, match=r"\(n, 2\)"):
        Cleaner().process(np.zeros(shape, np.float32))


def test_the_second_output_is_the_background(scene):
    voice, background = (x[Cleaner.delay :] for x in Cleaner().split(scene.mix))
    np.testing.assert_allclose(voice + background, scene.mix[: len(voice), 0], atol=1e-6)
    span = slice(*scene.turns[1])
    assert scenes.si_sdr(background[span], scene.background[span, 0]) > 6


def test_reset_forgets_everything(scene):
    cleaner = Cleaner(strength=0.8)
    first = cleaner.process(scene.mix[:100_100])
    cleaner.hint_tv(60)
    cleaner.reset()
    assert np.array_equal(cleaner.process(scene.mix[:100_100]), first)


def test_memory_does_not_grow(scene):
    cleaner, chunks = Cleaner(), np.split(scene.mix[:320_000], 1000)
    tracemalloc.start()
    for _ in range(2):  # the first learns the TV's place
        before = tracemalloc.get_traced_memory()[0]
        for chunk in chunks:
            cleaner.process(chunk)
    held = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert held < 10_000


@pytest.mark.parametrize("dbfs", [-60, -10])
def test_the_level_does_not_matter(scene, usual, dbfs):
    mix = scene.mix * 10 ** (dbfs / 20) / scene.mix.std()
    assert score(cleaned(np.rint(mix * 32768) / 32768), scene) > usual - 0.5


def test_the_order_of_the_microphones_does_not_matter(scene, usual):
    swapped = scenes.Scene(scene.mix[:, ::-1], scene.voice[:, ::-1], scene.background[:, ::-1], scene.turns)
    assert score(cleaned(swapped.mix), swapped) > usual - 1.5


def test_dc_does_not_matter(scene, usual):
    assert score(cleaned(scene.mix + np.float32([0.2, -0.1])), scene) > usual - 0.3


def test_a_minute_of_digital_silence_changes_nothing_that_follows(scene):
    minute = np.zeros((60 * RATE // 512 * 512, 2), np.float32)
    assert np.array_equal(cleaned(np.r_[minute, scene.mix])[len(minute) :], cleaned(scene.mix))


@pytest.mark.parametrize(("offset", "cost"), [(0, 0.05), (200, 1.5)])
def test_silence_in_mid_scene_costs_nothing_unless_it_splits_a_hop(scene, usual, offset, cost):
    minute = np.zeros((60 * RATE // 512 * 512, 2), np.float32)
    at = (scene.turns[1][0] - RATE) // 512 * 512 + offset
    output = cleaned(np.r_[scene.mix[:at], minute, scene.mix[at:]])
    assert not output[at + 2048 : at + len(minute) - 2048].any()
    assert score(np.r_[output[:at], output[at + len(minute) :]], scene) > usual - cost


@pytest.mark.parametrize("damage", [np.nan, np.inf, -1e30])
def test_damaged_samples_do_not_poison_the_state(scene, usual, damage):
    mix = scene.mix.copy()
    mix[20_000:20_600] = mix[::9973, 1] = damage
    output = cleaned(mix)
    assert np.isfinite(output).all()
    assert score(output, scene) > usual - 1


def test_clipping_and_an_empty_top_are_still_cleaned(scene):
    plain = score(scene.mix[:, 0], scene)
    spectrum = np.fft.rfft(scene.mix, axis=0)
    spectrum[len(spectrum) // 2 :] = 0
    assert score(cleaned(np.fft.irfft(spectrum, axis=0)), scene) > plain + 5
    assert score(cleaned(np.clip(scene.mix * 10, -1, 1)), scene) > plain + 4


@pytest.mark.parametrize(
    ("wiring", "said"),
    [([[1, 0], [0, 0]], "first"), ([[0, 1], [0, 0]], "second"), ([[1, 1], [0, 0]], "identical")],
)
def test_it_carries_on_with_one_microphone_and_says_so(wiring, said):
    scene, cleaner = scenes.scene("noise", seconds=16, snr_db=3), Cleaner()
    output = cleaned(scene.mix @ np.float32(wiring), cleaner)
    assert score(output, scene) > score(scene.mix[:, 0], scene) + 2
    cleaner.process(scene.mix[:RATE] @ np.float32(wiring))
    assert (cleaner.microphones, cleaner.direction) == (said, None)
    cleaner.process(scene.mix[: 2 * RATE])
    assert cleaner.microphones == "both"


def _requantise(values, bits):
    """Rows share an exponent in each column."""
    step = 2.0 ** (np.frexp(np.abs(values).max(axis=-2, keepdims=True))[1] - bits + 1)
    values[...] = np.rint(values / step) * step


def _fixed_point(scene, bits):
    cleaner, pieces = Cleaner(), []
    for at in range(0, len(scene.mix), 512):
        pieces.append(cleaner.process(scene.mix[at : at + 512]))
        for name, *_ in RECURSIVE:
            _requantise(np.atleast_2d(cleaner._state[name]).view(np.float32), bits)
        for net in (cleaner._source_model, cleaner._post):
            for state in (net["full"], net["band"]):
                state[...] = np.rint(state * 2 ** (bits - 1)) / 2 ** (bits - 1)
    return score(np.concatenate(pieces)[cleaner.delay :], scene)


def test_sixteen_bit_state_costs_under_a_third_of_a_decibel(scene, usual):
    assert _fixed_point(scene, 16) > usual - 0.3
    assert _fixed_point(scene, 4) < usual - 1  # so the rounding does reach the state


def test_fading_input_leaves_no_subnormal_numbers(scene):
    cleaner = Cleaner()
    mix = np.tile(scene.mix, (3, 1)) * np.geomspace(1, 1e-44, 3 * len(scene.mix))[:, None]
    for chunk in np.array_split(mix, 30):
        cleaner.process(chunk)
        for name, *_ in RECURSIVE:
            size = np.abs(cleaner._state[name])
            assert not ((size > 0) & (size < np.finfo(np.float32).tiny)).any(), name
