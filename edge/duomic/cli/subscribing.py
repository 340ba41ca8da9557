"""What `monitor`, `listen` and `web` share: naming a broker, and stopping at a signal."""

import argparse
import signal
from dataclasses import replace
from pathlib import Path

from duomic.cli.run import add_config_argument
from duomic.outputs.mqtt import broker
from duomic.service import settings as settings_file
from duomic.tools.subscription import Subscription


def add_broker_arguments(parser: argparse.ArgumentParser, *, timed: bool = True) -> None:
    if timed:
        parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    group = parser.add_argument_group("the broker", "from the [mqtt] table of the settings, or from these")
    add_config_argument(group)
    group.add_argument("--host")
    group.add_argument("--port", type=int)
    group.add_argument("--username")
    group.add_argument("--password-file", type=Path, metavar="FILE")
    group.add_argument("--tls", action="store_true", default=None)
    group.add_argument("--ca-file", type=Path, metavar="FILE")


def broker_from(args: argparse.Namespace) -> broker.BrokerSettings:
    """A host named on the command line is never given the default file's password."""
    stored = settings_file.load(args.config).mqtt if args.config or not args.host else None
    names = ("host", "port", "username", "password_file", "tls", "ca_file")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if args.password_file:
        given["password"] = ""
    return replace(stored or broker.BrokerSettings(), **given)


def stop_at_signals(subscription: Subscription) -> None:
    """Ctrl-C, `kill` and a closed terminal end the command normally, so that what was received is kept."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: subscription.stop())
