"""Enrolled phrases as stored. They keep the recordings' ratemaps, so any later network can use them."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.recognition.model import ANALYSIS, CHANNELS
from duomic.separation.mixtures.directory import user_directory
from duomic.storage import modelfile
from duomic.storage.modelfile import ModelFile

FOLDER = "enrolled"
FRAMES = (10, 500)  # in a take

Phrases = dict[str, list[np.ndarray]]  # words -> the ratemap of each take


def folder(beside: Path | None = None) -> Path:
    """Where phrases for one commands or grammar file are kept, or those for all."""
    return (beside.parent if beside else user_directory()) / FOLDER


def check_count(takes: int) -> None:
    if not 3 <= takes <= 20:
        raise DuomicError(f"give 3 to 20 recordings, not {takes}; five is a good number")


def path_for(words: str, into: Path) -> Path:
    readable = re.sub(r"\W+", "-", words)[:40]
    return into / f"{readable}-{hashlib.sha256(words.encode()).hexdigest()[:8]}.npz"


def save(path: Path, words: str, takes: Sequence[np.ndarray]) -> None:
    logs = [np.log10(take / take.max() + 1e-8) for take in takes]
    arrays = {"log_power": np.concatenate(logs), "frames": np.array([len(take) for take in takes])}
    modelfile.save(path, ModelFile("phrase", {**ANALYSIS, "words": words}, "", arrays))


def load(folders: Iterable[Path]) -> Phrases:
    """Where two folders hold the same words, the later one counts."""
    phrases = {}
    for path in (path for each in folders for path in sorted(each.glob("[!.]*.npz"))):
        file = modelfile.load(path, "phrase")
        file.require(**ANALYSIS)
        frames, words = file.array("frames", (None,)).astype(int), file.settings.get("words")
        if not isinstance(words, str) or not FRAMES[0] <= frames.min() <= frames.max() <= FRAMES[1]:
            raise DuomicError(f"{path} is damaged: enroll the phrase again")
        power = 10 ** file.array("log_power", (frames.sum(), CHANNELS)).astype(np.float32).clip(-8, 0)
        phrases[words] = np.split(power, np.cumsum(frames)[:-1])
    return phrases
