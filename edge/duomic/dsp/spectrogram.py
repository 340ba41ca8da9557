"""A small spectrogram for display: one byte for each band of each frame."""

import numpy as np
from numpy.fft import rfft

FRAME = 512  # samples, not overlapped
BANDS = 64
FLOOR_DB, STEP_DB = -100.0, 0.5  # the level that 0 stands for, and each step above it

_WINDOW = np.float32(np.hanning(FRAME) / np.linalg.norm(np.hanning(FRAME)))
# Bins at which the bands start: one bin wide at first, and widening much as on the mel scale.
_EDGES = 1 + np.arange(BANDS + 1) + np.int64((FRAME // 2 - BANDS) * np.linspace(0, 1, BANDS + 1) ** 3)


def spectrogram(x: np.ndarray) -> np.ndarray:
    """x: (n, C). Returns (n // FRAME, C, BANDS) uint8. White noise reads as its level in dBFS."""
    frames = x[: len(x) - len(x) % FRAME].reshape(-1, FRAME, x.shape[1]).swapaxes(1, 2)
    power = np.add.reduceat(np.abs(rfft(frames * _WINDOW)) ** 2, _EDGES[:-1], axis=2) / np.diff(_EDGES)
    return np.clip((10 * np.log10(power + 1e-20) - FLOOR_DB) / STEP_DB, 0, 255).astype(np.uint8)
