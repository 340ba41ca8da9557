"""Residual echo suppression, on both sides of the cleaner.

The cleaner would take residual echo for a talker, and then remove whoever answers as an interruption. So
while only the residual is there, the cleaner gets digital silence, and the output is the first microphone,
attenuated. The cleaner's delay is the look-ahead: when near-end sound begins, it gets the onset too.

The sensitive test of `double_talk` ends the attenuation. The strict one gives the sound to the cleaner and,
made again on the cleaner's output, decides whether a voice may be reported.
"""

from typing import NamedTuple

import numpy as np

from duomic.echo import double_talk
from duomic.echo.double_talk import BANDS, NEVER, Debouncer
from duomic.echo.kalman import BLOCK
from duomic.kernels.jit import f32, kernel

HOLD_BLOCKS = 32  # for which near-end sound keeps the guard open
LINGER_BLOCKS = 96  # for which the cleaner may still report a voice after the sound that caused it
PAUSE_BLOCKS = 16  # after audible echo, for which it is still taken to be there
# Gains on the first microphone and on the cleaner's output.
CLEANED, DIRECT, DUCKED = (0.0, 1.0), (1.0, 0.0), (0.05, 0.0)


class _Decision(NamedTuple):
    gains: tuple[float, float] = CLEANED
    limits: np.ndarray | None = None  # (BANDS,) for the test on the cleaner's output; None if nothing passes
    path_changed: bool = False


_IDLE = _Decision()


class ResidualEchoGuard:
    """For each chunk: the canceller reports its blocks, then `admit`, the cleaner, and `suppress`.

    Block b is samples b * BLOCK onwards of the canceller's output. `lag` is the cleaner's delay in samples.
    """

    def __init__(self, lag: int) -> None:
        self._lag = lag
        self._bands = double_talk.new_state()
        self._decisions: dict[int, _Decision] = {}  # recent blocks with playback
        self._sensitive, self._strict, self._after_cleaner = Debouncer(), Debouncer(), Debouncer()
        self._last_echo = self._last_change = NEVER  # blocks
        self._start = self._end = 0  # samples of the latest chunk
        self._admitted = 0  # samples that the cleaner has had: up to `lag` fewer than `_end`
        self._near = np.zeros((lag, 2), f32)  # the latest chunk, and `lag` samples before it
        self._voice = np.zeros(BLOCK, f32)  # the latest output

    def warm_up(self, powers: np.ndarray) -> None:
        """Load the kernels, which only a known echo and a voice over it reach."""
        self.observe(0, powers, noisy=False, path_changed=False)
        double_talk.count_above(self._voice, np.zeros(BANDS, f32))
        self.suppress(*np.ascontiguousarray(self.admit(np.zeros((BLOCK, 2), f32)).T))

    def unknown_echo(self, block: int) -> None:
        """The block may hold echo that the filter has not modelled."""
        self._decisions[block], self._last_echo = _Decision(DIRECT), block

    def no_echo(self, block: int) -> None:
        self._decisions[block] = _Decision(CLEANED, np.zeros(BANDS, f32))

    def observe(self, block: int, powers: np.ndarray, *, noisy: bool, path_changed: bool) -> None:
        """powers: (3, BINS), from the filter. noisy: the room has a background for the cleaner to remove."""
        limits = np.empty(BANDS, f32)
        sensitive, strict, audible = double_talk.compare_bands(powers, self._bands, limits)
        self._sensitive.update(block, sensitive)
        self._strict.update(block, strict)
        if audible:
            self._last_echo = block
        if block >= self._last_echo + PAUSE_BLOCKS:
            gains = CLEANED
        elif block > self._sensitive.last + HOLD_BLOCKS:
            gains = DUCKED
        else:
            gains = DIRECT if block > self._strict.last + HOLD_BLOCKS and not noisy else CLEANED
        self._decisions[block] = _Decision(gains, limits, path_changed)

    def admit(self, near: np.ndarray) -> np.ndarray:
        """From the canceller's (n, 2) output to the cleaner's input, which is held back while bypassed."""
        start, end, lag = self._end, self._end + len(near), self._lag
        self._start, self._end = start, end
        self._near = np.concatenate([self._near[len(self._near) - lag :], near])
        first, until, admitted = self._admitted, end, self._near
        if self._decisions:
            until, admitted = max(first, end - lag), np.zeros_like(self._near)
            for block in range(start // BLOCK, (end + BLOCK - 1) // BLOCK):
                if CLEANED in (self._decision(block - 1).gains, self._decision(block).gains):
                    stop = min((block + 1) * BLOCK, end)
                    span = slice(max(block * BLOCK - start, 0), stop - start + lag)
                    until, admitted[span] = max(until, stop), self._near[span]
        self._admitted = until
        return admitted[first - start + lag : until - start + lag]

    def suppress(self, voice: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the cleaner's output for what was admitted, to (n,) of voice and of background."""
        start, end = self._start, self._end
        if self._decisions:
            blocks = range(start // BLOCK - 1, end // BLOCK + 1)
            gains = np.array([self._decision(block).gains for block in blocks], f32)
            out, skipped = np.empty((2, end - start), f32), start - (self._admitted - len(voice))
            _crossfade(gains, start % BLOCK, self._near, voice[skipped:], background[skipped:], out)
            voice, background = out
            self._test_output(voice)
        return voice, background

    @property
    def near_end_possible(self) -> bool:
        """False while a voice that the cleaner reports can only be echo."""
        now = (self._end - self._lag) // BLOCK - 1
        recent = self._after_cleaner.last > min(self._last_echo, now - HOLD_BLOCKS)
        return recent or now > self._last_echo + LINGER_BLOCKS

    def _decision(self, block: int) -> _Decision:
        return self._decisions.get(block, _IDLE)

    def _test_output(self, voice: np.ndarray) -> None:
        """Make the strict test on each block that this chunk of the output completes."""
        self._voice = np.concatenate([self._voice[-BLOCK:], voice])
        for newest in range(self._start // BLOCK + 1, self._end // BLOCK + 1):
            if self._decision(newest).path_changed:  # what seemed to be near-end sound was probably that
                self._last_change, self._after_cleaner = newest, Debouncer()
            block, at = newest - 1 - self._lag // BLOCK, newest * BLOCK - self._start
            limits, bands = self._decision(block).limits, 0
            if limits is not None and block >= self._last_change:
                bands = double_talk.count_above(self._voice[at : at + BLOCK], limits)
            self._after_cleaner.update(block, bands)
            self._decisions.pop(block - 1, None)


@kernel
def _crossfade(
    gains: np.ndarray,
    offset: int,
    near: np.ndarray,
    voice: np.ndarray,
    background: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (2, n), moving through each block from the gains of the block before to its own.

    gains: (blocks + 1, 2). offset: of the first sample in its block. `voice` and `background` end early if
    the cleaner is bypassed.
    """
    for i in range(out.shape[1]):
        block, share = (offset + i) // BLOCK, f32((offset + i) % BLOCK + 1) / f32(BLOCK)
        direct = gains[block, 0] + share * (gains[block + 1, 0] - gains[block, 0])
        cleaned = gains[block, 1] + share * (gains[block + 1, 1] - gains[block, 1])
        out[0, i], out[1, i] = direct * near[i, 0], 0
        if i < len(voice):
            out[0, i] += cleaned * voice[i]
            out[1, i] = cleaned * background[i]
