"""`duomic demo`: the whole path on a recording, with no Pi, sound card or broker of the user's."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from duomic import RATE
from duomic.cli import web
from duomic.cli.terminal import Progress
from duomic.errors import DuomicError
from duomic.storage import audio
from duomic.tools import demo, plots


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", type=Path, default=audio.DEMO, help="a stereo recording of your own")
    add("--out", type=Path, default=Path("demo"), metavar="FOLDER", help="default: demo")
    add("--force", action="store_true", help="replace files that `demo` did not write")
    add("--web", action="store_true", help="serve the page instead, with a simulated home of two devices")
    web.add_server_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.web:
        _serve_home(args)
    else:
        _play(args)


def _serve_home(args: argparse.Namespace) -> None:
    if args.input != audio.DEMO:
        raise DuomicError("--web plays its own sounds: leave the file out, and drop it on the page's Files")
    access = web.access_from(args)
    from duomic.tools import simulated_home
    from duomic.web.server import serve

    with ExitStack() as stack:
        with Progress("starting two daemons, and compiling their kernels if this is the first run"):
            home = stack.enter_context(simulated_home.running())
        web.announce(access)
        serve(access, home.broker, home.cue)


def _play(args: argparse.Namespace) -> None:
    with Progress("starting the daemon, and compiling its kernels if this is the first run") as progress:
        result = demo.save(args.input, args.out, progress, force=args.force)
    seconds = len(result.before) / RATE
    print(f"{seconds:.1f} s went from ALSA through the daemon to MQTT, in {result.messages} messages.")
    for start, end in result.utterances:
        print(f"  utterance from {start:.1f} s to {end:.1f} s")
    if args.input == audio.DEMO:
        print("The TV speaks alone at first, so it passes. Once a person talks over it, it is background.")
        print("When it comes on again at 22 s, duomic knows its place, and removes it with nobody speaking.")
    print(f"{args.out / 'before.wav'}: the microphones")
    print(f"{args.out / 'after.wav'}: the subscriber's voice", flush=True)
    picture = args.out / "spectrograms.png"
    try:
        with Progress("drawing"):
            plots.before_after(picture, result.before[:, 0], result.after, RATE, force=args.force)
        print(f"{picture}: both, as a picture")
    except DuomicError as error:
        print(f"No picture: {error}")
