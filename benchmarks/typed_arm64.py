"""The wait for a typed command on a Pi Zero 2 W, from instructions counted on an emulated Cortex-A53.

    python benchmarks/typed_arm64.py COMMANDS.toml REQUEST.wav

REQUEST holds one command, without its wake word. Needs qemu-user, mmdebstrap and the typed model.
The threads' shares run one after another, and only the longest of each step is counted.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from duomic import RATE
from duomic.recognition.commands import load_commands
from duomic.recognition.grammar import meaning
from duomic.recognition.typed import matcher, moonshine, weights

HERE = Path(__file__).resolve().parent
PAUSE_S, INSTRUCTIONS_PER_S = 0.3, 0.5e9  # before work starts; at 1 GHz and two cycles each


def guest(commands, samples):
    """Each getppid() makes the plugin report. Then a line says what those instructions were."""

    def report(kind):
        os.getppid()
        os.write(2, f"were {kind}\n".encode())

    def one_by_one(work, parts):
        report("serial")
        return [(work(part), report("share"))[0] for part in parts]

    moonshine._THREADS, moonshine._POOL = 4, SimpleNamespace(map=one_by_one)
    grammar, x = load_commands(Path(commands)).grammar, np.load(samples)
    matcher.Matcher(grammar).match(x[: RATE // 10])
    fresh = matcher.Matcher(grammar)
    report("start")
    match = fresh.match(x)
    report("serial")
    print(meaning(match.arcs).request, round(match.confidence, 3))


def host(commands, request):
    sys.path.append(str(HERE.parent / "tests"))
    from duomic.storage import audio
    from rigs import roots

    def extract(path):
        keys = "--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"
        packages = "--include=python3,libstdc++6"
        roots.run("mmdebstrap", "--variant=extract", "--arch=arm64", keys, packages, "trixie", path)

    def install(path):
        target = ["--python-version=3.13", "--python-platform=aarch64-manylinux_2_28", "--only-binary=:all:"]
        roots.run(roots.UV, "pip", "install", "--target", path, *target, "numba", "scipy", "hassil", "soxr")

    root, site = roots.cached("arm64-python", extract), roots.cached("arm64-typed", install)
    work, x = roots.CACHE / "arm64-typed-duomic", audio.read_mono(Path(request))
    roots.run(
        roots.UV,
        "pip",
        "install",
        "-p",
        sys.executable,
        "--target",
        work,
        "--no-deps",
        "--reinstall",
        HERE.parent,
    )
    roots.run("gcc", "-O2", "-shared", "-fPIC", "-o", work / "count.so", HERE / "count_instructions.c")
    np.save(work / "in.npy", x)
    environment = {
        "PYTHONPATH": f"{site}:{work}",
        "OPENBLAS_NUM_THREADS": "1",
        "NUMBA_CACHE_DIR": f"{work}-cache",
        "NUMBA_CPU_NAME": "cortex-a53",
        "NUMBA_CPU_FEATURES": "",
        "DUOMIC_MODELS": str(weights.path().parents[1]),
        "LD_LIBRARY_PATH": f"{root}/usr/lib/aarch64-linux-gnu",
    }
    qemu = ["/usr/bin/qemu-aarch64", "-cpu", "cortex-a53", "-L", root / "usr", "-plugin", work / "count.so"]
    python = [root / "usr/bin/python3", __file__, commands, work / "in.npy"]
    log = subprocess.run([*qemu, *python], env=environment, capture_output=True, text=True)
    if log.returncode:
        sys.exit(log.stderr[-2000:])
    longest = total = share = 0
    for count, kind in re.findall(r"counted (\d+).*\nwere (\w+)", log.stderr.partition("were start")[2]):
        total += int(count)
        if kind == "share":
            share = max(share, int(count))
        else:
            longest, share = longest + share + int(count), 0
    print(f"{len(x) / RATE:.1f} s, heard as: {log.stdout.strip()}")
    print(f"{total / 1e6:.0f} million instructions, {longest / 1e6:.0f} on the longest path")
    print(f"estimated wait: {PAUSE_S + longest / INSTRUCTIONS_PER_S:.2f} s")


if __name__ == "__main__":
    (guest if sys.argv[2].endswith(".npy") else host)(*sys.argv[1:])
