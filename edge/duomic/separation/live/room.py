"""The room memory and its file: the known places of background sound, and the echo path."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.separation.layout import BINS, FRAME
from duomic.separation.live.buffers import SLOTS
from duomic.separation.live.spatial_signature import normalised
from duomic.storage import modelfile
from duomic.storage.modelfile import ModelFile

MAX_PLACES = SLOTS - 2  # two slots follow sounds whose place is not known
_ECHO = "echo."  # prefix of the echo canceller's arrays


@dataclass(eq=False)
class Place:
    name: str
    signature: np.ndarray  # (4, BINS), at unit trace
    speaks: bool  # it plays speech, as a TV or a radio does
    named: bool = False  # by the user


@dataclass
class Room:
    places: list[Place] = field(default_factory=list)  # the one heard last comes last
    echo_path: dict[str, np.ndarray] = field(default_factory=dict)
    revision: int = 0  # counts the changes that are worth saving at once
    problem: str | None = None  # why its file could not be read

    @classmethod
    def load(cls, path: Path) -> "Room":
        """A missing or damaged file gives an empty room."""
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return cls()
        try:
            return cls._decode(modelfile.load(path, "room"))
        except (DuomicError, KeyError, TypeError, ValueError):
            return cls(
                problem=f"{path} is not a room file that this duomic can read, so the room is learnt anew"
            )

    @classmethod
    def _decode(cls, stored: ModelFile) -> "Room":
        stored.require(frame=FRAME)
        places = []
        for number, facts in enumerate(stored.settings["places"][-MAX_PLACES:]):
            balance, re, im = stored.array(f"place.{number}", (3, BINS))
            signature = np.array([0.5 + balance, 0.5 - balance, re, im], np.float32)
            if (balance**2 + re**2 + im**2).max() > 0.2501:
                raise ValueError("not positive semidefinite")
            places.append(Place(str(facts["name"]), signature, bool(facts["speaks"]), bool(facts["named"])))
        echo = {name.removeprefix(_ECHO): a for name, a in stored.arrays.items() if name.startswith(_ECHO)}
        return cls(places, echo)

    def save(self, path: Path) -> None:
        """Write atomically. Any other kind of file at `path` is kept, as NAME.unreadable."""
        arrays = {_ECHO + name: values for name, values in self.echo_path.items()}
        for number, place in enumerate(self.places):
            alpha, gamma, re, im = normalised(place.signature)
            arrays[f"place.{number}"] = np.array([(alpha - gamma) / 2, re, im])
        facts = [{"name": place.name, "speaks": place.speaks, "named": place.named} for place in self.places]
        if path.is_file() and Room.load(path).problem:
            path.replace(path.with_name(f"{path.name}.unreadable"))
        modelfile.save(path, ModelFile("room", {"frame": FRAME, "places": facts}, "", arrays))

    def add(self, place: Place) -> None:
        """It replaces a place of the same name. When full, the unnamed one heard longest ago makes way."""
        self.places = [other for other in self.places if other.name != place.name]
        if len(self.places) == MAX_PLACES:
            self.places.remove(min(self.places, key=lambda other: other.named))
        self.places.append(place)
        self.revision += 1

    def remove(self, place: Place) -> None:
        self.places.remove(place)
        self.revision += 1

    def clear(self) -> None:
        self.places, self.echo_path, self.revision = [], {}, self.revision + 1

    def free_name(self, stem: str) -> str:
        taken = {place.name for place in self.places}
        return next(name for name in (stem, *(f"{stem} {n}" for n in range(2, 99))) if name not in taken)


def taught_path(name: str, models: Path) -> Path:
    """Where `duomic learn` keeps the place that it was taught, as a room of one place."""
    return models / "places" / f"{name}.npz"


def taught_places(models: Path) -> list[Place]:
    paths = sorted(taught_path("", models).parent.glob("[!.]*.npz"))
    return [place for path in paths for place in Room.load(path).places][:MAX_PLACES]
