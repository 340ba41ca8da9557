"""The boot partition: the board's overlay, one block of config.txt and one word of cmdline.txt."""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from duomic.errors import DuomicError
from installer import SOURCE
from installer.changes import Changes, put
from installer.paths import BOOT, BOOTED_WITH, UNITS
from installer.progress import waiting
from installer.record import Record
from installer.system import run, succeeds

BOARDS = SOURCE / "firmware_config"
CONFIG, CMDLINE = BOOT / "config.txt", BOOT / "cmdline.txt"
BEGIN, END = "# BEGIN duomic (its installer rewrites this block)", "# END duomic"
MEMORY_LIMITS = "cgroup_enable=memory"  # off on a Pi by default, which would void the unit's MemoryMax

_BLOCK = re.compile(r"^# BEGIN duomic\b.*?^# END duomic[^\n]*\n?", re.M | re.S)
_HAT_OVERLAY = re.compile(r"^[ \t]*(dtoverlay=\S*(?:wm8960|respeaker|seeed|voicehat)\S*)", re.M)
_INCLUDE = re.compile(r"^[ \t]*include[ \t]+(\S+)", re.M)
# At each boot these load a WM8960 overlay, if that codec answers, and replace /etc/asound.conf.
VENDOR_UNITS = ["seeed-voicecard.service", "wm8960-soundcard.service"]


def with_block(text: str, lines: list[str]) -> str:
    """config.txt with `lines` in our block, or with no block. Every other line keeps its text and filter."""
    newline = "\r\n" if "\r\n" in text else "\n"
    block = "".join(line + newline for line in [BEGIN, "[all]", *lines, END]) if lines else ""
    found = _BLOCK.search(text)
    if text.count("# BEGIN duomic") != bool(found):
        raise DuomicError(f"{CONFIG} must have one '{END}' line after one '# BEGIN duomic': mend it")
    if not found:
        return text + newline * bool(block and text and not text.endswith("\n")) + block
    before, after = text[: found.start()], text[found.end() :]
    filters = re.findall(r"^[ \t]*\[(.*?)\]", before, re.M)
    if not lines and after.strip() and filters[-1:] not in ([], ["all"]):
        block = "[all]" + newline  # the lines below were relying on ours
    return before + block + after


def vendor_service() -> str:
    """The vendor's service that is enabled and not masked, or an empty string."""
    enabled = {link.name for link in UNITS.glob("*.wants/*") if not (UNITS / link.name).is_char_device()}
    return next((unit for unit in VENDOR_UNITS if unit in enabled), "")


def _foreign_overlay(board: str, config: str) -> str:
    """How to stop whatever else loads an overlay for this HAT, or an empty string if nothing does."""
    included = [BOOT / name for name in _INCLUDE.findall(config)]
    texts = {CONFIG: _BLOCK.sub("", config)} | {path: _read(path) for path in included if path.is_file()}
    for path, text in texts.items():
        if line := _HAT_OVERLAY.search(text):
            return f"remove {line[1]} from {path}"
    if board != "respeaker-v2" and (unit := vendor_service()):
        return f"run `sudo systemctl disable {unit}`"
    return ""


def board_lines(board: str, detected: str, config: str) -> list[str]:
    """Our block of config.txt."""
    foreign = _foreign_overlay(detected if board == "auto" else board, config)
    if board == "auto":
        if foreign:  # the HAT has a driver already, but its LEDs need SPI
            return ["dtparam=i2c_arm=on", "dtparam=spi=on"]
        if not detected:
            return ["dtparam=i2c_arm=on"]  # enough to ask which codec is fitted
        board = detected
    wanted = BOARDS / board / "config.txt"
    lines = wanted.read_text().splitlines() if wanted.exists() else []
    if lines and foreign:
        raise DuomicError(
            f"another overlay is loaded for the HAT, which takes only one: {foreign}, "
            'or set capture.board = "auto" to keep it'
        )
    return lines


def configure(changes: Changes, record: Record, board: str) -> None:
    if not CONFIG.exists():
        return
    for source in sorted(BOARDS.glob("*/*.dts")):
        if shutil.which("dtc"):  # a preview may come before it is installed
            command = ["dtc", "-q", "-@", "-I", "dts", "-O", "dtb", str(source)]
            compiled = subprocess.run(command, capture_output=True)
            if compiled.returncode:
                raise DuomicError(f"cannot compile {source.name}: {compiled.stderr.decode().strip()}")
            changes.write(BOOT / "overlays" / f"{source.stem}.dtbo", compiled.stdout, mode=None)
    config = _read(CONFIG)
    _write(changes, CONFIG, with_block(config, board_lines(board, record.detected_board, config)))
    if CMDLINE.exists() and MEMORY_LIMITS not in (cmdline := _read(CMDLINE)).split():
        _write(changes, CMDLINE, re.sub(r"(?=[\r\n]|\Z)", f" {MEMORY_LIMITS}", cmdline, count=1))
        record.added_cmdline = True


def unconfigure(changes: Changes, record: Record) -> None:
    if CONFIG.exists():
        _write(changes, CONFIG, with_block(_read(CONFIG), []))
    if record.added_cmdline and CMDLINE.exists():
        _write(changes, CMDLINE, _read(CMDLINE).replace(f" {MEMORY_LIMITS}", ""))
    for overlay in BOOT.glob("overlays/duomic-*.dtbo"):
        changes.remove(overlay)


def record_boot_digest() -> None:
    if not BOOTED_WITH.exists():
        put(BOOTED_WITH, _digest())


def needs_reboot() -> bool:
    return BOOTED_WITH.exists() and BOOTED_WITH.read_bytes() != _digest()


def is_firmware(path: Path) -> bool:
    return path in (CONFIG, CMDLINE) or path.suffix == ".dtbo"


def _digest() -> bytes:
    files = sorted(filter(is_firmware, [*BOOT.glob("*.txt"), *BOOT.glob("overlays/duomic-*")]))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest().encode()


@waiting("looking for the board")
def detect_board(release: Path) -> str:
    """The board whose codec answers on I2C, or an empty string."""
    if not Path("/dev/i2c-1").exists():
        if not succeeds("dtparam", "i2c_arm=on"):  # until the next boot; not a Pi if this fails
            return ""
        succeeds("modprobe", "--all", "i2c-dev", "i2c-bcm2835")
        succeeds("udevadm", "settle", "--timeout=5")
    probe = "from duomic.hardware.boards import probe_i2c; print(probe_i2c() or '')"
    return run(release / "bin/python", "-I", "-c", probe).strip()


def _read(path: Path) -> str:
    return path.read_bytes().decode("latin-1")  # any bytes come back unchanged


def _write(changes: Changes, path: Path, text: str) -> None:
    changes.write(path, text.encode("latin-1"), mode=None)
