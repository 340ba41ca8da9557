"""Acoustic echo cancellation on both microphones: aligns the far end, and runs and supervises the filter."""

import math

import numpy as np

from duomic import RATE
from duomic.echo.delay import FAR_SAMPLES, MAX_DELAY, MIC_SAMPLES, DelayEstimator
from duomic.echo.guard import LINGER_BLOCKS, ResidualEchoGuard
from duomic.echo.kalman import BLOCK, PARTITIONS, SINC_TAPS, SPAN, KalmanFilter

CAUSAL_SAMPLES = 64  # by which the microphones are delayed, so that an echo with no delay is still causal
PEAK_TAP = 96  # where the echo's peak is put in the filter
SEARCH_BLOCKS = 8  # between delay estimates
PEAK_RATIO = 8.0  # a correlation peak this far over its surroundings is an echo
GUESS_BLOCKS = 24  # of playback, after which any peak is tried: a tone has no clear one, and any delay suits
BLIND_BLOCKS = 100  # of playback. If no echo is found by then there is none, as with headphones
SILENT = 1e-4  # playback that never exceeds this is inaudible
CHANGED = 0.08  # an echo that stays this much louder or softer than predicted has taken a new path
NOISY = 0.003  # of the echo's power: a background that is louder than the residual
TIMING_GAINS = (0.15, 0.003)  # of the second-order loop that follows the delay: on the shift, and its drift
MAX_DRIFT = 0.1  # samples in a block: 400 ppm
_TAIL_SAMPLES = FAR_SAMPLES + LINGER_BLOCKS * BLOCK  # after playback, for which the guard needs the filter
_NOISE_SAMPLES = 64 * BLOCK  # before playback, over which the background is measured
_PIECE_SAMPLES = 2048  # taken at a time
_MUTED_EDGE = bytes(4 * 2 * 4)  # four frames of digital silence: a block with such an end is partly muted


