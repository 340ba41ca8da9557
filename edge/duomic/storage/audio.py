"""Reading and writing sound files. Samples are float32, shaped (frames, channels)."""

import fcntl
import os
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import soundfile

from duomic import RATE
from duomic.dsp.samples import RATES, SampleCounter, finite, mono, resample, resampled
from duomic.errors import DuomicError
from duomic.storage import wav
from duomic.storage.files import replacing, tag

__all__ = ["DEMO", "PHRASES", "Recording", "find", "read", "read_mono", "resample", "write", "writing"]

DEMO = Path(__file__).parents[1] / "demo.flac"
PHRASES = Path(__file__).parents[1] / "phrases.ogg"  # dry synthetic speech, to check a learnt noise with
PIPE = Path("-")  # standard input or output
ANY = (1, 64)  # channels, least and most

# Suffix: container and coding written. Float keeps both very quiet sound and peaks above full scale.
_WRITTEN = {
    ".wav": ("WAV", "FLOAT"),
    ".flac": ("FLAC", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
SUFFIXES = {  # looked for in a folder
    *_WRITTEN,
    *(".aac", ".aif", ".aifc", ".aiff", ".amr", ".au", ".bwf", ".caf", ".m4a", ".m4b", ".mka", ".oga"),
    *(".opus", ".rf64", ".w64", ".weba", ".wma", ".wv"),
    *(".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".ogv", ".webm"),
}
_WRITE_FRAMES = 1 << 15  # at most, at once: the Vorbis encoder holds each write on the stack
_WAV_BYTES = (1 << 32) - (1 << 24)  # of samples, leaving room for a header and one more write

Put = Callable[[np.ndarray], None]


class Recording:
    """An open sound or video file, or a pipe. It is read whole or refused, never cut short.

    channels: how many it may have, least and most. seekable: allow a pipe to be read more than once.
    """

    def __init__(self, path: Path, *, channels: tuple[int, int] = ANY, seekable: bool = False) -> None:
        from duomic.storage.decoder import Decoder

        self.path = path = Path(path)
        self.name = "standard input" if path == PIPE else str(path)
        with self._naming_errors(), ExitStack() as stack:
            if os.isatty(0) if path == PIPE else path.is_dir() or path.is_char_device():
                raise DuomicError("is not a plain file or a pipe")
            file = stack.enter_context(open(0 if path == PIPE else path, "rb", closefd=path != PIPE))
            self._decoder = decoder = Decoder(file, stack, seekable=seekable)
            self.rate, self.channels = decoder.rate, decoder.channels
            self.seconds = decoder.seconds  # as stated or estimated; None if unknown
            self.live = decoder.live  # a pipe that is read as it arrives, and so only once
            self.notes = [f"{self.name} {note}" for note in decoder.notes]
            least, most = channels
            if not least <= self.channels <= most:
                found = "is mono" if self.channels == 1 else f"has {self.channels} channels"
                raise DuomicError(f"{found}; this needs {least}{f' to {most}' * (most > least)} channels")
            if not RATES[0] <= self.rate <= RATES[1]:
                raise DuomicError(f"is sampled at {self.rate} Hz; this needs {RATES[0]} to {RATES[1]} Hz")
            self._started, self._resources = False, stack.pop_all()

    def blocks(self, rate: int | None = None) -> Iterator[np.ndarray]:
        """The sound from its start, in pieces, resampled to `rate`. A sample that is not finite becomes 0."""
        with self._naming_errors():
            if self._started:
                self._decoder.rewind()
            self._started = True
            decoded = map(finite, self._decoder.blocks())
            yield from resampled(decoded, self.rate, rate or self.rate, self.channels)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except DuomicError as error:
            raise DuomicError(f"{self.name} {error}") from error
        except OSError as error:
            raise DuomicError(f"cannot read {self.name}: {error.strerror}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def read(
    path: Path, rate: int | None = None, *, channels: tuple[int, int] = ANY, max_seconds: float | None = None
) -> tuple[np.ndarray, int]:
    """The whole file, (n, C), and its rate, which is `rate` if that is given."""
    with Recording(path, channels=channels) as recording:
        rate = rate or recording.rate
        blocks = []
        for block in (source := SampleCounter(recording.blocks(rate))):
            blocks.append(block)
            if max_seconds and source.length > max_seconds * rate + 1:
                seconds = max(recording.seconds or 0, source.length / rate)
                raise DuomicError(f"{recording.name} lasts {seconds:.0f} s; the limit is {max_seconds:.0f} s")
        return np.concatenate(blocks), rate


def read_mono(path: Path, rate: int = RATE, *, max_seconds: float | None = None) -> np.ndarray:
    """One channel of the file, (n,)."""
    return mono(read(path, rate, max_seconds=max_seconds)[0])


@contextmanager
def writing(
    path: Path,
    rate: int,
    channels: int,
    *,
    inputs: Iterable[Path] = (),
    subtype: str | None = None,
    command: str | None = None,
    force: bool = False,
) -> Iterator[Put]:
    """Yield a function that appends samples. The file appears, whole, when the block succeeds.

    It never replaces one of `inputs`. With a `command`, the file is tagged as that command's, and without
    `force` it replaces only an empty file or one with the same tag. `PIPE` gets a float WAV stream.
    """
    path, comment = Path(path), tag(command) if command else ""
    if path == PIPE:
        with _streaming(rate, channels, comment) as put:
            yield put
        return
    if path.suffix.lower() not in _WRITTEN:
        raise DuomicError(f"cannot tell the format of {path}: end its name with {', '.join(_WRITTEN)}")
    container, coding = _WRITTEN[path.suffix.lower()]
    with replacing(path, inputs=inputs, writer=None if force else command) as scratch:

        def create(container: str) -> soundfile.SoundFile:
            name = os.fsencode(scratch)
            file = soundfile.SoundFile(name, "w", rate, channels, subtype or coding, format=container)
            if comment:
                setattr(file, "comment" if container == "MP3" else "software", comment)
            return file

        try:
            file = create(container)
        except soundfile.SoundFileError as error:
            raise DuomicError(f"{path} cannot hold {channels} channels at {rate} Hz: use .wav") from error

        def put(x: np.ndarray) -> None:
            nonlocal file
            try:
                for start in range(0, len(x), _WRITE_FRAMES):
                    file.write(x[start : start + _WRITE_FRAMES])
                    if file.format == "WAV" and scratch.stat().st_size > _WAV_BYTES:
                        file.close()  # its sizes would wrap around, so it starts again as RF64
                        with soundfile.SoundFile(os.fsencode(scratch)) as written:
                            scratch.unlink()
                            file = create("RF64")
                            for block in written.blocks(_WRITE_FRAMES):
                                file.write(block)
            except (soundfile.SoundFileError, AssertionError) as error:  # soundfile asserts on a short write
                raise DuomicError(f"cannot write {path}: is the disk full?") from error

        try:
            yield put
        finally:
            file.close()


@contextmanager
def _streaming(rate: int, channels: int, comment: str) -> Iterator[Put]:
    """Float WAV on standard output, which libsndfile will not write to a pipe."""
    if (out := sys.stdout.buffer).isatty():
        raise DuomicError("standard output is a terminal: pipe the sound to a program, or name a file")
    described = struct.pack("<HHIIHHH", 3, channels, rate, 4 * channels * rate, 4 * channels, 32, 0)
    header = wav.open_ended(described, comment=comment)

    def put(x: np.ndarray) -> None:
        nonlocal header
        out.write(header + x.astype("<f4").tobytes())
        out.flush()
        header = b""

    redirected = out.seekable() and not fcntl.fcntl(out, fcntl.F_GETFL) & os.O_APPEND
    start, length = out.tell() if redirected else 0, len(header)
    yield put
    if redirected and length < (size := out.tell() - start) < _WAV_BYTES:  # a file can state its length
        os.pwrite(out.fileno(), struct.pack("<I", size - 8), start + 4)
        os.pwrite(out.fileno(), struct.pack("<I", size - length), start + length - 4)


def write(path: Path, x: np.ndarray, rate: int, **options: Any) -> None:
    """Write (n,) or (n, C) in the format that the suffix names. The options are those of `writing`."""
    with writing(path, rate, x.shape[1] if x.ndim == 2 else 1, **options) as put:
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
        inside = (each for each in path.rglob("[!.]*") if each.suffix.lower() in SUFFIXES and each.is_file())
        if not (sounds := sorted(inside)):
            raise DuomicError(f"{path} holds no sound files")
        found += sounds
    return found
