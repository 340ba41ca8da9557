"""Removing the device's own loudspeaker from both microphones, given what it was told to play."""

import math
from collections.abc import Callable

import numpy as np

from duomic import RATE
from duomic.echo.delay import HEARD, LONGEST, SIZE, DelayFinder
from duomic.echo.guard import LINGER, Guard
from duomic.echo.kalman import BLOCK, PARTITIONS, SPAN, TAPS, EchoFilter

AHEAD = 64  # samples by which the microphones are held back, so that even no playback delay is causal
LEAD = 96  # taps before the echo's peak
LOOK = 8  # blocks between looks for the delay
CERTAIN = 8.0  # a correlation peak this far over its surroundings is an echo
GUESS_AFTER = 24  # blocks of playback. A plain tone has no clear peak, and any delay suits it
BLIND_FOR = 100  # blocks of playback. If no echo is found by then there is none, as with headphones
SILENT = 1e-4  # playback that never exceeds this is not heard
CHANGED = 0.08  # an echo that stays this much louder or softer than predicted has taken a new path
NOISY = 0.003  # of the echo's power: a background that is louder than the residual
FOLLOW = (0.15, 0.003)  # the share of a block's timing error that goes to the shift, and to its drift
MAX_DRIFT = 0.1  # samples in a block: 400 ppm
_AFTERMATH = SIZE + LINGER * BLOCK  # samples after the playback for which the guard needs the filter
_PIECE = 2048  # samples taken at a time

Split = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # (n, 2) -> voice, background


