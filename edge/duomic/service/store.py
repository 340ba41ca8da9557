"""What survives a restart: the mute, and a strength and a gain chosen while running."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from duomic.storage.files import replacing

FORMAT = 1
# Who can mute, and the Unix time that marks it as the folder's mtime when no file can be made.
MUTERS = {"button": 1_000_000_000, "mqtt": 1_000_000_002}
RETRY_S = 1.0
MIN_INTERVAL_S = 0.1  # between two writes, to spare the SD card


@dataclass(frozen=True)
class SavedControls:
    muted_by: str | None  # one of MUTERS
    strength: float
    configured_strength: float  # a later change to the settings file outranks `strength`
    gain_db: float | None = None
    configured_gain_db: float | None = None  # likewise


class Store:
    """Writes only when the controls change, and errs towards mute."""

    def __init__(self, folder: Path, strength: float, gain_db: float | None = None) -> None:
        self.problems: dict[str, str] = {}
        self._folder, self._path = folder, folder / "state.json"
        self.saved = self._load(SavedControls(None, strength, strength, gain_db, gain_db))

    def reserve(self) -> None:
        """Make the file while there is room, so that it can be overwritten when there is none."""
        with suppress(OSError, ValueError):
            if not self._path.exists():
                self._replace(self.saved)

    def save(self, controls: SavedControls) -> None:
        """May wait on the disk. After a failure, each call tries again."""
        if controls == self.saved and "disk" not in self.problems:
            return
        try:
            self._replace(controls)
            self._mark(None)
            self.problems = {}
        except (OSError, ValueError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            fix = "free some space or make it writable, or mute and strength may not survive a restart"
            if controls != self.saved:
                with suppress(OSError):
                    self._overwrite(controls)
            with suppress(OSError):
                self._mark(controls.muted_by)
            self.problems = {"disk": f"cannot write {self._path} ({cause}): {fix}"}
        self.saved = controls

    def _replace(self, controls: SavedControls) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path) as scratch:
            scratch.write_bytes(_encode(controls))

    def _overwrite(self, controls: SavedControls) -> None:
        """In place, which needs no free block or inode. It is one sector, and a torn one starts muted."""
        with self._path.open("r+b", buffering=0) as file:
            file.write(_encode(controls).ljust(self._path.stat().st_size))
            os.fsync(file.fileno())

    def _marker(self, muter: str) -> Path:
        return self._folder / f"muted-by-{muter}"

    def _mark(self, muted_by: str | None) -> None:
        """For when state.json could never be made. An empty file needs no block, and an mtime no inode."""
        for muter in MUTERS.keys() - {muted_by}:
            self._marker(muter).unlink(missing_ok=True)
        if muted_by:
            try:
                self._marker(muted_by).touch()
            except OSError:
                os.utime(self._folder, (MUTERS[muted_by],) * 2)
        elif self._marked():
            os.utime(self._folder)

    def _marked(self) -> str | None:
        mtime = self._folder.stat().st_mtime if self._folder.is_dir() else None
        return next(
            (muter for muter in MUTERS if mtime == MUTERS[muter] or self._marker(muter).exists()), None
        )

    def _load(self, fresh: SavedControls) -> SavedControls:
        loaded = fresh
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                stored = json.loads(self._path.read_bytes())
                if stored["muted_by"] not in (None, *MUTERS) or not 0 <= stored["strength"] <= 1:
                    raise ValueError
                loaded = replace(loaded, muted_by=stored["muted_by"])
                if stored["configured_strength"] == fresh.strength:
                    loaded = replace(loaded, strength=stored["strength"])
                if stored.get("gain_db") is not None and stored["configured_gain_db"] == fresh.gain_db:
                    loaded = replace(loaded, gain_db=min(60.0, max(0.0, stored["gain_db"])))
            return replace(loaded, muted_by=self._marked() or loaded.muted_by)
        except (KeyError, OSError, RecursionError, TypeError, ValueError):
            self.problems = {"state": f"cannot read {self._path}, so the device started muted: unmute it"}
            return replace(fresh, muted_by="mqtt")  # which either the button or MQTT can undo


class Saver:
    """Saves on a thread of its own, which calls `on_written` after each attempt."""

    def __init__(self, store: Store, on_written: Callable[[], None]) -> None:
        self.written = self._wanted = store.saved
        self._store, self._on_written = store, on_written
        self._changed, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="save", daemon=True)
        self._thread.start()

    def submit(self, controls: SavedControls) -> None:
        """Never blocks."""
        if controls != self._wanted:
            self._wanted = controls
            self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._thread.join()
        self._store.save(self._wanted)

    def _run(self) -> None:
        self._store.reserve()
        while not self._closed:
            self._changed.wait(RETRY_S if "disk" in self._store.problems else None)
            self._changed.clear()
            self._store.save(wanted := self._wanted)
            self.written = wanted
            self._on_written()
            time.sleep(0 if self._closed else MIN_INTERVAL_S)


def _encode(controls: SavedControls) -> bytes:
    return json.dumps({"format": FORMAT, **asdict(controls)}).encode()
