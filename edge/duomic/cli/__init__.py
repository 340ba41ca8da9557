"""The `duomic` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import os
import sys
from contextlib import suppress
from importlib import import_module

from duomic import __version__
from duomic.errors import DuomicError

COMMANDS = {
    "demo": "run the whole path on a bundled recording, with no Pi, sound card or broker",
    "run": "run the daemon: capture, clean and publish",
    "clean": "run the live cleaner on a file",
    "separate": "split a whole recording into its sources, voice first",
    "recognize": "print the command spoken in each file",
    "enroll": "teach a new phrase from a few recordings",
    "train": "learn a model from recordings",
    "learn": "learn a noise in your room, and install the model if it helps",
    "models": "list or draw the shipped models and your own",
    "evaluate": "score an output against reference recordings",
    "doctor": "check the board, microphones, broker and CPU headroom",
    "monitor": "show live levels, direction and voice state",
    "listen": "save or play a device's voice from MQTT",
    "record": "save the sound before and after cleaning",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # an idle BLAS pool spins, and nothing gains by it
    parser = argparse.ArgumentParser(prog="duomic", description="Hear one person over a TV, music or noise.")
    parser.add_argument("--version", action="version", version=f"duomic {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary.capitalize() + ".")
            if argv[:1] == [name]:  # only the chosen command is imported
                module = import_module(f"duomic.cli.{name}")
                module.add_arguments(subparser)
                subparser.set_defaults(run=module.run)
        args = parser.parse_args(argv)
        status = args.run(args) or 0
        print(end="", flush=True)  # so that a full disk is reported
        return status
    except BrokenPipeError:  # as after `| head`
        return 141
    except (DuomicError, OSError) as error:
        print(f"duomic: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def script() -> int:
    """`main` as a whole process. It skips Python's teardown, which is a quarter of a short command's time."""
    returned: list[int] = []

    @atexit.register  # first, so that it runs last
    def leave() -> None:
        if returned:  # or else `main` raised, and Python reports that
            with suppress(OSError):
                print(end="", flush=True)
            os._exit(returned[0])

    returned.append(main())
    return returned[0]
