import numpy as np
import pytest

from duomic import RATE
from duomic.cli import main
from duomic.storage import audio
from rigs import scenes
from rigs.broker import Broker


@pytest.fixture(autouse=True)
def model_directory(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with an empty model directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUOMIC_MODELS", str(folder := tmp_path / "models"))
    folder.mkdir()
    return folder


@pytest.fixture
def duomic(capfd):
    """Run a command that must succeed, and return what it printed."""

    def run(*arguments):
        status, printed = main(list(map(str, arguments))), capfd.readouterr()
        assert status == 0, printed.err
        return printed

    return run


@pytest.fixture
def refused(capfd):
    """Run a command that must fail, and return its message, which must be one line."""

    def run(*arguments):
        assert main(list(map(str, arguments))) == 1
        (message,) = capfd.readouterr().err.splitlines()
        return message

    return run


@pytest.fixture(scope="session")
def talkers():
    """(2, n, 2): two people who talk at once for 8 s, as each microphone hears them."""
    return scenes.images([scenes.clip("talk")[: 8 * RATE], scenes.clip("tv")], seed=1)


@pytest.fixture(scope="session")
def band():
    """The same, for a talker and music."""
    return scenes.images([scenes.clip("talk"), scenes.music(8)], seed=1)


@pytest.fixture
def mix(band, tmp_path):
    """mix.wav, and its sources voice.wav and music.wav."""
    for name, sound in zip(("voice", "music", "mix"), (*band, band.sum(axis=0)), strict=True):
        audio.write(tmp_path / f"{name}.wav", sound, RATE)
    return tmp_path / "mix.wav"


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def room():
    """Steady noise at two healthy microphones, 8 s."""
    return np.random.default_rng(0).normal(0, 0.02, (128000, 2)).astype(np.float32)
