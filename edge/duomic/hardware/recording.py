"""Recording the microphones: through the running daemon if there is one, else from the card.

The daemon's tap is a Unix packet socket. Its first message is the status as JSON. Each later one is
POSITION, then rows of three float32: both microphones and the cleaned voice.
"""

import json
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.capture import Block, Capture
from duomic.hardware.settings import CaptureSettings

POSITION = struct.Struct("<q")  # of a message's first row, in samples since the daemon started
MAX_SECONDS = 600
TIMEOUT_S = 4.0  # without audio


@dataclass(frozen=True)
class Recording:
    microphones: np.ndarray  # (n, 2) float32 at 16 kHz
    voice: np.ndarray | None  # (n,): the daemon's output, `delay_samples` late. None without a daemon
    playback: np.ndarray | None  # (n, 2): the echo reference, if the card was read directly and there is one
    status: dict[str, Any]  # the daemon's, or else just "capture" and "problems"
    gaps: int  # discontinuities
    pace: float  # the measured sample rate over the nominal one


def tap_path(setting: str) -> Path | None:
    if setting == "auto":
        return Path(os.environ.get("RUNTIME_DIRECTORY", "/run/duomic").split(":")[0], "tap")
    return None if setting in ("off", "") else Path(setting)


class Daemon:
    """A connection to the running daemon's tap."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.status: dict[str, Any] = json.loads(self._receive())

    @classmethod
    def find(cls, tap: str) -> "Daemon | None":
        if (path := tap_path(tap)) is None:
            return None
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.settimeout(TIMEOUT_S)
        try:
            connection.connect(str(path))
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                return None
            hint = ": run this with sudo" if isinstance(error, PermissionError) else ""
            raise DuomicError(
                f"cannot reach the daemon at {path} ({error.strerror or error}){hint}"
            ) from error
        return cls(connection)

    def blocks(self) -> Iterator[tuple[np.ndarray, bool]]:
        """(n, 3) rows, and whether some were missed before them."""
        expected = None
        while True:
            message = self._receive()
            (position,) = POSITION.unpack_from(message)
            rows = np.frombuffer(message, "<f4", offset=POSITION.size).reshape(-1, 3)
            yield rows, expected not in (None, position)
            expected = position + len(rows)

    def close(self) -> None:
        self._connection.close()

    def _receive(self) -> bytes:
        try:
            if message := self._connection.recv(1 << 18):
                return message
        except TimeoutError:
            raise _no_audio("the daemon", getattr(self, "status", {}).get("problems", {})) from None
        except ConnectionError:
            pass
        raise DuomicError("the daemon stopped, or has too many readers")


def record(
    seconds: float,
    settings: CaptureSettings,
    tap: str = "auto",
    *,
    even_if_muted: bool = False,
    progress: Callable[[float], object] = lambda seconds: None,
) -> Recording:
    """Record `seconds` of sound. `progress` is told the length of each block. A muted daemon gives zeros."""
    if not 0.1 <= seconds <= MAX_SECONDS:
        raise DuomicError(f"a recording lasts from 0.1 to {MAX_SECONDS} seconds, not {seconds:g}")
    if daemon := Daemon.find(tap):
        with closing(daemon):
            if daemon.status.get("muted") and not even_if_muted:
                raise DuomicError("the device is muted: unmute it first")
            rows, gaps, pace = _collect(daemon.blocks(), seconds, progress)
        status = daemon.status
        if later := Daemon.find(tap):  # for the faults that occurred while recording
            later.close()
            gaps += _losses(later.status) - _losses(status)
            status = later.status
        return Recording(rows[:, :2].copy(), rows[:, 2].copy(), None, status, gaps, pace)

    arrived: SimpleQueue[Block] = SimpleQueue()
    wanted = round(seconds * RATE)
    capture = Capture(settings, lambda block: arrived.put(block) if capture.frames < wanted + RATE else None)
    capture.start()
    try:
        rows, gaps, pace = _collect(_card_blocks(capture, arrived), seconds, progress)
        status = {"capture": capture.status(), "problems": capture.problems}
    finally:
        capture.stop()
    return Recording(
        rows[:, :2].copy(), None, rows[:, 2:] if capture.has_reference else None, status, gaps, pace
    )


def _card_blocks(capture: Capture, arrived: "SimpleQueue[Block]") -> Iterator[tuple[np.ndarray, bool]]:
    while True:
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            try:
                block = arrived.get(timeout=0.2)
                break
            except Empty:
                capture.check()
                if capture.failure or time.monotonic() > deadline:
                    raise _no_audio("the card", capture.failure) from None
        yield (
            block.samples if block.playback is None else np.hstack([block.samples, block.playback]),
            block.gap,
        )


def _collect(
    blocks: Iterator[tuple[np.ndarray, bool]], seconds: float, progress: Callable[[float], object]
) -> tuple[np.ndarray, int, float]:
    wanted, count, gaps = round(seconds * RATE), 0, 0
    parts, arrivals = [], []
    while count < wanted:
        rows, gap = next(blocks)
        parts.append(rows[: wanted - count])
        count, gaps = count + len(rows), gaps + gap
        arrivals.append((time.monotonic(), count / RATE))
        progress(len(parts[-1]) / RATE)
    # The median slope between blocks half the recording apart is robust to a few late ones.
    points, half = np.array(arrivals), len(arrivals) // 2
    spans = points[half:] - points[: len(points) - half]
    return np.concatenate(parts), gaps, float(np.median(spans[:, 1] / spans[:, 0])) if half else 1.0


def _losses(status: dict[str, Any]) -> int:
    return status["capture"]["overruns"] + status["capture"]["reopens"]


def _no_audio(source: str, problems: dict[str, str]) -> DuomicError:
    return DuomicError(f"no audio from {source}: {'; '.join(problems.values()) or 'it gave no reason'}")
