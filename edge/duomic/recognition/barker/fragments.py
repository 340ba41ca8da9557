"""Fragments: patches of the ratemap that primitive cues give to one source, whichever it is."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from duomic.kernels.jit import f32, kernel
from duomic.recognition.barker import pitch
from duomic.recognition.model import CHANNELS

MAX_ACTIVE = 6  # fragments in any one frame: the decoder holds 2 ** this many labellings
BACKGROUND = -1  # cells in no fragment
_MAX_FRAMES = 12  # a longer fragment is likely to span two talkers
_SADDLE = 0.75  # two energy peaks merge if the saddle between them is this share of the lower
_MIN_CELLS = 12
_INHARMONIC = 0.8  # the reliability of a cell with no pitch


class Fragments(NamedTuple):
    cells: np.ndarray  # (frames, CHANNELS): each cell's fragment, or BACKGROUND
    reliability: np.ndarray  # (frames, CHANNELS): P(a cell has its fragment's source)
    spans: np.ndarray  # (fragments, 3): first frame, the frame after the last, and a lane free all that time
    harmonic: np.ndarray  # (fragments,)


def noise_floor(power: np.ndarray) -> np.ndarray:
    """Steady noise in each channel: the least of its smoothed power within 1.5 s either way."""
    smooth = ndimage.uniform_filter1d(power, 7, axis=0)
    return 1.5 * np.maximum(ndimage.minimum_filter1d(smooth, 301, axis=0), 0)


def find(power: np.ndarray, waves: np.ndarray, background: np.ndarray) -> Fragments:
    """Harmonic fragments first, then inharmonic ones, from the cells that stand above `background`."""
    audible = power > np.maximum(2 * background, power.max() * f32(1e-5))
    height = np.cbrt(np.sqrt(power / (power.max() + f32(1e-30))))
    correlations = pitch.correlogram(waves)
    cells, fit = np.full(power.shape, BACKGROUND, np.int32), np.full(power.shape, pitch.PERIODIC, f32)
    count = 0
    for track in pitch.tracks(pitch.candidates(correlations, height**2 * audible)):
        frames = track.start + np.arange(len(track.periods))
        agreement = pitch.agreement(correlations, frames, np.array(track.periods))
        won = (agreement > fit[frames]) & audible[frames]
        pieces = np.arange(len(frames)) * -(-len(frames) // _MAX_FRAMES) // len(frames)
        cells[frames] = np.where(won, count + pieces[:, None], cells[frames])
        fit[frames] = np.where(won, agreement, fit[frames])
        count += pieces[-1] + 1
    pitched = cells != BACKGROUND
    smooth = ndimage.uniform_filter(height, 3) * (audible & ~pitched)
    hills = _watershed(smooth, np.argsort(-smooth, axis=None, kind="stable"))
    cells = np.where(hills >= 0, count + hills, cells)
    reliability = np.where(pitched, 0.5 + 0.5 * (fit - pitch.PERIODIC) / (1 - pitch.PERIODIC), _INHARMONIC)
    cells, spans, kept = assign_lanes(cells, height)
    return Fragments(cells, np.minimum(reliability, 1).astype(f32), spans, kept < count)


@kernel
def _watershed(height: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Flood from the peaks down. A cell above 0 gets the flat index of its peak; the rest get -1."""
    flat = height.reshape(-1)
    parent = np.full(len(flat), -1, np.int32)
    for cell in order:
        if flat[cell] <= 0:
            break
        parent[cell] = mine = cell
        channel = cell % CHANNELS
        for near in (cell - CHANNELS, cell + CHANNELS, cell - (channel > 0), cell + (channel < CHANNELS - 1)):
            if near < 0 or near >= len(flat) or parent[near] < 0:
                continue
            while parent[near] != near:
                near = parent[near]
            low, high = (mine, near) if flat[near] >= flat[mine] else (near, mine)
            if flat[cell] >= _SADDLE * flat[low] and (
                low == cell or abs(low - high) < _MAX_FRAMES * CHANNELS
            ):
                parent[low] = mine = high
    for cell in order:  # peaks come before their slopes
        if parent[cell] >= 0:
            parent[cell] = parent[parent[cell]]
    return parent.reshape(height.shape)


def assign_lanes(cells: np.ndarray, height: np.ndarray, lanes: int = MAX_ACTIVE) -> tuple[np.ndarray, ...]:
    """Give lanes to the strongest patches first. One that finds none free goes to the background.

    Returns the cells renumbered, the fragments' spans, and each fragment's old number.
    """
    names, cells = np.unique(cells, return_inverse=True)
    strength = np.bincount(cells.ravel(), height.ravel() ** 2)
    sizes, boxes = np.bincount(cells.ravel()), ndimage.find_objects(cells + 1)
    busy = np.zeros((len(cells), lanes), bool)
    numbers, kept = np.full(len(names), BACKGROUND, np.int32), []
    spans: list[tuple[int, int, int]] = []
    for patch in np.argsort(-strength):
        frames = boxes[patch][0]
        if names[patch] == BACKGROUND or sizes[patch] < _MIN_CELLS:
            continue
        if len(free := np.flatnonzero(~busy[frames].any(axis=0))):
            busy[frames, free[0]], numbers[patch] = True, len(spans)
            spans.append((frames.start, frames.stop, free[0]))
            kept.append(names[patch])
    return numbers[cells], np.array(spans, np.int32).reshape(-1, 3), np.array(kept, int)
