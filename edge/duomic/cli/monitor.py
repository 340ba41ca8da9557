"""`duomic monitor`: live levels, direction and voice state, for one device or the fleet."""

import argparse
import json
import shutil
import sys
from contextlib import nullcontext, suppress
from typing import Any

from duomic.cli.subscribing import add_broker_arguments, broker_from, stop_at_signals
from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError
from duomic.tools.fleet import Fleet

ONCE_S = 2.0
METER_CHARACTERS = 10  # from -70 to -10 dBFS
_ROW = "{:<16} {:<9} {:<5} {:>5}  {:<14}  {:<14}  {:>5}  {:<10} {:>5}  {}"
_HEADINGS = "DEVICE,STATE,VOICE,ANGLE,LEFT dBFS,RIGHT dBFS,CUT,BACKGROUND,CPU,PROBLEMS"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("devices", nargs="*", metavar="DEVICE", help="ids to show (default: all)")
    parser.add_argument("--once", action="store_true", help="print the table once, and exit")
    parser.add_argument("--json", action="store_true", help="print each device's state as a line of JSON")
    add_broker_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = broker_from(args)
    with Progress(f"connecting to {settings}"):
        fleet = Fleet(settings, args.devices, say)
    stop_at_signals(fleet.subscription)
    redraw = sys.stdout.isatty() and not args.json
    with Progress("asking the devices") if args.once else nullcontext():
        for _ in fleet.watch(ONCE_S if args.once else args.seconds, 0.2 if redraw else 1.0):
            if not args.once:
                _print(fleet, as_json=args.json, redraw=redraw)
    if not fleet.states:
        topic = fleet.subscription.topics[0]
        raise DuomicError(f"no device is known under {topic} on {settings}: check the id, and the ACL")
    if args.once:
        _print(fleet, as_json=args.json, redraw=False)


def _print(fleet: Fleet, *, as_json: bool, redraw: bool) -> None:
    if as_json:
        lines = [json.dumps(fleet.states[device] | {"device": device}) for device in sorted(fleet.states)]
    else:
        lines = [
            _ROW.format(*_HEADINGS.split(",")),
            *(_row(device, fleet.states[device]) for device in fleet.by_urgency()),
        ]
    if redraw:
        width, height = shutil.get_terminal_size()
        if len(lines) >= height:
            lines[height - 2 :] = [f"and {len(lines) - height + 2} more"]
        lines = ["\033[H" + "".join(f"{line[: width - 1]}\033[K\n" for line in lines) + "\033[J"]
    sys.stdout.write("".join(lines) if redraw else "".join(line + "\n" for line in lines))
    sys.stdout.flush()


def _row(device: str, state: dict[str, Any]) -> str:
    row = f"{device:<16} " + ("unknown" if state.get("online") else "offline")
    with suppress(AttributeError, KeyError, OverflowError, TypeError, ValueError):
        if state["online"]:
            row = _ROW.format(
                device,
                "muted" if state["muted"] else state["health"],
                "yes" if state["voice"] else "-",
                "-" if state["direction"] is None else f"{state['direction']:+.0f}",
                *map(_meter, state["levels_db"]),
                "-" if state["reduction_db"] is None else f"{state['reduction_db']:.0f} dB",
                state["background"] or "-",
                f"{state['cpu']:.1%}",
                "; ".join(state["problems"].values()),
            )
    return "".join(filter(str.isprintable, row)).rstrip()  # text from the network must not steer the terminal


def _meter(level: float | None) -> str:
    if level is None:
        return "-"
    filled = min(max(round((level + 70) / 60 * METER_CHARACTERS), 0), METER_CHARACTERS)
    return f"{'#' * filled:.<{METER_CHARACTERS}}{level:4.0f}"
