"""Download the Python packages that a device needs, so that it can be installed with no internet."""

import argparse
import sys
import tomllib
from pathlib import Path

from installer import SOURCE, assistant
from installer.release import REQUIREMENTS
from installer.system import run

GLIBC = {"3.11": 36, "3.13": 41}  # 2.x, on Bookworm and on Trixie
BUILT_ON_DEVICE = "pyalsaaudio"
TYPED_MODEL = ["--platform=manylinux_2_34_x86_64", "moonshine-voice==0.0.73"]  # only its weights are used


def requirements() -> list[str]:
    manifest = tomllib.loads((SOURCE / "pyproject.toml").read_text())
    pinned = [line for line in REQUIREMENTS.read_text().splitlines() if not line.startswith("#")]
    wanted = [*pinned, *manifest["project"]["dependencies"], *manifest["build-system"]["requires"], "wheel"]
    return [name for name in wanted if not name.startswith(BUILT_ON_DEVICE)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add(
        "--python",
        choices=GLIBC,
        action="append",
        help="3.13 for Trixie (the default), 3.11 for Bookworm; or both",
    )
    add("--machine", choices=["aarch64", "x86_64"], default="aarch64")
    add("--assistant", type=Path, metavar="DIR", help="also for this checkout of Linux Voice Assistant")
    add("--typed-commands", action="store_true", help="also the model for typed commands")
    options = parser.parse_args()
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", options.folder]
    for python in options.python or ["3.13"]:
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, GLIBC[python] + 1))]
        target = ["--only-binary=:all:", f"--python-version={python}"]
        target += [f"--platform={tag}_{options.machine}" for tag in tags]
        run(*download, *target, *requirements())
        if options.assistant:
            run(*download, *target, *assistant.requirements(options.assistant))
    run(*download, "--no-deps", "--no-binary", BUILT_ON_DEVICE, "-c", REQUIREMENTS, BUILT_ON_DEVICE)
    if options.typed_commands:
        run(*download, "--no-deps", *TYPED_MODEL)
    print(f"{options.folder} holds {len(list(options.folder.iterdir()))} files")
