"""The live cleaner on a file or a pipe, in constant memory."""

import re
from collections import Counter
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.dsp.samples import DEAD_POWER_RATIO
from duomic.errors import DuomicError
from duomic.pipeline import Heard, Pipeline
from duomic.recognition.wake.listener import WakeListener
from duomic.separation.live.cleaner import Cleaner
from duomic.separation.live.room import taught_places
from duomic.separation.mixtures.directory import locate, user_directory
from duomic.storage import audio
from duomic.storage.files import making_folder, replacing, require_replaceable
from duomic.tools import jobs
from duomic.tools.jobs import Job, Result
from duomic.tools.progress import Report, unreported
from duomic.tools.replay import replay

COMMAND = "clean"
_SURVEY_BLOCKS = 32  # in which the microphones are chosen: about a minute at 16 kHz
_AUDIBLE_POWER = 1e-7  # -70 dBFS. A channel above this is live even beside a loud playback channel
_FAULTS = {
    "first": "the second microphone was dead for {}, so only the first was used",
    "second": "the first microphone was dead for {}, so only the second was used",
    "identical": "both channels were the same for {}, so they were used as one microphone",
    "none": "both microphones were silent for {}",
}


@dataclass(frozen=True)
class Options:
    strength: float = 1.0
    post_filter: bool = True
    tv: bool = False  # hold the hint that a TV is playing
    background: str | None = None  # a source model, by name or file
    model: Path | None = None
    room: Path | None = None  # is read if it exists, and written
    wake: str | None = None
    wakes_out: Path | None = None

    def pipeline(self) -> Pipeline:
        background = locate(self.background) if self.background else None
        cleaner = Cleaner(
            strength=self.strength,
            post_filter=self.post_filter,
            model=self.model,
            background=background,
            room=self.room,
        )
        for place in taught_places(user_directory()):
            if place.name not in cleaner.places:
                cleaner.add_place(place)
        return Pipeline(cleaner, wake=WakeListener(self.wake, cleaner) if self.wake else None)


def clean(options: Options, job: Job, report: Report = unreported) -> Result:
    """Write the voice, and if the job names them, the background and a plot. All appear, or none."""
    jobs.require_distinct(job.output, job.background, job.plot, options.room, options.wakes_out)
    with ExitStack() as stack:
        recording = stack.enter_context(audio.Recording(job.input))
        rate = recording.rate
        puts = [
            stack.enter_context(
                audio.writing(path, rate, 1, inputs=job.protected, command=COMMAND, force=job.force)
            )
            for path in (job.output, job.background)
            if path
        ]
        used = jobs.selected(job, recording) or _microphones(recording)
        if len(used) > 2:
            raise DuomicError(f"the cleaner takes one or two channels, not {len(used)}")
        before, after = stack.enter_context(jobs.plotting(job, rate, 2, ["voice", "background"], report))
        wakes_file = (
            stack.enter_context(_replacing_wakes(options.wakes_out, job)) if options.wakes_out else None
        )
        if options.room:
            require_replaceable(options.room, inputs=job.protected)
            stack.enter_context(making_folder(options.room.parent))
        pipeline, states, wakes_s = options.pipeline(), Counter[str](), []

        def observe(heard: Heard) -> None:
            if heard.wake:
                wakes_s.append((states.total() + len(heard.voice) - pipeline.delay) / RATE)
            states[pipeline.cleaner.microphones] += len(heard.voice)

        blocks = map(before, jobs.blocks(recording, [used[0], used[-1]], "cleaning", report))
        for block in replay(pipeline, blocks, rate, tv=options.tv, observe=observe):
            for put, sound in zip(puts, after(block).T, strict=False):
                put(sound)
        if wakes_file:
            wakes_file.write_text("".join(f"{seconds:.3f}\n" for seconds in wakes_s))
        if options.room:
            pipeline.cleaner.save_room()
    problem = pipeline.cleaner.room.problem
    return Result(recording.notes + _notes(recording, used, states) + ([problem] if problem else []))


def _replacing_wakes(path: Path, job: Job) -> AbstractContextManager[Path]:
    """A list of times has no tag, so it is recognised by its form."""
    if path.is_file() and not job.force:
        with path.open("rb") as file:
            if not re.fullmatch(rb"[\d.\s]*", file.read(1 << 16)):
                raise DuomicError(
                    f"{path} exists, and is not a list of wakes: choose another name, or add --force"
                )
    return replacing(path, inputs=job.protected)


def _microphones(recording: audio.Recording) -> list[int]:
    """The first two channels that are neither dead nor copies of each other, as far as there are such."""
    if recording.channels <= 2 or recording.live:
        return [0, 1][: recording.channels]
    sounding = (block for block in recording.blocks() if len(block) > 1 and block.any())
    covariances = [np.cov(block.T) for block in islice(sounding, _SURVEY_BLOCKS)]
    covariance = np.mean(covariances or [np.eye(recording.channels)], axis=0)
    power = covariance.diagonal()
    first, *others = np.flatnonzero(power >= min(DEAD_POWER_RATIO * power.max(), _AUDIBLE_POWER)).tolist()
    distinct = [
        other for other in others if covariance[first, other] ** 2 < 0.999999 * power[first] * power[other]
    ]
    return [first, *distinct[:1]]


def _notes(recording: audio.Recording, used: list[int], states: Counter[str]) -> list[str]:
    notes, one = [], "one microphone cannot tell sounds apart by their place, so less is removed"
    if recording.channels == 1:
        notes.append(f"{recording.name} is mono: {one}")
    elif len(used) == 1:
        notes.append(f"channel {used[0] + 1} of {recording.channels} was used: {one}")
    elif recording.channels > 2:
        notes.append(f"channels {jobs.listed(used)} of {recording.channels} were used; --channels chooses")
    for state, fault in _FAULTS.items():
        expected = state == "identical" and len(used) == 1
        if not expected and states[state] > (0.9 * states.total() if state == "none" else 0):
            notes.append(fault.format(f"{states[state] / RATE:.0f} of {states.total() / RATE:.0f} s"))
    return notes
