"""Hann-windowed short-time spectra at three-quarter overlap, whole or streamed.

With a `density` of 2 the sound has twice as many samples, and the spectra are the lower half of its own.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIZE = 4096  # samples: 256 ms, about as long as a living room rings
OVERLAP = 4
HOP = SIZE // OVERLAP
BINS = SIZE // 2 + 1
LEAD = SIZE - HOP  # zeros on either side of a stream, so that every sample lies in four frames


@cache
def _window(density: int) -> np.ndarray:
    return (np.hanning(density * SIZE + 1)[:-1] / density).astype(np.float32)


WINDOW = _window(1)


def spectra(x: np.ndarray, hop: int = HOP, *, density: int = 1) -> np.ndarray:
    """Every whole frame of float32 (n, C), as complex64 (C, frames, BINS)."""
    import scipy.fft  # twice as fast as numpy's here, but too slow to import for the daemon

    frames = sliding_window_view(np.ascontiguousarray(x.T), density * SIZE, axis=1)[:, :: density * hop]
    return scipy.fft.rfft(frames * _window(density), overwrite_x=True)[..., :BINS]


def power(spectrum: np.ndarray) -> np.ndarray:
    return spectrum.real**2 + spectrum.imag**2


def segments(
    blocks: Iterable[np.ndarray], frames: int, *, padded: bool = True, density: int = 1
) -> Iterator[np.ndarray]:
    """Recut a stream into overlapping (n, C) pieces, which hold its frames `frames` at a time."""
    blocks, size, hop = iter(blocks), density * SIZE, density * HOP
    first = next(blocks)
    zeros = np.zeros((size - 1 if padded else 0, first.shape[1]), np.float32)
    held, count, span = [], 0, (frames - 1) * hop + size
    for block in chain([zeros[: size - hop], first], blocks, [zeros]):
        held.append(block)
        count += len(block)
        if count >= span:
            x = np.concatenate(held)
            while len(x) >= span:
                yield x[:span]
                x = x[frames * hop :]
            held, count = [x], len(x)
    if count >= size:
        yield np.concatenate(held)[: count - count % hop]


def overlap_add(pieces: Iterable[np.ndarray], *, density: int = 1) -> Iterator[np.ndarray]:
    """Turn successive (C, frames, BINS) spectra back into (n, C) blocks, which start three hops early."""
    import scipy.fft

    hop, window = density * HOP, _window(density) * np.float32(HOP * density**2 / np.sum(WINDOW**2))
    tail: np.ndarray | float = 0.0
    for piece in pieces:
        channels, frames, _ = piece.shape
        sound = scipy.fft.irfft(piece, density * SIZE, overwrite_x=True)
        sound *= window
        hops = np.zeros((channels, frames + OVERLAP - 1, hop), np.float32)
        hops[:, : OVERLAP - 1] = tail
        for part in range(OVERLAP):
            hops[:, part : part + frames] += sound[:, :, part * hop : (part + 1) * hop]
        tail = hops[:, frames:]
        yield hops[:, :frames].reshape(channels, -1).T
