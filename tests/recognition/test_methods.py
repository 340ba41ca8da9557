"""How each method combines its evidence."""

import numpy as np
import pytest

from duomic.recognition import model, search
from duomic.recognition.barker.viterbi_training import uniform_alignment
from duomic.recognition.methods import Decoder, Scene
from duomic.recognition.spotting import acoustic_model
from rigs.speech import parse, timeline

GRID = model.load("grid")
ARCS = parse("white (now | soon)", GRID.lexicon).arcs
DECODER = Decoder(GRID, search.build(ARCS, GRID.lexicon))


def network_hears(monkeypatch, *talkers):
    def outputs(_, power):
        runs = (np.concatenate([GRID.lexicon[word] for word in text.split()]) for text in talkers)
        return np.hstack([20 * np.eye(GRID.states)[uniform_alignment(run, len(power) // 2)] for run in runs])

    monkeypatch.setattr(acoustic_model, "outputs", outputs)


def words(scene, method):
    return " ".join(word for word, _, _ in DECODER.decode(scene, method).path.words(ARCS))


@pytest.mark.parametrize("order", [1, -1])
def test_the_target_is_whichever_talker_fits_the_grammar(monkeypatch, order):
    network_hears(monkeypatch, *("white soon", "bin lay now")[::order])
    assert words(Scene(timeline(2)), "network") == "white soon"


@pytest.mark.parametrize("text", ["white now", "white soon"])
def test_the_hybrid_follows_the_network_where_the_sound_is_masked(monkeypatch, text):
    network_hears(monkeypatch, text, text)
    assert words(Scene(timeline(1)), "hybrid") == text
