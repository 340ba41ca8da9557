"""Count the cleaner's instructions on an emulated Cortex-A53, and compare its output with this machine's.

    sudo .venv/bin/python benchmarks/arm64.py

Needs what `make test-slow` installs. The first run builds a Debian arm64 root and compiles under emulation.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from duomic import RATE, Cleaner
from duomic.separation.layout import BLOCK

HERE = Path(__file__).resolve().parent
SECONDS = 8


def stages(cleaner, x):
    """Name, calls a second, and a call. Kernels are called as the cleaner calls them."""
    from duomic.separation import closed_form, live_em, network, post_filter

    s, source, post, rate = cleaner._state[()], cleaner._source_model[()], cleaner._post[()], RATE / BLOCK
    return [
        ("Whole cleaner", 1 / SECONDS, lambda: [cleaner.process(block) for block in x.reshape(-1, BLOCK, 2)]),
        ("Features", rate, lambda: live_em._observe(s, source["features"][1:-1])),
        ("Source model", rate, lambda: network.infer(source)),
        ("Correlations", rate, lambda: live_em._accumulate(s, source["outputs"])),
        (
            "Closed form",
            rate,
            lambda: closed_form.closed_form(s["background"], s["primed"], s["softness"], s["projector"]),
        ),
        ("Post-filter", 2 * rate, lambda: post_filter.post_filter(s, source, post)),
    ]


def guest(folder):
    """Each getppid() tells the plugin to report."""
    x, cleaner = np.load(folder / "in.npy"), Cleaner()
    np.save(folder / "out.npy", cleaner.process(x))
    for _, _, call in stages(cleaner, x)[1:]:
        call()
    for _, _, call in stages(cleaner, x):
        os.getppid()
        call()
        os.getppid()


def host():
    sys.path.append(str(HERE.parent / "tests"))
    from whole_file import markdown

    from duomic import audio, scores
    from rigs import roots

    def install(path):
        target = ["--python-version=3.13", "--python-platform=aarch64-manylinux_2_28", "--only-binary=:all:"]
        roots.run(
            roots.UV,
            "pip",
            "install",
            "--target",
            path,
            *target,
            "numba",
            "rocket-fft",
            "scipy",
            "soundfile",
            "soxr",
        )

    root, site = roots.root("arm64"), roots.cached("arm64-site", install)
    x = audio.read(audio.DEMO)[0][: SECONDS * RATE]
    with tempfile.TemporaryDirectory() as name:
        folder, package = Path(name), roots.CACHE / "arm64-duomic"
        roots.run(
            roots.UV,
            "pip",
            "install",
            "-p",
            sys.executable,
            "--target",
            package,
            "--no-deps",
            "--reinstall",
            HERE.parent,
        )
        roots.run("gcc", "-O2", "-shared", "-fPIC", "-o", folder / "count.so", HERE / "count_instructions.c")
        np.save(folder / "in.npy", x)
        environment = {"PYTHONPATH": f"{site}:{package}", "OPENBLAS_NUM_THREADS": "1"}
        environment |= {
            "NUMBA_CACHE_DIR": f"{package}-cache",
            "NUMBA_CPU_NAME": "cortex-a53",
            "NUMBA_CPU_FEATURES": "",
        }
        qemu, python = (
            ["/usr/bin/qemu-aarch64", "-cpu", "cortex-a53", "-L", root],
            [root / "usr/bin/python3", __file__, folder],
        )
        subprocess.run([*qemu, *python], env=environment, check=True)  # compiling is quicker with no plugin
        log = subprocess.run(
            [*qemu, "-plugin", folder / "count.so", *python],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        theirs = np.load(folder / "out.npy")
    cleaner = Cleaner()
    counts = np.array(re.findall(r"counted (\d+) (\d+) (\d+)", log.stderr), float)[1::2]
    rows = [
        {
            "Stage": name,
            "Million instructions per s": round(every * rate / 1e6, 1),
            "NEON share of arithmetic": f"{vector / (vector + scalar):.0%}",
        }
        for (name, rate, _), (every, vector, scalar) in zip(stages(cleaner, x), counts, strict=True)
    ]
    print(markdown(rows))
    agreement = scores.si_sdr(theirs, cleaner.process(x))
    print(f"The outputs on arm64 and {platform.machine()} agree to {agreement:.0f} dB.")


if __name__ == "__main__":
    guest(Path(sys.argv[1])) if sys.argv[1:] else host()
