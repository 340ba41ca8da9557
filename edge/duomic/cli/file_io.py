"""What `clean` and `separate` share: several outputs that appear together or not at all."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.storage.audio import Recording
from duomic.tools import plots


def add_plot_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plot", type=Path, metavar="PNG", help="draw waveforms and spectrograms, before and after"
    )


def require_distinct(*paths: Path | None) -> None:
    named = [path.resolve() for path in paths if path]
    if twice := [path for path in named if named.count(path) > 1]:
        raise DuomicError(f"{twice[0]} is named for two outputs")


Tap = Callable[[np.ndarray], np.ndarray]


@contextmanager
def picture(
    path: Path | None, recording: Recording, names: Sequence[str], outputs: int
) -> Iterator[tuple[Tap, Tap]]:
    """Yield two functions to pass blocks through, before and after. With a `path`, they are then drawn."""
    if path is None:
        yield np.asarray, np.asarray
        return
    before, after = (plots.Trace(recording.rate, channels) for channels in (recording.channels, outputs))
    with plots.drawing(path, plots.size_for(recording.channels), inputs=[recording.path]) as figure:
        yield before.push, after.push
        plots.compare(figure, before, after, names)


def progress(recording: Recording, verb: str) -> Iterator[np.ndarray]:
    """The recording's blocks, with a progress bar on a terminal if they take a while."""
    from tqdm import tqdm

    layout = verb + " {percentage:3.0f}% {bar} {remaining} left"
    with tqdm(total=recording.frames, bar_format=layout, disable=None, leave=False, delay=1) as bar:
        for block in recording.blocks():
            bar.update(len(block))
            yield block
