"""Recording through the daemon's tap, from a server that follows its protocol."""

import json
import socket
import threading

import numpy as np
import pytest

from duomic.hardware.recording import POSITION, record
from duomic.hardware.settings import CaptureSettings

ROWS = np.arange(4800, dtype="<f4").reshape(-1, 3)


@pytest.mark.parametrize(("skipped", "overruns", "gaps"), [(0, 0, 0), (160, 0, 1), (0, 2, 2)])
def test_audio_lost_at_the_tap_or_at_the_card_is_counted(tmp_path, skipped, overruns, gaps):
    def serve():
        for count, starts in ((5, (0, 800)), (5 + overruns, ())):
            with server.accept()[0] as client:
                client.send(json.dumps({"capture": {"overruns": count, "reopens": 0}}).encode())
                for start in starts:
                    client.send(
                        POSITION.pack(start and start + skipped) + ROWS[start : start + 800].tobytes()
                    )

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(tmp_path / "tap"))
        server.listen()
        threading.Thread(target=serve, daemon=True).start()
        recording = record(0.1, CaptureSettings(), str(tmp_path / "tap"))
    assert recording.gaps == gaps
    assert np.array_equal(np.column_stack([recording.microphones, recording.voice]), ROWS)
