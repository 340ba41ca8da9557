"""Files as each released format wrote them. They are never regenerated: later releases must open them."""

import shutil
from pathlib import Path

import numpy as np

from duomic import RATE, Cleaner, Recognizer
from duomic.recognition import model, phrases
from duomic.recognition.commands import from_grammar, load_commands
from duomic.recognition.spotting import acoustic_model
from duomic.separation.mixtures.mixture import Mixture
from duomic.service import settings
from duomic.service.store import Store
from rigs.speech import say, sentences, timeline

ONE = Path(__file__).with_name("1")


def test_a_source_model():
    mixture = Mixture.load(ONE / "source.npz")
    np.testing.assert_allclose(mixture.shapes[0], np.linspace(-2, 2, 2049), atol=0.01)
    np.testing.assert_allclose(np.exp(mixture.log_transitions), [[0.9, 0.1], [0.2, 0.8]], atol=1e-3)


def test_an_enrolled_phrase():
    takes = phrases.load([ONE / "enrolled"])["licht an"]
    assert [len(take) for take in takes] == [20, 30, 40]
    np.testing.assert_allclose(takes[1][0, [0, -1]], [1, 1e-3], rtol=0.01)


def test_a_live_network():
    """Its weights are a short repeating pattern. The levels are those that 0.1.1 gave."""
    x = np.random.default_rng(0).normal(0, 0.05, (2 * RATE, 2)) @ [[1, 0.6], [0.3, 1]]
    outputs = np.array(Cleaner(model=ONE / "network.npz").split(x.astype(np.float32)))
    decibels = 10 * np.log10((outputs.reshape(2, 4, -1) ** 2).mean(axis=2))
    expected = [[-28.16, -27.55, -27.42, -27.57], [-40.42, -39.89, -39.74, -39.91]]
    np.testing.assert_allclose(decibels, expected, atol=0.1)


def test_a_command_model():
    recognizer = Recognizer(ONE / "words.npz", method="plain")
    for word in ("open", "close"):
        assert recognizer.recognize(timeline(0.3, say(word, speed=152), 0.3)).text == word
    ratemap = np.linspace(1, 2, 20 * 48, dtype=np.float32).reshape(20, 48) ** 8
    outputs = acoustic_model.outputs(model.load(ONE / "words.npz").network, ratemap)
    np.testing.assert_allclose(outputs[5, :4], [-0.10791, 0.14818, 0.05651, -0.13658], atol=1e-4)


def test_a_commands_file():
    commands = load_commands(ONE / "commands.toml")
    expected = {
        "on": ("Power", {"state": "true"}),
        "yes": ("Power", {"state": "true"}),
        "off": ("Power", {"state": "0"}),
        "licht an": ("Light", {}),
        **dict.fromkeys(("stop", "no yes", "no go", "no go up"), ("Robot.Move", {})),
        **{
            go + way: ("Robot.Move", {"Way": way})
            for go in ("", "go ")
            for way in ("left", "right", "right right")
        },
    }
    assert commands.threshold == 0.3
    assert {text: meaning[:2] for text, meaning in sentences(commands.grammar).items()} == {
        f"{wake} {text}": meaning for wake in ("computer", "jarvis") for text, meaning in expected.items()
    }


def test_a_grammar_file():
    found = sentences(from_grammar("home", ONE / "grammar.txt").grammar)
    assert {text: meaning.slots for text, meaning in found.items()} == {
        **{f"computer {state}": {"state": state} for state in ("on", "off")},
        **{f"jarvis {text}": {} for text in ("stop", "go", "go left", "go right")},
    }


def test_settings():
    loaded = settings.load(ONE / "duomic.toml")
    assert (loaded.device.id, loaded.cleaner.strength, loaded.mqtt.port) == ("kitchen", 0.8, 1884)


def test_saved_state(tmp_path):
    shutil.copy(ONE / "state.json", tmp_path)
    store = Store(tmp_path, 1.0)
    assert (store.saved.muted_by, store.saved.strength, store.problems) == ("button", 0.5, {})
