"""The echo reference, fed through a FIFO."""

import os
from contextlib import closing

import numpy as np
import pytest

from duomic.hardware.reference import CHECK_INTERVAL_SAMPLES, Reference
from rigs.alsa import Card, encode

STEREO = np.tile([0.25, -0.5], (2048, 1))


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "playback")
    return tmp_path / "playback"


def test_part_of_a_frame_does_not_swap_the_channels(fifo):
    with closing(Reference(str(fifo))) as reference:
        reference.take(256)
        fifo.write_bytes(encode(STEREO)[:-2])
        assert np.array_equal(reference.take(256), STEREO[:256])


def test_a_fifo_that_is_made_afresh_is_followed(fifo):
    with closing(Reference(str(fifo))) as reference:
        reference.take(CHECK_INTERVAL_SAMPLES)
        fifo.unlink()
        os.mkfifo(fifo)
        reference.take(256)
        writer = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)  # fails if nothing reads it
        os.write(writer, encode(STEREO))
        os.close(writer)
        assert np.array_equal(reference.take(256), STEREO[:256])


def test_capture_reports_a_missing_reference_and_resynchronises_after_a_gap(tmp_path, monkeypatch, listen):
    card, restarts = Card(tmp_path, STEREO).plug_in(monkeypatch), []
    monkeypatch.setattr(Reference, "restart", lambda self: restarts.append(self))
    heard = listen(device="card", reference=str(tmp_path / "absent"))
    heard.more(1)
    assert "cannot open" in heard.capture.problems["reference"]
    card.fault("overrun")
    heard.until(lambda: any(block.gap for block in heard.blocks))
    assert len(restarts) == 1
