import json
import tracemalloc

import numpy as np
import pytest
from mir_eval.separation import bss_eval_sources

from duomic import RATE
from duomic.storage import audio
from duomic.tools import scores


@pytest.mark.filterwarnings("ignore:mir_eval")
def test_bss_eval_agrees_with_mir_eval_however_the_sound_is_cut(band):
    rng, references = np.random.default_rng(0), band[:, : 3 * RATE, 0].astype(float)
    outputs = [[1, 0.1], [0.3, 1]] @ band[:, : 3 * RATE, 1] + rng.normal(
        0, references.std() / 30, references.shape
    )
    wanted = bss_eval_sources(references, outputs, compute_permutation=False)[:3]
    np.testing.assert_allclose(scores.bss_eval(outputs, references), wanted, atol=0.001)
    correlations = scores.Correlations(2, 2)
    for part in np.split(np.arange(3 * RATE), [1, 300, 20000]):
        correlations.add(references[:, part], outputs[:, part])
    np.testing.assert_allclose(correlations.bss_eval([0, 1], [0, 1]), wanted, atol=0.001)
    assert correlations.si_sdr()[1, 0] == pytest.approx(scores.si_sdr(outputs[0], references[1]))


def test_si_sdr_ignores_scale_and_has_a_ceiling():
    reference, error = np.tile([1.0, 1.0], 50), np.tile([0.1, -0.1], 50)
    assert scores.si_sdr(-7 * (reference + error), reference) == pytest.approx(20)
    assert [scores.si_sdr(x, reference) for x in (reference, error, 0 * error)] == [100, -100, -100]


def test_evaluate_measures_gain_from_before_and_passes_over_dead_channels(band, duomic):
    voice, music = band[:, :, 0]
    sounds = {
        "out": np.c_[0 * voice, voice + music / 10],
        "voice": np.pad(np.c_[0 * voice, voice], ((0, 99), (0, 0))),
        "in": voice + music / 2,
    }
    for name, sound in sounds.items():
        audio.write(f"{name}.wav", sound, RATE)
    (row,) = json.loads(duomic("evaluate", "out.wav", "voice.wav", "--before", "in.wav", "--json").out)
    assert (row["channel"], row["si_sdr_gain_db"]) == (2, pytest.approx(14, abs=0.3))
    audio.write("music.wav", music, RATE)
    rivals = duomic("evaluate", "out.wav", "voice.wav", "music.wav", "--before", "in.wav", "--json")
    (row,) = json.loads(rivals.out)
    assert (row["sir_db"], row["sir_gain_db"]) == pytest.approx((20, 14), abs=0.4)


def test_evaluate_takes_no_more_memory_for_longer_files(band, duomic):
    peaks = []
    for repeats in (3, 3, 18):  # the first run also imports
        for name, sound in zip("abc", (band.sum(axis=0), *band), strict=True):
            audio.write(f"{name}.wav", np.tile(sound, (repeats, 1)), RATE)
        tracemalloc.start()
        duomic("evaluate", "a.wav", "b.wav", "c.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2_000_000
