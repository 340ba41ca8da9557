"""`duomic train --kind mixture` and `--kind hmm`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from duomic import RATE
from duomic.cli.terminal import Progress
from duomic.errors import DuomicError
from duomic.storage.files import replacing

if TYPE_CHECKING:
    import numpy as np


def add_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--states", type=int, default=32, metavar="N", help="at most (default: %(default)s)")
    group.add_argument(
        "--fixed-level",
        action="store_true",
        help="as in the paper, a state has one level as well as one shape",
    )


def run(args: argparse.Namespace) -> None:
    with Progress("loading SciPy"):
        from duomic.dsp import stft
        from duomic.separation.mixtures import fitting
        from duomic.storage import audio

    if not 1 <= args.states <= 512:
        raise DuomicError(f"--states must be 1 to 512, not {args.states}")
    if args.seed < 0:
        raise DuomicError(f"--seed must not be negative, as {args.seed} is")
    paths = audio.find(args.inputs)
    # An output that cannot be written fails at once.
    with replacing(args.out, inputs=paths) as scratch, Progress("reading") as progress:
        frames = fitting.gather(_sounds(paths, progress), args.seed)
        progress("fitting", None)
        start = fitting.start(frames, args.states, args.seed, fixed_level=args.fixed_level)
        steps = fitting.iterate(frames, start, hmm=args.kind == "hmm", fixed_level=args.fixed_level)
        model = fitting.converge(steps)
        model.save(scratch, args.credit)
    minutes = len(frames.power) * stft.HOP / RATE / 60
    print(f"{args.out}: {args.kind} of {len(model.shapes)} states, from {minutes:.1f} minutes of sound")


def _sounds(paths: list[Path], progress: Progress) -> Iterator[Iterator["np.ndarray"]]:
    for number, path in enumerate(paths):
        progress("reading", number / len(paths))
        yield _sound(path)


def _sound(path: Path) -> Iterator["np.ndarray"]:
    from duomic.dsp.samples import mono
    from duomic.storage.audio import Recording

    with Recording(path) as recording:
        yield from (mono(block)[:, None] for block in recording.blocks(RATE))
