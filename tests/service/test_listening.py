"""Intents and the background's kind, through the daemon."""

import subprocess
import threading
import time

import numpy as np
import scipy.signal

from duomic import RATE
from duomic.cli import main
from duomic.pipeline import Pipeline
from duomic.separation.live.background_prior import load_prior
from duomic.separation.live.cleaner import Cleaner
from duomic.service.backgrounds import Backgrounds
from duomic.service.recognition import MAX_BACKLOG, ThreadedRecogniser
from duomic.storage import audio
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import until
from rigs.daemon import DUOMIC, Daemon, chunk, settings


class Stuck:
    """A recogniser that names each block after its first sample, once it is let go."""

    def __init__(self):
        self.go, self.resets = threading.Event(), 0

    def process(self, voice, background):
        self.go.wait()
        return [voice[0]]

    def reset(self):
        self.resets += 1


def test_a_stuck_recogniser_neither_delays_the_audio_nor_answers_late(room):
    threaded = ThreadedRecogniser(stuck := Stuck(), lambda _: None)
    pipeline = Pipeline(Cleaner(strength=0), recogniser=threaded)
    heard = [pipeline.process(block) for block in np.split(room, 125)]
    voice = np.concatenate([each.voice for each in heard])
    assert len(room) > MAX_BACKLOG and np.allclose(
        voice[pipeline.delay :], room[: -pipeline.delay, 0], atol=1e-6
    )
    assert "fell behind" in threaded.problems["recognition"] and not any(each.intents for each in heard)
    stuck.go.set()
    assert set(until(lambda: threaded.process(np.ones(16), np.ones(16)))) == {1} and stuck.resets == 1
    threaded.close()


def test_nothing_from_before_an_unmute_comes_out_after_it():
    speech = scenes.images([scenes.clip("talk")])[0][: 3 * RATE].astype(np.float32)
    (stuck := Stuck()).go.set()
    pipeline = Pipeline(Cleaner(), recogniser=stuck)
    pipeline.mute(True)
    heard = [pipeline.process(speech)]
    pipeline.mute(False)
    heard += [pipeline.process(np.zeros((1024, 2), np.float32)) for _ in range(8)]
    assert not any(b"".join(each.pcm for each in heard)) and not heard[0].present
    assert not heard[0].intents and heard[-1].intents


def test_a_new_model_is_used_with_no_restart(tmp_path, broker, monkeypatch):
    resonance = scipy.signal.iirpeak(1300, 30, RATE), scipy.signal.iirpeak(3100, 60, RATE)
    hiss = np.random.default_rng(0).normal(0, 0.1, 40 * RATE)
    fan = (sum(scipy.signal.lfilter(*peak, hiss) for peak in resonance) + hiss / 50).astype(np.float32)
    audio.write(tmp_path / "fan.wav", fan[: 20 * RATE], RATE)
    models = tmp_path / "models"
    (models / "broken.npz").write_text("not a model")
    subscriber = broker.subscribe("duomic/test/status")
    card = Card(tmp_path, scenes.images([fan[20 * RATE :]])[0], paced=False)
    with Daemon(tmp_path, settings(broker.port, mqtt={"audio": "off"}), env=card.env):
        assert (
            "broken.npz"
            in subscriber.status(lambda status: status["background"] == "noise")["problems"]["models"]
        )
        card.fault("stall")
        (models / "broken.npz").unlink()
        assert main(["train", str(tmp_path / "fan.wav"), "--out", str(models / "fan.npz")]) == 0
        subscriber.status(lambda status: "models" not in status["problems"], time.time() - 1)
        card.fault(None)
        subscriber.status(lambda status: status["background"] == "fan")

    monkeypatch.setenv("DUOMIC_MODELS", str(models))
    cleaner, used = Cleaner(), []
    cleaner.use_background = used.append
    backgrounds = Backgrounds(cleaner, threading.Lock())
    for block in np.split(fan[20 * RATE :], 100):
        backgrounds.write(chunk(block)._replace(background=block))
    backgrounds.upkeep()
    np.testing.assert_equal(used, [load_prior(models / "fan.npz")])


def test_a_spoken_command_becomes_an_intent(tmp_path, broker):
    phrase, text = scenes.clip("command-4"), "make the bedroom a little warmer"
    (commands := tmp_path / "commands.toml").write_text(
        '[intents]\nHeat = "{change}"\n[slots]\nchange = { "' + text + '" = "+1" }'
    )
    for take, speed in enumerate((0.94, 0.97, 1.03, 1.06)):
        dry = np.pad(audio.resample(phrase, RATE, round(speed * RATE)), RATE // 2)
        audio.write(tmp_path / f"take-{take}.wav", scenes.images([dry], seed=take)[0], RATE)
    assert main(["enroll", text, *map(str, tmp_path.glob("take-*")), "--commands", str(commands)]) == 0
    sound = scenes.images([np.pad(phrase, (RATE, 2 * RATE))], seed=9)[0]
    card = Card(tmp_path, sound + np.random.default_rng(0).normal(0, 1e-4, sound.shape))
    subscriber, loaded = broker.subscribe(), tmp_path / "kernels.log"
    config = settings(broker.port, mqtt={"audio": "off"}, hermes={}, commands={"file": "commands.toml"})
    assert subprocess.run([*DUOMIC, "run", "--warm"]).returncode == 0
    env = card.env | {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    with loaded.open("w") as stdout, Daemon(tmp_path, config, env=env, stdout=stdout):
        before = loaded.read_text()
        event = subscriber.wait("duomic/test/intent").json
        assert (event["event_type"], event["slots"], event["text"]) == ("Heat", {"change": "+1"}, text)
        assert subscriber.wait("hermes/intent/Heat").json["intent"]["confidenceScore"] == event["confidence"]
        assert subscriber.wait("config").json["components"]["intent"]["event_types"] == ["Heat"]
        subscriber.publish("duomic/test/set/mute", "ON")
        subscriber.status(lambda status: status["muted"])
        since, position = time.time(), card.position
        until(lambda: card.position > position + 1.5 * len(sound))
        assert not subscriber.on("intent", since) + subscriber.on("Heat", since)
    assert "data saved" not in before, "--warm missed a kernel"
    assert before and loaded.read_text() == before, "a kernel was loaded after the microphone opened"
