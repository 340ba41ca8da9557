"""`duomic web`: serve the page."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from duomic.cli.subscribing import add_broker_arguments, broker_from
from duomic.cli.terminal import Progress
from duomic.errors import require_extra

if TYPE_CHECKING:
    from duomic.web.access import Access


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_arguments(parser)
    add_broker_arguments(parser, timed=False)


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the page", "beyond this computer, it needs HTTPS or --plain-http")
    add = group.add_argument
    add("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:8765")
    add("--https-cert", type=Path, metavar="FILE")
    add("--https-key", type=Path, metavar="FILE")
    add("--plain-http", action="store_true", help="let the token and sound cross the network unencrypted")
    add("--name", action="append", default=[], help="another name by which browsers reach this computer")


def access_from(args: argparse.Namespace) -> "Access":
    require_extra("web", "aiohttp", "the page")
    from duomic.web.access import Access

    return Access.open(
        args.listen,
        certificate=args.https_cert,
        key=args.https_key,
        plain_http=args.plain_http,
        names=tuple(args.name),
    )


def announce(access: "Access") -> None:
    print(f"Open {access.url}\nAnyone with this address can hear the rooms. Ctrl-C stops.", flush=True)


def run(args: argparse.Namespace) -> None:
    with Progress("loading the server"):
        broker, access = broker_from(args), access_from(args)
        from duomic.web.server import serve

    announce(access)
    serve(access, broker)
