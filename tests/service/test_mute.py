"""A mute holds from the first sample after it can be known, whatever else is going on."""

import itertools
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE
from duomic.hardware.capture import Block
from duomic.outputs.base import Output
from duomic.outputs.mqtt import connection
from duomic.outputs.mqtt.clips import Clip
from duomic.pipeline import Pipeline
from duomic.separation.live.cleaner import Cleaner
from duomic.service import daemon as daemon_module
from duomic.service import wiring
from duomic.service.audio_loop import AudioLoop
from duomic.service.controls import Controls
from duomic.service.settings import load
from duomic.service.store import SavedControls
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import until
from rigs.daemon import DUOMIC, Daemon, Device, can_mount, settings

MUTE = "duomic/test/set/mute"
CONTINUOUS = {"audio": "continuous"}
protocols = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


def newest_sample_time(subscriber):
    clip = Clip.from_wav(subscriber.on("voice")[-1].payload)
    return clip.time + clip.seconds


@protocols
@pytest.mark.parametrize(
    ("before", "sent", "after"),
    [
        ("OFF", ["ON"], True),
        ("OFF", ["ON", "OFF"], False),
        ("OFF", ["ON", "OFF"] * 40 + ["ON"], True),  # more than Mosquitto sends at a time
        ("ON", ["OFF"], True),
    ],
    ids=["on", "undone", "many", "stale off"],
)
def test_mutes_sent_during_a_reconnection_apply_before_anything_is_published(
    tmp_path, broker, protocol, before, sent, after
):
    subscriber = broker.subscribe("duomic/test/availability")
    with Device(tmp_path, broker.port, mqtt={"protocol": protocol}).connect() as device:
        device.controls.command("mute", before, stale=False)
        device.connection._socket.close()
        subscriber.wait("availability", lambda message: message.payload == b"offline")
        for payload in sent:
            subscriber.publish(MUTE, payload)
        subscriber.publish("duomic/test/set/strength", "0")
        device.until(lambda: device.connection.connections == 2)
        assert (device.controls.muted, device.controls.saved.strength) == (after, 1)


@protocols
def test_each_mute_is_answered_once(tmp_path, broker, protocol):
    subscriber = broker.subscribe("duomic/test/response")
    with Device(tmp_path, broker.port, mqtt={"protocol": protocol}).connect() as device:
        for payload in ("ON", "OFF", "ON"):
            subscriber.publish(MUTE, payload)
        subscriber.publish("duomic/test/set/tv", "ON")
        device.until(lambda: '"tv"' in str(subscriber.messages))
    assert [message.json["command"] for message in subscriber.messages] == ["mute"] * 3 + ["tv"]


@protocols
def test_a_flood_neither_delays_a_mute_nor_replays_a_retained_one(tmp_path, broker, protocol, monkeypatch):
    monkeypatch.setattr(connection, "SUSPEND_S", 0.1)
    sender = broker.subscribe("unused")
    sender.publish(MUTE, "ON", retain=True)
    with Device(tmp_path, broker.port, mqtt={"protocol": protocol}).connect() as device:
        for payload in ("OFF", "ON", "OFF"):
            for _ in range(300):
                sender.client.publish("duomic/test/set/tv", "ON", qos=1)
            sender.publish(MUTE, payload)
            sender.publish("unused", "")  # the broker has passed on all before this
            device.outputs.poll()
            assert device.controls.muted == (payload == "ON") and "flood" in device.problems
        device.until(
            lambda: sender.publish("duomic/test/set/live", "ON") and device.controls.remaining_s("live")
        )
        assert not device.controls.muted


def test_audio_is_withheld_while_commands_wait_unread(tmp_path, broker, monkeypatch):
    sender, pipeline = broker.subscribe("unused"), Pipeline(Cleaner())
    with Device(tmp_path, broker.port).connect() as device:
        loop = AudioLoop(pipeline, device.controls)
        with monkeypatch.context() as patch:
            patch.setattr(connection, "READ_BUDGET_S", -1)
            sender.publish("duomic/test/set/tv", "ON")
            device.until(lambda: loop.pipeline.muted)
        device.until(lambda: not device.controls.withheld)
        assert not device.controls.muted and device.controls.remaining_s("tv")


