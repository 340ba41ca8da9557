"""Pictures of sound and of source models. They need matplotlib, which is imported only to draw."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from duomic import RATE
from duomic.errors import DuomicError, require_extra
from duomic.storage.files import replacing, require_replaceable, tag

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from duomic.separation.mixtures.mixture import Mixture

_WRITER = "for a plot"
FORMATS: dict[str, dict[str, Any]] = {  # suffix: how matplotlib stores the tag
    ".png": {"metadata": {"Software": tag(_WRITER)}},
    ".svg": {"metadata": {"Creator": tag(_WRITER)}},
    ".pdf": {"metadata": {"Creator": tag(_WRITER)}},
    ".jpg": {"pil_kwargs": {"comment": tag(_WRITER)}},
}
TOP_HZ = 4000  # harmonics are too close to see in a picture that goes higher
RANGE_DB = 60  # between a spectrogram's darkest and brightest
_COLUMNS = 1600
_SPECTRA_PER_COLUMN = 16  # at most


def require(path: Path, *, force: bool = False) -> None:
    """Fail now, and not after the work, if the picture could not be drawn or saved."""
    require_extra("plot", "matplotlib", "drawing")
    if path.suffix.lower() not in FORMATS:
        raise DuomicError(f"cannot tell the format of {path}: end its name with {', '.join(FORMATS)}")
    require_replaceable(path, writer=None if force else _WRITER)


@contextmanager
def drawing(
    path: Path, size: tuple[float, float], *, inputs: Iterable[Path] = (), force: bool = False
) -> Iterator["Figure"]:
    """Yield a figure of `size` inches, which is saved if the block succeeds.

    Without `force`, it replaces only an empty file or another of duomic's plots.
    """
    require(path, force=force)
    from matplotlib.figure import Figure

    with replacing(path, inputs=inputs) as scratch:
        figure = Figure(size, dpi=100, layout="constrained")
        yield figure
        figure.savefig(scratch, **FORMATS[path.suffix.lower()])


class Trace:
    """The envelope and spectrogram of a stream of (n, C) blocks. Columns merge, to bound memory."""

    def __init__(self, rate: int, channels: int) -> None:
        self.rate, self.channels, self.length = rate, channels, 0
        self._size = round(0.048 * rate)
        self._hop, self._merged = self._size // 4, 1  # frames in a column
        self._window = np.hanning(self._size).astype(np.float32)
        self._held = np.zeros((self._size // 2, channels), np.float32)
        bins = min(TOP_HZ * self._size // rate, self._size // 2) + 1
        self.top = (bins - 1) * rate / self._size  # Hz
        # For each channel: the highest sample, the lowest negated, and the power in each bin.
        self.columns = np.zeros((0, channels, 2 + bins), np.float32)

    def push(self, block: np.ndarray) -> np.ndarray:
        self.length += len(block)
        x = self._held = np.concatenate([self._held, block])
        if count := max((len(x) - self._size) // self._hop + 1, 0) // self._merged * self._merged:
            step = max(self._merged // _SPECTRA_PER_COLUMN, 1)
            rows = np.ascontiguousarray(x.T)
            frames = sliding_window_view(rows, self._size, axis=1)[:, :: step * self._hop][:, : count // step]
            middle = rows[:, (self._size - self._hop) // 2 :][:, : count * self._hop]
            middle = middle.reshape(self.channels, count // step, -1)
            spectra = np.fft.rfft(frames * self._window)[..., : self.columns.shape[2] - 2]
            new = np.dstack([middle.max(axis=2), -middle.min(axis=2), np.abs(spectra) ** 2]).swapaxes(0, 1)
            self.columns = np.concatenate([self.columns, _merge(new, self._merged // step)])
            self._held = x[count * self._hop :]
        while len(self.columns) > _COLUMNS:
            even = np.pad(self.columns, ((0, len(self.columns) % 2), (0, 0), (0, 0)), "edge")
            self.columns, self._merged = _merge(even, 2), 2 * self._merged
        return block


def _merge(columns: np.ndarray, count: int) -> np.ndarray:
    groups = columns.reshape(-1, count, *columns.shape[1:])
    return np.dstack([groups[..., :2].max(axis=1), groups[..., 2:].mean(axis=1)])


def compare(figure: "Figure", before: Trace, after: Trace, names: Sequence[str] | None = None) -> None:
    """The four columns of Attias's Figure 1: waveforms before and after, then their spectrograms."""
    if not len(before.columns):
        raise DuomicError("the sound is too short to draw")
    names = names or ["voice", *(f"source {number}" for number in range(2, after.channels + 1))]
    titles = [f"microphone {number}" for number in range(1, before.channels + 1)], names
    seconds = before.length / before.rate
    highest = 1.05 * float(before.columns[..., :2].max(initial=1e-6))
    brightest = 10 * np.log10(np.percentile(before.columns[..., 2:], 99.9) + 1e-12)
    grid = figure.subplots(max(before.channels, after.channels), 4, sharex=True, squeeze=False)
    for side, trace in enumerate((before, after)):
        for unused in grid[trace.channels :, side::2].flat:
            unused.remove()
        for row, columns in enumerate(trace.columns.swapaxes(0, 1)):
            wave, spectrogram = grid[row, side::2]
            time = np.linspace(0, seconds, len(columns))
            wave.fill_between(time, -columns[:, 1], columns[:, 0], color=f"C{side}", linewidth=0.3)
            wave.set(ylim=(-highest, highest), ylabel="amplitude")
            spectrogram.imshow(
                10 * np.log10(columns[:, 2:].T + 1e-20),
                origin="lower",
                aspect="auto",
                extent=(0, seconds, 0, trace.top / 1000),
                cmap="magma",
                vmin=brightest - RANGE_DB,
                vmax=brightest,
            )
            spectrogram.set_ylabel("kHz")
            for axes in (wave, spectrogram):
                axes.set_title(f"{('Before', 'After')[side]}: {titles[side][row]}", parse_math=False)
                if row == trace.channels - 1:
                    axes.set_xlabel("seconds")
                    axes.tick_params(labelbottom=True)


