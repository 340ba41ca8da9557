"""What can be changed while the daemon runs, and who may change it."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from duomic.errors import DuomicError
from duomic.service.store import SavedControls

# What "ON" stands for. Each lapses, so that a lost "OFF" does no lasting harm.
TIMERS_S = {"tv": 3600.0, "listening": 30.0, "live": 30.0}
MAX_TIMER_S = 86400.0
_SWITCH = {"on": True, "true": True, "off": False, "false": False}


class Controls:
    """Any thread may change a control, and it applies at once.

    `lock` is the audio lock. The audio loop holds it for each block, so that a change falls between two.
    Each of `listeners` is called under it, with the name of the control that has changed.
    """

    def __init__(self, saved: SavedControls) -> None:
        self.lock = threading.RLock()
        self.listeners: list[Callable[[str], None]] = []
        self.saved = saved
        self.withheld = False
        self.sharing = False  # the raw microphones are being sent to the page
        self.gain_range_db: Callable[[], tuple[float, float] | None] = lambda: None
        self.clock_s = 0.0  # audio so far: timers run on it, as the cleaner's hints do
        self._until_s = dict.fromkeys(TIMERS_S, 0.0)
        self._commands: dict[str, Callable[[str], None]] = {
            "mute": self._command_mute,
            "strength": self._command_strength,
            "gain": self._command_gain,
            **{timer: partial(self._command_timer, timer) for timer in TIMERS_S},
        }

    @property
    def muted(self) -> bool:
        return self.saved.muted_by is not None

    def add_command(self, name: str, handler: Callable[[str], None]) -> None:
        """`handler` gets the text in lower case, under the lock, and may raise DuomicError."""
        self._commands[name] = handler

    def remaining_s(self, timer: str) -> float:
        return max(self._until_s[timer] - self.clock_s, 0.0)

    def set_timer(self, timer: str, value: bool | float) -> None:
        with self.lock:
            self._until_s[timer] = self.clock_s + (TIMERS_S[timer] if value is True else value)
            self._changed(timer)

    def toggle_mute(self) -> None:
        """As the button does."""
        with self.lock:
            self._mute(None if self.muted else "button")

    def withhold(self, withheld: bool) -> None:
        """Silence the audio, without muting, while commands wait unread: one of them may be a mute."""
        if withheld != self.withheld:
            with self.lock:
                self.withheld = withheld
                self._changed("mute")

    def request_status(self) -> None:
        with self.lock:
            self._changed("status")

    def command(self, name: str, text: str, *, stale: bool) -> None:
        """Obey a command from the network, or raise DuomicError. A `stale` one may only mute."""
        text = text.strip().lower()
        if stale and not (name == "mute" and _SWITCH.get(text)):
            raise DuomicError("a retained or queued command may be stale: send it again, without retain")
        if name not in self._commands:
            raise DuomicError("no such command: choose from " + ", ".join(self._commands))
        with self.lock:
            self._commands[name](text)

    def _command_mute(self, text: str) -> None:
        if text not in _SWITCH:
            raise DuomicError("send ON or OFF")
        if self.saved.muted_by != "button":
            self._mute("mqtt" if _SWITCH[text] else None)
        elif not _SWITCH[text]:
            raise DuomicError("the device was muted with its button, and only the button unmutes it")

    def _command_strength(self, text: str) -> None:
        self.saved = replace(self.saved, strength=_number(text, 1, "a number from 0 to 1"))
        self._changed("strength")

    def _command_gain(self, text: str) -> None:
        if not (span := self.gain_range_db()):
            raise DuomicError("duomic does not know this card's gain control: set it with alsamixer")
        self.saved = replace(self.saved, gain_db=_number(text, span[1], f"0 to {span[1]:g}, in dB"))
        self._changed("gain")

    def _command_timer(self, timer: str, text: str) -> None:
        wanted = f"ON, OFF or a number of seconds up to {MAX_TIMER_S:g}"
        self.set_timer(timer, _SWITCH[text] if text in _SWITCH else _number(text, MAX_TIMER_S, wanted))

    def _mute(self, muted_by: str | None) -> None:
        if muted_by != self.saved.muted_by:
            self.saved = replace(self.saved, muted_by=muted_by)
            self._changed("mute")

    def _changed(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)


def _number(text: str, most: float, wanted: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise DuomicError(f"send {wanted}")
    return value
