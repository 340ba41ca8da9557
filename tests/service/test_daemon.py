"""The real daemon between real libasound and a real Mosquitto."""

import io
import os
import socket
import subprocess
import sys
import threading
import time
import wave

import numpy as np
import soundfile

from duomic import RATE
from duomic.outputs.mqtt.clips import Clip
from duomic.service import daemon as daemon_module
from duomic.service import settings as settings_file
from duomic.service import wiring
from rigs import assistant, scenes
from rigs.alsa import Card, encode
from rigs.broker import until
from rigs.daemon import Daemon, settings


def assemble(messages, length):
    """Each message's samples at its stamped place, and zeros elsewhere."""
    sound = np.zeros(length + 64 * RATE, np.float32)
    for message in messages:
        samples, rate = soundfile.read(io.BytesIO(message.payload), dtype="float32")
        assert rate == RATE and samples.ndim == 1 and not message.retain
        if (start := RATE + Clip.from_wav(message.payload).sample) < length + RATE:
            sound[start : start + len(samples)] = samples
    return sound[RATE : RATE + length]


def test_a_subscriber_hears_the_voice_and_not_the_tv(tmp_path, broker):
    scene = scenes.scene("tv", seconds=14, seed=3)
    card = Card(tmp_path, scene.mix, paced=False, loop=False)
    subscriber = broker.subscribe("duomic/#")
    text = settings(broker.port).replace("block_ms = 64", "")  # the default
    with Daemon(tmp_path, text, env=card.env) as daemon:
        daemon.status(lambda status: status["audio_seconds"] > 20)
        assert daemon.stop() == 0
    subscriber.wait("availability", lambda message: message.payload == b"offline")
    spoken = np.concatenate([np.arange(*turn) for turn in scene.turns])
    before = scenes.si_sdr(scene.mix[spoken, 0], scene.voice[spoken, 0])
    for topic in ("voice", "utterance"):
        heard = assemble(subscriber.on(topic), len(scene.mix))
        assert scenes.si_sdr(heard[spoken], scene.voice[spoken, 0]) > before + 3
        for first, _ in scene.turns:
            assert heard[first : first + 160].any(), "the first syllable was cut"
    events = [message.json["event_type"] for message in subscriber.on("event")]
    assert events == ["voice_start", "voice_end"] * (len(events) // 2) and events


def test_bypass_is_bit_exact_through_alsas_own_file_plugin(tmp_path, broker, room):
    (tmp_path / "in.raw").write_bytes(encode(room))
    pcm = f'type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{tmp_path}/in.raw"; format raw'
    (tmp_path / "asound.conf").write_text(f"pcm.card {{ {pcm} }}")
    subscriber = broker.subscribe("duomic/test/voice")
    text = settings(broker.port, mqtt={"audio": "continuous"}, cleaner={"strength": 0})
    with Daemon(tmp_path, text, env={"ALSA_CONFIG_PATH": str(tmp_path / "asound.conf")}):
        until(lambda: len(subscriber.messages) > 40)
    assert encode(assemble(subscriber.messages[:40], len(room))) == encode(room[:, 0])
    with wave.open(io.BytesIO(subscriber.messages[0].payload)) as plain:
        assert plain.getparams()[:4] == (1, 2, RATE, 4096)


def test_status_says_what_the_device_hears(tmp_path, broker, room):
    card = Card(tmp_path, room * np.float32([1, 0.5]))
    with Daemon(tmp_path, settings(broker.port), env=card.env) as daemon:
        daemon.status(lambda status: status["audio_seconds"] > 1)
        subscriber = broker.subscribe()
        assert subscriber.wait("availability").payload == b"online"
        since = subscriber.publish("duomic/test/set/strength", "0.5")
        status = subscriber.status(lambda status: status["strength"] == 0.5, since)
        assert np.allclose(status["levels_db"], [-34, -40], atol=2)
        assert 0 < status["cpu"] < 1 and status["health"] != "failed"
        assert {"voice", "direction", "reduction_db", "overruns", "dropped_seconds", "versions"} < set(status)
        daemon.kill()
        assert subscriber.wait("availability", lambda message: message.payload == b"offline", since)
    retained = broker.subscribe()
    until(lambda: len(retained.messages) == 4)
    assert {m.topic.rpartition("/")[2] for m in retained.messages} == {
        "availability",
        "status",
        "presence",
        "config",
    }


def test_mute_silences_every_output_and_survives_a_power_cut(tmp_path, broker):
    card = Card(tmp_path, scenes.images([scenes.clip("talk")])[0])
    subscriber = broker.subscribe()
    text = settings(broker.port, mqtt={"audio": "continuous"}, hermes={}, outputs={"stdout": True})
    raw = tmp_path / "stdout.raw"

    def assert_silent():
        since, start = time.time(), raw.stat().st_size
        until(lambda: raw.stat().st_size > start + 2 * RATE)
        assert not any(raw.read_bytes()[start:])
        for topic in ("voice", "utterance", "audioFrame", "event"):
            assert not subscriber.on(topic, since)

    with raw.open("ab") as stdout, Daemon(tmp_path, text, env=card.env, stdout=stdout) as daemon:
        subscriber.wait("presence", lambda message: message.payload == b"ON")
        assert subscriber.wait("audioFrame") and until(lambda: any(raw.read_bytes()))
        since = subscriber.publish("duomic/test/set/mute", "ON")
        status = subscriber.status(lambda status: status["muted"])
        assert status["levels_db"] == status["capture"]["levels_db"] == [None, None] and not status["voice"]
        assert subscriber.on("presence")[-1].payload == b"OFF"
        assert_silent()

        daemon.kill()
        since = subscriber.publish("duomic/test/set/mute", "OFF", retain=True)
        daemon.start()
        assert "retained" in subscriber.wait("response", since=since).json["error"]
        assert daemon.status()["muted"]
        assert_silent()
        assert not subscriber.on("voice", since)

        since = subscriber.publish("duomic/test/set/mute", "off")
        assert Clip.from_wav(subscriber.wait("voice", since=since).payload).time > since
    assert [path.name for path in daemon.state.iterdir()] == ["state.json"]


def test_only_the_button_undoes_the_button(tmp_path, broker, room, monkeypatch):
    shown, presses = [], []

    class Panel(wiring.Panel):
        def __init__(self, board, *, on_button, **wanted):
            super().__init__(board, on_button=on_button, **wanted)
            presses.append(on_button)

        def show(self, state):
            shown.append(state)

    monkeypatch.setattr(wiring, "Panel", Panel)
    Card(tmp_path, room).plug_in(monkeypatch)
    (tmp_path / "duomic.toml").write_text(settings(broker.port, device={"state_dir": "state"}))
    subscriber = broker.subscribe()
    for muted in (True, False):  # the second daemon remembers who muted the first
        started = time.time()
        daemon = daemon_module.Daemon(settings_file.load(tmp_path / "duomic.toml"))
        (thread := threading.Thread(target=daemon.run)).start()
        try:
            assert subscriber.status(since=started)["muted"] != muted
            if muted:
                presses[-1]("press")
                subscriber.status(lambda status: status["muted_by"] == "button")
            subscriber.publish("duomic/test/set/mute", "ON")
            since = subscriber.publish("duomic/test/set/mute", "OFF")
            assert "button" in subscriber.wait("response", lambda m: "error" in m.json, since).json["error"]
            until(lambda: shown[-1] == "muted")
            if not muted:
                presses[-1]("long_press")
                presses[-1]("press")
                subscriber.status(lambda status: not status["muted"], since)
                until(lambda: shown[-1] != "muted")
        finally:
            daemon.stop()
            thread.join()
    assert [message.json["event_type"] for message in subscriber.on("button")] == [
        "press",
        "long_press",
        "press",
    ]


def test_the_watchdog_is_fed_by_audio_alone(tmp_path, room):
    card = Card(tmp_path, room)
    card.fault("stall")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        address = f"duomic-test-{os.getpid()}"
        manager.bind(f"\0{address}")
        manager.settimeout(60)

        def read_until(wanted):
            lines = [manager.recv(4096).decode()]
            while not lines[-1].startswith(wanted):
                lines.append(manager.recv(4096).decode())
            return lines

        env = card.env | {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "400000"}
        os.mkfifo(tmp_path / "microphone")
        with Daemon(tmp_path, settings(outputs={"microphone": tmp_path / "microphone"}), env=env) as daemon:
            lines = read_until("STATUS=failed")
            assert lines[0] == "READY=1" and "WATCHDOG=1" not in lines
            card.fault(None)
            read_until("WATCHDOG=1")
            daemon.process.terminate()
            read_until("STOPPING=1")
            assert daemon.process.wait(60) == 0
    assert daemon.log.read_text().endswith("INFO stopped\n")


def test_as_the_head_of_a_pipeline_it_ends_with_its_reader(tmp_path, room):
    text = settings(outputs={"stdout": True})
    with Daemon(tmp_path, text, env=Card(tmp_path, room).env, stdout=subprocess.PIPE) as daemon:
        assert len(daemon.process.stdout.read(8192)) == 8192
        daemon.process.stdout.close()
        assert daemon.process.wait(60) == 0


AUDITED = """
import sys
from duomic.cli import main
from duomic.service.audio_loop import AudioLoop

BLOCKING = {"open", "import", "socket.bind", "socket.connect", "socket.getaddrinfo", "subprocess.Popen"}

def start(loop, start=AudioLoop.start):
    def audit(event, details):
        if event in BLOCKING and loop._lock._is_owned():
            print(event, details[0], flush=True)

    start(loop)
    print("auditing", flush=True)
    sys.addaudithook(audit)

AudioLoop.start = start
sys.exit(main())
"""


def test_nothing_is_opened_imported_or_looked_up_under_the_audio_lock(tmp_path, broker):
    card, subscriber = Card(tmp_path, assistant.wake_word()), broker.subscribe()
    with socket.create_server(("127.0.0.1", 0)) as taken, (tmp_path / "audit").open("w") as audit:
        wyoming, outputs = {"port": taken.getsockname()[1]}, {"microphone": "made later"}
        text = settings(broker.port, hermes={}, wake={}, wyoming=wyoming, outputs=outputs)
        with Daemon(
            tmp_path, text, env=card.env, stdout=audit, command=[sys.executable, "-c", AUDITED]
        ) as daemon:
            taken.close()
            os.mkfifo(tmp_path / "made later")
            subscriber.wait("utterance")
            subscriber.wait("detected")
            broker.stop()
            broker.start()
            daemon.status(
                lambda status: status["mqtt_connections"] == 2 and "wyoming" not in status["problems"]
            )
            broker.subscribe().publish("duomic/test/set/mute", "ON")
            daemon.status(lambda status: status["muted"])
    assert (tmp_path / "audit").read_text() == "auditing\n"
