"""Frames, bands and sizes of the live cleaner. The device's kernels and the trainer both read them here.

Every hop, the last FRAME samples are filtered in the frequency domain. Every second hop (a block) they
also drive one EM step. The last SHORT samples of the result are post-filtered, and the oldest part of
those is played out, so that the filter always sees 16 to 64 ms ahead.
"""

from typing import NamedTuple

import numpy as np

FRAME, SHORT, HOP, BLOCK, TAPER = 4096, 1024, 512, 1024, 256  # samples
DELAY = SHORT
SOUND_SPEED = 343.0  # m/s
BINS, SHORT_BINS = FRAME // 2, SHORT // 2  # the Nyquist bin is left to the background

# A cell is 62.5 Hz: 16 long bins or 4 short ones. A band is one cell up to 1.5 kHz, and eight above 4 kHz.
BAND_CELLS = np.repeat([1, 2, 4, 8], [24, 12, 4, 8])
BAND_EDGES = np.r_[0, np.cumsum(BAND_CELLS)]
BANDS, CELLS = len(BAND_CELLS), int(BAND_EDGES[-1])

# Shares of the newest block in each running mean.
RECENT_RATE = 0.15  # a bin's power, over 0.4 s
SLOW_RATE = 0.02  # a band's power, over 3 s
BLIND_RATES = (0.1, 0.08, 0.04)  # three unweighted correlations in a chain: the last lags by 3 s
MIN_FORGETTING = 5e-4  # nothing is remembered for longer than about two minutes

LOADING = 2e-5  # of the trace, on each diagonal entry in the M-step; 1e-3 would cost 1-3 dB
TINY = 1e-12  # added to powers; far below 24-bit quantisation noise
SPREAD = 1e-4  # loading of a unit-trace correlation when a frame is scored against it
LOG_SCALE = 0.3  # brings log ratios to about unit size


class Shape(NamedTuple):
    """Sizes of a network. `inputs`, `width` and `outputs` are for each band; `memory` is for all of them."""

    inputs: int
    width: int
    memory: int
    outputs: int


SOURCE_MODEL, POST_FILTER, WHOLE_FILE = Shape(32, 64, 192, 32), Shape(28, 48, 128, 16), Shape(12, 32, 64, 16)
# The full-band layers hold most of the weights and use each once a frame. As int8 they stay in the cache.
INT8_LAYERS = ("gather", "full_input", "full_state", "scatter")
SQUEEZE = 16  # numbers that each pair of bands exchanges with the full-band memory
SCALARS = 16  # full-band outputs

# Columns of the source model's output. A weight is a bias, then one slope for each per-bin cue.
CUES = 3
VOICE_WEIGHT, BACKGROUND_WEIGHT, VOICE_FORGET, BACKGROUND_FORGET = 0, 4, 8, 9
RECALL, PRIOR, SOFTNESS, SHARE = 10, 11, 12, 13
MESSAGE = 16  # this column and those after it are inputs of the post-filter
MAX_RECALL = 8  # blocks' worth of the old sound that one block can hand to the background
MIN_SOFTNESS = 0.02

# Columns of the post-filter's output, and its full-band outputs.
VOICE_MASK, BACKGROUND_MASK = 0, 4
PASS, LINEAR_PASS, PRESENCE = 0, 1, 2
STORY = 3  # facts of the scene that the source model is taught to report, so that it learns to track them


def _rise(length: int) -> np.ndarray:
    return np.sin(np.pi / 2 * (np.arange(length) + 0.5) / length)


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts).astype(np.float32)


WINDOW = _join(_rise(FRAME // 2), np.ones(FRAME // 2 - TAPER), _rise(TAPER)[::-1])
SHORT_WINDOW = _join(_rise(TAPER), np.ones(SHORT - TAPER))  # applied on top of WINDOW
SYNTHESIS = _join(_rise(TAPER), np.ones(HOP - TAPER), _rise(TAPER)[::-1] ** 2)

# Until a voice has been heard it could be anywhere: the coherence of a diffuse field at 6 cm.
DIFFUSE = _join(0.98 * np.sinc(np.arange(BINS) * 8000 / BINS * 2 * 0.06 / SOUND_SPEED))


def network_settings(purpose: str) -> dict[str, object]:
    """What a network's file records of the analysis that it was trained for."""
    return {"purpose": purpose, "rate": 16000, "frame": FRAME, "hop": BLOCK, "bands": BANDS}
