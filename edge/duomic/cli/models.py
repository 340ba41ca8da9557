"""`duomic models`: what is installed, a picture of a source model, and getting the typed model."""

import argparse
from pathlib import Path

from duomic.cli.terminal import Progress
from duomic.errors import DuomicError
from duomic.recognition.typed import weights
from duomic.separation.mixtures import directory
from duomic.separation.mixtures.mixture import KINDS, Mixture
from duomic.storage import modelfile
from duomic.tools import plots


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="show this model, by name or file; or `get`")
    parser.add_argument(
        "wanted", nargs="?", choices=["typed"], help="after `get`: the model for typed commands"
    )
    parser.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="PATH",
        help="get it from this folder or file, not the internet",
    )
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the named source model's states")
    parser.add_argument("--force", action="store_true", help="replace a picture that duomic did not draw")


def run(args: argparse.Namespace) -> None:
    if args.name == "get" and args.wanted:
        _get(args.source)
    elif (
        args.wanted
        or args.source
        or (args.name == "get" and not directory.user_directory().joinpath("get.npz").exists())
    ):
        raise DuomicError("to get a model, write `duomic models get typed`")
    elif args.name:
        _show(directory.locate(args.name), args.plot, args.force)
    elif args.plot:
        raise DuomicError(f"name the model to draw, as in `duomic models speech --plot {args.plot}`")
    else:
        _list()


def _get(source: Path | None) -> None:
    with Progress("getting the model for typed commands") as report:
        from duomic.tools import typed_model

        path, new = typed_model.get(source, report=report)
    print(f"installed {path}\n{typed_model.CREDIT}" if new else f"{path} is already there")


def _list() -> None:
    rows = [("NAME", "FROM", "KIND", "STATES", "SIZE")]
    shipped = sorted(modelfile.SHIPPED.glob("*.npz"))
    for path in [*shipped, *directory.user_models(), *filter(Path.exists, [weights.path()])]:
        origin = "shipped" if path in shipped else "yours"
        try:
            kind = modelfile.load(path).kind
            states = str(len(Mixture.load(path).shapes)) if kind in KINDS else "-"
            rows.append((path.stem, origin, kind, states, f"{path.stat().st_size / 1000:.0f} kB"))
        except DuomicError:
            rows.append((path.stem, origin, "unusable", "-", "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"\nYour models go in {directory.user_directory()}", *directory.library().problems, sep="\n")


def _show(path: Path, picture: Path | None, force: bool) -> None:
    stored = modelfile.load(path)
    if picture:
        with Progress("drawing"), plots.drawing(picture, (15, 6), inputs=[path], force=force) as figure:
            plots.states(figure, Mixture.load(path), path.stem)
    facts = {"file": path, "kind": stored.kind, **stored.settings, "credit": stored.credit or "none given"}
    for name, value in facts.items():
        print(f"{name}: {value}" if len(str(value)) < 5000 else f"{name}: ...")
