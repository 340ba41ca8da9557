"""`duomic doctor` and `duomic record`, without the daemon and beside it."""

import json
import subprocess
import time
from functools import cache

import numpy as np
import pytest
import soundfile

from duomic.cli import main
from duomic.hardware import cards, devicetree, recording
from duomic.hardware.boards import FIRMWARE
from duomic.hardware.recording import record
from duomic.hardware.settings import CaptureSettings
from duomic.outputs.tap import Tap
from duomic.tools import doctor
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import Broker
from rigs.daemon import DUOMIC, Daemon, chunk, settings
from rigs.roots import put


@cache
def room():
    return scenes.scene("tv", seconds=8, start=1).mix


@pytest.fixture
def duomic(tmp_path, monkeypatch, capsys):
    """Runs a command in this process. Returns its status and all that it printed."""
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path / "run"))
    monkeypatch.setattr(doctor, "probe_i2c", lambda: None)
    monkeypatch.setattr(devicetree, "ROOT", tmp_path / "tree")
    monkeypatch.setattr(devicetree, "MODULES", tmp_path / "module")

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


@pytest.mark.parametrize(("fitted", "failed"), [("respeaker-v1", True), ("respeaker-v2", False)])
def test_a_card_under_the_other_revision_s_overlay_fails(tmp_path, monkeypatch, duomic, fitted, failed):
    Card(tmp_path, room(), board="respeaker-v2").plug_in(monkeypatch).fault("errors")
    monkeypatch.setattr(doctor, "probe_i2c", lambda: fitted)
    report = duomic("doctor", text=settings(capture={"device": "auto"}))[1]
    assert failures(report) == ["board"] * failed + ["audio"]
    assert ("dtoverlay=duomic-respeaker-v1" in report) == failed


def overlay(hertz, codec_clocks="clocks = <&mclk>;", link_clocks=""):
    """The clocking of the stock and the vendors' overlays: no frame-master, so the Pi is the master."""
    return f"""/dts-v1/; /plugin/;
    &i2c1 {{ codec: wm8960@1a {{ compatible = "wlf,wm8960"; {codec_clocks} }}; }};
    &{{/}} {{
        mclk: wm8960_mclk {{ clock-frequency = <{hertz}>; }};
        sound {{
            simple-audio-card,cpu {{ sound-dai = <&i2s_clk_consumer>; }};
            simple-audio-card,codec {{ sound-dai = <&codec>; {link_clocks} }};
        }};
    }};"""


def boot_with(source, folder):
    """Merge an overlay into a bare tree, and lay that out as the kernel does: a file for each property."""

    def tool(*command, **options):
        return subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True, **options
        ).stdout

    tool("dtc", "-@", "-o", "base", input="/dts-v1/; / { i2s_clk_consumer: i2s {}; i2c1: i2c {}; };")
    tool("dtc", "-@", "-o", "overlay", input=source)
    tool("fdtoverlay", "-i", "base", "-o", "merged", "overlay")

    def unpack(node):
        (folder / f"tree{node}").mkdir()
        for name in tool("fdtget", "-p", "merged", node).split():
            octets = tool("fdtget", "-tbu", "merged", node, name).split()
            (folder / f"tree{node}" / name).write_bytes(bytes(map(int, octets)))
        for child in tool("fdtget", "-l", "merged", node).split():
            unpack(f"{node}{child}/")

    unpack("/")


@pytest.mark.parametrize(
    ("source", "taint", "expected"),
    [
        (overlay(12_288_000), "", "FAIL  clock        the overlay declares 12.288 MHz"),
        (overlay(24_000_000), "", "ok    clock        the codec's driver counts on 24 MHz"),
        (overlay(12_288_000, "", "clocks = <&mclk>;"), "", "FAIL  clock        the overlay declares 12.288"),
        (overlay(12_288_000, "", "clocks = <&mclk>;"), "O", "ok    clock"),
        (overlay(24_000_000, ""), "", "FAIL  clock        the overlay declares no clock"),
        ((FIRMWARE / "respeaker-v1/duomic-respeaker-v1.dts").read_text(), "", "the codec makes the clocks"),
    ],
    ids=["stock", "stock with mclk", "vendor's", "vendor's, with its driver", "no clock", "ours"],
)
def test_the_codec_s_clock_is_read_from_the_device_tree(
    tmp_path, monkeypatch, duomic, source, taint, expected
):
    Card(tmp_path, room(), board="wm8960").plug_in(monkeypatch).fault("errors")  # so that it ends at once
    boot_with(source, tmp_path)
    put(tmp_path / "module/snd_soc_wm8960/taint", taint + "\n")
    assert expected in duomic("doctor", text=settings(capture={"device": "auto"}))[1]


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
        tap.write(chunk(room()[:16, 1], room()[:16]))
        time.sleep(0.002)
    assert np.array_equal(next(reader.blocks())[0], room()[:16, [0, 1, 1]])
    reader.close()
    tap.close()


@pytest.mark.parametrize(
    ("board", "pace", "gaps", "problems", "failed"),
    [
        ("respeaker-v1", 1.01, 0, ["overrun"], []),
        ("respeaker-v1", 44.1 / 48, 0, [], ["audio"]),
        ("generic", 44.1 / 48, 0, [], []),
        ("generic", 0.5, 0, [], ["audio"]),
        ("generic", 1, 1, [], ["audio"]),
        ("generic", 1, 0, ["dead", "leds"], ["microphones", "leds"]),
    ],
)
def test_what_the_daemon_reports_is_judged(
    tmp_path, monkeypatch, duomic, board, pace, gaps, problems, failed
):
    hiss = np.random.default_rng(0).normal(0, 0.01, (64000, 2)).astype(np.float32)
    Card(tmp_path, hiss).plug_in(monkeypatch)
    status = {"capture": {"board": board, "rate": 48000, "format": "S32_LE"}, "muted": False, "cpu": 0.1}
    status["problems"] = dict.fromkeys(problems, "a fault")
    heard = recording.Recording(hiss, hiss[:, 0], None, status, gaps, pace)
    monkeypatch.setattr(doctor, "record", lambda *_, **__: heard)
    assert failures(duomic("doctor")[1]) == failed
