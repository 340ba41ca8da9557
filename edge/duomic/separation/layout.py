"""The STFT, frequency bands and network sizes that both separators share with their trainers."""

from typing import NamedTuple

import numpy as np

FRAME, BLOCK = 4096, 1024  # samples: the STFT's window and hop
BINS = FRAME // 2  # the Nyquist bin is left to the background
SOUND_SPEED = 343.0  # m/s

# A cell is 62.5 Hz, or 16 bins. A band is one cell up to 1.5 kHz, and eight above 4 kHz.
BAND_CELLS = np.repeat([1, 2, 4, 8], [24, 12, 4, 8])
BAND_EDGES = np.r_[0, np.cumsum(BAND_CELLS)]  # cells
BANDS, CELLS = len(BAND_CELLS), int(BAND_EDGES[-1])

LOADING = 2e-5  # diagonal loading in the M-step, as a share of the trace; 1e-3 would cost 1-3 dB
TINY = 1e-12  # added to powers; far below 24-bit quantisation noise
LOG_SCALE = 0.3  # brings log ratios to about unit size


class Shape(NamedTuple):
    """The sizes of a band network's layers."""

    inputs: int  # features of each band
    band_size: int  # state of the per-band GRU
    full_size: int  # state of the full-band GRU
    outputs: int  # of each band


WHOLE_FILE = Shape(12, 32, 64, 16)
# The full-band layers hold most of the weights and use each once a frame. As int8 they stay in the cache.
INT8_LAYERS = ("gather", "full_input", "full_state", "scatter")
SQUEEZE = 16  # width of the bottleneck between each pair of bands and the full-band GRU
SCALARS = 16  # full-band outputs


def network_settings(purpose: str) -> dict[str, object]:
    """What a network's file records of the analysis that it was trained for."""
    return {"purpose": purpose, "rate": 16000, "frame": FRAME, "hop": BLOCK, "bands": BANDS}
