"""Count the cleaner's instructions on an emulated Cortex-A53, and compare its output with this machine's.

    sudo .venv/bin/python benchmarks/arm64.py

Needs what `make test-slow` installs. The first run builds a Debian arm64 root and compiles under emulation.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from duomic import RATE, Cleaner
from duomic.kernels.jit import kernel
from duomic.separation.band_network import infer
from duomic.separation.closed_form import closed_form
from duomic.separation.layout import BLOCK
from duomic.separation.live.em import accumulate, observe
from duomic.separation.live.post_filter import post_filter
from duomic.separation.live.stream import analyse

HERE = Path(__file__).resolve().parent
SECONDS = 8


@kernel
def stage(number, state, source_model, post):
    """One kernel of the cleaner, called from compiled code as the cleaner calls it."""
    s, source = state[()], source_model[()]
    if number == 0:
        observe(s, source.features[1:-1])
    elif number == 1:
        infer(source)
    elif number == 2:
        accumulate(s, source.outputs[:])
    elif number == 3:
        closed_form(s.background[:], s.voice_with_prior[:], s.softness[:], s.projector[:])
    elif number == 4:
        post_filter(s, source, post[()])
    else:
        analyse(s)


def stages(cleaner, x):
    """Name, calls a second, and a call."""
    blocks, records = RATE / BLOCK, (cleaner._state, cleaner._source_model, cleaner._post)
    rates = dict.fromkeys(("Features", "Source model", "Correlations", "Closed form"), blocks)
    rates |= dict.fromkeys(("Post-filter", "Analysis"), 2 * blocks)
    return [
        ("Whole cleaner", 1 / SECONDS, lambda: [cleaner.process(block) for block in x.reshape(-1, BLOCK, 2)]),
        *((name, rate, partial(stage, i, *records)) for i, (name, rate) in enumerate(rates.items())),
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

    from duomic.storage import audio
    from duomic.tools import scores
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
        qemu = ["/usr/bin/qemu-aarch64", "-cpu", "cortex-a53", "-L", root]
        script = shutil.copy(__file__, folder)  # so that `stage` is compiled anew
        python = [root / "usr/bin/python3", script, folder]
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
