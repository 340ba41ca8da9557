"""`duomic clean`: the live cleaner on a file, a folder or a pipe."""

import argparse
import os
from functools import partial
from pathlib import Path

from duomic.cli import file_jobs
from duomic.cli.terminal import Progress
from duomic.errors import DuomicError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file_jobs.add_arguments(parser, "the voice, mono, aligned and as long")
    add = parser.add_argument
    add("--strength", type=float, default=1.0, help="0 (bypass) to 1 (the default)")
    add("--no-post-filter", action="store_true", help="keep to the linear two-microphone filter")
    add("--tv", action="store_true", help="a TV is playing: speech that goes on and on is background")
    add("--background", metavar="MODEL", help="a model of the background, by name or file")
    add("--background-out", type=Path, metavar="FILE", help="also save what was removed")
    add("--room", type=Path, metavar="FILE", help="the room memory: read if it exists, and written")
    add("--wake", metavar="WORD", help="whoever says this wake word gets the floor")
    add("--wakes-out", type=Path, metavar="FILE", help="save each wake's time in seconds, one to a line")
    add("--model", type=Path, metavar="FILE", help="a network from `duomic train --kind network`")


def run(args: argparse.Namespace) -> int:
    with Progress("loading the cleaner"):
        from duomic.tools import cleaning

    if not 0 <= args.strength <= 1:
        raise DuomicError(f"--strength must be 0 to 1, not {args.strength}")
    if args.wakes_out and not args.wake:
        raise DuomicError("--wakes-out needs a word: add --wake")
    options = cleaning.Options(
        args.strength,
        not args.no_post_filter,
        args.tv,
        args.background,
        args.model,
        args.room,
        args.wake,
        args.wakes_out,
    )
    if args.input.is_dir():
        if args.wakes_out:
            raise DuomicError("--wakes-out lists one file's wakes: name a file as the input, not a folder")
        with Progress("starting"):
            options.pipeline()  # a bad model fails once, and not for each file
    threads = 1 if args.room else _cores()  # each file carries on from the room that the last one left
    return file_jobs.run(partial(cleaning.clean, options), cleaning.COMMAND, args, threads=threads)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
