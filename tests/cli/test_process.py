"""The command as a whole process: pipes, signals, and what it says while it works."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from duomic import errors
from duomic.cli import terminal
from duomic.storage import audio
from rigs import media

DUOMIC = [sys.executable, "-m", "duomic"]


@pytest.fixture(scope="module")
def sound(band):
    return audio.resample(band.sum(axis=0)[:32000], 16000, media.RATE)


@pytest.fixture(scope="module")
def stream(sound):
    """What `arecord` writes to a pipe."""
    return media.unfinished_wav(sound, "WAV", "PCM_16", 0x80000000)[0]


def test_a_pipe_is_cleaned_as_it_arrives(stream, duomic):
    """A freshly compiled kernel and another process's cached one differ by up to 6e-6."""
    Path("in.wav").write_bytes(stream)
    duomic("clean", "in.wav", "wanted.wav")
    with subprocess.Popen([*DUOMIC, "clean", "-", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdin.write(stream[:60001])
        run.stdin.flush()
        early = os.read(run.stdout.fileno(), 1000)
        piped = early + run.communicate(stream[60001:])[0]
    assert len(early) and run.returncode == 0
    np.testing.assert_allclose(
        soundfile.read(io.BytesIO(piped))[0], soundfile.read("wanted.wav")[0], atol=3e-5
    )


def test_separate_reads_a_pipe_that_needs_seeking_and_keeps_text_out_of_its_sound(sound, duomic):
    data = media.encode("in.m4a", sound, codec="aac").read_bytes()
    subprocess.run([*DUOMIC, "separate", "in.m4a", "wanted.wav"], check=True)  # with as many BLAS threads
    with Path("out.wav").open("wb") as out:
        run = subprocess.run([*DUOMIC, "separate", "-", "-"], input=data, stdout=out, stderr=subprocess.PIPE)
    assert b"channel 1: " in run.stderr
    np.testing.assert_allclose(soundfile.read("out.wav")[0], soundfile.read("wanted.wav")[0], atol=3e-5)
    assert int.from_bytes(Path("out.wav").read_bytes()[4:8], "little") == Path("out.wav").stat().st_size - 8


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing_behind(stream, number):
    command = ["env", "--default-signal", *DUOMIC, "clean", "-", "out.wav", "--background-out", "rest.flac"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdin.write(stream)  # more than a pipe holds, so the work has begun
        run.stdin.flush()
        assert len(list(Path().glob(".duomic-*"))) == 2
        run.send_signal(number)
        assert run.wait() == (130 if number == signal.SIGINT else -number)
        assert b"Traceback" not in run.stderr.read()
    assert [path.name for path in Path().iterdir()] == ["models"]


def test_a_first_compilation_is_announced_once_and_a_cached_one_is_not():
    Path("toy.py").write_text(
        "from duomic.kernels.jit import kernel\n"
        "@kernel\ndef one(x): return x + 1\n"
        "@kernel\ndef two(x): return x + 2\n"
    )
    script = (
        "import toy, duomic.cli.clean as m; m.run = lambda _: toy.one(toy.two(-3)); import duomic.__main__"
    )
    command = [sys.executable, "-c", script, "clean", "in.wav", "out.wav"]
    env = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    said = [subprocess.run(command, env=env, capture_output=True, check=True).stderr for _ in range(2)]
    assert [text.count(b"duomic: compiling") for text in said] == [1, 0]


def test_a_long_step_is_logged_even_if_it_reports_nothing(caplog, monkeypatch):
    caplog.set_level("INFO")
    with terminal.Progress("quick"):
        pass
    monkeypatch.setattr(terminal, "_LOG_DELAY_S", 0)
    with terminal.Progress("learning"):
        while not caplog.messages:
            time.sleep(0.01)
    assert caplog.messages == ["learning..."]


def test_a_missing_extra_is_named(mix, refused, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert refused("clean", mix, "out.wav", "--plot", "a.png").endswith("pip install 'duomic[plot]'")
