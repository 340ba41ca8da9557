"""`duomic separate`: whole-file separation of a file, a folder or a pipe."""

import argparse
from functools import partial

from duomic.cli import file_jobs
from duomic.cli.terminal import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    file_jobs.add_arguments(parser, "one channel for each source, voice first")
    add = parser.add_argument
    add("--sources", type=int, metavar="N", help="keep this many, and remove the rest as noise")
    add(
        "--method",
        choices=("default", "paper"),
        default="default",
        help="paper: Attias's algorithm as printed",
    )
    add(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="choose only among these source models, by name or file; repeat for each",
    )


def run(args: argparse.Namespace) -> int:
    with Progress("loading the separator"):
        from duomic.tools import separating

    options = separating.Options(args.sources, args.method, args.model)
    return file_jobs.run(partial(separating.separate, options), separating.COMMAND, args)
