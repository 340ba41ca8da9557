"""A release's compiled kernels: taken from a wheelhouse that carries them, or compiled on the device.

Each kernel's file names the source and processor that it is for, so a stale one only costs a compilation.
"""

import platform
import sys
import zipfile
import zlib
from pathlib import Path

from duomic.errors import DuomicError
from duomic.storage.files import replacing
from installer import SOURCE, memory, release
from installer.changes import Changes, put
from installer.paths import MODELS
from installer.progress import waiting
from installer.system import run

TYPED_MODEL = Path("typed/moonshine-tiny.npz")  # in a models folder
STAMP = "stamp"  # a file that says which kernels its folder holds. deploy/duomic reads it too


def archive_name(python: str, machine: str) -> str:
    pins = release.Tree(SOURCE, ["deploy/requirements.txt"]).digest()
    return f"kernels-{python}-{machine}-{pins}.zip"


def _stamp(typed: bool) -> bytes:
    """With the typed model's kernels, it begins as it does without."""
    return f"{release.Tree(SOURCE, ['edge']).digest()}{' typed' * typed}".encode()


def pack(folder: Path, archive: Path, *, typed: bool) -> None:
    put(folder / STAMP, _stamp(typed))
    with replacing(archive) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as packed:
        for path in folder.rglob("*"):
            packed.write(path, path.relative_to(folder))


def unpack(archive: Path, folder: Path) -> bytes:
    """Returns the archive's stamp."""
    try:
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(folder, [name for name in packed.namelist() if name != STAMP])
            return packed.read(STAMP)
    except (KeyError, zipfile.BadZipFile, zlib.error):
        raise DuomicError(f"{archive} is damaged: delete it, or copy it again") from None


def get_typed_model(changes: Changes, built: Path, wheelhouse: Path | None) -> None:
    """It outlasts the release, as the user's own models do."""
    if (MODELS / TYPED_MODEL).exists() or not changes.step("get the model for typed commands"):
        return
    exported = wheelhouse and (wheelhouse / TYPED_MODEL.name).exists()
    memory.make_room(memory.LOADING_MB if exported else memory.EXPORTING_MB)
    with waiting("getting the model"):
        _duomic(built, "models", "get", "typed", *(["--from", wheelhouse] if wheelhouse else []))


def provide(changes: Changes, built: Path, wheelhouse: Path | None) -> bool:
    """Give the release every kernel that the daemon can use. False if it has them already."""
    folder, wanted = built / "kernels", _stamp((MODELS / TYPED_MODEL).exists())
    if (folder / STAMP).exists() and (folder / STAMP).read_bytes().startswith(wanted):
        return False
    if not changes.step("prepare the kernels"):
        return True
    archive = wheelhouse and wheelhouse / archive_name("{}.{}".format(*sys.version_info), platform.machine())
    carried = archive and archive.exists() and unpack(archive, folder).startswith(wanted)
    memory.make_room(memory.LOADING_MB if carried else memory.COMPILING_MB)
    with waiting("loading the wheelhouse's kernels" if carried else "compiling, for some minutes on a Pi"):
        _duomic(built, "run", "--warm")
        put(folder / STAMP, wanted)
    return True


def _duomic(built: Path, *arguments: object) -> None:
    folders = {"DUOMIC_KERNELS": str(built / "kernels"), "DUOMIC_MODELS": str(MODELS)}
    run(*release.LOW_PRIORITY, release.launcher(built), *arguments, env=folders, lines=1)
