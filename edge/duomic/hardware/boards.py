"""Board profiles, read from `firmware_config/<board>/board.toml`. Needs only the standard library."""

import fcntl
import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

from duomic.errors import DuomicError

FIRMWARE = Path(str(files("duomic.firmware")))
_I2C_SLAVE_FORCE = 0x0706  # ioctl: address the next transfers to this device, even if a driver is bound


@dataclass(frozen=True)
class Gain:
    """The mixer control that sets both microphones' gain, and its scale."""

    control: str
    lowest_db: float
    step_db: float
    steps: int
    default_db: float
    reset_step: int | None = None  # where the driver leaves it


@dataclass(frozen=True)
class Volume:
    """A playback control, in its own steps."""

    level: int  # what duomic sets
    reset: int  # what the driver sets
    alsactl: int  # after `alsactl init`, which runs at boot when no mixer state was saved


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    spacing: float  # metres between the microphones
    i2c_address: int | None = None
    codec: str | None = None  # its `compatible` in the device tree
    mclk_hz: int | None = None  # the codec's oscillator
    cards: list[str] = field(default_factory=list)  # ALSA ids that it appears under
    leds: str | None = None  # SPI device
    button: int | None = None  # GPIO line
    gain: Gain | None = None
    mixer: dict[str, str] = field(default_factory=dict)
    speaker: dict[str, Volume] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return FIRMWARE / self.name

    @property
    def gain_range_db(self) -> tuple[float, float] | None:
        gain = self.gain
        return (max(gain.lowest_db, 0), gain.lowest_db + gain.steps * gain.step_db) if gain else None

    def controls(self, gain_db: float | None) -> dict[str, str]:
        """Every mixer control that capture depends on, with the step of gain nearest to `gain_db`."""
        if (gain := self.gain) is None:
            return {}
        wanted = gain.default_db if gain_db is None else gain_db
        step = min(max(round((wanted - gain.lowest_db) / gain.step_db), 0), gain.steps)
        return {**self.mixer, gain.control: f"{step},{step}"}  # last: automatic gain must be off first


@cache
def boards() -> dict[str, Board]:
    """Every profile, by folder name."""
    tables = {
        path.parent.name: tomllib.loads(path.read_text("utf-8"))
        for path in sorted(FIRMWARE.glob("*/board.toml"))
    }
    found = {}
    for name, table in tables.items():
        facts = tables.get(table.pop("like", None), {}) | table
        if "gain" in facts:
            facts["gain"] = Gain(**facts["gain"])
        facts["speaker"] = {key: Volume(**steps) for key, steps in facts.get("speaker", {}).items()}
        found[name] = Board(name, **facts)
    return found


def board_named(name: str) -> Board:
    if name not in boards():
        raise DuomicError(f"there is no board {name!r}: choose auto, {', '.join(boards())}")
    return boards()[name]


def probe_i2c(bus: Path = Path("/dev/i2c-1")) -> str | None:
    """The ReSpeaker revision whose codec acknowledges its address.

    A bound driver proves nothing: the AIC3104's binds wherever an overlay puts it, chip or no chip.
    """
    for name in ("respeaker-v1", "respeaker-v2"):  # v2 last, as many sensors share its address
        with suppress(OSError), bus.open("r+b", buffering=0) as device:
            fcntl.ioctl(device, _I2C_SLAVE_FORCE, boards()[name].i2c_address or 0)
            os.write(device.fileno(), b"")  # the address alone: a WM8960 cannot be read
            return name
    return None
