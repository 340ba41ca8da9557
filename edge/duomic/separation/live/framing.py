"""The live cleaner's low-delay framing.

Every hop, the last FRAME samples are filtered in the frequency domain. Every second hop (a block) they
also drive one EM step. The last SHORT samples of the result are post-filtered, and the oldest part of
those is output, so that the filter always has 16 to 64 ms of look-ahead.
"""

import numpy as np

from duomic.separation.layout import BAND_CELLS, BANDS, CELLS, FRAME

SHORT, HOP, TAPER = 1024, 512, 256  # samples
DELAY = SHORT  # samples
SHORT_BINS = SHORT // 2
BAND_OF_SHORT_BIN = np.repeat(np.arange(BANDS), BAND_CELLS * SHORT_BINS // CELLS)


def _rise(length: int) -> np.ndarray:
    return np.sin(np.pi / 2 * (np.arange(length) + 0.5) / length)


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts).astype(np.float32)


WINDOW = _join(_rise(FRAME // 2), np.ones(FRAME // 2 - TAPER), _rise(TAPER)[::-1])
SHORT_WINDOW = _join(_rise(TAPER), np.ones(SHORT - TAPER))  # applied on top of WINDOW
SYNTHESIS = _join(_rise(TAPER), np.ones(HOP - TAPER), _rise(TAPER)[::-1] ** 2)
SINE_WINDOW = _join(_rise(HOP), _rise(HOP)[::-1])  # of the dereverberation
