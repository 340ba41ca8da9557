"""`duomic train --kind network`: train the live cleaner's networks, or the whole-file one."""

import argparse
import sys
from pathlib import Path
from typing import Any

from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError, require_extra


def add_arguments(group: Any) -> None:
    group.add_argument(
        "--purpose", choices=("live", "whole-file"), default="live", help="default: %(default)s"
    )
    group.add_argument(
        "--steps", type=int, default=12000, help="gradient steps in all (default: %(default)s)"
    )
    group.add_argument("--batch", type=int, default=2, help="scenes in a step (default: %(default)s)")
    group.add_argument("--start", type=Path, metavar="FILE", help="a network to fine-tune")
    group.add_argument("--minutes", type=float, help="stop after this long; the same command then resumes")


def run(args: argparse.Namespace) -> None:
    if len(args.inputs) != 1:
        raise DuomicError("name one corpus folder, which holds the folders speech, music and noise")
    if min(args.steps, args.batch) < 1 or args.seed < 0:
        raise DuomicError("--steps and --batch must be 1 or more, and --seed 0 or more")
    require_extra("train", "torch", "training a network")
    with Progress("loading PyTorch"):
        from duomic.separation.layout import INT8_LAYERS, network_settings
        from duomic.separation.live import model as live_model
        from duomic.storage import modelfile
        from duomic.training.separation.live_task import LiveTask
        from duomic.training.separation.trainer import train
        from duomic.training.separation.whole_file_task import WholeFileTask

    live, start = args.purpose == "live", None
    if args.start:
        start = live_model.load(args.start) if live else modelfile.load(args.start, "network")
    checkpoint = args.out.with_suffix(".checkpoint")
    say(f"reading {args.inputs[0]}, and simulating the first rooms")
    model, done = train(
        LiveTask if live else WholeFileTask,
        args.inputs[0],
        checkpoint,
        steps=args.steps,
        batch=args.batch,
        seed=args.seed,
        minutes=args.minutes,
        start=start,
    )
    settings = network_settings(args.purpose) | {"steps": done, "batch": args.batch, "seed": args.seed}
    if live:
        settings["places"] = True
    arrays = model.arrays()
    large_layers = tuple(f"{layer}.weight" for layer in INT8_LAYERS)
    large = frozenset(name for name in arrays if name.endswith(large_layers))
    modelfile.save(args.out, modelfile.ModelFile("network", settings, args.credit, arrays), int8=large)
    if done < args.steps:
        print(
            f"stopped at step {done} of {args.steps}: run this again to resume from {checkpoint}",
            file=sys.stderr,
        )
