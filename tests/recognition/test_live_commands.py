"""Reloading, and a wake word from the detector."""

import numpy as np
import pytest

from duomic import RATE, DuomicError, Recognizer
from duomic.recognition.commands import load_commands
from duomic.recognition.spotter import Spotter
from duomic.recognition.wake import words
from duomic.service.live_commands import LiveCommands
from rigs import scenes
from rigs.speech import say, timeline


def names(live, word):
    x = timeline(2, say("computer"), 0.2, say(word), 1)
    found = [each for part in np.array_split(x, 40) for each in live.process(part, 0 * part)]
    return [each.name for each in found if hasattr(each, "name")]


def test_commands_are_reloaded_and_a_bad_file_leaves_the_old_ones(tmp_path):
    path, start = tmp_path / "commands.toml", 'wake = "computer"\n[intents]\n'
    live = LiveCommands(lambda: load_commands(path) if path.exists() else None, [path])
    assert names(live, "go") == []
    path.write_text(start + 'Go = "go"')
    assert (names(live, "go"), live.intents, live.problems) == (["Go"], ("Go",), {})
    path.write_text(start + 'Go = "go')
    assert names(live, "go") == ["Go"]
    assert "still in use" in live.problems["commands"]
    path.write_text(start + 'First = "go | off"\nSecond = "off"')
    assert names(live, "off") == ["First"]
    assert live.problems == {"commands": "'off' is a phrase of both First and Second: First wins"}


@pytest.fixture
def alexa(tmp_path):
    (tmp_path / "commands.toml").write_text('wake = "Alexa"\n[intents]\nGo = "go"')
    return tmp_path / "commands.toml"


@pytest.mark.parametrize("channels", [1, 2])
def test_the_detectors_word_with_trained_words_needs_no_typed_model(alexa, channels):
    pytest.importorskip("pymicro_wakeword")
    x = timeline(2, say("go"), 1.5, say("Alexa"), 0.6, say("go"), 1)
    (intent,) = Recognizer(alexa).recognize(x if channels == 1 else scenes.images([x])[0]).commands
    assert (intent.text, intent.request) == ("alexa go", "go")
    assert intent.end == pytest.approx(len(x) / RATE - 1, abs=0.25)


def test_only_the_files_own_wake_word_counts(alexa):
    pytest.importorskip("pymicro_wakeword")
    spotter = Spotter(load_commands(alexa))
    for phrase, count in (("Okay Nabu", 0), ("Alexa", 1)):
        spotter.wake(phrase)
        assert len(spotter.process(timeline(0.5, say("go"), 1))) == count


def test_without_the_detector_its_word_is_typed(alexa, monkeypatch):
    monkeypatch.setattr(words, "available", lambda: False)
    with pytest.raises(DuomicError, match=r"'alexa' .*models get typed"):
        load_commands(alexa)
