"""How the running system's device tree clocks the board's codec."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path("/sys/firmware/devicetree/base")
MODULES = Path("/sys/module")


class CodecClock(NamedTuple):
    mclk_hz: int | None  # the oscillator frequency that the driver is told
    is_master: bool  # the codec makes the frame clock, so a wrong `mclk_hz` shows in the sample rate


def codec_clock(compatible: str) -> CodecClock | None:
    """None unless a sound card links to a codec of that kind."""
    nodes = {path.read_bytes(): path.parent for path in ROOT.rglob("phandle")}
    for path in ROOT.rglob("sound-dai"):
        link, codec = path.parent, nodes.get(path.read_bytes()[:4])
        if codec and compatible.encode() in _read(codec, "compatible").split(b"\0"):
            clock = nodes.get((_read(codec, "clocks") or _read(link, "clocks"))[:4])
            hertz = int.from_bytes(_read(clock, "clock-frequency")) if clock else None
            master = nodes.get(_read(link.parent, "simple-audio-card,frame-master"))
            return CodecClock(hertz, master == link or (link / "frame-master").exists())
    return None


def has_vendor_driver() -> bool:
    """Seeed's and Waveshare's out-of-tree WM8960 drivers assume 24 MHz, whatever the device tree says."""
    return b"O" in _read(MODULES / "snd_soc_wm8960", "taint")


def _read(node: Path, name: str) -> bytes:
    return (node / name).read_bytes() if (node / name).exists() else b""
