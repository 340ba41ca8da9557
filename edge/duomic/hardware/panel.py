"""The HAT's three LEDs and its button."""

import fcntl
import os
import select
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from duomic.hardware.boards import Board

DEV = Path("/dev")
LONG_PRESS_S = 1.5
COLOURS = {  # red, green, blue
    "idle": (0, 0, 0),
    "voice": (0, 80, 0),
    "listening": (0, 40, 160),
    "sharing": (110, 0, 140),
    "muted": (160, 0, 0),
    "fault": (120, 60, 0),
}
_SPI_IOC_WR_MAX_SPEED_HZ = 0x40046B04  # the driver's default is too fast for the APA102 LEDs
_BRIGHTNESS = 8  # of 31


class Panel:
    """Thread-safe, and inert on a board without them.

    `on_button` gets "press" or "long_press" on a thread that does nothing else and takes no lock.
    """

    def __init__(
        self, board: Board, *, leds: bool = True, button: bool = True, on_button: Callable[[str], None]
    ) -> None:
        self._leds_problem = self._button_problem = ""
        self._leds_lock = threading.Lock()
        self._wanted = leds, button
        self._on_button = on_button
        self._board = board
        self._state = "idle"
        self._spi: int | None = None
        self._watcher: threading.Thread | None = None
        self._stop = os.eventfd(0)
        self.attach(board)

    @property
    def problems(self) -> dict[str, str]:
        found = {"leds": self._leds_problem, "button": self._button_problem}
        return {code: message for code, message in found.items() if message}

    def attach(self, board: Board) -> None:
        """Open what is not yet open. Call it periodically: the HAT may be found or freed later."""
        with self._leds_lock:
            self._board = board
            if self._wanted[0] and board.leds and self._spi is None:
                self._write_leds()
        if self._wanted[1] and board.button is not None and not (self._watcher and self._watcher.is_alive()):
            try:
                line = _request_line(board.button)
            except (ImportError, OSError) as error:
                self._button_problem = (
                    f"cannot use the button ({error}): join the gpio group, or leave it to the program "
                    "that has it with [panel] button = false"
                )
            else:
                self._button_problem = ""
                self._watcher = threading.Thread(target=self._watch, args=[line], name="button", daemon=True)
                self._watcher.start()

    def show(self, state: str) -> None:
        """One of COLOURS."""
        with self._leds_lock:
            if state != self._state:
                self._state = state
                if self._spi is not None:
                    self._write_leds()

    def close(self) -> None:
        self.show("idle")
        os.eventfd_write(self._stop, 1)
        if self._watcher:
            self._watcher.join()
        os.close(self._stop)
        with self._leds_lock:
            self._release_leds()

    def _write_leds(self) -> None:
        red, green, blue = COLOURS[self._state]
        try:
            if self._spi is None:
                self._spi = os.open(DEV / str(self._board.leds), os.O_WRONLY)
                fcntl.ioctl(self._spi, _SPI_IOC_WR_MAX_SPEED_HZ, struct.pack("I", 4_000_000))
            os.write(self._spi, bytes(4) + bytes([0xE0 | _BRIGHTNESS, blue, green, red]) * 3 + bytes(8))
            self._leds_problem = ""
        except OSError as error:
            self._release_leds()
            self._leds_problem = (
                f"cannot use the LEDs ({error}): put dtparam=spi=on in config.txt and join the spi group, "
                "or set [panel] leds = false"
            )

    def _release_leds(self) -> None:
        if self._spi is not None:
            os.close(self._spi)
            self._spi = None

    def _watch(self, line: Any) -> None:
        held = False
        with suppress(OSError), line:  # after an error, attach() requests the line again
            while True:
                ready = select.select([line.fd, self._stop], [], [], LONG_PRESS_S if held else None)[0]
                if self._stop in ready:
                    return
                if not ready:
                    held = False
                    self._on_button("long_press")
                for event in line.read_edge_events() if ready else ():
                    pressed = event.event_type == event.Type.RISING_EDGE
                    if held and not pressed:
                        self._on_button("press")
                    held = pressed


def _request_line(offset: int) -> Any:
    """The header's GPIO line, debounced by the kernel. The chip's number differs between models."""
    import gpiod
    from gpiod.line import Bias, Edge

    settings = gpiod.LineSettings(
        edge_detection=Edge.BOTH,
        bias=Bias.PULL_UP,
        active_low=True,
        debounce_period=timedelta(milliseconds=20),
    )
    for path in sorted(DEV.glob("gpiochip*")):
        with gpiod.Chip(str(path)) as chip:
            if chip.get_info().label.startswith("pinctrl-"):
                return chip.request_lines({offset: settings}, consumer="duomic")
    raise OSError("no GPIO header was found")