class _History:
    """The recent past of a stereo stream, addressed by sample number."""

    def __init__(self, keep: int) -> None:
        self._keep = keep + 2 * _PIECE_SAMPLES
        self._samples = np.zeros((2 * self._keep, 2), np.float32)
        self._first = -self._keep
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
    """`cancel` subtracts the echo, and reports each block to `guard`, which deals with the residual.

    The output does not depend on how the input is cut into chunks.
    """

    delay = BLOCK + CAUSAL_SAMPLES  # samples

    def __init__(self, *, lag: int = 0) -> None:
        """`lag` is the cleaner's delay, in samples."""
        self._lag = lag
        self.reset()

    def reset(self) -> None:
        self.guard = ResidualEchoGuard(self._lag)
        self._microphones, self._near = _History(_NOISE_SAMPLES), _History(0)
        self._far = _History(FAR_SAMPLES + BLOCK * PARTITIONS)
        self._filter, self._estimator = KalmanFilter(), DelayEstimator()
        self._good_weights = self._filter.weights.copy()
        self._shift: float | None = None  # samples by which the far end is delayed for the filter
        self._peak = 0.0  # the tap on which the echo's peak lies
        self._drift = 0.0  # of the shift, in a block: the loudspeaker may have a clock of its own
        self._echo_found = False
        self._far_until = -_TAIL_SAMPLES  # the end of the last block with playback in it
        self._busy_until = 0  # the sample from which there is nothing to cancel
        self._far_blocks = 0  # blocks of playback so far
        self._noise_energy = self._mic_energy = self._near_energy = 0.0  # in a block
        self._level = 0.0  # the mean share by which the echo is louder than its estimate

    @property
    def reduction_db(self) -> float:
        """The echo return loss enhancement (ERLE) over the last second of playback."""
        return 10 * math.log10((self._mic_energy + 1e-12) / (self._near_energy + 1e-12))

    def warm_up(self) -> None:
        """Load the kernels, which would otherwise hold up the first reply."""
        sound = np.random.default_rng(0).normal(0, 0.1, (RATE // 2, 2)).astype(np.float32)
        self.cancel(sound, sound)
        self._filter.raise_variances(0)
        self.guard.warm_up(self._filter.powers)
        self.reset()

    def cancel(self, microphones: np.ndarray, playback: np.ndarray) -> np.ndarray:
        """(n, 2) of each in, the near end (n, 2) out, `delay` late. With no playback, only delayed."""
        near = np.empty_like(microphones, np.float32)
        for start in range(0, len(near), _PIECE_SAMPLES):
            piece = slice(start, start + _PIECE_SAMPLES)
            near[piece] = self._cancel_piece(microphones[piece], playback[piece])
        return near

    def _cancel_piece(self, microphones: np.ndarray, playback: np.ndarray) -> np.ndarray:
        self._microphones.append(microphones)
        self._far.append(playback)
        data = playback.tobytes()  # with cold caches, comparing bytes is far cheaper than any()
        if data != bytes(len(data)) and np.abs(playback).max() > SILENT:
            self._busy_until = self._far.end + BLOCK + _TAIL_SAMPLES
        first, last = self._near.end, self._microphones.end // BLOCK * BLOCK
        self._near.append(self._microphones.before(last - CAUSAL_SAMPLES, last - first))
        for end in range(first + BLOCK, min(last, self._busy_until) + 1, BLOCK):
            self._cancel_block(end)
        return self._near.before(self._microphones.end - BLOCK, len(microphones))

    def _cancel_block(self, end: int) -> None:
        block, microphones = end // BLOCK, self._microphones.before(end - CAUSAL_SAMPLES, BLOCK)
        if np.abs(self._far.before(end, BLOCK)).max() > SILENT:
            if end >= self._far_until + _TAIL_SAMPLES:
                before = self._microphones.before(end - BLOCK, _NOISE_SAMPLES).reshape(-1, 2 * BLOCK)
                self._noise_energy = float(np.sort((before * before).sum(axis=1))[len(before) // 4])
            self._far_until = end
        if end >= self._far_until + _TAIL_SAMPLES:
            return
        if _MUTED_EDGE in (microphones[:4].tobytes(), microphones[-4:].tobytes()):
            self._near.before(end, BLOCK)[:] = 0  # and the filter must not learn that the echo has gone
            if self._shift is not None:
                self._load(end)
            self.guard.unknown_echo(block)
            return
        self._far_blocks += end == self._far_until
        searching = self._far_blocks < BLIND_BLOCKS
        echo_possible = end < self._far_until + MAX_DELAY
        if echo_possible and block % (SEARCH_BLOCKS * (1 if self._echo_found or searching else 3)) == 0:
            self._find_delay(end)
        if self._shift is not None:
            self._subtract(end, microphones, self._near.before(end, BLOCK))
        if self._echo_found:
            noisy, changed = self._noise_energy > NOISY * self._mic_energy, abs(self._level) > 2 * CHANGED
            self.guard.observe(block, self._filter.powers, noisy=noisy, path_changed=changed)
        elif searching and echo_possible:
            self.guard.unknown_echo(block)
        else:
            self.guard.no_echo(block)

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
        if self._echo_found:
            self._drift = min(max(self._drift + TIMING_GAINS[1] * timing, -MAX_DRIFT), MAX_DRIFT)
            shift = self._shift + TIMING_GAINS[0] * timing + self._drift
            self._shift = min(max(shift, SINC_TAPS / 2), MAX_DELAY)
        elif after > 0.8 * before:  # an unproven filter must not colour anyone's voice
            near[:] = microphones

    def _load(self, end: int) -> None:
        assert self._shift is not None
        whole = int(self._shift)
        self._filter.load(self._far.before(end - whole + SINC_TAPS // 2 - 1, SPAN), self._shift - whole)

    def _find_delay(self, end: int) -> None:
        weights, good = self._filter.weights, self._good_weights
        if self.reduction_db > 10:
            self._echo_found = True
            good[:] = weights
            self._estimator.reset()
            return
        far, microphone = self._far.before(end, FAR_SAMPLES), self._microphones.before(end, MIC_SAMPLES)[:, 0]
        mid = 0.5 * (far[:, 0] + far[:, 1])
        delay, ratio = self._estimator.update(mid, microphone)
        certain = ratio > PEAK_RATIO
        if not certain and (self._shift is not None or self._far_blocks < GUESS_BLOCKS):
            return
        if self._echo_found and self._shift is not None:
            same_delay = self._estimator.is_plausible(self._shift + self._peak - CAUSAL_SAMPLES)
            if same_delay and np.vdot(weights, weights) > np.vdot(good, good) / 20:  # or the sound was off
                return
        shift = delay + CAUSAL_SAMPLES - self._peak
        if self._echo_found and shift >= SINC_TAPS / 2 and good.any():  # the same room, at a new delay
            weights[:] = good
            self._filter.raise_variances(0.3)
        else:
            shift = max(delay + CAUSAL_SAMPLES - PEAK_TAP, SINC_TAPS / 2)
            self._peak = delay + CAUSAL_SAMPLES - shift
            source = mid[-MIC_SAMPLES - round(delay) :][:MIC_SAMPLES]
            good[:] = 0
            self._filter.reset(4 * min(float(microphone.var() / (source.var() + 1e-9)), 100))
        self._shift, self._echo_found = shift, certain
        for past in range(end - PARTITIONS * BLOCK, end, BLOCK):
            self._load(past)
