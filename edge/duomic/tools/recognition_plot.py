"""A picture of one recognition. Needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duomic.recognition.barker.fragments import BACKGROUND
from duomic.recognition.barker.scene import Scene
from duomic.recognition.commands import Word
from duomic.recognition.model import CHANNELS, FRAME_S
from duomic.recognition.ratemap import CENTRES_HZ
from duomic.tools import plots


def draw(
    path: Path, scene: Scene, foreground: np.ndarray | None, words: Sequence[Word], method: str, force: bool
) -> None:
    """A method that chooses no cells shows the whole of each word's time as its foreground."""
    decibels = 10 * np.log10(scene.power / scene.level + 1e-6)
    if foreground is None:
        foreground = np.zeros(decibels.shape)
        for word in words:
            foreground[round(word.start / FRAME_S) : round(word.end / FRAME_S)] = 1
    cells, harmonic = scene.fragments.cells, np.append(scene.fragments.harmonic, False)
    shades = np.where(harmonic[cells], 0.55, 0.05) + 0.4 * (cells * 0.618 % 1)
    panels = (
        ("Ratemap", decibels, "magma", (-55, 0)),
        (
            "Fragments: harmonic in warm colours, inharmonic in cold",
            np.where(cells == BACKGROUND, np.nan, shades),
            "turbo",
            (0, 1),
        ),
        (f"Foreground and words ({method})", np.where(foreground > 0.5, decibels, np.nan), "magma", (-55, 0)),
    )
    with plots.drawing(path, (10, 7), force=force) as figure:
        axes = figure.subplots(len(panels), sharex=True)
        for axis, (title, values, colours, (low, high)) in zip(axes, panels, strict=True):
            extent = (0, len(values) * FRAME_S, -0.5, CHANNELS - 0.5)
            axis.imshow(
                values.T,
                colours,
                vmin=low,
                vmax=high,
                origin="lower",
                aspect="auto",
                extent=extent,
                interpolation="nearest",
            )
            axis.set_yticks(range(0, CHANNELS, 9), [f"{hertz:.0f}" for hertz in CENTRES_HZ[::9]])
            axis.set(title=title, ylabel="Hz")
        axes[-1].set(xlabel="seconds", ylim=(-0.5, CHANNELS + 6))
        for word in words:
            axes[-1].vlines((word.start, word.end), -0.5, CHANNELS + 6, "grey", linewidth=0.8)
            axes[-1].text((word.start + word.end) / 2, CHANNELS + 1, word.text, ha="center", parse_math=False)
