"""`duomic learn`: record or take a noise, train a model of it, try it, and install it if it does no harm."""

import argparse
import re
import sys
from pathlib import Path

from duomic import RATE
from duomic.cli.record import add_source_arguments, record_from
from duomic.errors import DuomicError
from duomic.separation.mixtures import directory
from duomic.storage import audio, modelfile
from duomic.storage.files import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="what to call the noise, such as extractor-fan")
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a recording of it (default: record now)"
    )
    parser.add_argument("--seconds", type=float, default=60, help="how long to record (default: %(default)s)")
    parser.add_argument("--replace", action="store_true", help="replace your model of the same name")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from duomic.tools import learning

    path = _destination(args.name, args.replace)
    if not learning.SHORTEST <= args.seconds <= learning.LONGEST:
        raise DuomicError(
            f"--seconds must be {learning.SHORTEST} to {learning.LONGEST}, not {args.seconds:g}"
        )
    with replacing(path) as scratch:  # a running daemon sees the whole model or none
        if args.file:
            noise = audio.read(args.file, RATE, channels=(1, 2), max_seconds=learning.LONGEST)[0]
        else:
            print(f"Recording for {args.seconds:g} s: keep the noise on, and do not talk.", file=sys.stderr)
            noise = record_from(args, args.seconds).microphones
        model, unheard = learning.learn(noise, directory.library())
        model.save(scratch, f"Learnt from {args.file.name if args.file else 'the microphones'}")
        scratch.chmod(0o644)  # the service runs as another user
        result = learning.trial(scratch, unheard, audio.read_mono(audio.PHRASES))
        print(f"A talker over the last {len(unheard) / RATE:.0f} s, which the model has not heard (SI-SDR):")
        print(f"  bare microphone    {result.microphone:5.1f} dB")
        print(f"  without the model  {result.without:5.1f} dB")
        print(f"  with the model     {result.with_model:5.1f} dB ({result.gain:+.1f})")
        if result.gain < -learning.HARM:
            raise DuomicError(f"'{args.name}' makes things worse, so it was not installed")
    print(f"Installed {path}. A running daemon will use it whenever it hears that noise.")


def _destination(name: str, replace: bool) -> Path:
    if not re.fullmatch(r"[^\W_][\w -]{0,39}", name):
        raise DuomicError(f"'{name}' cannot be a name: use up to 40 letters, digits, spaces and hyphens")
    if name == "quiet" or (modelfile.SHIPPED / f"{name}.npz").exists():
        raise DuomicError(f"duomic uses the name '{name}' itself: choose another")
    path = directory.user_directory() / f"{name}.npz"
    if path.exists() and not replace:
        raise DuomicError(f"you have a model named '{name}' already: add --replace, or choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
