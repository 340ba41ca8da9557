import fcntl
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from wyoming.event import Event, read_event, write_event

from duomic import DuomicError
from duomic.hardware import pipes
from duomic.hardware.reference import MARGIN_SAMPLES, Reference
from duomic.outputs import alsa
from duomic.outputs.alsa import AlsaOutput
from duomic.outputs.base import Interrupted, StatusReport
from duomic.outputs.leds import LedOutput
from duomic.outputs.microphone import STALE_S, VirtualMicrophone
from duomic.outputs.stdout import StandardOutput
from duomic.service import wiring
from duomic.service.controls import Controls
from duomic.service.settings import OutputSettings, Settings, WyomingSettings
from duomic.service.store import SavedControls
from rigs import clients
from rigs.alsa import Card, encode
from rigs.broker import free_port, until
from rigs.daemon import DUOMIC, START_S, chunk, settings

COUNTING = (np.arange(1, 32001) / 32768).astype(np.float32)
TONE = 0.3 * np.sin(np.arange(16000) * 0.2).astype(np.float32)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    pipe = pipes.Pipe(str(tmp_path / "fifo"))
    yield str(tmp_path / "fifo"), pipe
    pipe.close()


@pytest.fixture
def stdout(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as file, os.fdopen(reader, "rb", buffering=0) as other_end:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", file)
            output = StandardOutput()
        yield output, other_end


def test_stdout_is_exact_and_clips(stdout):
    output, reader = stdout
    output.write(chunk(np.r_[COUNTING[:999], -3, 3].astype(np.float32)))
    assert np.frombuffer(reader.read(4096), "<i2").tolist() == [*range(1, 1000), -32768, 32767]


def test_a_slow_reader_loses_whole_samples_and_stalls_nothing(stdout):
    output, reader = stdout
    for _ in range(5):
        output.write(chunk(COUNTING[:9999]))
    assert "too slow" in output.problem
    assert len(reader.read(1 << 20)) // 2 + round(output.dropped_seconds * 16000) == 5 * 9999
    output.write(chunk(COUNTING[:3]))
    assert (reader.read(99), output.problem, output.ended) == (b"\1\0\2\0\3\0", None, False)
    reader.close()
    output.write(chunk(COUNTING[:3]))
    assert output.ended


def test_a_stalled_disk_stalls_nothing_and_loses_nothing(monkeypatch, tmp_path):
    disk, write = threading.Event(), os.write
    with (path := tmp_path / "voice.raw").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        patch.setattr(os, "write", lambda *arguments: disk.wait(30) and write(*arguments))
        with closing(StandardOutput()) as output:
            output.write(chunk(COUNTING[:3]))
            output.write(chunk(COUNTING[3:5]))
            assert not path.read_bytes()
            disk.set()
    assert np.fromfile(path, "<i2").tolist() == [1, 2, 3, 4, 5]


def test_audio_is_not_written_to_a_terminal(monkeypatch):
    with os.fdopen(os.openpty()[1], "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        with pytest.raises(DuomicError, match="terminal"):
            StandardOutput()


def test_the_microphone_is_on_by_itself_only_where_its_pipe_exists(fifo, tmp_path, monkeypatch):
    def is_on(name, setting):
        monkeypatch.setattr(pipes, "MICROPHONE", tmp_path / name)
        chosen = Settings(
            outputs=OutputSettings(microphone=setting), wyoming=WyomingSettings(port=free_port())
        )
        with closing(next(wiring.outputs(chosen, None, None, None, None, status=dict))) as first:
            return first.name == "microphone"

    assert (is_on("absent", "auto"), is_on("fifo", "auto"), is_on("fifo", "off")) == (False, True, False)


def test_an_unread_microphone_keeps_no_old_audio_and_recovers(fifo):
    path, pipe = fifo
    microphone = VirtualMicrophone(path)
    for _ in range(40):
        microphone.write(chunk(TONE[:1024]))
    assert "start PipeWire" in microphone.problem
    assert len(pipe.drain()) <= 4 * 48000 * STALE_S
    for _ in range(20):
        microphone.write(chunk(TONE[:1024]))
        assert pipe.drain()
    assert microphone.problem is None
    microphone.write(chunk(TONE[:1024]))
    microphone.notify(Interrupted(muted=True))
    microphone.write(chunk(0 * TONE[:2048]))
    assert not any(pipe.drain())


def test_the_microphone_waits_for_its_pipe_and_spares_a_plain_file(tmp_path):
    path = tmp_path / "microphone"
    path.write_text("precious")
    microphone = VirtualMicrophone(str(path))
    microphone.write(chunk(TONE[:1024]))
    assert ("not a FIFO" in microphone.problem, path.read_text()) == (True, "precious")
    path.unlink()
    os.mkfifo(path)
    microphone.upkeep()
    microphone.write(chunk(TONE[:2048]))
    assert microphone.problem is None
    assert any(pipes.Pipe(str(path)).drain())
    path.unlink()
    os.mkfifo(path)  # as PulseAudio does when it restarts
    microphone.upkeep()
    microphone.write(chunk(TONE[:2048]))
    assert any(pipes.Pipe(str(path)).drain())


@pytest.fixture
def playback_device(tmp_path, monkeypatch):
    config = Card(tmp_path, np.zeros((1, 2))).plug_in(monkeypatch).config
    config.write_text(f'pcm.out {{ type file; slave.pcm {{ type null }}; file "{tmp_path}/later/out" }}')
    return tmp_path / "later/out"


def test_the_alsa_output_retries_and_then_plays_every_sample(playback_device, monkeypatch):
    monkeypatch.setattr(alsa, "RETRY_S", 0.02)
    absent = AlsaOutput("nonsense")
    for _ in range(30):
        absent.write(chunk(TONE[:1024]))
    until(lambda: "cannot play to nonsense" in absent.problem)
    assert absent.dropped_seconds > 1
    absent.close()

    playback_device.parent.mkdir()
    output = AlsaOutput("out")
    for block in COUNTING[:20480].reshape(-1, 1024):
        output.write(chunk(block))
        until(lambda: not output._queue)
    output.close()
    assert np.trim_zeros(np.fromfile(playback_device, "<i2")).tolist() == list(range(1, 20481))


def test_a_mute_discards_what_the_alsa_output_has_queued(playback_device):
    playback_device.parent.mkdir()
    output = AlsaOutput("out")
    with output._changed:  # its thread takes nothing meanwhile
        output.write(chunk(TONE[:1024]))
        output.notify(Interrupted(muted=True))
        output.write(chunk(COUNTING[:4096]))
    until(lambda: not output._queue)
    output.close()
    assert np.trim_zeros(np.fromfile(playback_device, "<i2")).tolist() == list(range(1, 4097))


def test_the_leds_show_a_fault_and_a_mute_before_that():
    shown, controls = [], Controls(SavedControls(None, 1.0, 1.0))
    panel = SimpleNamespace(show=shown.append, attach=lambda board: None, close=lambda: None)
    with closing(LedOutput(panel, lambda: None, controls)) as leds:
        for state in ("fault", "muted"):
            leds.notify(StatusReport({"health": "failed"}))
            until(lambda: shown[-1:] == [state], 10)  # noqa: B023
            controls.toggle_mute()


def test_the_reference_keeps_a_steady_lead_through_uneven_deliveries(fifo):
    path, pipe = fifo
    data = encode(np.stack([COUNTING, -COUNTING], axis=1))
    os.write(pipe.descriptor, bytes([9]) * 40000)  # from before we started
    reference, taken, sent = Reference(path), [], 0
    reference.take(1000)
    for block in range(1, 31):
        due = 4000 * block + [0, 501, -402][block % 3]  # not whole frames
        os.write(pipe.descriptor, data[sent:due])
        sent = due
        taken.append(reference.take(1000))
    played = np.rint(np.concatenate(taken)[MARGIN_SAMPLES:] * 32768)
    assert played[:, 0].tolist() == list(range(1, len(played) + 1))
    assert np.array_equal(played[:, 1], -played[:, 0])


def test_the_reference_never_lags_behind_the_loudspeaker(fifo):
    path, pipe = fifo
    reference, data, sent = Reference(path), encode(np.tile(COUNTING[:, None], (4, 2))), 0
    for block in range(90):
        count = 6000 if block == 5 else 1000  # the microphones lost audio without saying so
        os.write(pipe.descriptor, data[4 * sent : 4 * (sent + count)])
        sent += count
        newest = reference.take(1000)[-1, 0]
    assert (sent - round(newest * 32768)) % 32000 <= MARGIN_SAMPLES
    assert [reference.take(1000).any() for _ in range(3)] == [True, False, False]


def test_an_alsa_reference_is_read_and_its_loss_is_reported(tmp_path, monkeypatch):
    loopback = Card(tmp_path, np.stack([TONE, TONE], axis=1), rate=48000).plug_in(monkeypatch)
    reference = Reference("card")
    until(lambda: reference.take(320).std() > 0.15)
    loopback.fault("unplugged")
    until(lambda: not reference.take(320).any() and reference.problem)
    loopback.fault(None)
    until(lambda: reference.take(16000).any() and not reference.problem)
    reference.close()


@pytest.mark.slow
def test_wyoming_satellite_runs_us_as_its_microphone_command(tmp_path):
    sound, port = np.stack([COUNTING, -COUNTING], axis=1), free_port()
    config = tmp_path / "duomic.toml"
    config.write_text(settings(cleaner={"strength": 0}, outputs={"stdout": True}))
    command = [clients.package("wyoming-satellite==1.0.0"), "-m", "wyoming_satellite", "--name", "test"]
    command += ["--no-zeroconf", "--uri", f"tcp://127.0.0.1:{port}"]
    command += ["--mic-command", shlex.join([*DUOMIC, "run", "--config", str(config)])]
    environment = os.environ | Card(tmp_path, sound).env | {"STATE_DIRECTORY": str(tmp_path)}
    with subprocess.Popen(command, env=environment) as satellite, socket.socket() as home:
        try:
            until(lambda: home.connect_ex(("127.0.0.1", port)) == 0)
            home.settimeout(START_S)
            stream = home.makefile("rwb")
            write_event(Event("run-satellite"), stream)
            chunks = (event.payload for event in iter(lambda: read_event(stream), None) if event.payload)
            assert b"".join(next(chunks) for _ in range(30))[8192:] in encode(COUNTING) * 3
        finally:
            satellite.kill()
    with (tmp_path / "card/state").open() as card:
        fcntl.flock(card, fcntl.LOCK_EX)  # the daemon has noticed that nobody reads, and let go of the card