class _Tape:
    """The recent past of a stereo stream, addressed by sample number."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._samples = np.zeros((2 * keep + _PIECE + BLOCK, 2), np.float32)
        self._first = -keep
        self.end = 0

    def append(self, samples: np.ndarray) -> None:
        at = self.end - self._first
        if at + len(samples) > len(self._samples):
            self._samples[: self._keep] = self._samples[at - self._keep : at]
            self._first, at = self.end - self._keep, self._keep
        self._samples[at : at + len(samples)] = samples
        self.end += len(samples)

    def before(self, end: int, count: int) -> np.ndarray:
        return self._samples[end - self._first - count : end - self._first]


class EchoCanceller:
    """Stands around a separator: see `separate`. `cancel` is the linear part alone."""

    delay = BLOCK + AHEAD  # samples

    def __init__(self, *, lag: int = 0) -> None:
        """`lag` is the delay, in samples, of the separator."""
        self._lag = lag
        self.reset()

    def reset(self) -> None:
        self._heard, self._left = _Tape(HEARD + 2 * _PIECE), _Tape(2 * _PIECE + self._lag)
        self._played = _Tape(SIZE + 2 * _PIECE + BLOCK * PARTITIONS)
        self._bypass: float | None = None  # the gain past the separator, while it is kept from our own sound
        self._bypassed = False
        self._background = 0.0  # the power that the separator was removing before the playback
        self._guard = Guard(self._lag + BLOCK)
        self._filter, self._finder = EchoFilter(), DelayFinder()
        self._good_weights = self._filter.weights.copy()
        self._shift: float | None = None  # samples by which the filter's playback is delayed
        self._peak = 0.0  # the tap on which the echo's peak lies
        self._drift = 0.0  # of the shift, in a block: the loudspeaker may have a clock of its own
        self._real = False  # an echo has been heard
        self._sound_from = self._sound_until = -2 * _AFTERMATH  # of the playback, without a long pause
        self._sounding = 0  # blocks of playback so far
        self._heard_energy = self._left_energy = self._level = 0.0

    @property
    def playing(self) -> bool:
        return self._heard.end < self._sound_until + RATE // 2

    @property
    def reduction_db(self) -> float:
        """How much quieter the microphones have become, over the last second of playback."""
        return 10 * math.log10((self._heard_energy + 1e-12) / (self._left_energy + 1e-12))

    def warm_up(self) -> None:
        """Load the kernels, which would otherwise hold up the first reply."""
        sound = np.random.default_rng(0).normal(0, 0.1, (RATE // 2, 2)).astype(np.float32)
        self.separate(sound, sound, lambda x: (x[:, 0], x[:, 1]))
        self._filter.doubt(0)
        self._guard.warm_up(self._filter.powers)
        self.reset()

    @property
    def others_may_speak(self) -> bool:
        """False while a voice that the separator reports can only be our own."""
        return self._guard.open

    def separate(
        self, microphones: np.ndarray, playback: np.ndarray, split: Split
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (n,) voice and background, `delay` + `lag` late.

        Time stands still for the separator while only our own sound is left. It would take that for a
        talker, and then remove whoever answers as an interruption.
        """
        if len(microphones) > _PIECE:
            starts = range(0, len(microphones), _PIECE)
            pieces = [
                self.separate(microphones[i : i + _PIECE], playback[i : i + _PIECE], split) for i in starts
            ]
            return np.concatenate([voice for voice, _ in pieces]), np.concatenate(
                [rest for _, rest in pieces]
            )
        left, end = self.cancel(microphones, playback), self._heard.end - BLOCK
        if self._bypass is not None:
            voice = self._left.before(end - self._lag, len(left))[:, 0] * np.float32(self._bypass)
            background = np.zeros_like(voice)
        else:
            if self._bypassed:  # refill its delay, which also gives it the start of the word
                split(self._left.before(end - len(left), self._lag))
            voice, background = split(left)
            if not self.playing:  # with a memory of about a second
                self._background += (float(background @ background) - len(left) * self._background) / RATE
        self._bypassed = self._bypass is not None
        self._guard.listen(voice)
        return voice, background

    def cancel(self, microphones: np.ndarray, playback: np.ndarray) -> np.ndarray:
        """(n, 2) of each in, (n, 2) out, `delay` late. While nothing plays, it is exactly that delay."""
        if len(microphones) > _PIECE:
            starts = range(0, len(microphones), _PIECE)
            return np.concatenate(
                [self.cancel(microphones[i : i + _PIECE], playback[i : i + _PIECE]) for i in starts]
            )
        if (data := playback.tobytes()) != bytes(len(data)):  # far cheaper than any(), with cold caches
            loud = np.flatnonzero(np.abs(playback).ravel() > SILENT) // 2 + self._played.end
            if len(loud):
                if loud[0] > self._sound_until + _AFTERMATH:
                    self._sound_from = int(loud[0])
                self._sound_until = int(loud[-1])
        self._heard.append(microphones)
        self._played.append(playback)
        if self._left.end >= self._sound_until + _AFTERMATH:  # idle: every whole block at once
            count = (self._heard.end - self._left.end) // BLOCK * BLOCK
            self._left.append(self._heard.before(self._left.end + count - AHEAD, count))
            self._bypass = None
        while (end := self._left.end + BLOCK) <= self._heard.end:
            heard = self._heard.before(end - AHEAD, BLOCK)
            self._left.append(heard)
            self._bypass = None
            if self._sound_from < end < self._sound_until + _AFTERMATH:
                self._block(end, heard, self._left.before(end, BLOCK))
        return self._left.before(self._heard.end - BLOCK, len(microphones)).copy()

    def _block(self, end: int, heard: np.ndarray, left: np.ndarray) -> None:
        block = end // BLOCK
        self._sounding += end < self._sound_until + BLOCK
        hopeful = self._real or self._sounding < BLIND_FOR
        if block % (LOOK if hopeful else 3 * LOOK) == 0 and end < self._sound_until + LONGEST:
            self._find_delay(end)
        if self._shift is not None:
            self._subtract(end, heard, left)
        if self._real:
            noisy = 2 * BLOCK * self._background > NOISY * self._heard_energy
            self._bypass = self._guard.observe(block, self._filter.powers, noisy)
        elif self._sounding < BLIND_FOR and end < self._sound_until + LONGEST:
            self._bypass = 1.0
            self._guard.blind(block)
        else:
            self._guard.clear(block)

    def _subtract(self, end: int, heard: np.ndarray, left: np.ndarray) -> None:
        assert self._shift is not None
        self._load(end)
        before, after, level, timing, evidence = self._filter.cancel(heard, left)
        pace = min(4 * evidence, 1.0)
        self._heard_energy += 0.04 * pace * (before - self._heard_energy)
        self._left_energy += 0.04 * pace * (after - self._left_energy)
        self._level += 0.15 * pace * (level - self._level)
        if abs(self._level) > CHANGED:
            self._filter.doubt(min(2 * abs(self._level), 4.0))
        if self._real and abs(self._level) > 2 * CHANGED:
            self._guard.mistrust()
        if self._real:
            self._drift = min(max(self._drift + FOLLOW[1] * timing, -MAX_DRIFT), MAX_DRIFT)
            self._shift = min(max(self._shift + FOLLOW[0] * timing + self._drift, TAPS / 2), LONGEST)
        elif after > 0.8 * before:  # an unproven filter must not colour anyone's voice
            left[:] = heard

    def _load(self, end: int) -> None:
        assert self._shift is not None
        whole = int(self._shift)
        self._filter.load(self._played.before(end - whole + TAPS // 2 - 1, SPAN), self._shift - whole)

    def _find_delay(self, end: int) -> None:
        if self.reduction_db > 10:
            self._real = True
            self._good_weights[:] = self._filter.weights
            self._finder.clear()
            return
        played, heard = self._played.before(end, SIZE), self._heard.before(end, HEARD)[:, 0]
        mid = 0.5 * (played[:, 0] + played[:, 1])
        delay, strength = self._finder.look(mid, heard)
        certain = strength > CERTAIN
        if not certain and (self._shift is not None or self._sounding < GUESS_AFTER):
            return
        if self._real and self._shift is not None and self._finder.fits(self._shift + self._peak - AHEAD):
            now, then = (np.vdot(weights, weights) for weights in (self._filter.weights, self._good_weights))
            if now > then / 20:  # or else the loudspeaker was off, and the filter has learnt that
                return
        shift = delay + AHEAD - self._peak
        if self._real and shift >= TAPS / 2 and self._good_weights.any():  # the same room, at a new delay
            self._filter.weights[:] = self._good_weights
            self._filter.doubt(0.3)
        else:
            shift = max(delay + AHEAD - LEAD, TAPS / 2)
            self._peak = delay + AHEAD - shift
            source = mid[-HEARD - round(delay) :][:HEARD]
            self._good_weights[:] = 0
            self._filter.forget(4 * min(float(heard.var() / (source.var() + 1e-9)), 100))
        self._shift, self._real = shift, certain
        for past in range(end - PARTITIONS * BLOCK, end, BLOCK):
            self._load(past)
