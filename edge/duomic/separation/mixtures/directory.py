"""The shipped source models and the user's own, and choosing among them (Attias, section 6)."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from duomic.dsp import stft
from duomic.errors import DuomicError
from duomic.separation.mixtures import mixture, temporal_features
from duomic.separation.mixtures.mixture import Mixture
from duomic.storage import modelfile

KINDS = ("speech", "music", "noise")  # the shipped source models
SYSTEM = Path("/var/lib/duomic/models")
MARGIN_NATS = 0.12  # per bin, by which a user's model must fit better than every shipped one


def user_directory() -> Path:
    """Where the user's models are: $DUOMIC_MODELS, the installed service's folder, or the user's own."""
    if chosen := os.environ.get("DUOMIC_MODELS"):
        return Path(chosen)
    if os.access(SYSTEM, os.R_OK):
        return SYSTEM
    return Path(os.environ.get("XDG_DATA_HOME") or Path("~/.local/share").expanduser(), "duomic", "models")


def user_models(directory: Path | None = None) -> list[Path]:
    return sorted((directory or user_directory()).glob("[!.]*.npz"))


def signature(directory: Path | None = None) -> tuple[tuple[Path, int, int], ...]:
    """A cheap value that changes whenever a model is added, replaced or removed."""
    found = []
    for path in user_models(directory):
        try:
            status = path.stat()
        except OSError:  # removed since it was listed
            continue
        found.append((path, status.st_mtime_ns, status.st_ino))
    return tuple(found)


def locate(name: str | Path, directory: Path | None = None) -> Path:
    """The file of a model that is given by its name or its path."""
    named = {path.stem: path for path in [*user_models(directory), *modelfile.SHIPPED.glob("*.npz")]}
    if str(name) in named:
        return named[str(name)]
    if Path(name).suffix or Path(name).exists():
        return Path(name)
    raise DuomicError(f"there is no model named '{name}': `duomic models` lists them")


@dataclass(frozen=True)
class Choice:
    name: str
    model: Mixture
    kind: str  # the shipped model that its modulation features fit best
    speech: float  # 0 if every window is classed as speech, down to -4 if none is


@dataclass(frozen=True)
class Library:
    """The source models to choose from."""

    shipped: dict[str, Mixture]
    user: dict[str, Mixture] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)  # of `user`
    problems: list[str] = field(default_factory=list)  # why a user's model was left out
    only_user: bool = False

    def kind_scores(self, features: np.ndarray) -> np.ndarray:
        """(KINDS, windows): each kind's log-likelihood of the features, less the best kind's."""
        return temporal_features.relative_scores(
            [model.density for model in self.shipped.values() if model.density], features
        )

    def user_scores(self, power: np.ndarray) -> np.ndarray:
        """(user, M): how much better than any shipped model each of the user's explains each frame."""
        shipped = np.max([model.fit(power) for model in self.shipped.values()], axis=0)
        return np.array([model.fit(power) - shipped for model in self.user.values()])

    def choose(self, power: np.ndarray, activity: np.ndarray | None = None, speech_nats: float = 0) -> Choice:
        """The model for a source of (M, K) power. Frames count by their (M,) `activity`, or their power.

        `speech_nats` is any other evidence that it is speech.

        A user's model was learnt in this room, so its spectra can be trusted. The shipped ones were not,
        and are told apart by their features.
        """
        power = power[:: stft.OVERLAP]
        power = power + np.float32(1e-6 * power.mean() + 1e-20)
        log_spectra, loudness = temporal_features.log_spectrum(power), power.mean(axis=1)
        weights = loudness if activity is None else activity[:: stft.OVERLAP] + 1e-9
        scores = np.zeros(len(KINDS))
        if windows := temporal_features.windows(log_spectra):
            features = temporal_features.extract(np.stack([log_spectra[window] for window in windows]))
            scores = np.average(
                self.kind_scores(features),
                axis=1,
                weights=[weights[each].sum(dtype=float) ** 2 for each in windows],
            )
        scores[0] += speech_nats
        name = kind = KINDS[scores.argmax()]
        model = self.shipped[kind]
        if self.user:
            fits = np.average(self.user_scores(power), axis=1, weights=loudness)
            if self.only_user or fits.max() > MARGIN_NATS:
                name, model = list(self.user.items())[fits.argmax()]
        return Choice(name, model, kind, min(float(scores[0]), 0))


def library(directory: Path | None = None, only: Iterable[str | Path] = ()) -> Library:
    """The shipped models and the directory's, or `only` those named."""
    if paths := {path.stem: path for path in (locate(name, directory) for name in only)}:
        return Library(
            _shipped(), {name: Mixture.load(path) for name, path in paths.items()}, paths, only_user=True
        )
    return _library(signature(directory))


@lru_cache(maxsize=1)
def _shipped() -> dict[str, Mixture]:
    return {kind: Mixture.load(modelfile.SHIPPED / f"{kind}.npz") for kind in KINDS}


@lru_cache(maxsize=1)
def _library(files: tuple[tuple[Path, int, int], ...]) -> Library:
    found = Library(_shipped())
    for path, *_ in files:
        try:
            if modelfile.load(path).kind not in mixture.KINDS:
                continue
            if path.stem in (*KINDS, "quiet"):
                raise DuomicError(f"model {path} has a name that duomic uses itself: rename it")
            found.user[path.stem], found.paths[path.stem] = Mixture.load(path), path
        except DuomicError as error:
            found.problems.append(str(error))
    return found
