"""Running a benchmark on an emulated Cortex-A53, and counting its instructions.

Needs what `make test-slow` installs. The first run compiles the kernels under emulation, for some minutes.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Count(NamedTuple):
    label: str
    instructions: int
    vector: int  # NEON
    scalar: int  # floating point


def report(label: str) -> None:
    """In the guest: the instructions since the last report were spent on `label`."""
    os.getppid()  # makes the plugin print its counts
    os.write(2, f"were {label}\n".encode())


def run(script: Path | str, *arguments: object) -> tuple[str, list[Count]]:
    """Run `script` with the typed model installed. Returns its output and its reports."""
    sys.path += [str(HERE.parent / "tests"), str(HERE.parent / "deploy")]
    from installer import wheelhouse
    from installer.target import Target
    from rigs import roots

    wheels = roots.wheelhouse_for_kernels("arm64")
    folder = roots.cached(f"{wheels.name}-target", Path.mkdir)
    target, plugin = Target("3.13", "aarch64", folder), folder / "count.so"
    wheelhouse.compile_kernels(target, wheels, typed=True)
    roots.run("gcc", "-O2", "-shared", "-fPIC", "-o", plugin, HERE / "count_instructions.c")
    command = [*target.emulator, "-plugin", plugin, *target.interpreter(), script, *arguments]
    environment = target.environment() | {"OPENBLAS_NUM_THREADS": "1", "PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    reports = re.findall(r"counted (\d+) (\d+) (\d+)\nwere (.*)", done.stderr)
    return done.stdout, [Count(label, *map(int, numbers)) for *numbers, label in reports]
