"""One breath, "Okay Nabu, <request>", wakes each real assistant once, and it gets the whole request."""

import json
import socket
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, resample_poly
from wyoming.event import Event, read_event, write_event

from duomic import RATE
from rigs import assistant, clients, scenes
from rigs.alsa import Card
from rigs.broker import Broker, free_port, until
from rigs.daemon import Daemon, settings
from rigs.pipewire import PipeWire
from rigs.roots import REPO
from rigs.speech import say

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
WAKE = {"threshold": 0.7}  # the synthetic voice scores about 0.9, near the model's own 0.85


class Speaker:
    """`card` is silent until `speak`. The request starts 0.08 s after the wake word."""

    def __init__(self, folder):
        self._word, self._request = (
            say("okay naboo", "en-gb", 160),
            say("turn on the kitchen lights", "en-gb"),
        )
        self.card = Card(folder, assistant.microphones(10))

    def speak(self):
        self.card.play(assistant.microphones(3, self._word, 0.08, self._request, 120))

    def assert_heard(self, heard):
        """All of the request, with no gap or repeat, and not the wake word."""
        assert self._likeness(heard, self._request[: RATE // 4]) > 0.9, "its start was lost"
        assert self._likeness(heard, self._request) > 0.9
        assert self._likeness(heard, self._word[-RATE // 4 :]) < 0.8

    @staticmethod
    def _likeness(heard, part):
        """The highest normalised correlation, at 48 kHz: PipeWire may shift the sound by a sample of that."""
        heard, part = resample_poly(heard, 3, 1), resample_poly(part, 3, 1)
        energy = correlate(heard**2, np.ones(len(part)), "valid") + 1e-3
        return (correlate(heard, part, "valid") / np.sqrt(energy * (part @ part))).max()


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.skipif(not assistant.CHECKOUT, reason="set DUOMIC_TEST_ASSISTANT to a checkout")
@pytest.mark.parametrize(
    ("kind", "its_word", "phrase"),
    [("adopted", "okay_nabu", "Okay Nabu"), ("adopted", "alexa", None), ("installed", "alexa", "Alexa")],
)
def test_linux_voice_assistant(tmp_path, isolated, kind, its_word, phrase):
    """Both hear okay_nabu, which duomic then takes from its preferences. With alexa, only duomic wakes."""
    python = assistant.python()
    if not isolated():
        return
    speaker, preferences = Speaker(tmp_path), tmp_path / "preferences.json"
    options = ["--audio-input-device", "duomic", "--network-interface", "lo", "--host", "127.0.0.1"]
    options += ["--wake-model", its_word, "--preferences-file", preferences, "--download-dir", tmp_path]
    wake = WAKE if its_word == "okay_nabu" else WAKE | {"word": "okay_nabu"}
    program = [REPO / "deploy/run-assistant.py"] if kind == "installed" else ["-m", "linux_voice_assistant"]
    with PipeWire() as pipewire:
        text = settings(
            lva={"preferences": preferences}, outputs={"microphone": pipewire.microphone}, wake=wake
        )
        with (
            Daemon(tmp_path, text, env=speaker.card.env) as daemon,
            running(python, *program, *options, cwd=assistant.CHECKOUT, env=pipewire.env),
        ):
            daemon.status(lambda status: status["wake_word"] and "lva" not in status["problems"], 120)
            phrases, heard = assistant.converse([], "127.0.0.1", python=python, on_ready=speaker.speak)
    assert phrases == [phrase]
    speaker.assert_heard(heard)


def test_wyoming_satellite(tmp_path):
    python, ours, port = clients.package("wyoming-satellite==1.0.0"), free_port(), free_port()
    options = ["--name", "test", "--no-zeroconf", "--uri", f"tcp://127.0.0.1:{port}"]
    options += ["--mic-uri", f"tcp://127.0.0.1:{ours}", "--wake-uri", f"tcp://127.0.0.1:{ours}"]
    speaker, events = Speaker(tmp_path), []
    with (
        Daemon(tmp_path, settings(wyoming={"port": ours}, wake=WAKE), env=speaker.card.env) as daemon,
        running(python, "-m", "wyoming_satellite", *options),
        socket.socket() as home,
    ):
        until(lambda: home.connect_ex(("127.0.0.1", port)) == 0)
        home.settimeout(60)
        write_event(Event("run-satellite"), stream := home.makefile("rwb"))
        speaker.speak()
        while sum(len(event.payload or b"") for event in events) < 5 * 2 * RATE:
            events.append(read_event(stream))
        assert "wyoming" not in daemon.status()["problems"]
    assert [event.type for event in events].count("run-pipeline") == 1 and events[0].type == "run-pipeline"
    speaker.assert_heard(np.frombuffer(b"".join(event.payload or b"" for event in events), "<i2") / 32768)


def test_rhasspys_dialogue_manager(tmp_path):
    """Its wake sound lasts a second. Its recogniser would take the frames that follow startListening."""
    python, speaker = clients.package("rhasspy-dialogue-hermes==0.6.1"), Speaker(tmp_path)
    soundfile.write(tmp_path / "chime.wav", scenes.noise(1), RATE, "PCM_16")
    with Broker(tmp_path) as broker:
        subscriber = broker.subscribe("hermes/#")
        options = ["--host", "127.0.0.1", "--port", broker.port, "--site-id", "test"]
        with (
            running(python, "-m", "rhasspydialogue_hermes", *options, "--sound", "wake", "chime.wav"),
            Daemon(tmp_path, settings(broker.port, hermes={}, wake=WAKE), env=speaker.card.env),
        ):
            notice = json.dumps({"siteId": "test", "init": {"type": "notification", "text": ""}})
            until(
                lambda: (
                    subscriber.publish("hermes/dialogueManager/startSession", notice)
                    and subscriber.on("sessionEnded")
                ),
                pause=1,
            )
            speaker.speak()
            listening = subscriber.wait("asr/startListening")
            until(lambda: len(subscriber.on("audioFrame", listening.arrived)) > 40)
    assert len(subscriber.on("asr/startListening")) == len(subscriber.on("detected")) == 1
    assert listening.arrived > subscriber.wait("detected").arrived + 1
    pcm = b"".join(message.payload[44:] for message in subscriber.on("audioFrame", listening.arrived))
    speaker.assert_heard(np.frombuffer(pcm, "<i2") / 32768)
