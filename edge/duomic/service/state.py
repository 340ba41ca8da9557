"""What survives a restart: the mute, and a strength chosen while running."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from duomic.storage.files import replacing

FORMAT = 1
MUTERS = ("button", "mqtt")


@dataclass(frozen=True)
class SavedControls:
    muted_by: str | None  # one of MUTERS
    strength: float
    configured_strength: float  # a later change to the settings file outranks `strength`


class Store:
    """Writes only when the state changes, and errs towards mute."""

    def __init__(self, folder: Path, strength: float) -> None:
        self.problems: dict[str, str] = {}
        self._path = folder / "state.json"
        self.saved = self._load(SavedControls(None, strength, strength))
        self._behind = False

    def save(self, state: SavedControls) -> None:
        """May wait on the disk. After a failure, each call tries again."""
        if state == self.saved and not self._behind:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as scratch:
                scratch.write_text(json.dumps({"format": FORMAT, **asdict(state)}))
            self._mark(None)
            self.problems, self.saved, self._behind = {}, state, False
        except (OSError, ValueError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            fix = "free some space or make it writable, or mute and strength may not survive a restart"
            self.problems, self._behind = {"disk": f"cannot write {self._path} ({cause}): {fix}"}, True
            with suppress(OSError):
                self._mark(state.muted_by)

    def _marker(self, muter: str) -> Path:
        return self._path.with_name(f"muted-by-{muter}")

    def _mark(self, muted_by: str | None) -> None:
        """An empty file still fits on a full disk."""
        for muter in MUTERS:
            if muter == muted_by:
                self._marker(muter).touch()
            else:
                self._marker(muter).unlink(missing_ok=True)

    def _load(self, fresh: SavedControls) -> SavedControls:
        state = fresh
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                stored = json.loads(self._path.read_bytes())
                if stored["muted_by"] not in (None, *MUTERS) or not 0 <= stored["strength"] <= 1:
                    raise ValueError
                kept = stored["configured_strength"] == fresh.strength
                state = replace(
                    fresh,
                    muted_by=stored["muted_by"],
                    strength=stored["strength"] if kept else fresh.strength,
                )
            marked = [muter for muter in MUTERS if self._marker(muter).exists()]
        except (KeyError, OSError, TypeError, ValueError):
            self.problems = {"state": f"cannot read {self._path}, so the device started muted: unmute it"}
            marked = ["mqtt"]  # which either the button or MQTT can undo
        return replace(state, muted_by=marked[0]) if marked else state
