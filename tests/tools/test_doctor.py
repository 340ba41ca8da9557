"""`duomic doctor` and `duomic record`, without the daemon and beside it."""

import json
import subprocess
import time
from functools import cache

import numpy as np
import pytest
import soundfile

from duomic.cli import doctor, main
from duomic.hardware import cards, recording
from duomic.hardware.recording import record
from duomic.hardware.settings import CaptureSettings
from duomic.outputs.tap import Tap
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import Broker
from rigs.daemon import DUOMIC, Daemon, settings


@cache
def room():
    return scenes.scene("tv", seconds=8, start=1).mix


@pytest.fixture
def duomic(tmp_path, monkeypatch, capsys):
    """Runs a command in this process. Returns its status and all that it printed."""
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path / "run"))
    monkeypatch.setattr(doctor, "probe_i2c", lambda: None)

    def run(*arguments, text=None):
        config = tmp_path / "duomic.toml"
        if text or not config.exists():
            config.write_text(text or settings())
        status = main([*map(str, arguments), "--config", str(config)])
        return status, "".join(capsys.readouterr())

    return run


def failures(report):
    return [line.split()[1] for line in report.splitlines() if line.startswith("FAIL")]


def test_a_healthy_hat_and_broker_pass(tmp_path, monkeypatch, duomic):
    Card(tmp_path, room(), board="respeaker-v1").plug_in(monkeypatch)
    with Broker(tmp_path) as broker:
        status, report = duomic("doctor", text=settings(broker.port, capture={"device": "auto"}))
    assert status == 0, report
    topics = [line.split()[1] for line in report.splitlines() if line.startswith("ok")]
    assert topics == ["board", "mixer", "audio", "microphones", "cpu", "broker"]
    assert "48000 Hz S32_LE" in report


def test_each_failure_comes_with_its_fix(tmp_path, monkeypatch, duomic):
    hat = Card(tmp_path, room() * [0, 1], board="respeaker-v1", paced=False).plug_in(monkeypatch)
    hat.control("ALC Function", 3, stuck=True)
    monkeypatch.setattr(doctor, "MAX_LOAD", 0)
    with Broker(tmp_path) as broker:
        text = settings(broker.port, capture={"device": "auto"})
    status, report = duomic("doctor", text=text)
    assert (status, failures(report)) == (1, ["mixer", "audio", "microphones", "cpu", "broker"])
    for fix in ("resets the mixer", "overlay's clock", "left microphone is dead", "cooling"):
        assert fix in report


def test_a_hat_without_its_overlay_is_recognised(tmp_path, monkeypatch, duomic):
    Card(tmp_path, room()).plug_in(monkeypatch)
    monkeypatch.setattr(cards, "PROC", tmp_path)
    monkeypatch.setattr(doctor, "probe_i2c", lambda: "respeaker-v2")
    status, report = duomic("doctor", text=settings(capture={"device": "auto"}))
    assert (status, failures(report)) == (1, ["board"])
    assert "dtoverlay=duomic-respeaker-v2" in report


def test_a_card_that_is_listed_but_cannot_stream_fails(tmp_path, monkeypatch, duomic):
    Card(tmp_path, room()).plug_in(monkeypatch).fault("stall")
    status, report = duomic("doctor")
    assert (status, failures(report)) == (1, ["audio"])
    assert "clock is not running" in report


def test_health_needs_the_daemon(tmp_path, monkeypatch, duomic):
    Card(tmp_path, room()).plug_in(monkeypatch)
    status, report = duomic("doctor", "--health")
    assert status == 1
    assert "not running" in report.splitlines()[-1]


def test_record_saves_before_and_after_and_overwrites_nothing(tmp_path, monkeypatch, duomic):
    Card(tmp_path, room(), paced=False).plug_in(monkeypatch)
    arguments = ("record", tmp_path / "bug", "--seconds", 3)
    assert duomic(*arguments, text=settings(cleaner={"strength": 0}))[0] == 0
    before, after = (soundfile.read(tmp_path / "bug" / name)[0] for name in ("before.wav", "after.wav"))
    assert np.abs(before - room()[:48000]).max() < 1e-4
    assert np.abs(after - before[:, 0]).max() < 1e-4
    assert json.loads((tmp_path / "bug/report.json").read_text())["status"]["capture"]["rate"] == 16000
    assert duomic(*arguments) == (
        1,
        f"duomic: {tmp_path}/bug holds a recording already: name another folder\n",
    )


@pytest.mark.parametrize("arguments", [("--seconds", "nan"), ("--seconds", 1e9), ("--device", "nonsense")])
def test_a_recording_that_fails_leaves_nothing(tmp_path, monkeypatch, duomic, arguments):
    Card(tmp_path, room()).plug_in(monkeypatch)
    status, message = duomic("record", tmp_path / "bug", *arguments)
    assert (status, message.count("\n"), (tmp_path / "bug").exists()) == (1, 1, False)


def test_beside_a_running_daemon(tmp_path, duomic):
    card = Card(tmp_path, room())
    with Broker(tmp_path) as broker, Daemon(tmp_path, settings(broker.port), env=card.env) as daemon:
        daemon.status(lambda status: status["audio_seconds"] and status["mqtt_connected"])
        tap = daemon.runtime / "tap"
        assert tap.stat().st_mode & 0o777 == 0o660
        command = [*DUOMIC, "doctor", "--config", daemon.config, "--wait", "30"]
        environment = daemon.env | {"PYTHONPROFILEIMPORTTIME": "1"}
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as full:
            assert duomic("record", tmp_path / "bug", "--seconds", 1)[0] == 0
            report = full.communicate()[0].decode()
        assert "from the daemon" in report
        assert "all is well" in report
        assert "numba" not in report
        before = soundfile.read(tmp_path / "bug/before.wav")[0]
        assert before.shape == (16000, 2)
        assert before.std() > 0.005

        subprocess.run(["mosquitto_pub", "-p", str(broker.port), "-t", "duomic/test/set/mute", "-m", "ON"])
        daemon.status(lambda status: status["muted"])
        assert duomic("record", tmp_path / "private") == (1, "duomic: the device is muted: unmute it first\n")
        assert not record(0.3, CaptureSettings(), str(tap), even_if_muted=True).microphones.any()
        assert duomic("doctor", "--health", "--wait", 30)[0] == 0

        card.fault("errors")
        daemon.status(lambda status: "errors" in status["problems"])
        status, report = duomic("doctor", "--health")
        assert status == 1
        assert "Input/output error" in report.splitlines()[-1]
    assert not (tmp_path / "private").exists()


def test_readers_that_have_gone_free_their_place_even_while_no_audio_flows(tmp_path):
    tap = Tap(str(tmp_path / "tap"), status=dict)
    for _ in range(10):
        recording.Daemon.find(str(tmp_path / "tap")).close()
    reader = recording.Daemon.find(str(tmp_path / "tap"))
    for _ in range(50):
        tap.write(room()[:16], room()[:16, 1])
        time.sleep(0.002)
    assert np.array_equal(next(reader.blocks())[0], room()[:16, [0, 1, 1]])
    reader.close()
    tap.close()
