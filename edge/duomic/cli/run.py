"""`duomic run`: the daemon."""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path

from duomic.cli.terminal import Progress
from duomic.kernels.loading import loading_kernels
from duomic.service import settings as settings_file
from duomic.service.check import check, check_quickly
from duomic.tools.progress import announce_compilation, log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--check", action="store_true", help="check the settings, and exit")
    parser.add_argument("--warm", action="store_true", help="compile every kernel into the cache, and exit")


def add_config_argument(parser: argparse._ActionsContainer) -> None:
    default = f"default: {settings_file.DEFAULT_PATH}, if it exists"
    parser.add_argument("--config", type=Path, metavar="FILE", help=f"the settings file ({default})")


def run(args: argparse.Namespace) -> None:
    if args.warm:
        from duomic.service.warm import warm

        log.info("preparing the kernels")  # a `Progress` has a thread, and `warm` forks
        announce_compilation()
        warm()
        if not args.check:
            return
    settings = settings_file.load(args.config)
    if args.check:
        with Progress("checking"):
            warnings = check(settings)
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        print(f"{args.config or 'settings'}: ok")
        return

    check_quickly(settings)
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=stamp + "%(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("duomic").setLevel(logging.INFO)
    with loading_kernels(), Progress("starting"):
        from duomic.service.daemon import Daemon

        announce_compilation()
        daemon = Daemon(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
    daemon.run()
