"""A release: a copy of the source, its Python environment and its compiled kernels, in one folder."""

import hashlib
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from duomic import __version__
from duomic.storage.files import replacing
from installer import SOURCE, memory
from installer.changes import Changes, put
from installer.paths import RELEASES
from installer.progress import waiting
from installer.system import run

PARTS = ["pyproject.toml", "README.md", "LICENSE", "edge", "models", "firmware_config", "deploy"]
REQUIREMENTS = SOURCE / "deploy/requirements.txt"
SITE = Path("lib/python{}.{}/site-packages".format(*sys.version_info))
SCRATCH = "/var/tmp"  # /tmp is in memory, of which a Zero 2 W has too little
# The build gets less CPU than the running services, and the OOM killer takes it first.
LOW_PRIORITY = ["nice", "choom", "-n", "1000", "--"]


class Tree:
    """The files under `parts` of `root`, without hidden files and build artifacts."""

    def __init__(self, root: Path, parts: list[str]):
        self.root = root
        found = (path for part in parts for path in (root / part, *(root / part).rglob("*")))
        names = (path.relative_to(root) for path in found if path.is_file())
        self.names = sorted(name for name in names if not any(map(_is_build_artifact, name.parts)))

    def digest(self, salt: str = "") -> str:
        digest = hashlib.sha256(salt.encode())
        for name in self.names:
            digest.update(bytes(name) + hashlib.sha256((self.root / name).read_bytes()).digest())
        return digest.hexdigest()[:10]

    def copy(self, folder: Path) -> None:
        for name in self.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data := (self.root / name).read_bytes())
            (folder / name).chmod(0o755 if data.startswith(b"#!") else 0o644)

    def pack(self, folder: Path) -> Path:
        """An archive that is named after its contents, and so is made only once."""
        archive = folder / f"{self.digest()}.tar.gz"
        if not archive.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(archive) as scratch, tarfile.open(scratch, "w:gz", dereference=True) as tar:
                for name in self.names:
                    tar.add(self.root / name, name)
        return archive


def _is_build_artifact(name: str) -> bool:
    return name.startswith(".") or name.endswith(("__pycache__", ".egg-info"))


def source() -> Tree:
    return Tree(SOURCE, PARTS)


def is_built(folder: Path) -> bool:
    return (folder / "complete").exists()


def build(changes: Changes, wheelhouse: Path | None, keep: list[str]) -> Path:
    """Build this source beside the running release, unless it is there already."""
    tree = source()
    release = RELEASES / f"{__version__}-{tree.digest(salt=str(SITE))}"
    if is_built(release) or not changes.step(f"build release {release.name}"):
        return release
    memory.make_room(memory.PACKAGES_MB)
    with waiting("installing Python packages"):
        prune(RELEASES, *keep)
        tree.copy(release / "source")
        with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
            tree.copy(Path(scratch))  # setuptools writes where it builds
            # Most of SciPy is never imported: loading the kernels byte-compiles the modules that are.
            make_environment(release, wheelhouse, "--no-compile", "-r", REQUIREMENTS, scratch)
        ours = [release / "source/deploy", release / SITE / "duomic", release / SITE / "tomlkit"]
        run(release / "bin/python", "-m", "compileall", "-q", *ours)
        finish(release)
    return release


def make_environment(folder: Path, wheelhouse: Path | None, *arguments: object) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-cache-dir"]
    offline = ["--no-index", "--find-links", wheelhouse] if wheelhouse else []
    run(*LOW_PRIORITY, *pip, "--quiet", "--prefer-binary", *offline, *arguments, env={"TMPDIR": SCRATCH})


def finish(folder: Path) -> None:
    os.sync()
    put(folder / "complete", b"")


def launcher(release: Path) -> Path:
    return release / "source/deploy/duomic"


def prune(parent: Path, *keep: str) -> None:
    for folder in parent.glob("*"):
        if folder.name not in keep:
            (folder / "complete").unlink(missing_ok=True)
            shutil.rmtree(folder)
