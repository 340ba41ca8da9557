"""Removing the device's own loudspeaker from both microphones, given what it was told to play."""

import math

import numpy as np

from duomic import RATE
from duomic.echo.delay import FAR_SAMPLES, MAX_DELAY, MIC_SAMPLES, DelayEstimator
from duomic.echo.guard import LINGER_BLOCKS, ResidualEchoGuard
from duomic.echo.kalman import BLOCK, PARTITIONS, SINC_TAPS, SPAN, KalmanFilter

CAUSAL_SAMPLES = (
    64  # samples by which the microphones are held back, so that even no playback delay is causal
)
PEAK_TAP = 96  # taps before the echo's peak
SEARCH_BLOCKS = 8  # blocks between looks for the delay
PEAK_RATIO = 8.0  # a correlation peak this far over its surroundings is an echo
GUESS_BLOCKS = 24  # blocks of playback. A plain tone has no clear peak, and any delay suits it
BLIND_BLOCKS = 100  # blocks of playback. If no echo is found by then there is none, as with headphones
SILENT = 1e-4  # playback that never exceeds this is inaudible
CHANGED = 0.08  # an echo that stays this much louder or softer than predicted has taken a new path
NOISY = 0.003  # of the echo's power: a background that is louder than the residual
FOLLOW = (0.15, 0.003)  # the share of a block's timing error that goes to the shift, and to its drift
MAX_DRIFT = 0.1  # samples in a block: 400 ppm
_TAIL_SAMPLES = (
    FAR_SAMPLES + LINGER_BLOCKS * BLOCK
)  # samples after the playback for which the guard needs the filter
_PIECE_SAMPLES = 2048  # samples taken at a time


