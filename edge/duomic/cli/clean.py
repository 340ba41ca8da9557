"""`duomic clean`: the live cleaner on a file, in constant memory."""

import argparse
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from duomic import RATE
from duomic.cli import file_io
from duomic.errors import DuomicError
from duomic.storage import audio

_FAULTS = {
    "first": "the second microphone was dead for {}, so only the first was used",
    "second": "the first microphone was dead for {}, so only the second was used",
    "identical": "both channels were the same for {}, so they were used as one microphone",
    "none": "both microphones were silent for {}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="IN", help="a recording of two microphones")
    parser.add_argument("output", type=Path, metavar="OUT", help="gets the voice: mono, aligned, as long")
    parser.add_argument("--strength", type=float, default=1.0, help="0 (bypass) to 1 (the default)")
    parser.add_argument(
        "--no-post-filter",
        dest="post_filter",
        action="store_false",
        help="keep to the linear two-microphone filter",
    )
    parser.add_argument(
        "--tv", action="store_true", help="a TV is playing: speech that goes on and on is background"
    )
    parser.add_argument("--background", metavar="MODEL", help="a model of the background, by name or file")
    parser.add_argument("--background-out", type=Path, metavar="FILE", help="also save what was removed")
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help="a network from `duomic train --kind network`"
    )
    file_io.add_plot_argument(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.strength <= 1:
        raise DuomicError(f"--strength must be 0 to 1, not {args.strength}")
    file_io.require_distinct(args.output, args.background_out, args.plot)
    with ExitStack() as stack:
        recording = stack.enter_context(audio.Recording(args.input, channels=(2, 2)))
        puts = [
            stack.enter_context(audio.writing(path, recording.rate, 1, inputs=[args.input]))
            for path in (args.output, args.background_out)
            if path
        ]
        before, after = stack.enter_context(file_io.picture(args.plot, recording, ["voice", "background"], 2))

        from duomic.separation.live.cleaner import Cleaner
        from duomic.separation.live.replay import replay
        from duomic.separation.mixtures.directory import locate

        background = locate(args.background) if args.background else None
        cleaner = Cleaner(
            strength=args.strength, post_filter=args.post_filter, model=args.model, background=background
        )
        states: Counter[str] = Counter()
        blocks = map(before, file_io.progress(recording, "cleaning"))
        for block in replay(cleaner, blocks, recording.rate, tv=args.tv, states=states):
            for put, sound in zip(puts, after(block).T, strict=False):
                put(sound)
    for state, fault in _FAULTS.items():
        if states[state] > (0.9 * states.total() if state == "none" else 0):
            span = f"{states[state] / RATE:.0f} of {states.total() / RATE:.0f} s"
            print(f"duomic: {fault.format(span)}", file=sys.stderr)
