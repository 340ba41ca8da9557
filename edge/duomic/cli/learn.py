"""`duomic learn`: learn a background's spectrum and place, and install them if they do no harm."""

import argparse
import os
import re
import sys
from pathlib import Path

from duomic import RATE
from duomic.cli.record import add_source_arguments, record_from
from duomic.cli.terminal import Progress
from duomic.errors import DuomicError
from duomic.separation.mixtures import directory
from duomic.storage import audio, modelfile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="what to call the sound, such as tv or extractor-fan")
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a recording of it (default: record now)"
    )
    parser.add_argument("--seconds", type=float, default=60, help="how long to record (default: %(default)s)")
    parser.add_argument("--replace", action="store_true", help="replace your model of the same name")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with Progress("loading the cleaner"):
        from duomic.tools import learning

    paths = _destinations(args.name, args.replace)
    if not learning.SHORTEST_S <= args.seconds <= learning.LONGEST_S:
        raise DuomicError(
            f"--seconds must be {learning.SHORTEST_S} to {learning.LONGEST_S}, not {args.seconds:g}"
        )
    if args.file:
        with Progress("reading"):
            sound = audio.read(args.file, RATE, channels=(1, 2), max_seconds=learning.LONGEST_S)[0]
    else:
        print(f"Recording for {args.seconds:g} s: keep the sound on, and do not talk.", file=sys.stderr)
        sound = record_from(args, args.seconds).microphones
    with Progress("learning") as progress:
        learnt = learning.learn(args.name, sound, directory.library())
        progress("trying it", None)
        result = learning.trial(learnt, speech := audio.read_mono(audio.PHRASES))
        harms = learning.does_harm(learnt, speech)
    print(f"A first request over the last {len(learnt.held_out) / RATE:.0f} s, which were held out (SI-SDR):")
    print(f"  bare microphone  {result.microphone:5.1f} dB")
    print(f"  before learning  {result.before:5.1f} dB")
    print(f"  after learning   {result.after:5.1f} dB ({result.gain:+.1f})")
    if harms:
        raise DuomicError(f"'{args.name}' makes things worse, so it was not installed")
    for path in learnt.install(
        *paths, credit=f"Learnt from {args.file.name if args.file else 'the microphones'}"
    ):
        print(f"Installed {path}")
    print("A running daemon will use it whenever it hears that sound.")


def _destinations(name: str, replace: bool) -> tuple[Path, Path]:
    """Of the source model and of the place."""
    from duomic.separation.live import room

    if not re.fullmatch(r"[^\W_][\w -]{0,39}", name):
        raise DuomicError(f"'{name}' cannot be a name: use up to 40 letters, digits, spaces and hyphens")
    if name == "quiet" or (modelfile.SHIPPED / f"{name}.npz").exists():
        raise DuomicError(f"duomic uses the name '{name}' itself: choose another")
    folder = directory.user_directory()
    paths = folder / f"{name}.npz", room.taught_path(name, folder)
    if any(path.exists() for path in paths) and not replace:
        raise DuomicError(f"you have a model named '{name}' already: add --replace, or choose another name")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # fail before the recording, not after it
        raise DuomicError(f"cannot write to {folder}: use sudo")
    return paths
