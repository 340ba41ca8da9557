"""Reading and writing sound files. Samples are float32, shaped (frames, channels)."""

import mmap
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import soundfile

from duomic import RATE
from duomic.dsp.samples import RATES, finite, mono, resample, resampled
from duomic.errors import DuomicError
from duomic.storage import mp3
from duomic.storage.files import replacing

__all__ = ["DEMO", "PHRASES", "Recording", "find", "read", "read_mono", "resample", "write", "writing"]

DEMO = Path(__file__).parents[1] / "demo.flac"
PHRASES = Path(__file__).parents[1] / "phrases.ogg"  # dry synthetic speech, to check a learnt noise with
ANY = (1, 64)  # channels, least and most

# Suffix: container and coding written. Float keeps both very quiet sound and peaks above full scale.
_WRITTEN = {
    ".wav": ("WAV", "FLOAT"),
    ".flac": ("FLAC", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
_SUFFIXES = {*_WRITTEN, ".opus", ".oga", ".aif", ".aiff"}
_BLOCK = 1 << 15  # frames
_UNKNOWN_SIZE = 0x7FFF0000  # bytes: a recorder that writes to a pipe states at least this
_UNKNOWN_FRAMES = 1 << 62
_WAV_BYTES = (1 << 32) - (1 << 24)  # of sound, leaving room for a header and one more block
_TAGS = 1 << 26  # bytes, at most, that are not sound
_CUT = "is truncated: it ends before its sound does"
_JOINED = "is several files joined end to end: give each by itself, or join their sound with sox"


class _Forward(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, which makes MP3 click at every block."""

    def seekable(self) -> bool:
        return False


class Recording:
    """An open sound file, checked as it is read."""

    def __init__(self, path: Path, *, channels: tuple[int, int] = ANY) -> None:
        self.path = path = Path(path)
        with ExitStack() as stack:
            try:
                self._open(stack)
            except OSError as error:
                raise DuomicError(f"cannot read {path}: {error.strerror}") from error
            except (soundfile.SoundFileError, TypeError) as error:
                raise DuomicError(
                    f"{path} is not WAV, FLAC, Ogg or MP3 audio, or its header is damaged"
                ) from error
            self.rate: int = self._file.samplerate
            self.channels: int = self._file.channels
            self.frames: int | None = self._file.frames if self._file.frames < _UNKNOWN_FRAMES else None
            if fault := self._fault(*channels):
                raise DuomicError(f"{path} {fault}")
            self._parts = stack.pop_all()

    def _open(self, stack: ExitStack) -> None:
        if not stat.S_ISREG((status := self.path.stat()).st_mode):
            raise DuomicError(f"{self.path} is not a plain file")
        if not status.st_size:
            raise DuomicError(f"{self.path} is empty")
        at, self._size = mp3.start(self.path), status.st_size
        self._pipe = None if at is None else stack.enter_context(mp3.piped(self.path, at))
        source = os.dup(self._pipe.fileno()) if self._pipe else os.fsencode(self.path)
        self._file = stack.enter_context(_Forward(source))

    def _fault(self, least: int, most: int) -> str | None:
        """libsndfile reads part of a file as if it were the whole, and says so only in its log."""
        log = self._file.extra_info
        sizes = re.findall(r"(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)", log)
        if any(int(held) < int(stated) < _UNKNOWN_SIZE for stated, held in sizes):
            return _CUT
        if "lacks an end-of-stream" in log and "Junk after the last page" in log:
            return _CUT
        if self._file.format == "OGG":
            with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if data.find(b"OggS\0\2", 512) > 0:  # a later stream's first page
                    return _JOINED
        stated = re.search(r"^data : (\d+)", log, re.MULTILINE) if "WAV" in self._file.format else None
        if stated and self._size > max(_UNKNOWN_SIZE, int(stated[1]) + _TAGS):
            return "is longer than a WAV header can state: convert it with `sox --ignore-length IN OUT.flac`"
        if self.frames == 0:
            return "is empty: it holds no samples"
        if not least <= self.channels <= most:
            found = "is mono" if self.channels == 1 else f"has {self.channels} channels"
            return f"{found}; this needs {least if least == most else f'{least} to {most}'} channels"
        if not RATES[0] <= self.rate <= RATES[1]:
            return f"is sampled at {self.rate} Hz; this needs {RATES[0]} to {RATES[1]} Hz"
        return None

    def blocks(self, rate: int | None = None) -> Iterator[np.ndarray]:
        """The sound in pieces of a second or two, resampled to `rate`. A sample that is no number is 0."""
        return resampled(self._decoded(), self.rate, rate or self.rate, self.channels)

    def _decoded(self) -> Iterator[np.ndarray]:
        frames, shape = 0, (_BLOCK, self.channels)
        try:
            while len(block := self._file.read(out=(room := np.full(shape, np.nan, np.float32)))):
                frames += len(block)
                yield finite(block)
        except soundfile.SoundFileError as error:
            if self.frames or not self._pipe or self._pipe.read(1):
                cause = f"is truncated or damaged after {frames / self.rate:.1f} s"
                raise DuomicError(f"{self.path} {cause}") from error
            block = room[~np.isnan(room[:, 0])]  # a recorder that was stopped leaves half an MP3 frame
            frames += len(block)
            yield finite(block)
        if frames < (self.frames or 1):
            raise DuomicError(f"{self.path} is truncated: it ends after {frames / self.rate:.1f} s")
        if self._pipe and mp3.more_follows(self._pipe):
            raise DuomicError(f"{self.path} {_JOINED}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parts.close()


def read(
    path: Path, rate: int | None = None, *, channels: tuple[int, int] = ANY, max_seconds: float | None = None
) -> tuple[np.ndarray, int]:
    """The whole file, (n, C), and its rate, which is `rate` if that is given."""
    with Recording(path, channels=channels) as recording:
        rate, limit = rate or recording.rate, max_seconds or np.inf
        if (seconds := (recording.frames or 0) / recording.rate) > limit:
            raise DuomicError(f"{path} lasts {seconds:.0f} s; the limit is {limit:.0f} s")
        blocks, length = [], 0
        for block in recording.blocks(rate):
            blocks.append(block)
            if (length := length + len(block)) > limit * rate + 1:  # it did not state its length
                raise DuomicError(f"{path} lasts longer than the limit, which is {limit:.0f} s")
        return np.concatenate(blocks), rate


def read_mono(path: Path, rate: int = RATE, *, max_seconds: float | None = None) -> np.ndarray:
    """One channel of the file, (n,)."""
    return mono(read(path, rate, max_seconds=max_seconds)[0])


@contextmanager
def writing(
    path: Path, rate: int, channels: int, *, inputs: Iterable[Path] = (), subtype: str | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends samples. The file appears, whole, when the block succeeds."""
    path = Path(path)
    if path.suffix.lower() not in _WRITTEN:
        raise DuomicError(f"cannot tell the format of {path}: end its name with {', '.join(_WRITTEN)}")
    container, coding = _WRITTEN[path.suffix.lower()]
    with replacing(path, inputs=inputs) as scratch:
        create = partial(soundfile.SoundFile, os.fsencode(scratch), "w", rate, channels, subtype or coding)
        try:
            file = create(format=container)
        except soundfile.SoundFileError as error:
            raise DuomicError(f"{path} cannot hold {channels} channels at {rate} Hz: use .wav") from error

        most = _WAV_BYTES // (4 * channels)  # frames that surely fit

        def put(x: np.ndarray) -> None:
            nonlocal file
            try:
                for start in range(0, len(x), _BLOCK):  # the Vorbis encoder holds each write on the stack
                    file.write(x[start : start + _BLOCK])
                    if file.format == "WAV" and file.frames > most and scratch.stat().st_size > _WAV_BYTES:
                        file.close()  # its sizes would wrap around, so it starts again as RF64
                        with soundfile.SoundFile(os.fsencode(scratch)) as written:
                            scratch.unlink()
                            file = create(format="RF64")
                            for block in written.blocks(_BLOCK):
                                file.write(block)
            except (soundfile.SoundFileError, AssertionError) as error:  # soundfile asserts on a short write
                raise DuomicError(f"cannot write {path}: is the disk full?") from error

        try:
            yield put
        finally:
            file.close()


def write(
    path: Path, x: np.ndarray, rate: int, *, inputs: Iterable[Path] = (), subtype: str | None = None
) -> None:
    """Write (n,) or (n, C) atomically, in the format that the suffix names, and never over an input."""
    with writing(path, rate, x.shape[1] if x.ndim == 2 else 1, inputs=inputs, subtype=subtype) as put:
        put(x)


def find(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the sound files anywhere under the folders named, in a repeatable order."""
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise DuomicError(f"cannot read {path}: No such file or directory")
        if not path.is_dir():
            found.append(path)
            continue
        inside = (each for each in path.rglob("[!.]*") if each.suffix.lower() in _SUFFIXES and each.is_file())
        if not (sounds := sorted(inside)):
            raise DuomicError(f"{path} holds no sound files")
        found += sounds
    return found
