"""`duomic evaluate`: score an output against recordings of each source alone."""

import argparse
import json
from pathlib import Path

from duomic.cli.terminal import Progress
from duomic.tools.evaluation import evaluate

_HEADINGS = {
    "si_sdr_db": "SI-SDR",
    "si_sdr_gain_db": "gain",
    "sir_db": "SIR",
    "sir_gain_db": "gain",
    "sdr_db": "SDR",
    "sar_db": "SAR",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", type=Path, metavar="OUT", help="what `clean` or `separate` wrote")
    parser.add_argument(
        "references",
        nargs="+",
        type=Path,
        metavar="REFERENCE",
        help="each source alone, as the first microphone heard it; the voice first",
    )
    parser.add_argument(
        "--before",
        type=Path,
        metavar="IN",
        help="the unprocessed sound (default: the references added together)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run(args: argparse.Namespace) -> None:
    with Progress("reading") as progress:
        rows = evaluate(args.output, args.references, args.before, progress)
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    columns = [name for name in _HEADINGS if name in rows[0]]
    print("channel", *(f"{_HEADINGS[name]:>7}" for name in columns), " reference (ratios in dB)")
    for row in rows:
        print(f"{row['channel']:7}", *(f"{row[name]:7.1f}" for name in columns), "", row["reference"])
