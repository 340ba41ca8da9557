"""Changes to files that can be previewed, and undone even after a power cut."""

import json
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from duomic.storage.files import replacing
from installer.progress import waiting


class Changes:
    """Before a path first changes, what it held is saved in `journal`, where it stays until `commit`."""

    def __init__(self, journal: Path, *, preview: bool = False, on_first: Callable[[], None] = lambda: None):
        self.journal = journal
        self.preview = preview
        self.on_first = on_first
        self.done: list[str] = []
        self.paths: list[Path] = []

    def step(self, description: str) -> bool:
        """Report a change. True if the caller should now make it."""
        self.done.append(description)
        print(f"{'would ' * self.preview}{description}", flush=True)
        return not self.preview

    def write(self, path: Path, data: bytes, mode: int | None = 0o644, owner: str | None = None) -> None:
        """`owner` is user:group. FAT has no modes, so files there take `mode=None`."""
        same = path.is_file() and not path.is_symlink() and path.read_bytes() == data
        if same and mode in (None, stat.S_IMODE(path.stat().st_mode)) and owner in (None, _owner(path)):
            return
        if self._begin("write", path):
            put(path, data, mode, owner)

    def link(self, path: Path, target: Path) -> None:
        if not (path.is_symlink() and path.readlink() == target) and self._begin("link", path):
            _link(path, target)

    def remove(self, path: Path) -> None:
        if os.path.lexists(path) and self._begin("remove", path):
            path.unlink()

    def commit(self) -> None:
        if not self.preview and self.journal.exists():
            _discard(self.journal)

    def _begin(self, verb: str, path: Path) -> bool:
        first = not self.paths
        self.paths.append(path)
        if not self.step(f"{verb} {path}"):
            return False
        if first:
            self.journal.mkdir(mode=0o700, parents=True)
            self.on_first()
        saved = self.journal / f"{len(self.paths):06}.json"
        entry: dict[str, object] = {"version": 1, "path": str(path)}
        if path.is_symlink():
            entry["link"] = str(path.readlink())
        elif path.exists():
            put(saved.with_suffix(".data"), path.read_bytes(), 0o600)
            entry |= {"mode": stat.S_IMODE(path.stat().st_mode), "owner": _owner(path)}
        put(saved, json.dumps(entry).encode(), 0o600)
        return True


def undo(journal: Path) -> list[Path]:
    """Put back what `journal` holds, and return those paths. Safe to interrupt and repeat."""
    if not journal.exists():
        return []
    restored = []
    for saved in sorted(journal.glob("[0-9]*.json"), reverse=True):
        entry = json.loads(saved.read_bytes())
        path = Path(entry["path"])
        if "link" in entry:
            _link(path, Path(entry["link"]))
        elif "mode" in entry:
            put(path, saved.with_suffix(".data").read_bytes(), entry["mode"], entry["owner"])
        else:
            path.unlink(missing_ok=True)
        restored.append(path)
    _discard(journal)
    return restored


def put(path: Path, data: bytes, mode: int | None = 0o644, owner: str | None = None) -> None:
    """Write atomically, with the permissions in place before any secret is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():  # never write through a link: the service may have made it
        path.unlink()
    mask = os.umask(0o077)
    try:
        with replacing(path) as scratch:
            if owner and owner != _owner(scratch):
                shutil.chown(scratch, *owner.split(":"))
            if mode is not None:
                scratch.chmod(mode)
            scratch.write_bytes(data)
    finally:
        os.umask(mask)


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.new")
    scratch.unlink(missing_ok=True)
    scratch.symlink_to(target)
    scratch.replace(path)


@waiting("writing to the card")
def _discard(journal: Path) -> None:
    """Once the changes are on disk, and atomically: a partial journal would undo only part of an upgrade."""
    os.sync()
    spent = journal.with_suffix(".spent")
    shutil.rmtree(spent, ignore_errors=True)
    journal.rename(spent)
    shutil.rmtree(spent)
    os.sync()


def _owner(path: Path) -> str:
    try:
        return f"{path.owner()}:{path.group()}"
    except KeyError:  # ids with no name
        return ""