class _History:
    """The recent past of a stereo stream, addressed by sample number."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._samples = np.zeros((2 * keep + _PIECE_SAMPLES + BLOCK, 2), np.float32)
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
    """`cancel` is the linear filter. It informs `guard`, which deals with the residual echo."""

    delay = BLOCK + CAUSAL_SAMPLES  # samples

    def __init__(self, *, lag: int = 0) -> None:
        """`lag` is the delay, in samples, of the cleaner."""
        self._lag = lag
        self.reset()

    def reset(self) -> None:
        self._microphones, self._near = (
            _History(MIC_SAMPLES + 2 * _PIECE_SAMPLES),
            _History(2 * _PIECE_SAMPLES),
        )
        self._far = _History(FAR_SAMPLES + 2 * _PIECE_SAMPLES + BLOCK * PARTITIONS)
        self.guard = ResidualEchoGuard(self._lag)
        self._filter, self._estimator = KalmanFilter(), DelayEstimator()
        self._good_weights = self._filter.weights.copy()
        self._shift: float | None = None  # samples by which the filter's playback is delayed
        self._peak = 0.0  # the tap on which the echo's peak lies
        self._drift = 0.0  # of the shift, in a block: the loudspeaker may have a clock of its own
        self._echo_found = False  # an echo has been detected
        self._far_from = self._far_until = -2 * _TAIL_SAMPLES  # of the playback, without a long pause
        self._far_blocks = 0  # blocks of playback so far
        self._mic_energy = self._near_energy = self._level = 0.0

    @property
    def reduction_db(self) -> float:
        """How much quieter the microphones have become, over the last second of playback."""
        return 10 * math.log10((self._mic_energy + 1e-12) / (self._near_energy + 1e-12))

    def warm_up(self) -> None:
        """Load the kernels, which would otherwise hold up the first reply."""
        sound = np.random.default_rng(0).normal(0, 0.1, (RATE // 2, 2)).astype(np.float32)
        self.cancel(sound, sound)
        self._filter.raise_variances(0)
        self.guard.warm_up(self._filter.powers)
        self.reset()

    def cancel(self, microphones: np.ndarray, playback: np.ndarray) -> np.ndarray:
        """(n, 2) of each in, (n, 2) out, `delay` late. While nothing plays, it is exactly that delay."""
        if len(microphones) > _PIECE_SAMPLES:
            starts = range(0, len(microphones), _PIECE_SAMPLES)
            return np.concatenate(
                [
                    self.cancel(microphones[i : i + _PIECE_SAMPLES], playback[i : i + _PIECE_SAMPLES])
                    for i in starts
                ]
            )
        if (data := playback.tobytes()) != bytes(len(data)):  # far cheaper than any(), with cold caches
            loud = np.flatnonzero(np.abs(playback).ravel() > SILENT) // 2 + self._far.end
            if len(loud):
                if loud[0] > self._far_until + _TAIL_SAMPLES:
                    self._far_from = int(loud[0])
                self._far_until = int(loud[-1])
        self._microphones.append(microphones)
        self._far.append(playback)
        self.guard.playing = self._microphones.end < self._far_until + RATE // 2
        if self._near.end >= self._far_until + _TAIL_SAMPLES:  # idle: every whole block at once
            count = (self._microphones.end - self._near.end) // BLOCK * BLOCK
            self._near.append(self._microphones.before(self._near.end + count - CAUSAL_SAMPLES, count))
            self.guard.bypass = None
        while (end := self._near.end + BLOCK) <= self._microphones.end:
            block = self._microphones.before(end - CAUSAL_SAMPLES, BLOCK)
            self._near.append(block)
            self.guard.bypass = None
            if self._far_from < end < self._far_until + _TAIL_SAMPLES:
                self._block(end, block, self._near.before(end, BLOCK))
        return self._near.before(self._microphones.end - BLOCK, len(microphones)).copy()

    def _block(self, end: int, microphones: np.ndarray, near: np.ndarray) -> None:
        block = end // BLOCK
        self._far_blocks += end < self._far_until + BLOCK
        hopeful = self._echo_found or self._far_blocks < BLIND_BLOCKS
        if (
            block % (SEARCH_BLOCKS if hopeful else 3 * SEARCH_BLOCKS) == 0
            and end < self._far_until + MAX_DELAY
        ):
            self._find_delay(end)
        if self._shift is not None:
            self._subtract(end, microphones, near)
        if self._echo_found:
            noisy = 2 * BLOCK * self.guard.background > NOISY * self._mic_energy
            self.guard.bypass = self.guard.observe(block, self._filter.powers, noisy)
        elif self._far_blocks < BLIND_BLOCKS and end < self._far_until + MAX_DELAY:
            self.guard.bypass = 1.0
            self.guard.blind(block)
        else:
            self.guard.clear(block)

    def _subtract(self, end: int, microphones: np.ndarray, near: np.ndarray) -> None:
        assert self._shift is not None
        self._load(end)
        before, after, level, timing, evidence = self._filter.cancel(microphones, near)
        pace = min(4 * evidence, 1.0)
        self._mic_energy += 0.04 * pace * (before - self._mic_energy)
        self._near_energy += 0.04 * pace * (after - self._near_energy)
        self._level += 0.15 * pace * (level - self._level)
        if abs(self._level) > CHANGED:
            self._filter.raise_variances(min(2 * abs(self._level), 4.0))
        if self._echo_found and abs(self._level) > 2 * CHANGED:
            self.guard.mistrust()
        if self._echo_found:
            self._drift = min(max(self._drift + FOLLOW[1] * timing, -MAX_DRIFT), MAX_DRIFT)
            self._shift = min(max(self._shift + FOLLOW[0] * timing + self._drift, SINC_TAPS / 2), MAX_DELAY)
        elif after > 0.8 * before:  # an unproven filter must not colour anyone's voice
            near[:] = microphones

    def _load(self, end: int) -> None:
        assert self._shift is not None
        whole = int(self._shift)
        self._filter.load(self._far.before(end - whole + SINC_TAPS // 2 - 1, SPAN), self._shift - whole)

    def _find_delay(self, end: int) -> None:
        if self.reduction_db > 10:
            self._echo_found = True
            self._good_weights[:] = self._filter.weights
            self._estimator.reset()
            return
        far, microphones = (
            self._far.before(end, FAR_SAMPLES),
            self._microphones.before(end, MIC_SAMPLES)[:, 0],
        )
        mid = 0.5 * (far[:, 0] + far[:, 1])
        delay, strength = self._estimator.update(mid, microphones)
        certain = strength > PEAK_RATIO
        if not certain and (self._shift is not None or self._far_blocks < GUESS_BLOCKS):
            return
        if (
            self._echo_found
            and self._shift is not None
            and self._estimator.is_plausible(self._shift + self._peak - CAUSAL_SAMPLES)
        ):
            now, then = (np.vdot(weights, weights) for weights in (self._filter.weights, self._good_weights))
            if now > then / 20:  # or else the loudspeaker was off, and the filter has learnt that
                return
        shift = delay + CAUSAL_SAMPLES - self._peak
        if (
            self._echo_found and shift >= SINC_TAPS / 2 and self._good_weights.any()
        ):  # the same room, at a new delay
            self._filter.weights[:] = self._good_weights
            self._filter.raise_variances(0.3)
        else:
            shift = max(delay + CAUSAL_SAMPLES - PEAK_TAP, SINC_TAPS / 2)
            self._peak = delay + CAUSAL_SAMPLES - shift
            source = mid[-MIC_SAMPLES - round(delay) :][:MIC_SAMPLES]
            self._good_weights[:] = 0
            self._filter.reset(4 * min(float(microphones.var() / (source.var() + 1e-9)), 100))
        self._shift, self._echo_found = shift, certain
        for past in range(end - PARTITIONS * BLOCK, end, BLOCK):
            self._load(past)
