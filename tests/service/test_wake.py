"""The wake word in the daemon: its settings, its event, the LEDs, and following the assistant's word."""

import json
import shutil
import threading

import numpy as np
import pytest

from duomic.outputs.leds import LedOutput
from duomic.pipeline import Pipeline
from duomic.recognition.wake import words
from duomic.separation.live.cleaner import Cleaner
from duomic.service import wake_word
from duomic.service.controls import Controls
from duomic.service.settings import WakeSettings, load
from duomic.service.store import SavedControls
from rigs import assistant
from rigs.alsa import Card
from rigs.broker import until
from rigs.daemon import Daemon, chunk, settings


@pytest.fixture
def own_model(tmp_path):
    """Okay Nabu, as a user's file."""
    (folder := tmp_path / "words").mkdir()
    shutil.copy(words.manifest("okay_nabu").with_suffix(".tflite"), folder / "mine.tflite")
    facts = json.loads(words.manifest("okay_nabu").read_text()) | {"model": "mine.tflite"}
    (folder / "mine.json").write_text(json.dumps(facts))
    return "words/mine.json"


def test_a_wake_word_is_an_event_unless_muted(tmp_path, broker, own_model):
    sound, subscriber = assistant.wake_word(), broker.subscribe("duomic/#")
    card = Card(tmp_path, sound, paced=False)
    with Daemon(
        tmp_path, settings(broker.port, mqtt={"audio": "off"}, wake={"word": own_model}), env=card.env
    ):
        event = subscriber.wait("duomic/test/wake").json
        assert (event["event_type"], event["word"]) == ("wake", "mine") and event["probability"] > 0.85
        assert -90 <= event["direction"] <= 90 and subscriber.status()["wake_word"] == "mine"
        subscriber.publish("duomic/test/set/mute", "ON")
        subscriber.status(lambda status: status["muted"])
        count, position = len(subscriber.on("wake")), card.position
        until(lambda: card.position > position + 3 * len(sound))
        assert len(subscriber.on("wake")) == count


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('word = "computer"', "wake.word: 'computer' is not a wake word: use alexa"),
        ('word = "absent.json"', "absent.json"),
        ('word = "words/mine.json"', "not a TensorFlow Lite model"),
        ("threshold = 85", "between 0 and 1"),
    ],
)
def test_check_refuses_a_bad_wake_word(tmp_path, refused, own_model, line, message):
    (tmp_path / "words/mine.tflite").write_text("<html>")
    (tmp_path / "duomic.toml").write_text(f"[wake]\n{line}")
    assert message in refused("run", "--config", tmp_path / "duomic.toml", "--check")


def test_it_is_on_by_default_only_beside_an_installed_assistant(tmp_path, monkeypatch):
    def wake(text):
        (tmp_path / "duomic.toml").write_text(text)
        return load(tmp_path / "duomic.toml").wake

    assert wake("[lva]") is None
    monkeypatch.setenv("DUOMIC_LVA_PREFERENCES", "/var/lib/duomic-assistant/preferences.json")
    assert (wake("[lva]"), wake(""), wake("[lva]\n[wake]\nenabled = false")) == (WakeSettings(), None, None)


def test_the_word_follows_the_assistants(tmp_path, monkeypatch):
    monkeypatch.setattr(wake_word, "POLL_S", 0)
    monkeypatch.setattr(wake_word, "START_S", 0)
    pipeline, preferences = Pipeline(Cleaner()), tmp_path / "preferences.json"
    follower = wake_word.WakeWord(WakeSettings(), preferences, pipeline, threading.Lock())
    assert pipeline.wake is None and "set wake.word" in follower.problems["wake"]
    for text, word in [
        ('{"active_wake_words": ["okay_nabu", null]}', "okay_nabu"),
        ('{"active_wake_', "okay_nabu"),
        ('{"active_wake_words": ["hey_luna", "hey_jarvis_v0.1"]}', "hey_jarvis"),
        ('{"active_wake_words": ["hey_luna"]}', None),
    ]:
        preferences.write_text(text)
        follower.upkeep()
        assert (pipeline.wake and pipeline.wake.word) == word and not follower.problems
    wake_word.WakeWord(WakeSettings("Hey Mycroft"), preferences, pipeline, threading.Lock())
    assert pipeline.wake.word == "hey_mycroft"


def test_the_threshold_replaces_the_models():
    def wakes(threshold):
        wake_word.WakeWord(WakeSettings(threshold=threshold), None, pipeline := Pipeline(Cleaner()), lock)
        return sum(bool(pipeline.process(block).wake) for block in np.array_split(sound, 64))

    sound, lock = assistant.wake_word(), threading.Lock()
    assert (wakes(None), wakes(0.999)) == (1, 0)


def test_the_leds_show_a_request():
    class Panel:
        shown = None
        attach = close = lambda *_: None

        def show(self, state):
            self.shown = state

    leds = LedOutput(panel := Panel(), lambda: None, Controls(SavedControls(None, 1.0, 1.0)))
    for request, state in [(True, "listening"), (False, "idle")]:
        leds.write(chunk(np.zeros(16))._replace(request=request))
        until(lambda: panel.shown == state, 10)  # noqa: B023
    leds.close()
