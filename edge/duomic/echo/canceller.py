"""Acoustic echo cancellation on both microphones: aligns the far end, and runs and supervises the filter.

Only sound made from the playback is subtracted, so a talker's level and phase in each channel, which
separation depends on, are unchanged.
"""

import math
from collections.abc import Mapping

import numpy as np

from duomic import RATE
from duomic.echo.delay import FAR_SAMPLES, MAX_DELAY, MIC_SAMPLES, DelayEstimator
from duomic.echo.guard import LINGER_BLOCKS, ResidualEchoGuard
from duomic.echo.kalman import SINC_TAPS, SPAN, KalmanFilter
from duomic.echo.path import EchoPath
from duomic.echo.state import BLOCK, PARTITIONS, PEAK_TAP
from duomic.kernels.jit import kernel

CAUSAL_SAMPLES = 64  # by which the microphones are delayed, so that an echo with no delay is still causal
MIN_SHIFT = SINC_TAPS / 2  # samples: the interpolator's own delay
# The filter's first variance, against the microphone's power over the far end's. An echo that takes
# BLIND_BLOCKS to find is only a small part of that power.
PRIOR, LATE_PRIOR = 8.0, 2.0
WRONG, RIGHT = 0.5, 0.8  # phase agreement under which the path is wrong, and over which it is right
AGREEMENT_BINS = 30.0  # of echo, over which that agreement is averaged
FIT_BINS = 1.0  # of echo in a block: the least to which the loudspeaker's model is fitted
DUCK_BLOCKS = 32  # of sound: the most that is taken for echo because the path has gone wrong
SEARCH_BLOCKS = 8  # between delay estimates
PEAK_RATIO = 8.0  # a correlation peak this far over its surroundings is an echo
GUESS_BLOCKS = 24  # of playback, after which any peak is tried: a tone has no clear one, and any delay suits
BLIND_BLOCKS = 100  # of playback. If no echo is found by then there is none, as with headphones
SILENT = 1e-4  # playback that never exceeds this is inaudible
NOISY = 0.003  # of the echo's power: a background that is louder than the residual
FAINT = 1.4  # an echo is faint if cancelling it lowers the power by less than this factor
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
        self._far = _History(FAR_SAMPLES + BLOCK * (PARTITIONS + 2))
        self._filter, self._estimator = KalmanFilter(), DelayEstimator()
        self._drift = 0.0  # of the shift, in a block: the loudspeaker may have a clock of its own
        self._far_until = -_TAIL_SAMPLES  # the end of the last block with playback in it
        self._busy_until = 0  # the sample from which there is nothing to cancel
        self._far_blocks = 0  # blocks of playback so far
        self._noise_energy = self._mic_energy = self._near_energy = 0.0  # in a block
        self._forget_path()

    def _forget_path(self) -> None:
        self._good: EchoPath | None = None  # the latest that cancelled well
        self._shift: float | None = None  # samples by which the far end is delayed for the filter
        self._peak = 0.0  # the tap on which the echo's peak lies
        self._echo_found = self._on_trial = False  # a restored path is on trial until it is seen to be right
        self._agreement = 1.0  # of the echo estimate's phase with the microphones'
        self._duck_blocks = 0  # left

    def export_path(self) -> dict[str, np.ndarray] | None:
        """The latest echo path that cancelled well, if any, for `restore_path`. It holds no sound."""
        return self._good.to_arrays() if self._good else None

    def restore_path(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Start from a stored path. Raises DuomicError, and changes nothing, if these arrays are not one.

        The echo's delay may have changed since. A path that is not borne out in DUCK_BLOCKS is dropped.
        """
        self._good = path = EchoPath.from_arrays(arrays)
        self._filter.reset(0)
        self._filter.restore(path.weights)
        self._shift, self._peak = max(path.shift, MIN_SHIFT), path.peak
        self._echo_found = self._on_trial = True
        self._agreement, self._duck_blocks = 0.0, DUCK_BLOCKS

    @property
    def reduction_db(self) -> float:
        """The echo return loss enhancement (ERLE) over the last second of playback."""
        return 10 * math.log10((self._mic_energy + 1e-12) / (self._near_energy + 1e-12))

    def warm_up(self) -> None:
        """Load the kernels, which would otherwise hold up the first reply."""
        sound = np.random.default_rng(0).normal(0, 0.1, (RATE, 2)).astype(np.float32)
        self.cancel(sound, sound)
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
        if data != bytes(len(data)) and _largest(self._far.before(self._far.end, len(playback))) > SILENT:
            self._busy_until = self._far.end + BLOCK + _TAIL_SAMPLES
        first, last = self._near.end, self._microphones.end // BLOCK * BLOCK
        self._near.append(self._microphones.before(last - CAUSAL_SAMPLES, last - first))
        for end in range(first + BLOCK, min(last, self._busy_until) + 1, BLOCK):
            self._cancel_block(end)
        return self._near.before(self._microphones.end - BLOCK, len(microphones))

    def _cancel_block(self, end: int) -> None:
        if _largest(self._far.before(end, BLOCK)) > SILENT:
            if end >= self._far_until + _TAIL_SAMPLES:
                self._measure_noise(end)
            self._far_until = end
        if end >= self._far_until + _TAIL_SAMPLES:
            return
        block, near = end // BLOCK, self._near.before(end, BLOCK)
        microphones = self._microphones.before(end - CAUSAL_SAMPLES, BLOCK)
        if _MUTED_EDGE in (microphones[:4].tobytes(), microphones[-4:].tobytes()):
            near[:] = 0  # and the filter must not learn that the echo has gone
            if self._shift is not None:
                self._load(end)
            self.guard.unknown_echo(block)
            return
        self._far_blocks += end == self._far_until
        echo_possible = end < self._far_until + MAX_DELAY
        if echo_possible and block % SEARCH_BLOCKS == 0:
            self._review(end)
        slipped = self._shift is not None and self._subtract(end, microphones, near)
        if self._on_trial or ((slipped or self._misplaced) and not self.guard.in_double_talk):
            self.guard.misplaced_echo(block)
        elif self._echo_found:
            noisy = self._noise_energy > NOISY * self._mic_energy
            faint = self._faint and self._far_blocks >= BLIND_BLOCKS
            self.guard.observe(block, self._filter.powers, noisy=noisy, faint=faint)
        elif echo_possible and self._far_blocks < BLIND_BLOCKS:
            self.guard.unknown_echo(block)
        else:
            self.guard.no_echo(block)

    @property
    def _faint(self) -> bool:
        return self._mic_energy < FAINT * self._near_energy

    @property
    def _misplaced(self) -> bool:
        """Whether a loud echo has just left its path, and is probably there uncancelled."""
        return self._on_trial or (self._duck_blocks > 0 and self._agreement < WRONG)

    def _measure_noise(self, end: int) -> None:
        """The lower quartile of the blocks before the playback, which leaves out a request."""
        blocks = self._microphones.before(end, _NOISE_SAMPLES).reshape(-1, 2 * BLOCK)
        energies = sorted(energy for energy in (blocks * blocks).sum(axis=1).tolist() if energy)
        self._noise_energy = energies[len(energies) // 4] if energies else 0.0

    def _subtract(self, end: int, microphones: np.ndarray, near: np.ndarray) -> bool:
        """Fill `near`, and adapt the filter and the delay. True if a loud echo has just slipped."""
        assert self._shift is not None
        self._load(end)
        agreement, expected, slip = self._filter.predict(microphones, near)
        if slip and self._echo_found:
            self._align(end + BLOCK, self._shift + slip)
            agreement, expected, _ = self._filter.predict(microphones, near)
        change = (agreement - expected * self._agreement) / max(expected / 0.6, AGREEMENT_BINS)
        self._agreement = min(self._agreement + change + 0.02, 1.0)  # doubt fades without evidence
        fit_loudspeaker = self._agreement > WRONG and agreement > FIT_BINS
        before, after, late, jump, evidence = self._filter.update(microphones, near, fit_loudspeaker)
        pace = 0.04 * min(4 * evidence, 1.0)
        self._mic_energy += pace * (before - self._mic_energy)
        self._near_energy += pace * (after - self._near_energy)
        # A wrong filter must not add an echo of its own, nor an unproven one colour a voice.
        if after > before * (0.8 if not self._echo_found else 1.0 if self._faint else 1.5):
            near[:] = microphones
        self._on_trial &= not (self._agreement > RIGHT and after < 0.5 * before)
        if self._misplaced:
            self._duck_blocks -= before > 4 * self._noise_energy
            if not self._on_trial:
                self._filter.raise_variances(1.0)
            elif self._good and self._duck_blocks:  # it must pass as it was stored, not by adapting
                self._filter.restore(self._good.weights)
            else:
                self._forget_path()
        elif self._echo_found:
            self._drift = min(max(self._drift + TIMING_GAINS[1] * late, -MAX_DRIFT), MAX_DRIFT)
            step = min(max(jump, -1), 1) if jump else TIMING_GAINS[0] * late
            self._shift = min(max(self._shift + step + self._drift, MIN_SHIFT), MAX_DELAY)
        return self._duck_blocks > 0 and abs(slip + jump) > 0.5 and after < 0.25 * before

    def _load(self, end: int) -> None:
        assert self._shift is not None
        whole = int(self._shift)
        self._filter.load(self._far.before(end - whole + SINC_TAPS // 2 - 1, SPAN), self._shift - whole)

    def _align(self, end: int, shift: float) -> None:
        """Load the blocks that end before `end` again, at a new delay."""
        self._shift = min(max(shift, MIN_SHIFT), MAX_DELAY)
        for past in range(end - (PARTITIONS + 1) * BLOCK, end, BLOCK):
            self._load(past)

    def _review(self, end: int) -> None:
        """Keep the path if it is good. Otherwise look for the delay, less often if it is unlikely to move."""
        right = self._agreement > RIGHT and not self._on_trial
        if right and self.reduction_db > 6 and self._shift is not None:
            self._echo_found, self._duck_blocks = True, DUCK_BLOCKS
            if not self._good or end % (4 * SEARCH_BLOCKS * BLOCK) == 0:
                self._good = EchoPath(self._filter.snapshot(), self._shift, self._peak)
            if self.reduction_db > 10:
                self._estimator.reset()
                return
        settled = right if self._echo_found else self._far_blocks >= BLIND_BLOCKS
        if not settled or end % (3 * SEARCH_BLOCKS * BLOCK) == 0:
            self._find_delay(end)

    def _find_delay(self, end: int) -> None:
        far, microphone = self._far.before(end, FAR_SAMPLES), self._microphones.before(end, MIC_SAMPLES)[:, 0]
        mid = 0.5 * (far[:, 0] + far[:, 1])
        delay, ratio = self._estimator.update(mid, microphone)
        certain, good = ratio > PEAK_RATIO, self._good
        if not certain and (self._shift is not None or self._far_blocks < GUESS_BLOCKS):
            return
        if self._echo_found and self._shift is not None:
            now = self._filter.snapshot()
            faded = good and np.vdot(now, now) < np.vdot(good.weights, good.weights) / 20  # the sound was off
            if self._estimator.is_plausible(self._shift + self._peak - CAUSAL_SAMPLES) and not faded:
                return
        shift = delay + CAUSAL_SAMPLES - self._peak
        if good and shift >= MIN_SHIFT:  # the same room, at a new delay
            self._filter.restore(good.weights)
        else:
            self._forget_path()
            shift = max(delay + CAUSAL_SAMPLES - PEAK_TAP, MIN_SHIFT)
            self._peak, self._echo_found = delay + CAUSAL_SAMPLES - shift, certain
            source = mid[-MIC_SAMPLES - round(delay) :][:MIC_SAMPLES]
            prior = PRIOR if self._far_blocks < BLIND_BLOCKS else LATE_PRIOR
            self._filter.reset(prior * min(float(microphone.var() / (source.var() + 1e-9)), 100))
        self._align(end, shift)


@kernel
def _largest(samples: np.ndarray) -> np.float32:
    largest = np.float32(0)
    for sample in samples.ravel():
        largest = max(largest, abs(sample))
    return largest
