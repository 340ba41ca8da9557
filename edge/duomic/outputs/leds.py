"""Showing the device's state on the HAT's LEDs."""

import threading
import time
from collections.abc import Callable
from itertools import takewhile

from duomic.hardware.boards import Board
from duomic.hardware.panel import Panel
from duomic.outputs.base import (
    Answered,
    Chunk,
    Controller,
    Event,
    Output,
    StatusReport,
    VoiceEnded,
    VoiceStarted,
)

ATTACH_S = 10.0  # the HAT may be found, or its button freed, after the start
BLINK_S = 0.15
_BLINKS = {True: ["idle", "voice"] * 2, False: ["idle", "fault"] * 3}  # to confirm, and to decline


class LedOutput(Output):
    """Owns `panel`, and drives it from a thread of its own, as SPI and GPIO calls can block."""

    def __init__(self, panel: Panel, board: Callable[[], Board], controls: Controller) -> None:
        self._panel, self._board, self._controls = panel, board, controls
        self._present = self._request = self._failed = self._closed = False
        self._shown = "idle"
        self._blinks: list[str] = []
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="leds", daemon=True)
        self._thread.start()

    @property
    def problems(self) -> dict[str, str]:
        return self._panel.problems

    def poll(self) -> None:
        if self._controls.muted:
            wanted = "muted"
        elif self._controls.sharing:
            wanted = "sharing"
        elif self._failed:
            wanted = "fault"
        elif self._request or self._controls.remaining_s("listening"):
            wanted = "listening"
        else:
            wanted = "voice" if self._present else "idle"
        if wanted != self._shown:
            self._shown = wanted
            self._changed.set()

    def write(self, chunk: Chunk) -> None:
        if chunk.request != self._request:
            self._request = chunk.request
            self.poll()

    def notify(self, event: Event) -> None:
        match event:
            case VoiceStarted() | VoiceEnded():
                self._present = isinstance(event, VoiceStarted)
            case Answered(confirmed):
                self._blinks = [*_BLINKS[confirmed], "idle"]
                self._changed.set()
            case StatusReport(fields):
                self._failed = fields["health"] == "failed"
        self.poll()

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._thread.join()
        self._panel.close()

    def _run(self) -> None:
        attach_at = 0.0
        while not self._closed:
            blinks, self._blinks = self._blinks, []
            for state in takewhile(lambda _: self._shown not in ("muted", "sharing"), blinks):
                self._panel.show(state)
                time.sleep(BLINK_S)
            self._panel.show(self._shown)
            if (now := time.monotonic()) >= attach_at:
                attach_at = now + ATTACH_S
                self._panel.attach(self._board())
            self._changed.wait(attach_at - now)
            self._changed.clear()
