"""Keeping what is left of the loudspeaker's sound from counting as a voice.

The filter says how much echo it expects to have missed in each band. Sound well above that is someone else's.
There are two tests. The keen one decides whether the sound may be lowered: losing words is the worst failure.
The strict one allows for a loudspeaker's distortion. It decides whether the separator gets the sound, and,
made again on the separated voice, whether anyone is present.
"""

import numpy as np
from rocket_fft import r2c

from duomic.echo.kalman import BINS, BLOCK, ECHO, LEFT, RESIDUAL
from duomic.kernels.jit import f32, kernel

EDGES = np.array([4, 9, 14, 20, 27, 35, 44, 54, 66, 80, 96, 114, 135, 160, 190, 225])  # bins: 125 Hz to 7 kHz
BANDS = len(EDGES) - 1
MARGIN = 6.0  # a band is someone else's at this many times the power that is explained
LEAK = (1e-4, 0.03)  # the share of the echo that no linear filter removes: the least and most that is learnt
DISTORTION = 0.012  # the share that the strict test allows besides, for a small loudspeaker's peaks
RING = 0.7  # fall of the echo's power in a block: a reverberation time of 0.6 s
RISE = 1.01  # of the noise floor in a block: 2.7 dB a second
HOLD = 32  # blocks for which someone else's sound keeps the guard open
LINGER = 96  # blocks for which a voice may still be reported after the sound that caused it
DUCK = 0.05  # gain while only our own sound is left
PAUSE = 16  # blocks after our sound for which it is still taken to be playing
_FLOOR, _SMOOTH, _HELD, _LEAK = range(4)
_NEVER = -(1 << 30)


class _Someone:
    """Remembers the last block that ended a run of unexplained ones: two bands for three blocks will do."""

    def __init__(self) -> None:
        self.last = _NEVER
        self._run = 0.0

    def hear(self, block: int, bands: int) -> None:
        self._run = 0.7 * self._run + min(bands, 3)
        if self._run > 4:
            self.last = block


class Guard:
    """Blocks are numbered by where they end. The voice of each arrives `late` samples after that."""

    def __init__(self, late: int) -> None:
        self._late = late
        self._state = np.zeros((4, BANDS), f32)
        self._state[_FLOOR], self._state[_LEAK] = np.inf, LEAK[1]
        self._waiting: dict[int, np.ndarray | None] = {}  # strict limits, until the block's voice arrives
        self._keen, self._strict, self._after = _Someone(), _Someone(), _Someone()
        self._own = _NEVER  # the last block with our own sound in it
        self._voice = np.zeros(BLOCK, f32)
        self._position = 0

    def warm_up(self, powers: np.ndarray) -> None:
        """Load the kernels, which only a known echo and a voice over it reach."""
        limits = np.zeros(BANDS, f32)
        _explain(powers, self._state.copy(), limits)
        _count_above(self._voice, limits)

    def blind(self, block: int) -> None:
        """There may be an echo in this block, and nothing is known of it."""
        self._waiting[block], self._own = None, block

    def clear(self, block: int) -> None:
        """There is no echo in this block."""
        self._waiting[block] = np.zeros(BANDS, f32)

    def mistrust(self) -> None:
        """The echo has just changed, so what seemed to be someone else was probably that."""
        self._waiting = dict.fromkeys(self._waiting)
        self._after = _Someone()

    def observe(self, block: int, powers: np.ndarray, noisy: bool) -> float | None:
        """Returns the gain with which to bypass the separator, if any.

        powers: (3, BINS), from the filter. noisy: the room has a background for the separator to remove.
        """
        self._waiting[block] = limits = np.empty(BANDS, f32)
        keen, strict, audible = _explain(powers, self._state, limits)
        self._keen.hear(block, keen)
        self._strict.hear(block, strict)
        if audible:
            self._own = block
        if block >= self._own + PAUSE:
            return None
        if block > self._keen.last + HOLD:
            return DUCK
        return 1.0 if block > self._strict.last + HOLD and not noisy else None

    def listen(self, voice: np.ndarray) -> None:
        """Take the next (n,) samples of the separated voice."""
        start = self._position - self._late
        self._position += len(voice)
        if not self._waiting:
            return
        for block in range(start // BLOCK + 1, (start + len(voice) - 1) // BLOCK + 2):
            first = (block - 1) * BLOCK - start
            part, offset = voice[max(first, 0) : first + BLOCK], max(-first, 0)
            self._voice[offset : offset + len(part)] = part
            if offset + len(part) == BLOCK and block in self._waiting:
                limits = self._waiting.pop(block)
                self._after.hear(block, 0 if limits is None else _count_above(self._voice, limits))

    @property
    def open(self) -> bool:
        """Whether a voice reported now can be someone else's."""
        now = (self._position - self._late) // BLOCK
        return self._after.last > min(self._own, now - HOLD) or now > self._own + LINGER


@kernel
def _explain(powers: np.ndarray, state: np.ndarray, limits: np.ndarray) -> tuple[int, int, bool]:
    """Fill `limits` (BANDS,) for the strict test.

    Returns how many bands each test leaves unexplained, and whether our own sound may stand over the noise.
    """
    bands = np.zeros((3, BANDS), f32)
    for row in range(3):
        for band in range(BANDS):
            for k in range(EDGES[band], EDGES[band + 1]):
                bands[row, band] += powers[row, k]
    floor, smooth, held, leak = state[_FLOOR], state[_SMOOTH], state[_HELD], state[_LEAK]
    lower = f32(0)  # distortion moves power into the bands above
    keen, strict, audible = 0, 0, False
    for band in range(BANDS):
        left = bands[LEFT, band] + f32(1e-12)
        smooth[band] = f32(0.7) * smooth[band] + f32(0.3) * left if floor[band] < np.inf else left
        floor[band] = min(floor[band] * f32(RISE), smooth[band])
        held[band] = max(bands[ECHO, band] + f32(0.05) * lower, f32(RING) * held[band]) + f32(1e-12)
        lower = f32(0.9) * lower + bands[ECHO, band]
        noise, residual = f32(2) * floor[band], bands[RESIDUAL, band] + leak[band] * held[band]
        explained, distortion = residual + noise, f32(DISTORTION) * held[band]
        limits[band] = f32(MARGIN) * (explained + distortion)
        keen += left > f32(MARGIN) * explained
        strict += left > limits[band]
        audible |= residual + distortion > noise
        if held[band] * f32(LEAK[1]) > floor[band]:
            # The leak settles where a quarter of the blocks are louder than explained. Talk moves it little.
            factor = 0.97 if left < explained else 1.09 if left < f32(MARGIN) * explained else 1.02
            leak[band] = min(max(leak[band] * factor, LEAK[0]), LEAK[1])
    return keen, strict, audible


@kernel
def _count_above(voice: np.ndarray, limits: np.ndarray) -> int:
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
