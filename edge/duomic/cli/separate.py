"""`duomic separate`: whole-file separation, in two passes over the file."""

import argparse
import sys
from pathlib import Path

from duomic.cli import file_io
from duomic.storage import audio


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN", help="a recording of 2 to 8 microphones")
    parser.add_argument(
        "output", type=Path, metavar="OUT", help="gets one channel for each source, voice first"
    )
    parser.add_argument(
        "--sources", type=int, metavar="N", help="keep this many, and remove the rest as noise"
    )
    parser.add_argument(
        "--method",
        choices=("default", "paper"),
        default="default",
        help="paper: Attias's algorithm as printed",
    )
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="choose only among these source models, by name or file; repeat for each",
    )
    file_io.add_plot_argument(parser)


def run(args: argparse.Namespace) -> None:
    from duomic.separation.whole_file.batch import CHANNELS, Separator, outputs_for

    file_io.require_distinct(args.output, args.plot)
    names: list[str] = []
    with audio.Recording(args.input, channels=CHANNELS) as first, audio.Recording(args.input) as second:
        outputs = outputs_for(args.sources, first.channels)
        with (
            audio.writing(args.output, first.rate, outputs, inputs=[args.input]) as put,
            file_io.picture(args.plot, first, names, outputs) as (before, after),
        ):
            blocks = file_io.progress(first, "learning")
            options = {"sources": args.sources, "method": args.method, "models": args.model}
            separator = Separator(blocks, first.rate, first.channels, **options)
            for block in separator.apply(map(before, file_io.progress(second, "separating"))):
                put(after(block))
            names += [f"channel {number} ({name})" for number, name in enumerate(separator.names, 1)]
    print("\n".join(f"channel {number}: {name}" for number, name in enumerate(separator.names, 1)))

    notes = list(separator.library.problems)
    if unused := [str(number + 1) for number in range(first.channels) if number not in separator.microphones]:
        left = "nothing could be separated" if len(separator.microphones) < 2 else "the others were used"
        notes.append(f"microphone {' and '.join(unused)} is dead or a copy of another, so {left}")
    if (args.sources or 0) > outputs:
        notes.append(f"{outputs} microphones give {outputs} sources at most; the rest were taken for noise")
    for note in notes:
        print(f"duomic: {note}", file=sys.stderr)
