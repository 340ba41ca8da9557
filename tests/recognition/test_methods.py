"""How each method finds the utterance, copes with a room and combines its evidence."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.signal import fftconvolve

from duomic import RATE, Recognizer
from duomic.cli import main
from duomic.recognition import model
from duomic.recognition.barker.scene import Scene
from duomic.recognition.barker.viterbi_training import uniform_alignment
from duomic.recognition.commands import from_grammar
from duomic.recognition.methods import Decoder
from duomic.recognition.spotting import acoustic_model
from duomic.storage import audio
from duomic.training.rooms import Room
from rigs import scenes
from rigs.speech import parse, say, timeline

GRID = model.load("grid")
ARCS = parse("white (now | soon)", GRID.lexicon).arcs
DECODER = Decoder(GRID, ARCS)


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


SENTENCES = [" ".join(words) for words in product(("open", "close", "paint"), ("window", "door", "garage"))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentences")
    for index, (text, speed) in enumerate(product(SENTENCES, (140, 160))):
        audio.write(folder / f"{index}.wav", timeline(0.3, say(text, speed=speed), 0.3), RATE)
        (folder / f"{index}.txt").write_text(text)
    assert main(["train", str(folder), "--kind", "commands", "--out", str(folder / "model.npz")]) == 0
    return folder / "model.npz"


@pytest.mark.parametrize("method", ["plain", "soft", "fragments"])
@pytest.mark.parametrize("before", [0, 2, 4])
def test_a_sentence_is_found_among_louder_talk(trained, method, before):
    said = say("paint garage")
    talk = scenes.clip("tv")[: 4 * RATE] * 2 * said.std() / scenes.clip("tv").std()
    x = timeline(talk[: before * RATE], 0.4, said, 0.4, talk[before * RATE :])
    result = Recognizer(trained, method=method).recognize(x)
    start, end = before + 0.4, before + 0.4 + len(said) / RATE
    assert result.text == "paint garage"
    assert (result.words[0].start, result.words[-1].end) == pytest.approx((start, end), abs=0.2)
    if method != "plain":
        assert result.foreground.shape == result.scene.power.shape
        assert start < np.median(np.nonzero(result.foreground > 0.5)[0]) / 100 < end


def test_a_long_pause_does_not_split_a_sentence(trained):
    x = timeline(1, say("close"), 1.5, say("window"), 1)
    assert Recognizer(trained).recognize(x).text == "close window"


def separated(trained, sounds, **changes):
    """What `plain` hears in each sound, if a separator gave it with no background."""
    loaded = replace(model.load(trained), **changes)
    arcs = parse(loaded.grammar, loaded.lexicon).arcs
    decoder = Decoder(loaded, arcs)
    paths = (decoder.decode(Scene(x, 0 * x), "plain").path for x in sounds)
    return [" ".join(word for word, _, _ in path.words(arcs)) for path in paths]


def test_room_models_hear_reverberant_speech_that_dry_models_miss(trained):
    rng, sounds = np.random.default_rng(1000), []
    for text in SENTENCES * 2:
        room = Room(rng, typical_t60=0.7)
        sounds.append(timeline(0.2, fftconvolve(say(text), room.response(room.place(rng))[0])))
    assert separated(trained, sounds) == SENTENCES * 2
    assert separated(trained, sounds, room_mixtures=None) != SENTENCES * 2


def test_a_model_without_room_mixtures_decodes_a_separated_voice(trained):
    assert separated(trained, [timeline(2, say("open door"), 1)], room_mixtures=None) == ["open door"]


def test_the_shipped_grid_model_has_room_mixtures():
    assert GRID.room_mixtures.log_weights.shape[1] == GRID.states


@pytest.mark.parametrize("method", ["network", "hybrid"])
def test_a_louder_talker_outside_the_grammar_is_explained_away(monkeypatch, method):
    def logits(text):
        states = [GRID.lexicon[word] for word in text.split()]
        spread = [each[np.arange(30) * len(each) // 30] for each in states]
        return np.eye(GRID.states, dtype=np.float32)[np.concatenate(spread)]

    masker, target = logits("lay red with l nine again"), logits("bin white by t two soon")
    monkeypatch.setattr(Decoder, "_heads", lambda *_: [12 * masker, 10 * masker + 8 * target])
    arcs = from_grammar("grid").grammar.arcs
    path = Decoder(GRID, arcs).decode(Scene(np.zeros(16000, np.float32)), method).path
    assert [word for word, _, _ in path.words(arcs)] == ["bin", "white", "by", "t", "two", "soon"]
