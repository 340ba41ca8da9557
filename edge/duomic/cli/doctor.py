"""`duomic doctor`: check the board, the microphones, the broker and the CPU load."""

import argparse

from duomic.cli.record import add_source_arguments, settings_from
from duomic.cli.terminal import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument(
        "--health",
        action="store_true",
        help="check only that the running daemon delivers audio; a muted device or a silent room passes",
    )
    parser.add_argument("--source", metavar="NAME", help="also record this PulseAudio or PipeWire microphone")
    parser.add_argument("--wait", type=float, default=0, metavar="SECONDS", help="keep trying for this long")


def run(args: argparse.Namespace) -> int:
    from duomic.tools.doctor import examine

    settings = settings_from(args)
    with Progress("listening"):
        findings = examine(settings, health_only=args.health, source=args.source, wait_s=args.wait)
    for finding in findings:
        print(f"{finding.verdict:4}  {finding.topic:11}  {finding.text}")
    failures = [finding for finding in findings if finding.verdict == "FAIL"]
    print(f"not well: {failures[0].text}" if failures else "all is well")
    return 1 if failures else 0
