"""A device's Python and packages, run on the workstation: under QEMU if the processors differ."""

import platform
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from installer import release
from installer.progress import waiting
from installer.system import require_tools, run


class System(NamedTuple):
    suite: str
    glibc: int  # 2.x


SYSTEMS = {"3.11": System("bookworm", 36), "3.13": System("trixie", 41)}  # by Python's version
ARCHITECTURES = {"aarch64": "arm64", "x86_64": "amd64"}
CPU = "cortex-a53"  # as in deploy/duomic
BUILT_ON_DEVICE = "pyalsaaudio"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def pins() -> list[str]:
    """Those that have wheels."""
    lines = release.REQUIREMENTS.read_text().splitlines()
    return [line for line in lines if not line.startswith(("#", BUILT_ON_DEVICE))]


class Target:
    """`folder` holds its Debian root, packages, models and compiled kernels."""

    def __init__(self, python: str, machine: str, folder: Path) -> None:
        self.python, self.machine = python, machine
        self.root, self.site = folder / "root", folder / "site"
        self.models, self.kernels = folder / "models", folder / "kernels"

    @property
    def pip_options(self) -> list[str]:
        minors = range(17, SYSTEMS[self.python].glibc + 1)
        tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in minors)]
        platforms = [f"--platform={tag}_{self.machine}" for tag in tags]
        return ["--only-binary=:all:", f"--python-version={self.python}", *platforms]

    @property
    def emulator(self) -> list[str]:
        return [f"qemu-{self.machine}", "-cpu", CPU if self.machine == "aarch64" else "max"]

    def require_tools(self) -> None:
        tools = {"mmdebstrap": "mmdebstrap", KEYRING: "debian-archive-keyring"}
        if self.machine != platform.machine():
            tools[self.emulator[0]] = "qemu-user"
        require_tools("compiling for a device", tools)

    @waiting("unpacking the device's Python and packages")
    def unpack(self, wheelhouse: Path) -> None:
        """Runs no package scripts, and needs no root. Repeating it replaces only duomic."""
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--upgrade"]
        pip += ["--no-index", "--find-links", wheelhouse, "--target", self.site]
        if not self.site.exists():
            options = ["--mode=chrootless", "--variant=extract", "--include=python3,libstdc++6"]
            options += [f"--arch={ARCHITECTURES[self.machine]}", f"--keyring={KEYRING}"]
            self.root.mkdir(parents=True)
            run("mmdebstrap", *options, SYSTEMS[self.python].suite, self.root)
            run(*pip, *self.pip_options, *pins())
        with tempfile.TemporaryDirectory() as scratch:
            release.source().copy(Path(scratch))  # setuptools writes where it builds
            run(*pip, scratch)

    def interpreter(self) -> list[object]:
        """The command for its Python, without the emulator."""
        libraries = sorted(self.root.glob(f"**/lib/{self.machine}-linux-gnu"))
        loader = next(path for folder in libraries for path in folder.glob("ld-linux*"))
        return [loader, "--library-path", ":".join(map(str, libraries)), self.root / "usr/bin/python3"]

    def environment(self) -> dict[str, str]:
        paths = {"PYTHONHOME": self.root / "usr", "PYTHONPATH": self.site}
        paths |= {"NUMBA_CACHE_DIR": self.kernels, "DUOMIC_MODELS": self.models}
        cpu = {"NUMBA_CPU_NAME": CPU, "NUMBA_CPU_FEATURES": ""} if self.machine == "aarch64" else {}
        return {name: str(path) for name, path in paths.items()} | cpu | {"PYTHONNOUSERSITE": "1"}

    def duomic(self, *arguments: object) -> None:
        emulator = self.emulator if self.machine != platform.machine() else []
        run(*emulator, *self.interpreter(), "-P", "-m", "duomic", *arguments, env=self.environment(), lines=1)
