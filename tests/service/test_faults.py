"""Each fault, through the real daemon: it shows in status, and clears with no restart."""

import shlex
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from wyoming.audio import AudioChunk
from wyoming.event import read_event

from duomic.outputs.mqtt.clips import Clip
from rigs.alsa import Card
from rigs.broker import Broker, free_port, until
from rigs.daemon import DUOMIC, Daemon, can_mount, settings

CONTINUOUS = {"audio": "continuous"}


def shown(subscriber, code, since):
    return subscriber.status(lambda status: code in status["problems"], since)


def cleared(subscriber, code, since):
    subscriber.status(lambda status: code not in status["problems"] and status["health"] != "failed", since)
    subscriber.wait("voice", since=time.time())


def test_device_faults(tmp_path, broker, room):
    card = Card(tmp_path, room)
    card.fault("busy")
    subscriber = broker.subscribe()
    faults = {
        "busy": "busy",
        "unplugged": "unplugged",
        "errors": "errors",
        "overruns": "errors",
        "hang": "hung",
    }
    with Daemon(tmp_path, settings(broker.port, mqtt=CONTINUOUS), env=card.env) as daemon:
        for fault, code in faults.items():
            since = 0 if fault == "busy" else time.time()
            card.fault(fault)
            shown(subscriber, code, since)
            if fault in ("busy", "hang"):
                subscriber.status(lambda status: status["health"] == "failed", since)
            since = time.time()
            card.fault(None)
            cleared(subscriber, code, since)
        overruns = daemon.status()["overruns"]
        card.fault("overrun")
        daemon.status(lambda status: status["overruns"] > overruns and "overrun" in status["problems"])
        subscriber.wait("voice", since=time.time())
    assert daemon.log.read_text().count("WARNING errors") == 1, "the log is not rate-limited"


def test_channel_faults(tmp_path, broker, room):
    faults = {
        "muted": 0 * room,
        "dead": room * np.float32([1, 0]),
        "clipping": (100 * room).clip(-1, 1),
        "duplicated": room[:, [0, 0]],
    }
    card = Card(tmp_path, room, paced=False)
    subscriber = broker.subscribe("duomic/test/status")
    with Daemon(tmp_path, settings(broker.port, mqtt={"audio": "off"}), env=card.env):
        for code, sound in faults.items():
            card.play(sound)
            assert shown(subscriber, code, time.time())["health"] == "degraded"
        card.play(room)
        subscriber.status(lambda status: status["health"] == "ok", time.time())


def test_broker_faults(tmp_path, room):
    """Absent at boot, a wrong password, restarted, and stalled. The local output never notices."""
    password, raw = tmp_path / "password", tmp_path / "stdout.raw"
    password.write_text("wrong-secret")
    with Broker(tmp_path, users={"pi": "right-secret"}) as broker, raw.open("wb") as stdout:
        broker.stop()
        login = {"username": "pi", "password_file": password}
        text = settings(
            broker.port, capture={"block_ms": 128}, mqtt=CONTINUOUS | login, outputs={"stdout": True}
        )
        with Daemon(tmp_path, text, env=Card(tmp_path, room).env, stdout=stdout) as daemon:

            def complains(words):
                return daemon.status(lambda status: words in status["problems"].get("broker", ""))

            complains("cannot reach")
            broker.start()
            subscriber = broker.subscribe(login=("pi", "right-secret"))
            complains("mqtt.username")
            password.write_bytes(b"\xef\xbb\xbfright-secret\r\n")
            assert "refused the login" in str(subscriber.status()["recent_problems"])
            cleared(subscriber, "broker", 0)

            broker.stop()
            complains("")
            broker.start()
            subscriber.status(lambda status: status["mqtt_connections"] == 2)
            cleared(subscriber, "broker", 0)

            subscriber.wait("voice", since=time.time())
            time.sleep(0.1)  # between two messages
            paused = time.time()
            broker.pause()
            complains("stalled")
            until(lambda: time.time() > paused + 3)
            resumed = time.time()
            broker.resume()
            cleared(subscriber, "broker", resumed)
            status = subscriber.status(lambda status: status["mqtt_connections"] >= 3)
            assert status["dropped_seconds"]["mqtt"] > 2 and "stalled" in str(status["recent_problems"])
            late = [
                m
                for m in subscriber.on("voice", resumed)
                if paused < Clip.from_wav(m.payload).time < resumed - 2
            ]
            assert not late
            assert subscriber.on("availability")[-1].payload == b"online"
            assert (
                status["dropped_seconds"]["stdout"] == 0
                and raw.stat().st_size >= 32000 * status["audio_seconds"] - 32
            )
    assert "secret" not in daemon.log.read_text() + str([m.payload for m in subscriber.on("status")])


