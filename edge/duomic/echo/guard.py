"""Residual echo suppression, on both sides of the cleaner.

The cleaner would take residual echo for a talker, and then remove whoever answers as an interruption. So
while only the residual is there, the cleaner gets digital silence, and the output is the first microphone,
attenuated. The cleaner's delay is the look-ahead: when near-end sound begins, it gets the onset too.

The sensitive test of `double_talk` ends the attenuation. The strict one gives the sound to the cleaner and,
made again on the cleaner's output, decides whether a voice may be reported.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from duomic.echo import double_talk
from duomic.echo.double_talk import BANDS, NEVER, Debouncer
from duomic.echo.state import BLOCK
from duomic.kernels.jit import f32, kernel

HOLD_BLOCKS = 32  # for which near-end sound keeps the guard open
LINGER_BLOCKS = 96  # for which the cleaner may still report a voice after the sound that caused it
DOUBLE_TALK_BLOCKS = 10  # after which near-end sound is no longer put down to a change of path
PAUSE_BLOCKS = 16  # after audible echo, for which it is still taken to be there
# Factors on the residual that the filter predicts. Its variances are optimistic, except under a louder
# sound, when they fall slowly from a prior that took all of that sound for echo.
CAUTION, FAINT_CAUTION = 3.0, 0.1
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
        self._sensitive, self._strict, self._after_cleaner = Debouncer(4), Debouncer(6), Debouncer(4)
        self._last_echo = self._last_change = NEVER  # blocks
        self._near_end_blocks = 0  # for which the strict test has held without a break
        self._start = self._end = 0  # samples of the latest chunk
        self._admitted = 0  # samples that the cleaner has had: up to `lag` fewer than `_end`
        self._near = np.zeros((lag, 2), f32)  # the latest chunk, and `lag` samples before it
        self._gains = [CLEANED]  # of that chunk's blocks, and the one before
        self._voice = np.zeros(BLOCK, f32)  # the latest output

    def warm_up(self, powers: np.ndarray) -> None:
        """Load the kernels, which only a known echo and a voice over it reach."""
        self.observe(0, powers, noisy=False, faint=False)
        double_talk.count_above(self._voice, np.zeros(BANDS, f32))
        self.suppress(*np.ascontiguousarray(self.admit(np.zeros((BLOCK, 2), f32)).T))

    @property
    def in_double_talk(self) -> bool:
        """Whether near-end sound has gone on for longer than a change of path takes to show."""
        return self._near_end_blocks > DOUBLE_TALK_BLOCKS

    def unknown_echo(self, block: int) -> None:
        """The block may hold echo that the filter has not modelled."""
        self._decisions[block], self._last_echo = _Decision(DIRECT), block

    def misplaced_echo(self, block: int) -> None:
        """The echo is not where the filter expects it, which explains what seemed to be near-end sound."""
        self._decisions[block], self._last_echo = _Decision(DUCKED, path_changed=True), block
        self._near_end_blocks = 0
        self._sensitive.reset()
        self._strict.reset()

    def no_echo(self, block: int) -> None:
        self._decisions[block] = _Decision(CLEANED, np.zeros(BANDS, f32))

    def observe(self, block: int, powers: np.ndarray, *, noisy: bool, faint: bool) -> None:
        """powers: (3, BINS), from the filter.

        noisy: the room has a background for the cleaner to remove. faint: other sound is well over the echo.
        """
        limits, near_end = np.empty(BANDS, f32), block <= self._strict.last + HOLD_BLOCKS
        self._near_end_blocks = self._near_end_blocks + 1 if near_end else 0
        caution = FAINT_CAUTION if faint else CAUTION
        sensitive, strict, audible = double_talk.compare_bands(powers, self._bands, caution, near_end, limits)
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
        self._decisions[block] = _Decision(gains, limits)

    def admit(self, near: np.ndarray) -> np.ndarray:
        """From the canceller's (n, 2) output to the cleaner's input, which is held back while bypassed."""
        start, end, lag = self._end, self._end + len(near), self._lag
        self._start, self._end = start, end
        self._near = np.concatenate([self._near[len(self._near) - lag :], near])
        first, until, admitted = self._admitted, end, self._near
        if self._decisions:
            blocks = range(start // BLOCK - 1, end // BLOCK + 1)
            self._gains = gains = [self._decisions.get(block, _IDLE).gains for block in blocks]
            until, admitted = max(first, end - lag), np.zeros(self._near.shape, f32)
            for at, pair in zip(range(start - start % BLOCK, end, BLOCK), pairwise(gains), strict=False):
                if CLEANED in pair:
                    stop = min(at + BLOCK, end)
                    span = slice(max(at - start, 0), stop - start + lag)
                    until, admitted[span] = max(until, stop), self._near[span]
        self._admitted = until
        return admitted[first - start + lag : until - start + lag]

    def suppress(self, voice: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the cleaner's output for what was admitted, to (n,) of voice and of background."""
        start, end = self._start, self._end
        if self._decisions:
            gains = np.array(self._gains, f32)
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

    def _test_output(self, voice: np.ndarray) -> None:
        """Make the strict test on each block that this chunk of the output completes."""
        self._voice = np.concatenate([self._voice[-BLOCK:], voice])
        for newest, gains in enumerate(self._gains[1:-1], self._start // BLOCK + 1):
            if self._decisions.get(newest, _IDLE).path_changed:
                self._last_change = newest
                self._after_cleaner.reset()
            block, at = newest - 1 - self._lag // BLOCK, newest * BLOCK - self._start
            limits, bands = self._decisions.get(block, _IDLE).limits, 0
            if gains != DUCKED and limits is not None and block >= self._last_change:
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
