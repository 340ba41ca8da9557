"""The wake word in the daemon: its settings, its events, and how a command is answered."""

import json
import shutil
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from duomic.cli import main
from duomic.hardware.capture import Block
from duomic.outputs import leds
from duomic.outputs.base import Answered, Missed, Output, Recognised, Woke
from duomic.outputs.sounds import SoundOutput
from duomic.pipeline import Pipeline
from duomic.recognition.commands import Intent, Miss
from duomic.recognition.wake import words
from duomic.separation.live.cleaner import Cleaner
from duomic.service import wake_words
from duomic.service.audio_loop import AudioLoop
from duomic.service.controls import Controls
from duomic.service.settings import LvaSettings, Settings, WakeSettings, load
from duomic.service.store import SavedControls
from rigs import assistant
from rigs.alsa import Card
from rigs.broker import until
from rigs.daemon import Daemon, settings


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
        assert (event["event_type"], event["word"]) == ("wake", "mine") and 0.5 < event["probability"] <= 1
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
        ('word = "words/mine.json"', "TensorFlow Lite model"),
        ("threshold = 85", "between 0 and 1"),
    ],
)
def test_check_refuses_a_bad_wake_word(tmp_path, capsys, own_model, line, message):
    (tmp_path / "words/mine.tflite").write_text("<html>")
    (tmp_path / "duomic.toml").write_text(f"[wake]\n{line}")
    assert main(["run", "--config", "duomic.toml", "--check"]) == 1 and message in capsys.readouterr().err


def test_it_is_on_by_default_only_beside_an_installed_assistant(tmp_path, monkeypatch):
    def wake(text):
        (tmp_path / "duomic.toml").write_text(text)
        return load(tmp_path / "duomic.toml").wake

    assert wake("[lva]") is None
    monkeypatch.setenv("DUOMIC_LVA_PREFERENCES", "/var/lib/duomic-assistant/preferences.json")
    assert (wake("[lva]"), wake(""), wake("[lva]\n[wake]\nenabled = false")) == (WakeSettings(), None, None)


class Listening(Output):
    """The audio loop, its wake words and the events that outputs get."""

    def __init__(self, commands_word=None, **tables):
        self.events, self.commands_word = [], commands_word
        self.controls = Controls(SavedControls(None, 1.0, 1.0))
        self.loop = AudioLoop(Pipeline(Cleaner()), self.controls)
        self.words = wake_words.WakeWords(
            Settings(**tables), lambda: self.commands_word, self.loop, self.controls.lock
        )
        self.loop.outputs.add(self)
        self.loop.start()

    def notify(self, event):
        self.events.append(event)

    def wakes(self):
        """On hearing "Okay Nabu": whether each wake was for the assistant."""
        self.events.clear()
        for block in np.array_split(assistant.wake_word(), 64):
            self.loop.process(Block(block, None, time.time(), False))
        return [event.for_assistant for event in self.events if isinstance(event, Woke)]


def test_the_word_follows_the_assistants(tmp_path, monkeypatch):
    monkeypatch.setattr(wake_words, "POLL_S", 0)
    monkeypatch.setattr(wake_words, "START_S", 0)
    lva = LvaSettings(preferences=tmp_path / "preferences.json")
    device = Listening(wake=WakeSettings(), lva=lva)
    assert not device.wakes() and "set wake.word" in device.words.problems["wake"]
    for text, word in [
        ('{"active_wake_words": ["okay_nabu", null]}', "okay_nabu"),
        ('{"active_wake_', "okay_nabu"),
        ('{"active_wake_words": ["hey_luna", "hey_jarvis_v0.1"]}', "hey_jarvis"),
        ('{"active_wake_words": ["hey_luna"]}', None),
    ]:
        lva.preferences.write_text(text)
        device.words.upkeep()
        assert device.loop.assistant_word == word and not device.words.problems
        assert device.wakes() == [True] * (word == "okay_nabu")
    assert Listening(wake=WakeSettings("Hey Mycroft"), lva=lva).loop.assistant_word == "hey_mycroft"


@pytest.mark.parametrize(
    ("wake", "commands_word", "wakes"),
    [
        (WakeSettings(), None, [True]),
        (WakeSettings(threshold=0.999), None, []),
        (WakeSettings("OK Nabu"), "okay_nabu", [True]),
        (WakeSettings(), "alexa", [True]),
        (WakeSettings("alexa"), "okay_nabu", [False]),
        (None, "okay_nabu", [False]),
    ],
)
def test_the_commands_own_word_is_heard_but_wakes_no_assistant(wake, commands_word, wakes):
    device = Listening(commands_word, wake=wake)
    assert device.wakes() == wakes


def test_a_command_is_confirmed_and_a_miss_after_the_wake_word_is_declined():
    device, stop = Listening(), Intent("Stop", {}, {}, "stop", 0.9, 0, 1)
    results = [stop, Miss("no wake word", 0, 1), Miss("unsure", 0, 1, addressed=True)]
    device.loop.on_intents(SimpleNamespace(collect=lambda: results))
    device.controls.command("answer", "Decline", stale=False)
    confirmed, declined = Answered(confirmed=True), Answered(confirmed=False)
    assert device.events == [Recognised(stop), confirmed, *map(Missed, results[1:]), declined, declined]


def test_the_leds_show_a_request_and_its_answer(monkeypatch):
    monkeypatch.setattr(leds, "BLINK_S", 0)
    shown, device = [], Listening(wake=WakeSettings())
    panel = SimpleNamespace(show=shown.append, attach=lambda board: None, close=lambda: None)
    device.loop.outputs.add(output := leds.LedOutput(panel, lambda: None, device.controls))
    device.wakes()
    until(lambda: shown[-1] == "listening", 10)
    for _ in range(5):
        device.loop.process(Block(np.zeros((16000, 2), np.float32), None, time.time(), False))
    for confirmed, colour, blinks in [(True, "voice", 2), (False, "fault", 3)]:
        until(lambda: shown[-1:] == ["idle"], 10)
        shown.clear()
        output.notify(Answered(confirmed))
        until(lambda: shown.count(colour) == blinks, 10)  # noqa: B023
    output.close()


def test_the_answer_is_played_through_libasound(tmp_path, monkeypatch):
    played, card = tmp_path / "played.raw", Card(tmp_path, np.zeros((16, 2)))
    with card.config.open("a") as config:
        config.write(f'pcm.speaker {{ type file; slave.pcm {{ type null }}; file "{played}"; format raw }}')
    card.plug_in(monkeypatch)
    with closing(SoundOutput("speaker")) as output, closing(SoundOutput("absent")) as absent:
        for confirmed in (True, False):
            played.unlink(missing_ok=True)
            output.notify(Answered(confirmed))
            until(lambda: played.exists() and played.stat().st_size >= 0.48 * 32000)
            first, second = np.split(np.fromfile(played, "<i2")[:7680], 2)
            rises = np.abs(np.fft.rfft(second)).argmax() > np.abs(np.fft.rfft(first)).argmax()
            assert rises == confirmed
        absent.notify(Answered(confirmed=True))
        assert "commands.sounds" in until(lambda: absent.problems)["sounds"] and not output.problems
