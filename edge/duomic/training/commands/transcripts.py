"""Recordings and what is said in them, for training a command model."""

import csv
import io
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from duomic.recognition.grammar import tokens
from duomic.storage import audio
from duomic.storage.files import read_text

UNKNOWN = ["unknown"]  # the text of a word that the model should reject


class Entry(NamedTuple):
    path: Path
    words: list[str]
    speaker: str  # or the file's name, if no speaker is known

    @property
    def held_out(self) -> bool:
        """True for a fixed eighth of all speakers and files."""
        return zlib.crc32(self.speaker.encode(errors="replace")) % 8 == 0


def entries(paths: Iterable[Path]) -> list[Entry]:
    """The text is from a `.txt` beside the file, an `index.tsv` above it or, last, its folder's name."""
    index = cache(_index)
    found = []
    for path in audio.find(paths):
        full, beside = path.resolve(), path.with_suffix(".txt")
        row = next((index(folder)[full] for folder in full.parents if full in index(folder)), {})
        text = read_text(beside) if beside.exists() else row.get("text", full.parent.name)
        speaker = row.get("speaker") or "unknown"
        found.append(Entry(path, tokens(text or ""), path.stem if speaker == "unknown" else speaker))
    return found


def _index(folder: Path) -> dict[Path, dict[str, str]]:
    if not (folder / "index.tsv").is_file():
        return {}
    text = io.StringIO(read_text(folder / "index.tsv", most=1 << 28))
    rows = csv.DictReader(text, delimiter="\t", quoting=csv.QUOTE_NONE)
    return {folder / (row.get("path") or ""): row for row in rows}
