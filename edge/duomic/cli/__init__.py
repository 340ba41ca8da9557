"""The `duomic` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import gc
import logging
import os
import signal
import sys
from importlib import import_module

from duomic import __version__
from duomic.cli.terminal import Progress
from duomic.errors import DuomicError
from duomic.tools import progress

COMMANDS = {
    "demo": "run the whole path on a bundled recording, with no Pi, sound card or broker",
    "run": "run the daemon: capture, clean and publish",
    "clean": "run the live cleaner on a file",
    "separate": "split a whole recording into its sources, voice first",
    "recognize": "print the command spoken in each file",
    "commands": "write a commands file for what a Home Assistant exposes to Assist",
    "enroll": "teach a new phrase from a few recordings",
    "train": "learn a model from recordings",
    "learn": "learn a noise in your room, and install the model if it helps",
    "models": "list or draw the shipped models and your own",
    "evaluate": "score an output against reference recordings",
    "doctor": "check the board, microphones, broker and CPU headroom",
    "web": "serve a page to see, hear and set up every device",
    "monitor": "show live levels, direction and voice state",
    "listen": "save or play a device's voice from MQTT",
    "record": "save the sound before and after cleaning",
}
_RUN_KERNELS = {"clean", "separate", "recognize", "enroll", "train", "learn"}


class _Terminated(BaseException):
    """Raised by a signal's handler, so that scratch files and child processes are cleaned up."""

    def __init__(self, number: int) -> None:
        self.number = number


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # an idle BLAS pool spins, and nothing gains by it
    parser = argparse.ArgumentParser(prog="duomic", description="Hear one person over a TV, music or noise.")
    parser.add_argument("--version", action="version", version=f"duomic {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(
                name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
            )
            if argv[:1] == [name]:  # only the chosen command is imported
                with Progress("loading"):  # takes seconds on a Pi
                    module = import_module(f"duomic.cli.{name}")
                    module.add_arguments(subparser)
                subparser.set_defaults(run=module.run)
        args = parser.parse_args(argv)
        if argv[0] in _RUN_KERNELS:
            with Progress("loading numba"):
                gc.disable()  # importing it makes many objects and little garbage
                progress.announce_compilation()
                gc.freeze()
                gc.enable()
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
    """`main` as a whole process, with its signals and its progress messages."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("\r" * sys.stderr.isatty() + "duomic: %(message)s"))
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO)
    progress.log.propagate = False
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, _terminate)
    try:
        status = main()
    except _Terminated as terminated:  # the parent sees death by that signal, which systemd takes for clean
        signal.signal(terminated.number, signal.SIG_DFL)
        signal.raise_signal(terminated.number)
        raise
    try:
        print(end="", flush=True)
    except OSError:  # already reported. Python would try again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # the last collections would walk all of numba's objects
    return status


def _terminate(number: int, _frame: object) -> None:
    if not isinstance(sys.exception(), _Terminated):  # a second signal must not interrupt the cleanup
        # Python drops an exception that is raised in a finaliser or a callback from C, so repeat it.
        signal.signal(signal.SIGALRM, lambda *_: _terminate(number, None))
        signal.alarm(1)
        raise _Terminated(number)
