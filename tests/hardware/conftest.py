import numpy as np
import pytest

from duomic.hardware import capture as capture_module
from duomic.hardware.capture import Capture
from duomic.hardware.settings import CaptureSettings
from rigs.broker import until


class Listener:
    """A running Capture, and all that it has delivered."""

    def __init__(self, **settings):
        self.blocks = []
        self.capture = Capture(CaptureSettings(**{"reference": "off", **settings}), self.blocks.append)
        self.capture.start()

    def until(self, condition):
        return until(lambda: self.capture.check() or condition())

    def more(self, frames):
        wanted = self.capture.frames + frames
        self.until(lambda: sum(len(block.samples) for block in self.blocks) >= wanted)

    @property
    def samples(self):
        return np.concatenate([block.samples for block in self.blocks])


@pytest.fixture
def listen(monkeypatch):
    """Starts captures that retry quickly, and stops them afterwards."""
    monkeypatch.setattr(capture_module, "RETRY_S", (0.02, 0.1))
    started = []
    yield lambda **settings: started.append(Listener(**settings)) or started[-1]
    for listener in started:
        listener.capture.stop()
