"""systemd's notification protocol."""

import os
import socket
import time
from contextlib import suppress


def notify(*lines: str) -> None:
    """Tell the service manager, if there is one. Never waits."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as channel,
        ):
            channel.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    """Fed at most every 5 s, or a quarter of WatchdogSec=, and only while audio flows."""

    def __init__(self) -> None:
        self._interval_s = min(int(os.environ.get("WATCHDOG_USEC") or 0) / 4e6 or 5.0, 5.0)
        self._feed_at, self._samples = 0.0, 0

    def feed(self, samples: int) -> None:
        """`samples` have been captured so far."""
        if samples > self._samples and (now := time.monotonic()) > self._feed_at:
            self._feed_at, self._samples = now + self._interval_s, samples
            notify("WATCHDOG=1")
