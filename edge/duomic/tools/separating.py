"""Whole-file separation of a file or a pipe, in two passes and bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from duomic.errors import DuomicError
from duomic.separation.whole_file.batch import CHANNELS, Separator, outputs_for
from duomic.storage import audio
from duomic.tools import jobs
from duomic.tools.jobs import Job, Result
from duomic.tools.progress import Report, unreported

COMMAND = "separate"


@dataclass(frozen=True)
class Options:
    """As for `duomic.separate`."""

    sources: int | None = None
    method: str = "default"
    models: Sequence[str] = ()


def separate(options: Options, job: Job, report: Report = unreported) -> Result:
    """Write one channel for each source, voice first, and the plot if the job names one."""
    with audio.Recording(job.input, seekable=True) as recording:
        used, rate = _microphones(job, recording), recording.rate
        outputs = outputs_for(options.sources, len(used))
        titles = [""] * outputs

        def first_pass() -> Iterator[np.ndarray]:
            yield from jobs.blocks(recording, used, "reading", report)
            report("learning", None)

        with (
            audio.writing(
                job.output, rate, outputs, inputs=job.protected, command=COMMAND, force=job.force
            ) as put,
            jobs.plotting(job, rate, len(used), titles, report) as (before, after),
        ):
            separator = Separator(first_pass(), rate, len(used), **vars(options))
            for block in separator.apply(map(before, jobs.blocks(recording, used, "separating", report))):
                put(after(block))
            titles[:] = [f"channel {number} ({name})" for number, name in enumerate(separator.names, 1)]

    notes = [*recording.notes, *separator.library.problems]
    if job.channels:
        notes.append(f"channels {jobs.listed(used)} of {recording.channels} were used")
    if unused := [channel for index, channel in enumerate(used) if index not in separator.microphones]:
        left = "nothing could be separated" if len(separator.microphones) < 2 else "the others were used"
        notes.append(f"microphone {jobs.listed(unused)} is dead or a copy of another, so {left}")
    if (options.sources or 0) > outputs:
        notes.append(f"{outputs} microphones give {outputs} sources at most; the rest were taken for noise")
    return Result(notes, separator.names)


def _microphones(job: Job, recording: audio.Recording) -> list[int]:
    used, (least, most) = jobs.selected(job, recording) or list(range(recording.channels)), CHANNELS
    if recording.channels == 1:
        raise DuomicError(
            f"{recording.name} is mono; this needs {least} channels or more: try `duomic clean`"
        )
    if not least <= len(used) <= most:
        raise DuomicError(
            f"{recording.name} has {recording.channels} channels: choose {least} to {most} with --channels"
        )
    return used