def test_audio_captured_during_a_mute_stays_silent_when_it_is_read_late(room):
    controls, heard = Controls(SavedControls("mqtt", 0.0, 1.0)), []
    loop = AudioLoop(Pipeline(Cleaner()), controls)
    loop.outputs.add(output := Output())
    output.write = heard.append
    loop.start()
    controls.command("mute", "OFF", stale=False)
    for start in range(0, 2 * RATE, 1000):  # the first second waited in the ring
        loop.process(Block(room[start : start + 1000], None, time.time() - 1.01 + start / RATE, False))
    audible = np.flatnonzero(np.concatenate([chunk.voice for chunk in heard]))
    assert RATE + loop.pipeline.delay <= audible[0] < 1.5 * RATE


def test_a_waiting_mute_lets_no_sample_out_at_the_start(tmp_path, broker):
    card = Card(tmp_path, scenes.images([scenes.clip("talk")])[0], paced=False)
    subscriber, raw = broker.subscribe(), tmp_path / "stdout.raw"
    text = settings(broker.port, mqtt=CONTINUOUS, hermes={}, outputs={"stdout": True})
    subscriber.publish(MUTE, "ON", retain=True)
    with raw.open("ab") as stdout, Daemon(tmp_path, text, env=card.env, stdout=stdout) as daemon:
        for kind in ("retained", "queued"):
            daemon.status(lambda status: status["audio_seconds"] > 3 and status["muted"])
            daemon.kill()
            assert not any(raw.read_bytes())
            assert not [
                m for m in subscriber.messages if m.payload[:4] == b"RIFF" or m.topic.endswith("event")
            ]
            if kind == "retained":
                (daemon.state / "state.json").unlink()
                subscriber.publish(MUTE, "", retain=True)
                subscriber.publish(MUTE, "ON")
                daemon.start()


def test_under_a_thousand_commands_a_second(tmp_path, broker, room):
    subscriber, flooder, done = (
        broker.subscribe("duomic/test/+"),
        broker.subscribe("unused"),
        threading.Event(),
    )

    def flood():
        for name in itertools.cycle(["tv", "strength"]):
            for _ in range(20):
                flooder.client.publish(f"duomic/test/set/{name}", "1")
            if done.wait(0.02):
                return

    with Daemon(tmp_path, settings(broker.port, mqtt=CONTINUOUS), env=Card(tmp_path, room).env):
        threading.Thread(target=flood).start()
        try:
            subscriber.wait("voice", since=time.time() + 1.5)
            subscriber.publish(MUTE, "ON")
            acknowledged = time.time()
            assert "flood" in subscriber.status(lambda status: status["muted"])["problems"]
        finally:
            done.set()
    assert newest_sample_time(subscriber) < acknowledged


def test_a_muted_device_tells_nothing_of_the_room_and_a_killed_one_no_presence(tmp_path, broker, room):
    speech = scenes.images([scenes.clip("talk")])[0]
    card, subscriber = Card(tmp_path, room / 20, paced=False), broker.subscribe("duomic/test/+")

    def after(seconds):
        start = daemon.status()["audio_seconds"]
        return daemon.status(lambda status: status["audio_seconds"] > start + seconds)

    with Daemon(tmp_path, settings(broker.port, mqtt={"audio": "off"}), env=card.env) as daemon:
        before = after(5)["direction"]
        subscriber.publish(MUTE, "ON")
        subscriber.status(lambda status: status["muted"])
        for sound in (speech, (100 * room).clip(-1, 1), room / 20):
            card.play(sound)
            after(12)
        subscriber.publish(MUTE, "OFF")
        status = subscriber.status(lambda status: not status["muted"] and status["levels_db"][0], time.time())
        assert (
            status["direction"] == before
            and "clipping" not in str(subscriber.messages) + daemon.log.read_text()
        )

        card.play((100 * room).clip(-1, 1))
        daemon.status(lambda status: "clipping" in status["problems"])
        since = subscriber.publish(MUTE, "ON")
        assert "clipping" not in str(subscriber.status(lambda status: status["muted"], since))

        card.play(speech)
        subscriber.wait("presence", lambda m: m.payload == b"ON", subscriber.publish(MUTE, "OFF"))
        while True:  # until it is stopped in the middle of an utterance
            card.fault("hang")
            time.sleep(0.1)
            if subscriber.on("presence")[-1].payload == b"ON":
                break
            card.fault(None)
            time.sleep(0.05)
    assert broker.subscribe().wait("presence").payload == b"OFF"