def test_a_slow_wyoming_client_and_a_flood_of_commands(tmp_path, broker, room):
    port = free_port()
    subscriber = broker.subscribe("duomic/test/status", "duomic/test/voice")
    text = settings(broker.port, mqtt=CONTINUOUS, wyoming={"port": port})
    with (
        Daemon(tmp_path, text, env=Card(tmp_path, room).env) as daemon,
        socket.socket() as slow,
        socket.create_connection(("127.0.0.1", port), 60) as good,
        good.makefile("rb") as reader,
    ):
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        slow.connect(("127.0.0.1", port))
        flood = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "duomic/test/set/tv", "-l"]
        subscriber.status()
        subprocess.run(flood, input=b"ON\nOFF\nnonsense\n" * 300, check=True)
        while not any("wyoming" in message.json["problems"] for message in subscriber.on("status")):
            assert AudioChunk.from_event(read_event(reader)).samples == 1024
        shown(subscriber, "flood", 0)
        assert len(subscriber.on("status")) < 30
        sequences = [Clip.from_wav(message.payload).sequence for message in subscriber.on("voice")]
        assert sequences == list(range(sequences[0], sequences[-1] + 1))
        subscriber.publish("duomic/test/set/mute", "ON")
        while any(read_event(reader).payload):
            pass
        daemon.status(lambda status: status["muted"] and not {"wyoming", "flood"} & set(status["problems"]))


@pytest.mark.skipif(not can_mount(), reason="needs a private mount namespace")
def test_a_full_then_read_only_disk(tmp_path, broker, room):
    (state := tmp_path / "state").mkdir()
    script = f'mount -t tmpfs -o size=16k none {shlex.quote(str(state))} && exec "$@"'
    subscriber = broker.subscribe()
    command = ["unshare", "-rm", "sh", "-c", script, "-", *DUOMIC]
    text = settings(broker.port, mqtt=CONTINUOUS)
    with Daemon(tmp_path, text, env=Card(tmp_path, room).env, command=command) as daemon:
        inside = Path(f"/proc/{daemon.process.pid}/root{state}")
        enter = ["nsenter", "-t", str(daemon.process.pid), "-U", "-m", "--preserve-credentials"]
        subprocess.run(["dd", "if=/dev/zero", f"of={inside}/filler"], capture_output=True)
        subscriber.status()
        status = shown(subscriber, "disk", subscriber.publish("duomic/test/set/mute", "ON"))
        assert status["muted"] and "No space" in status["problems"]["disk"]
        assert (inside / "muted-by-mqtt").exists()
        (inside / "filler").unlink()
        daemon.status(lambda status: "disk" not in status["problems"] and status["muted"])

        subprocess.run([*enter, "mount", "-o", "remount,bind,ro", state], check=True)
        status = shown(subscriber, "disk", subscriber.publish("duomic/test/set/mute", "OFF"))
        assert "Read-only" in status["problems"]["disk"]
        since = time.time()
        subprocess.run([*enter, "mount", "-o", "remount,bind,rw", state], check=True)
        cleared(subscriber, "disk", since)
        assert [path.name for path in inside.iterdir()] == ["state.json"]
