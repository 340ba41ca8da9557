"""A recording before and after cleaning, as the page's player takes it."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from aiohttp import MultipartWriter

from duomic import RATE
from duomic.dsp.samples import mono
from duomic.dsp.spectrogram import FRAME, spectrogram
from duomic.errors import DuomicError
from duomic.storage import audio

MAX_FILE_S = 600
MAX_COLUMNS = 1000

Comparison = tuple[np.ndarray, np.ndarray, Sequence[str]]  # before (n, C), after (n,), notes


def of_file(path: Path, *, tv: bool) -> Comparison:
    """As `duomic clean` would. Messages name the file without its folder."""
    from duomic.tools.cleaning import Job, Options, clean  # loads numba

    folder = f"{path.parent}/"
    try:
        before, _ = audio.read(path, RATE, max_seconds=MAX_FILE_S)
        with tempfile.TemporaryDirectory(prefix="duomic-") as scratch:
            notes = clean(Options(tv=tv), Job(path, cleaned := Path(scratch, "cleaned.wav"))).notes
            after = audio.read_mono(cleaned)
    except DuomicError as error:
        raise DuomicError(str(error).replace(folder, "")) from error
    before = before if before.shape[1] <= 2 else mono(before)[:, None]
    return before, after, [note.replace(folder, "") for note in notes]


def as_form(before: np.ndarray, after: np.ndarray, notes: Sequence[str]) -> MultipartWriter:
    """The files `before`, `after` and `spectrogram`, and each `note`, for a browser's `formData()`."""
    length = min(len(before), len(after))
    both = np.column_stack([mono(before[:length]), after[:length]])
    columns = spectrogram(np.pad(both, ((0, -length % FRAME), (0, 0))))
    pooled = np.maximum.reduceat(columns, np.arange(0, len(columns), -(-len(columns) // MAX_COLUMNS)))
    form = MultipartWriter("form-data")
    for name, data in {"before": _wav(before), "after": _wav(after), "spectrogram": pooled.tobytes()}.items():
        form.append(io.BytesIO(data)).set_content_disposition("form-data", name=name, filename=name)
    for note in notes:
        form.append(note).set_content_disposition("form-data", name="note")
    return form


def _wav(sound: np.ndarray) -> bytes:
    soundfile.write(file := io.BytesIO(), sound.clip(-1, 1), RATE, "PCM_16", format="WAV")
    return file.getvalue()
