"""Near-end speech detection: which bands of the error are louder than residual echo and noise explain.

The sensitive test allows for the filter's misadjustment and a learnt leakage. The strict test also allows for
a loudspeaker's distortion.
"""

import numpy as np
from rocket_fft import r2c

from duomic.echo.kalman import BINS, BLOCK, ECHO, ERROR, RESIDUAL
from duomic.kernels.jit import f32, kernel

EDGES = np.array([4, 9, 14, 20, 27, 35, 44, 54, 66, 80, 96, 114, 135, 160, 190, 225])  # bins: 125 Hz to 7 kHz
BANDS = len(EDGES) - 1
MARGIN = 6.0  # a band holds near-end sound at this many times the power that is explained
LEAK = (1e-4, 0.03)  # the share of the echo that no linear filter removes: the least and most that is learnt
DISTORTION = 0.012  # the share that the strict test allows besides, for a small loudspeaker's peaks
ECHO_DECAY = 0.7  # fall of the echo's power in a block: a reverberation time of 0.6 s
FLOOR_RISE = 1.01  # of the noise floor in a block: 2.7 dB a second
NEVER = -(1 << 30)  # a block number
_FLOOR, _SMOOTH, _HELD, _LEAK = range(4)  # rows of the state


class Debouncer:
    """`last` is the latest block that ended a run of unexplained ones, such as two bands for three blocks."""

    def __init__(self) -> None:
        self.last = NEVER
        self._run = 0.0

    def update(self, block: int, bands: int) -> None:
        self._run = 0.7 * self._run + min(bands, 3)
        if self._run > 4:
            self.last = block


def new_state() -> np.ndarray:
    state = np.zeros((4, BANDS), f32)
    state[_FLOOR], state[_LEAK] = np.inf, LEAK[1]
    return state


@kernel
def compare_bands(powers: np.ndarray, state: np.ndarray, limits: np.ndarray) -> tuple[int, int, bool]:
    """Fill `limits` (BANDS,) for the strict test.

    Returns how many bands each test leaves unexplained, and whether the residual may exceed the noise.
    """
    bands = np.zeros((3, BANDS), f32)
    for row in range(3):
        for band in range(BANDS):
            for k in range(EDGES[band], EDGES[band + 1]):
                bands[row, band] += powers[row, k]
    floor, smooth, held, leak = state[_FLOOR], state[_SMOOTH], state[_HELD], state[_LEAK]
    lower = f32(0)  # distortion moves power into the bands above
    sensitive, strict, audible = 0, 0, False
    for band in range(BANDS):
        error = bands[ERROR, band] + f32(1e-12)
        smooth[band] = f32(0.7) * smooth[band] + f32(0.3) * error if floor[band] < np.inf else error
        floor[band] = min(floor[band] * f32(FLOOR_RISE), smooth[band])
        held[band] = max(bands[ECHO, band] + f32(0.05) * lower, f32(ECHO_DECAY) * held[band]) + f32(1e-12)
        lower = f32(0.9) * lower + bands[ECHO, band]
        noise, residual = f32(2) * floor[band], bands[RESIDUAL, band] + leak[band] * held[band]
        explained, distortion = residual + noise, f32(DISTORTION) * held[band]
        limits[band] = f32(MARGIN) * (explained + distortion)
        sensitive += error > f32(MARGIN) * explained
        strict += error > limits[band]
        audible |= residual + distortion > noise
        if held[band] * f32(LEAK[1]) > floor[band]:
            # The leak settles where a quarter of the blocks are louder than explained. Talk moves it little.
            factor = 0.97 if error < explained else 1.09 if error < f32(MARGIN) * explained else 1.02
            leak[band] = min(max(leak[band] * factor, LEAK[0]), LEAK[1])
    return sensitive, strict, audible


@kernel
def count_above(voice: np.ndarray, limits: np.ndarray) -> int:
    """How many bands of the (BLOCK,) `voice` exceed their limits."""
    frame, spectrum = np.zeros((1, 2 * BLOCK), f32), np.empty((1, BINS), np.complex64)
    for i in range(BLOCK):
        frame[0, i] = voice[i]
    r2c(frame, spectrum, np.array([1]), True, 1.0, 1)
    count = 0
    for band in range(BANDS):
        power = f32(0)
        for k in range(EDGES[band], EDGES[band + 1]):
            power += spectrum[0, k].real ** 2 + spectrum[0, k].imag ** 2
        count += power > limits[band]
    return count
