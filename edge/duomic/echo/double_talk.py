"""Near-end speech detection: which bands of the error are louder than residual echo and noise explain.

The residual is the filter's misadjustment, and two shares of the echo that are learnt in each band: a steady
leak, and the bursts in which a loudspeaker distorts. The strict test allows for the whole of a burst, and the
sensitive test for part of it.
"""

import numpy as np
from rocket_fft import r2c

from duomic.echo.state import BINS, BLOCK, ECHO, ERROR, LAST_AXIS, RESIDUAL, power
from duomic.kernels.jit import f32, kernel

EDGES = np.array([4, 9, 14, 20, 27, 35, 44, 54, 66, 80, 96, 114, 135, 160, 190, 225])  # bins: 125 Hz to 7 kHz
BANDS = len(EDGES) - 1
NEAR_END_RATIO = 6.0  # a band holds near-end sound at this many times the power that is explained
LEAK, BURST = (1e-4, 0.03), (0.01, 0.3)  # shares of the echo's power: the least and most that is learnt
SENSITIVE_BURST = 0.4  # the part of a burst, over the least, that the sensitive test allows for
ECHO_DECAY = 0.7  # of the echo's power in a block: a reverberation time of 0.6 s
FLOOR_RISE = 1.01  # of the noise floor in a block: 2.7 dB a second
NEVER = -(1 << 30)  # a block number
_FLOOR, _SMOOTH, _ENVELOPE, _LEAK, _BURST, _PACE = range(6)  # rows of the state


class Debouncer:
    """`last` is the latest block that ended a run of unexplained ones.

    Three bands reach a threshold of 4 in two blocks, and of 6 in three.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self.reset()

    def reset(self) -> None:
        self.last, self._run = NEVER, 0.0

    def update(self, block: int, bands: int) -> None:
        self._run = 0.7 * self._run + min(bands, 3)
        if self._run > self._threshold:
            self.last = block


def new_state() -> np.ndarray:
    state = np.zeros((6, BANDS), f32)
    state[_FLOOR], state[_LEAK], state[_BURST], state[_PACE] = np.inf, LEAK[1], BURST[1], 4
    return state


@kernel
def compare_bands(
    powers: np.ndarray, state: np.ndarray, caution: float, near_end: bool, limits: np.ndarray
) -> tuple[int, int, bool]:
    """Fill `limits` (BANDS,) for the strict test.

    powers: (3, BINS). caution: a factor on the filter's misadjustment. near_end: detected a moment ago.
    Returns how many bands each test leaves unexplained, and whether the residual may exceed the noise.
    """
    bands = np.zeros((3, BANDS), f32)
    for row in range(3):
        for band in range(BANDS):
            for k in range(EDGES[band], EDGES[band + 1]):
                bands[row, band] += powers[row, k]
    floor, smooth, envelope = state[_FLOOR], state[_SMOOTH], state[_ENVELOPE]
    leak, burst, pace = state[_LEAK], state[_BURST], state[_PACE]
    lower = f32(0)  # distortion moves power into the bands above
    sensitive, strict, audible = 0, 0, False
    for band in range(BANDS):
        error = bands[ERROR, band] + f32(1e-12)
        smooth[band] = f32(0.7) * smooth[band] + f32(0.3) * error if floor[band] < np.inf else error
        floor[band] = min(floor[band] * f32(FLOOR_RISE), smooth[band])
        echo = max(bands[ECHO, band] + f32(0.07) * lower, f32(ECHO_DECAY) * envelope[band]) + f32(1e-12)
        envelope[band], lower = echo, f32(0.9) * lower + bands[ECHO, band]
        noise = f32(2) * floor[band]
        residual, distortion = (
            f32(caution) * bands[RESIDUAL, band] + leak[band] * echo,
            burst[band] * echo,
        )
        explained = residual + noise
        limits[band] = f32(NEAR_END_RATIO) * (explained + distortion)
        sensitive += error > f32(NEAR_END_RATIO) * (
            explained + f32(SENSITIVE_BURST) * (distortion - f32(BURST[0]) * echo)
        )
        strict += error > limits[band]
        audible |= residual + distortion > noise
        if echo * f32(LEAK[1]) > floor[band]:
            # Quantile trackers: a quarter of the blocks exceed the leak, and one in twenty the burst.
            factor = 0.97 if error < explained else 1.09 if error < f32(NEAR_END_RATIO) * explained else 1.02
            leak[band] = min(max(leak[band] * factor, LEAK[0]), LEAK[1])
            if not near_end:
                factor = (0.992 if error < explained + distortion else 1.15) ** pace[band]
                pace[band] = max(0.995 * pace[band], 1)  # faster in the first seconds
                burst[band] = min(max(burst[band] * factor, BURST[0]), BURST[1])
    return sensitive, strict, audible


@kernel
def count_above(voice: np.ndarray, limits: np.ndarray) -> int:
    """How many bands of the (BLOCK,) `voice` exceed their limits."""
    frame, spectrum = np.zeros((1, 2 * BLOCK), f32), np.empty((1, BINS), np.complex64)
    for i in range(BLOCK):
        frame[0, i] = voice[i]
    r2c(frame, spectrum, LAST_AXIS, True, 1.0, 1)
    count = 0
    for band in range(BANDS):
        total = f32(0)
        for k in range(EDGES[band], EDGES[band + 1]):
            total += power(spectrum[0, k])
        count += total > limits[band]
    return count
