"""The room memory in the daemon: its file, the places that `duomic learn` teaches, and the `room` control."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from duomic.errors import DuomicError
from duomic.outputs.base import PROBLEM_SHOWN_S, Output
from duomic.pipeline import Pipeline
from duomic.separation.live.room import Room, taught_path
from duomic.separation.mixtures import directory
from duomic.service.controls import Controls

POLL_S = 2.5
MIN_INTERVAL_S = 30.0  # between two writes, to spare the SD card
REFRESH_S = 3600.0  # signatures and the echo path adapt with no change of revision


class RoomKeeper(Output):
    """`pipeline` has been warmed up, and its cleaner has read `path`."""

    name = "room"

    def __init__(self, path: Path, pipeline: Pipeline, controls: Controls) -> None:
        self._path, self._pipeline, self._lock = path, pipeline, controls.lock
        room, now = pipeline.cleaner.room, time.monotonic()
        self._load_problem, self._shown_until = room.problem, now + PROBLEM_SHOWN_S
        self._save_problem: str | None = None
        self._taught_problem: str | None = None
        if pipeline.echo and room.echo_path:
            with suppress(DuomicError):  # it is learnt again
                pipeline.echo.restore_path(room.echo_path)
        self._saved = room.revision, bool(room.echo_path)
        self._poll_at, self._save_after, self._refresh_at = now + POLL_S, -math.inf, now + REFRESH_S
        self._taught = self._taught_before_save() if not room.problem else set()
        self._add_taught_places()
        controls.add_command("room", self._command)

    @property
    def problems(self) -> dict[str, str]:
        recent = self._load_problem if time.monotonic() < self._shown_until else None
        problem = self._save_problem or self._taught_problem or recent
        return {self.name: problem} if problem else {}

    def upkeep(self) -> None:
        if (now := time.monotonic()) < self._poll_at:
            return
        self._poll_at = now + POLL_S
        self._add_taught_places()
        if now >= self._save_after:
            room = self._snapshot()
            if (room.revision, bool(room.echo_path)) != self._saved or now >= self._refresh_at:
                self._save_after, self._refresh_at = now + MIN_INTERVAL_S, now + REFRESH_S
                self._save(room)

    def close(self) -> None:
        self._add_taught_places()
        self._save(self._snapshot())

    def _command(self, text: str) -> None:
        cleaner = self._pipeline.cleaner
        if text == "forget":
            cleaner.forget_room()
        elif text != "tv":
            raise DuomicError("send tv or forget")
        elif self._pipeline.muted:
            raise DuomicError("the device is muted, so it cannot hear the TV: unmute it first")
        elif not cleaner.remember_tv():
            raise DuomicError(
                "nothing is sounding: let the TV talk for 5 s while nobody else does, and try again"
            )

    def _snapshot(self) -> Room:
        """A copy that the audio thread does not change."""
        with self._lock:
            room, echo = self._pipeline.cleaner.room, self._pipeline.echo
            echo_path = (echo.export_path() if echo else None) or room.echo_path
            return replace(room, places=[replace(place) for place in room.places], echo_path=echo_path)

    def _save(self, room: Room) -> None:
        try:
            if room.places or room.echo_path or self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                room.save(self._path)
        except (DuomicError, OSError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            fix = "free some space or make it writable, or the room is learnt anew after a restart"
            self._save_problem = f"cannot write {self._path} ({cause}): {fix}"
            self._refresh_at = self._save_after
        else:
            self._saved, self._save_problem = (room.revision, bool(room.echo_path)), None

    def _taught_before_save(self) -> set[tuple[Path, int, int]]:
        """The room file already holds these, adapted, or the user has had them forgotten."""
        try:
            saved_ns = self._path.stat().st_mtime_ns
        except OSError:
            return set()
        return {entry for entry in _taught_files() if entry[1] < saved_ns}

    def _add_taught_places(self) -> None:
        problem = None
        for entry in sorted(set(_taught_files()) - self._taught):
            if (taught := Room.load(entry[0])).problem:
                problem = f"{entry[0]} is not a place that this duomic can read: delete it, or learn it again"
                continue
            self._taught.add(entry)
            with self._lock:
                for place in taught.places:
                    self._pipeline.cleaner.add_place(place)
        self._taught_problem = problem


def _taught_files() -> tuple[tuple[Path, int, int], ...]:
    """The path, mtime in ns and inode of each."""
    return directory.signature(taught_path("", directory.user_directory()).parent)
