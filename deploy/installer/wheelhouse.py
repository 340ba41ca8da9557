"""Download the Python packages that a device needs, so that it can be installed with no internet."""

import argparse
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from installer import SOURCE, assistant, kernels
from installer.progress import waiting
from installer.release import REQUIREMENTS, SCRATCH
from installer.system import run
from installer.target import ARCHITECTURES, BUILT_ON_DEVICE, SYSTEMS, Target, pins

TYPED_WHEEL = ["--platform=manylinux_2_34_x86_64", "moonshine-voice==0.0.73"]  # only its weights are used


def requirements() -> list[str]:
    manifest = tomllib.loads((SOURCE / "pyproject.toml").read_text())
    return [*pins(), *manifest["project"]["dependencies"], *manifest["build-system"]["requires"], "wheel"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add(
        "--python",
        choices=SYSTEMS,
        action="append",
        help="3.13 for Trixie (the default), 3.11 for Bookworm; or both",
    )
    add("--machine", choices=ARCHITECTURES, default="aarch64")
    add("--assistant", type=Path, metavar="DIR", help="also for this checkout of Linux Voice Assistant")
    add("--typed-commands", action="store_true", help="also the model for typed commands")
    add("--compile", action="store_true", help="also this release's kernels, so that devices compile none")
    return parser


def main() -> None:
    options = _parser().parse_args()
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        pythons = options.python or ["3.13"]
        targets = [Target(python, options.machine, Path(scratch, python)) for python in pythons]
        if options.compile:
            targets[0].require_tools()
        _download(options, targets)
        for target in targets if options.compile else ():
            compile_kernels(target, options.folder, typed=options.typed_commands)
    print(f"{options.folder} holds {len(list(options.folder.iterdir()))} files")


@waiting("downloading packages")
def _download(options: argparse.Namespace, targets: list[Target]) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", options.folder]
    for target in targets:
        run(*download, *target.pip_options, *requirements())
        if options.assistant:
            run(*download, *target.pip_options, *assistant.requirements(options.assistant))
    run(*download, "--no-deps", "--no-binary", BUILT_ON_DEVICE, "-c", REQUIREMENTS, BUILT_ON_DEVICE)
    if options.typed_commands and not (options.folder / kernels.TYPED_MODEL.name).exists():
        run(*download, "--no-deps", *TYPED_WHEEL)


def compile_kernels(target: Target, folder: Path, *, typed: bool) -> None:
    """Add the kernels to the wheelhouse `folder`. Of those that it holds, only changed ones are compiled."""
    target.unpack(folder)
    if typed:  # exported here, to spare the device that too
        with waiting("exporting the model for typed commands"):
            target.duomic("models", "get", "typed", "--from", folder)
        shutil.copy(target.models / kernels.TYPED_MODEL, folder)
        for wheel in folder.glob("moonshine_voice-*.whl"):
            wheel.unlink()
    archive = folder / kernels.archive_name(target.python, target.machine)
    if archive.exists():
        kernels.unpack(archive, target.kernels)
    with waiting(f"compiling the kernels for Python {target.python}, which is slow under emulation"):
        target.duomic("run", "--warm")
    kernels.pack(target.kernels, archive, typed=typed)
