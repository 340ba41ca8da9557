"""What cleaning and separating files share: their inputs and outputs, and running a folder of them."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.storage import audio
from duomic.storage.files import making_folder, written_by
from duomic.tools import plots
from duomic.tools.progress import Report

Tap = Callable[[np.ndarray], np.ndarray]


def require_distinct(*outputs: Path | None) -> None:
    named = [path.resolve() for path in outputs if path]
    if twice := [path for path in named if named.count(path) > 1]:
        raise DuomicError(f"{twice[0].name} is named for two outputs")


@dataclass(frozen=True)
class Job:
    """One input and its outputs: files, `audio.PIPE`, or before `expand`, folders."""

    input: Path
    output: Path
    background: Path | None = None  # gets what was removed
    plot: Path | None = None
    channels: Sequence[int] = ()  # of the input, from 1. By default the tool chooses
    force: bool = False  # replace outputs that another command or program wrote

    def __post_init__(self) -> None:
        require_distinct(self.output, self.background, self.plot)

    @property
    def protected(self) -> list[Path]:
        """What no output may replace."""
        return [Path("/dev/stdin") if self.input == audio.PIPE else self.input]


@dataclass
class Result:
    notes: list[str] = field(default_factory=list)  # what the user should know about the input
    names: list[str] = field(default_factory=list)  # of each output channel's source model


Tool = Callable[[Job, Report], Result]


def selected(job: Job, recording: audio.Recording) -> list[int]:
    """The indices of the channels that the job names."""
    if missing := [number for number in job.channels if not 1 <= number <= recording.channels]:
        raise DuomicError(f"{recording.name} has no channel {missing[0]}: its last is {recording.channels}")
    if len(set(job.channels)) < len(job.channels):
        raise DuomicError("a channel is named twice")
    return [number - 1 for number in job.channels]


def listed(indices: Sequence[int]) -> str:
    """Channel indices as users count them, such as "1, 2 and 4"."""
    return " and ".join(", ".join(str(index + 1) for index in indices).rsplit(", ", 1))


def blocks(
    recording: audio.Recording, channels: list[int], step: str, report: Report
) -> Iterator[np.ndarray]:
    """One pass over these channels of the recording."""
    frames, total = 0, (recording.seconds or 0) * recording.rate
    for block in recording.blocks():
        frames += len(block)
        report(step, min(frames / total, 1) if total else None)
        yield block if channels == list(range(recording.channels)) else block.take(channels, axis=1)


@contextmanager
def plotting(
    job: Job, rate: int, inputs: int, names: Sequence[str], report: Report
) -> Iterator[tuple[Tap, Tap]]:
    """Yield functions to pass the input's and the output's blocks through, for the job's plot if it has one.

    `names` has a title for each output channel. It is read when the block ends.
    """
    if job.plot is None:
        yield np.asarray, np.asarray
        return
    before, after = plots.Trace(rate, inputs), plots.Trace(rate, len(names))
    size = plots.size_for(max(inputs, len(names)))
    with plots.drawing(job.plot, size, inputs=job.protected, force=job.force) as figure:
        yield before.push, after.push
        report("drawing", None)
        plots.compare(figure, before, after, names)


def expand(job: Job, command: str) -> list[Job]:
    """A job for each sound file under the input folder. The outputs are WAV files in the same tree."""
    folders = [folder for folder in (job.output, job.background) if folder]
    if job.plot:
        raise DuomicError("a plot shows one file: name a file as the input, not a folder")
    for folder in folders:
        if not folder.is_dir() and (folder == audio.PIPE or folder.suffix.lower() in audio.SUFFIXES):
            raise DuomicError(f"{job.input} is a folder, so {folder} must be one too")
        if folder.resolve() == job.input.resolve():
            raise DuomicError(f"{folder} is also the input: choose another folder for the output")
    nested = [folder.resolve() for folder in folders if folder.resolve().is_relative_to(job.input.resolve())]
    sources = [
        path
        for path in audio.find([job.input])
        if not (any(map(path.resolve().is_relative_to, nested)) and written_by(path, command))
    ]
    jobs, taken, inputs = [], set(), {path.resolve() for path in sources}
    for source in sorted(sources, key=lambda path: path.suffix != ".wav"):  # a WAV file keeps its name
        name = source.relative_to(job.input)
        name = name if str(name.with_suffix(".wav")).casefold() in taken else name.with_suffix("")
        while str(name := name.with_name(name.name + ".wav")).casefold() in taken:
            pass
        taken.add(str(name).casefold())  # FAT and macOS ignore case
        if clashes := [folder / name for folder in folders if (folder / name).resolve() in inputs]:
            raise DuomicError(f"{clashes[0]} is also an input: choose another folder for the output")
        background = job.background and job.background / name
        jobs.append(replace(job, input=source, output=job.output / name, background=background))
    return sorted(jobs, key=lambda each: each.input)


def run_all(
    tool: Tool, jobs: Sequence[Job], report: Report, *, threads: int
) -> Generator[tuple[Job, Result | DuomicError], None, None]:
    """Run the jobs, making the folders of their outputs, and yield each outcome in order.

    Threads are enough, as the kernels and codecs release the GIL. Closing the iterator cancels the rest.
    """
    cancelled, done = threading.Event(), np.zeros(len(jobs))

    def run(index: int) -> Result | DuomicError:
        def step(_: str, fraction: float | None) -> None:
            if cancelled.is_set():
                raise CancelledError
            done[index] = max(done[index], fraction or 0)
            report(f"{len(jobs)} files", done.mean())

        try:
            return tool(jobs[index], step)
        except DuomicError as error:
            return error

    with ExitStack() as stack:
        for folder in {path.parent for job in jobs for path in (job.output, job.background) if path}:
            stack.enter_context(making_folder(folder))
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(cancelled.set)
        yield from zip(jobs, pool.map(run, range(len(jobs))), strict=True)
