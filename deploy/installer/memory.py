"""Making room for the installer's large steps, on a device with little memory and no swap."""

import re
from pathlib import Path

from installer.paths import LOCK, UNIT
from installer.progress import waiting
from installer.record import Record
from installer.system import booted, run, running

MEMINFO = Path("/proc/meminfo")
# Each step's measured peak of anonymous memory, with a margin for the code that it runs.
CHECKING_MB = 140  # a commands file
PACKAGES_MB = 160  # apt, or pip
LOADING_MB = 165  # kernels that are compiled already, and the typed model
EXPORTING_MB = 190  # the typed model
COMPILING_MB = 270


def available_mb() -> int:
    """Memory, and swap."""
    return sum(map(int, re.findall(r"(?:MemAvailable|SwapFree): *(\d+)", MEMINFO.read_text()))) // 1024


def make_room(needed_mb: int) -> None:
    """If less is available, stop the assistant, and then the daemon, until the installer ends."""
    for unit in filter(None, (Record.load().assistant_unit, UNIT)):
        if booted() and available_mb() < needed_mb and running(unit):
            print(f"memory is short, so {unit} stops until this is done", flush=True)
            # It waits for the installer's lock, and so runs however the installer ends.
            resume = ["flock", LOCK, "systemctl", "start", "--no-block", unit]
            run("systemd-run", "--collect", f"--description=Start {unit} after duomic's installer", *resume)
            with waiting(f"stopping {unit}"):
                run("systemctl", "stop", unit)
