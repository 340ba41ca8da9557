"""Keeping what is error of the loudspeaker's sound from counting as a voice.

The filter says how much echo it expects to have missed in each band. Sound well above that is someone else's.
There are two tests. The sensitive one decides whether the sound may be lowered.
The strict one allows for a loudspeaker's distortion. It decides whether the separator gets the sound, and,
made again on the separated voice, whether anyone is present.
"""

import numpy as np
from rocket_fft import r2c

from duomic import RATE
from duomic.echo.kalman import BINS, BLOCK, ECHO, ERROR, RESIDUAL
from duomic.kernels.jit import f32, kernel

EDGES = np.array([4, 9, 14, 20, 27, 35, 44, 54, 66, 80, 96, 114, 135, 160, 190, 225])  # bins: 125 Hz to 7 kHz
BANDS = len(EDGES) - 1
MARGIN = 6.0  # a band is someone else's at this many times the power that is explained
LEAK = (1e-4, 0.03)  # the share of the echo that no linear filter removes: the least and most that is learnt
DISTORTION = 0.012  # the share that the strict test allows besides, for a small loudspeaker's peaks
ECHO_DECAY = 0.7  # fall of the echo's power in a block: a reverberation time of 0.6 s
FLOOR_RISE = 1.01  # of the noise floor in a block: 2.7 dB a second
HOLD_BLOCKS = 32  # blocks for which someone else's sound keeps the guard open
LINGER_BLOCKS = 96  # blocks for which a voice may still be reported after the sound that caused it
DUCK_GAIN = 0.05  # gain while only our own sound is error
PAUSE_BLOCKS = 16  # blocks after our sound for which it is still taken to be playing
_FLOOR, _SMOOTH, _HELD, _LEAK = range(4)
_NEVER = -(1 << 30)


class _Detector:
    """Remembers the last block that ended a run of unexplained ones: two bands for three blocks will do."""

    def __init__(self) -> None:
        self.last = _NEVER
        self._run = 0.0

    def update(self, block: int, bands: int) -> None:
        self._run = 0.7 * self._run + min(bands, 3)
        if self._run > 4:
            self.last = block


class ResidualEchoGuard:
    """Blocks are numbered by where they end. The voice of each arrives `lag` + BLOCK samples later."""

    def __init__(self, lag: int) -> None:
        self._lag, self._late = lag, lag + BLOCK
        self.bypass: float | None = None  # the gain past the cleaner, while the residual is kept from it
        self.playing = self._bypassed = False
        self.background = 0.0  # the power that the cleaner was removing before the playback
        self._near = np.zeros((lag, 2), f32)
        self._state = np.zeros((4, BANDS), f32)
        self._state[_FLOOR], self._state[_LEAK] = np.inf, LEAK[1]
        self._waiting: dict[int, np.ndarray | None] = {}  # strict limits, until the block's voice arrives
        self._sensitive, self._strict, self._after_cleaner = _Detector(), _Detector(), _Detector()
        self._last_echo = _NEVER  # the last block with our own sound in it
        self._voice = np.zeros(BLOCK, f32)
        self._position = 0

    def warm_up(self, powers: np.ndarray) -> None:
        """Load the kernels, which only a known echo and a voice over it reach."""
        limits = np.zeros(BANDS, f32)
        _test_bands(powers, self._state.copy(), limits)
        _count_above(self._voice, limits)

    def blind(self, block: int) -> None:
        """There may be an echo in this block, and nothing is known of it."""
        self._waiting[block], self._last_echo = None, block

    def clear(self, block: int) -> None:
        """There is no echo in this block."""
        self._waiting[block] = np.zeros(BANDS, f32)

    def mistrust(self) -> None:
        """The echo has just changed, so what seemed to be someone else was probably that."""
        self._waiting = dict.fromkeys(self._waiting)
        self._after_cleaner = _Detector()

    def observe(self, block: int, powers: np.ndarray, noisy: bool) -> float | None:
        """Returns the gain with which to bypass the separator, if any.

        powers: (3, BINS), from the filter. noisy: the room has a background for the separator to remove.
        """
        self._waiting[block] = limits = np.empty(BANDS, f32)
        sensitive, strict, audible = _test_bands(powers, self._state, limits)
        self._sensitive.update(block, sensitive)
        self._strict.update(block, strict)
        if audible:
            self._last_echo = block
        if block >= self._last_echo + PAUSE_BLOCKS:
            return None
        if block > self._sensitive.last + HOLD_BLOCKS:
            return DUCK_GAIN
        return 1.0 if block > self._strict.last + HOLD_BLOCKS and not noisy else None

    def admit(self, near: np.ndarray) -> np.ndarray:
        """What the cleaner is to take, of the canceller's (n, 2) output."""
        self._near = np.concatenate([self._near[len(self._near) - self._lag :], near])
        refill, self._bypassed = self._bypassed, self.bypass is not None
        return near[:0] if self._bypassed else self._near if refill else near

    def suppress(self, voice: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the cleaner's output for what was admitted, to (n,) of voice and of background."""
        count = len(self._near) - self._lag
        if self.bypass is not None:
            voice, background = self._near[:count, 0] * f32(self.bypass), np.zeros(count, f32)
        else:
            voice, background = voice[len(voice) - count :], background[len(voice) - count :]
            if not self.playing:
                self.background += (float(background @ background) - count * self.background) / RATE
        self._listen(voice)
        return voice, background

    def _listen(self, voice: np.ndarray) -> None:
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
                self._after_cleaner.update(block, 0 if limits is None else _count_above(self._voice, limits))

    @property
    def open(self) -> bool:
        """Whether a voice reported now can be someone else's."""
        now = (self._position - self._late) // BLOCK
        return (
            self._after_cleaner.last > min(self._last_echo, now - HOLD_BLOCKS)
            or now > self._last_echo + LINGER_BLOCKS
        )


@kernel
def _test_bands(powers: np.ndarray, state: np.ndarray, limits: np.ndarray) -> tuple[int, int, bool]:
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