def size_for(rows: int) -> tuple[float, float]:
    return 17, 0.6 + 2.6 * rows


def before_after(
    path: Path, before: np.ndarray, after: np.ndarray, rate: int, *, force: bool = False
) -> None:
    """Draw two whole sounds, each (n,) or (n, C)."""
    traces = []
    for sound in (before, after):
        columns = sound[:, None] if sound.ndim == 1 else sound
        traces.append(Trace(rate, columns.shape[1]))
        for start in range(0, len(columns), rate):
            traces[-1].push(columns[start : start + rate])
    with drawing(path, size_for(max(trace.channels for trace in traces)), force=force) as figure:
        compare(figure, traces[0], traces[1])


def states(figure: "Figure", model: "Mixture", name: str) -> None:
    """Each state's spectrum, in order of spectral centroid; its prior; and an HMM's transitions."""
    hertz = np.linspace(0, RATE / 2, model.shapes.shape[1])
    order = np.argsort(model.variance @ np.log(hertz + 50) / model.variance.sum(axis=1))
    edges, decibels = np.arange(len(order) + 1) + 0.5, 10 / np.log(10)
    widths = [5, 1] if model.log_transitions is None else [5, 1, 3]
    spectra, priors, *rest = figure.subplots(1, len(widths), sharey=True, width_ratios=widths)
    shapes = model.shapes[order, 8:] * decibels
    shapes -= shapes.max(axis=1, keepdims=True)
    mesh = spectra.pcolormesh(hertz[7:], edges, shapes, cmap="magma", vmin=-RANGE_DB, rasterized=True)
    spectra.set(xscale="log", xlabel="Hz", ylabel="state")
    spectra.set_xticks(ticks := [50, 100, 200, 500, 1000, 2000, 4000, 8000], map(str, ticks))
    spectra.set_title(f"{name}: the spectrum of each state", parse_math=False)
    figure.colorbar(mesh, label="dB below the state's peak")
    priors.barh(edges[1:] - 0.5, 100 * np.exp(model.log_prior[order]))
    priors.set(title="How common", xlabel="% of frames")
    if model.log_transitions is not None:
        chances = np.exp(model.log_transitions[order][:, order])
        figure.colorbar(rest[0].pcolormesh(edges, edges, chances, cmap="Blues", vmin=0), label="probability")
        rest[0].set(title="What follows", xlabel="next state")
