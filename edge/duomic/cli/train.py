"""`duomic train`: learn a model from recordings. Each kind of model has a module of its own."""

import argparse
import zipfile
from importlib import import_module
from pathlib import Path

from duomic.errors import DuomicError
from duomic.storage.files import require_replaceable

_MODULES = {
    "mixture": "train_mixture",
    "hmm": "train_mixture",
    "network": "train_network",
    "commands": "train_commands",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders of clean sound"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the .npz model to write")
    parser.add_argument("--kind", choices=_MODULES, default="mixture", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="the same seed and sound give the same model")
    parser.add_argument("--credit", default="", metavar="TEXT", help="whose data it is; kept in the model")
    for name in dict.fromkeys(_MODULES.values()):
        kinds = " or ".join(kind for kind, module in _MODULES.items() if module == name)
        import_module(f"duomic.cli.{name}").add_arguments(parser.add_argument_group(f"with --kind {kinds}"))


def run(args: argparse.Namespace) -> int | None:
    require_replaceable(args.out, inputs=args.inputs)
    if args.out.is_file() and args.out.stat().st_size and not zipfile.is_zipfile(args.out):
        raise DuomicError(f"{args.out} exists and is not a model: choose another name for --out")
    return import_module(f"duomic.cli.{_MODULES[args.kind]}").run(args)