def test_the_button_waits_for_no_disk(tmp_path, broker, room, monkeypatch):
    shown, buttons, stuck, freed = [], [], threading.Event(), threading.Event()

    class Panel(wiring.Panel):
        def __init__(self, board, *, on_button, **wanted):
            super().__init__(board, on_button=on_button, **wanted)
            buttons.append(on_button)

        def show(self, state):
            shown.append(state)

    monkeypatch.setattr(wiring, "Panel", Panel)
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    Card(tmp_path, room).plug_in(monkeypatch)
    (tmp_path / "duomic.toml").write_text(
        settings(broker.port, device={"state_dir": "state"}, mqtt=CONTINUOUS)
    )
    subscriber, daemon = broker.subscribe(), daemon_module.Daemon(load(tmp_path / "duomic.toml"))
    (thread := threading.Thread(target=daemon.run)).start()
    try:
        subscriber.status()
        monkeypatch.setattr(os, "fsync", lambda _: (stuck.set(), freed.wait()))
        subscriber.publish("duomic/test/set/strength", "0.5")
        subscriber.publish("homeassistant/status", "online")
        assert stuck.wait(60) and subscriber.wait("voice", since=time.time())
        buttons[0]("press")
        pressed = time.time()
        subscriber.wait("button")
        until(lambda: shown[-1] == "muted" and time.time() > pressed + 0.6)
        assert newest_sample_time(subscriber) < pressed
        assert not any(m.json["muted"] for m in subscriber.on("test/status")), "it is not on the disk"
        freed.set()
        subscriber.status(lambda status: status["muted"])
        assert "button" in (tmp_path / "state/state.json").read_text()
    finally:
        freed.set()
        daemon.stop()
        thread.join()


@contextmanager
def small_disk(folder):
    """A tmpfs of few inodes on `folder`. Yields a command's prefix to reach it, and its path from here."""
    script = 'mount -t tmpfs -o nr_inodes=8 none "$1" && echo && read _'
    command = ["unshare", "-rm", "sh", "-c", script, "-", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{folder}")


def use_up_inodes(folder):
    with pytest.raises(OSError, match="No space"):
        for number in range(9):
            (folder / f"filler-{number}").touch()


@pytest.mark.skipif(not can_mount(), reason="needs a private mount namespace")
def test_a_mute_survives_a_restart_with_no_free_inodes(tmp_path, broker, room):
    (tmp_path / "state").mkdir()
    subscriber, card = broker.subscribe(), Card(tmp_path, room)
    with (
        small_disk(tmp_path / "state") as (enter, inside),
        Daemon(tmp_path, settings(broker.port), env=card.env, command=[*enter, *DUOMIC]) as daemon,
    ):
        use_up_inodes(inside)
        subscriber.publish(MUTE, "ON")
        assert "disk" in subscriber.status(lambda status: status["muted"])["problems"]
        daemon.kill()
        broker.stop()
        (inside / "filler-0").unlink()
        daemon.start()
        assert daemon.status()["muted_by"] == "mqtt"


@pytest.mark.skipif(not can_mount(), reason="needs a private mount namespace")
def test_and_where_no_state_file_could_ever_be_made(tmp_path):
    script = """if True:
        import pathlib, sys
        from duomic.service.store import SavedControls, Store
        for muter in ("button", None, "mqtt", None):
            (store := Store(folder := pathlib.Path(sys.argv[1]), 1.0)).reserve()
            store.save(SavedControls(muter, 1.0, 1.0))
            assert store.problems and Store(folder, 1.0).saved.muted_by == muter
    """
    (tmp_path / "state").mkdir()
    with small_disk(tmp_path / "state") as (enter, inside):
        use_up_inodes(inside)
        subprocess.run([*enter, sys.executable, "-c", script, tmp_path / "state"], check=True)
