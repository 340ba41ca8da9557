"""What `clean` and `separate` share: arguments that name files, folders or pipes, and their messages."""

import argparse
import os
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError
from duomic.storage.audio import PIPE
from duomic.storage.files import making_folder
from duomic.tools import jobs
from duomic.tools.jobs import Job, Result, Tool


def add_arguments(parser: argparse.ArgumentParser, output: str) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a sound or video file, a folder of them, or - for stdin")
    add("output", metavar="OUT", help=f"a file, a folder, or - for stdout: gets {output}")
    add("--channels", type=_numbers, default=(), metavar="N,N", help="the microphones' channels, from 1")
    add("--plot", type=Path, metavar="PNG", help="draw waveforms and spectrograms, before and after")
    add("--force", action="store_true", help="replace files that this command did not write")


def _numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split() or [""]]
    except ValueError:
        raise argparse.ArgumentTypeError("give channel numbers, such as 2,3") from None


def run(tool: Tool, command: str, args: argparse.Namespace, *, threads: int = 1) -> int:
    background = getattr(args, "background_out", None)
    job = Job(args.input, Path(args.output), background, args.plot, args.channels, args.force)
    if job.input != PIPE and job.input.is_dir():
        return _run_folder(tool, jobs.expand(job, command), threads)
    into_folder = job.output != PIPE and (job.output.is_dir() or args.output.endswith(os.sep))
    if into_folder:
        if job.input == PIPE:
            raise DuomicError(f"{job.output} is a folder: name a file to write")
        job = replace(job, output=job.output / f"{job.input.stem}.wav")
    with making_folder(job.output.parent) if into_folder else nullcontext(), Progress("starting") as progress:
        result = tool(job, progress)
    _print(job, result, "")
    return 0


def _run_folder(tool: Tool, each: list[Job], threads: int) -> int:
    failures = 0
    with (
        Progress("starting") as progress,
        closing(jobs.run_all(tool, each, progress, threads=threads)) as outcomes,
    ):
        for job, outcome in outcomes:
            if isinstance(outcome, Result):
                _print(job, outcome, f"{job.input}: ")
            else:
                say(outcome if str(outcome).startswith(str(job.input)) else f"{job.input}: {outcome}")
                failures += 1
    say(f"{len(each) - failures} of {len(each)} files done")
    return int(failures > 0)


def _print(job: Job, result: Result, prefix: str) -> None:
    for number, name in enumerate(result.names, 1):
        print(f"{prefix}channel {number}: {name}", file=sys.stderr if job.output == PIPE else sys.stdout)
    for note in result.notes:
        say(note if note.startswith(f"{job.input} ") else prefix + note)
