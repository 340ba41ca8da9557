"""`duomic evaluate`: score an output against recordings of each source alone."""

import argparse
import json
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.storage import audio
from duomic.tools import scores

LONGEST = 120  # s
SLACK = 0.1  # s by which lengths may differ, as lossy formats pad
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
    if len(args.references) > 8:
        raise DuomicError(f"{len(args.references)} references are too many: the limit is 8")
    outputs = audio.read(args.output, RATE, max_seconds=LONGEST)[0].T
    references = np.array([_like(outputs, path, args.output) for path in args.references])
    before = _like(outputs, args.before, args.output) if args.before else references.sum(axis=0)
    if not (sounding := np.flatnonzero(outputs.any(axis=1))).size:
        raise DuomicError(f"{args.output} is silent")
    if len(np.unique(references[:, :: max(references.shape[1] // RATE, 1)], axis=0)) < len(references):
        raise DuomicError("two references hold the same sound: give each source once")
    channels = sounding[scores.match(outputs[sounding], references)]
    sdr, sir, sar = scores.bss_eval(outputs[channels], references)
    rivals = len(references) > 1
    sir_before = scores.bss_eval(np.tile(before, (len(channels), 1)), references)[1] if rivals else sir
    rows = []
    for i, channel in enumerate(channels):
        si_sdr = scores.si_sdr(outputs[channel], references[i])
        ratios = {"si_sdr_db": si_sdr, "sdr_db": sdr[i]}
        if rivals or args.before:
            ratios["si_sdr_gain_db"] = si_sdr - scores.si_sdr(before, references[i])
        if rivals:
            ratios |= {"sir_db": sir[i], "sir_gain_db": sir[i] - sir_before[i], "sar_db": sar[i]}
        rounded = {name: round(float(ratios[name]), 2) for name in _HEADINGS if name in ratios}
        rows.append({"reference": str(args.references[i]), "channel": int(channel) + 1, **rounded})
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    print("channel", *(f"{_HEADINGS[name]:>7}" for name in rounded), " reference (ratios in dB)")
    for row in rows:
        print(f"{row['channel']:7}", *(f"{row[name]:7.1f}" for name in rounded), "", row["reference"])


def _like(outputs: np.ndarray, path: Path, output: Path) -> np.ndarray:
    """One channel of `path`, exactly as long as the outputs."""
    sound, length = audio.read_mono(path, max_seconds=LONGEST), outputs.shape[1]
    if abs(len(sound) - length) > SLACK * RATE:
        raise DuomicError(
            f"{path} lasts {len(sound) / RATE:.1f} s but {output} {length / RATE:.1f} s: they must match"
        )
    sound = np.pad(sound, (0, max(length - len(sound), 0)))[:length]
    if not sound.any():
        raise DuomicError(f"{path} is silent")
    return sound
