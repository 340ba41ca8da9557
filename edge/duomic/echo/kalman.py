"""The path from loudspeaker to microphones, as a partitioned frequency-domain Kalman filter.

After Enzner and Vary (2006), and Kuech, Mabande and Enzner (2014). Each bin of each partition has a weight W
and its error variance U. With X the far-end signal and E the error after cancelling:

    W += U conj(X) E / (sum(U |X|^2) + 2 |E|^2)

The step is large while U is, and small in double talk. Both microphones share U.
Only a filtered copy of X is subtracted, so the near-end signal keeps its level and phase.
"""

from typing import Any

import numpy as np
from rocket_fft import c2r, r2c

from duomic.echo import alignment, loudspeaker
from duomic.echo.state import (
    BINS,
    BLOCK,
    ECHO,
    ERROR,
    LAST_AXIS,
    PARTITIONS,
    RESIDUAL,
    TERMS,
    held,
    new_state,
    power,
)
from duomic.kernels.jit import f32, inlined, kernel

SINC_TAPS = 32  # of the interpolator that delays the far end by a fraction of a sample
SPAN = BLOCK + SINC_TAPS - 1  # far-end samples that one block needs
PROCESS_NOISE = 5e-5  # of |W|^2, added to U each block: rooms change
DECAY = 0.5  # the prior on a partition's energy, against the one before: a reverberation time of 0.3 s
OVERESTIMATE = 12.0  # U shrinks where it predicts this many times the error that there is
GRADIENT_MEMORY = 0.95  # from block to block, in the test for a wrong path
COHERENT = 1.1  # the summed gradient's power against its bound for independent blocks, when W is wrong
_PROFILE = (DECAY ** np.arange(PARTITIONS) * (1 - DECAY)).astype(f32)


class KalmanFilter:
    """For each block: `load`, `predict`, and `update` unless the echo has slipped."""

    def __init__(self) -> None:
        self._state = new_state()
        self.weights, self.powers = self._state["weights"], self._state["powers"]
        self.reset(0)

    def reset(self, gain: float) -> None:
        """Start again, expecting an echo of about `gain` times the far end's power."""
        s = self._state
        s["weights"] = s["distortion"] = s["gradient"] = 0
        s["variances"] = gain * _PROFILE[:, None]
        s["gain"], s["gain_variance"] = 1, 1e-3
        s["covariance"] = loudspeaker.DISTORTION_PRIOR * np.eye(TERMS)

    def snapshot(self) -> np.ndarray:
        """W, with the loudspeaker's gain in it."""
        return self.weights * self._state["gain"]

    def restore(self, snapshot: np.ndarray) -> None:
        self.weights[:], self._state["gain"] = snapshot, 1
        self.raise_variances(0.3)

    def raise_variances(self, share: float) -> None:
        """The path may have changed by about this share of its energy."""
        energy = 0.5 * share * (self.weights[0] ** 2).sum(axis=(0, 1))
        np.maximum(self._state["variances"], _PROFILE[:, None] * energy, out=self._state["variances"])

    def load(self, far: np.ndarray, fraction: float) -> None:
        """Take in the next block: (SPAN, 2) samples, to be delayed by SINC_TAPS / 2 - 1 + `fraction` more."""
        _load(self._state, far, float(fraction))

    def predict(self, microphones: np.ndarray, near: np.ndarray) -> tuple[float, float, int]:
        """Fill `near` with `microphones`, both (BLOCK, 2), less the echo. Returns `alignment.compare`."""
        return _predict(self._state, microphones, near)

    def update(self, microphones: np.ndarray, near: np.ndarray, fit_loudspeaker: bool) -> tuple[float, ...]:
        """Learn from `near`, and refine it. Returns the energies of both, and `alignment.timing`."""
        return _update(self._state, microphones, near, fit_loudspeaker)


@kernel
def _load(state: Any, far: np.ndarray, fraction: float) -> None:
    """Put the newest frame's spectra in the ring."""
    s, both = state[()], np.empty((2, SPAN), f32)
    s.count += 1
    sounding = stereo = False
    for i in range(SPAN):
        both[0, i], both[1, i] = f32(0.5) * (far[i, 0] + far[i, 1]), f32(0.5) * (far[i, 0] - far[i, 1])
        sounding, stereo = sounding | (both[0, i] != 0), stereo | (both[1, i] != 0)
    s.until[: 2 if stereo else int(sounding)] = s.count + PARTITIONS + 2
    for source in range(2):
        for i in range(BLOCK):
            s.far[source, i], s.far[source, BLOCK + i] = s.far[source, BLOCK + i], 0
    sine = np.sin(f32(np.pi * fraction)) / f32(np.pi)
    for tap in range(SINC_TAPS):
        offset = f32(tap - SINC_TAPS // 2 + fraction)
        taper = f32(1) - (offset / f32(SINC_TAPS // 2)) ** 2
        weight = taper**3 * (f32(1 - 2 * (tap & 1)) * sine / offset if abs(offset) > 1e-3 else f32(1))
        for source in range(2 if stereo else int(sounding)):
            newest, shifted = s.far[source, BLOCK:], both[source, tap:]
            for i in range(BLOCK):
                newest[i] += weight * shifted[i]
    loudspeaker.drive(s)

    # Rows 2 * source + age. The frame before is made again, since the loudspeaker's fit has corrected it.
    for row in range(4):
        frame, driven = s.frames[row], s.driven[row // 2, BLOCK * (1 - row % 2) :]
        for i in range(2 * BLOCK):
            frame[i] = driven[i]
    r2c(s.frames[:4], s.bins[:4], LAST_AXIS, True, f32(1), 1)
    for row in range(4):
        x, bins = s.spectra[row // 2, (s.count - row % 2) % PARTITIONS], s.bins[row]
        for k in range(BINS):
            x[0, k], x[1, k], x[2, k] = bins[k].real, bins[k].imag, power(bins[k])


@inlined
def _sources(s: Any) -> int:
    """2 for stereo, 1 for mono, and 0 when the ring holds only silence."""
    return int(s.count < s.until[0]) + int(s.count < s.until[1])


@kernel
def _predict(state: Any, microphones: np.ndarray, near: np.ndarray) -> tuple[Any, Any, int]:
    s, echo, misadjustment = state[()], np.zeros((4, BINS), f32), np.zeros(BINS, f32)
    for source in range(_sources(s)):
        for part in range(PARTITIONS):
            x, w = s.spectra[source, (s.count - part) % PARTITIONS], s.weights[source, part]
            _add_product(echo[0], echo[1], w[0], w[1], x[0], x[1], f32(1))
            _add_product(echo[2], echo[3], w[2], w[3], x[0], x[1], f32(1))
            u = s.variances[source, part]
            for k in range(BINS):
                misadjustment[k] += u[k] * x[2, k]
    for k in range(BINS):
        s.powers[RESIDUAL, k], s.smeared[k] = f32(0.5) * misadjustment[k], misadjustment[k]
        s.bins[0, k], s.bins[1, k] = complex(echo[0, k], echo[1, k]), complex(echo[2, k], echo[3, k])
    # E sees half a frame, which spreads each bin's error over its neighbours. That matters beside a tone.
    up = down = f32(0)
    for k in range(BINS):
        up = max(f32(0.7) * up, f32(0.3) * misadjustment[k])
        down = max(f32(0.7) * down, f32(0.3) * misadjustment[BLOCK - k])
        s.smeared[k], s.smeared[BLOCK - k] = max(s.smeared[k], up), max(s.smeared[BLOCK - k], down)

    # Overlap-save: the second half of the frame is the linear convolution.
    c2r(s.bins[:2], s.frames[2:4], LAST_AXIS, False, f32(0.5 / BLOCK), 1)
    for mic in range(2):
        for i in range(BLOCK):
            s.frames[mic, i] = s.frames[2 + mic, i] = 0
            s.frames[mic, BLOCK + i] = near[i, mic] = microphones[i, mic] - s.frames[2 + mic, BLOCK + i]
    r2c(s.frames[:4], s.block[:], LAST_AXIS, True, f32(1), 1)
    return alignment.compare(s)


@kernel
def _update(state: Any, microphones: np.ndarray, near: np.ndarray, fit_loudspeaker: bool) -> tuple[Any, ...]:
    s = state[()]
    before, after = _energy(microphones), _energy(near)
    at_rest = s.gain_variance < 2e-5 and after < 0.003 * before
    if fit_loudspeaker and not (at_rest and s.count % 8):
        loudspeaker.fit(s, near)
        after = _energy(near)

    information, error = _information(s.spectra[0], s.count), np.empty((4, BINS), f32)
    scale, shrink = np.empty(BINS, f32), np.empty(BINS, f32)
    most = f32(0.3 if after > 0.5 * before else 0)  # only a faint echo leaves U too large for long
    for k in range(BINS):
        e1, e2 = s.block[0, k], s.block[1, k]
        s.powers[ERROR, k] = e = f32(0.5) * (power(e1) + power(e2))
        s.powers[ECHO, k] = f32(0.5) * (power(s.block[2, k]) + power(s.block[3, k]))
        s.noise[k] = held(s.noise[k], e)
        scale[k] = f32(1) / (s.smeared[k] + f32(2) * s.noise[k])
        error[0, k], error[1, k] = scale[k] * e1.real, scale[k] * e1.imag
        error[2, k], error[3, k] = scale[k] * e2.real, scale[k] * e2.imag
        shrink[k] = f32(1) - most * information[k] * f32(
            s.powers[RESIDUAL, k] > f32(OVERESTIMATE) * s.noise[k]
        )
    uncertainty = loudspeaker.gain_uncertainty(s)
    for k in range(BINS):
        s.powers[RESIDUAL, k] += uncertainty * s.powers[ECHO, k]
    _detect_mismatch(s, error, scale, information)

    step = np.empty((2, BINS), f32)
    for source in range(_sources(s)):
        for part in range(PARTITIONS):
            x = s.spectra[source, (s.count - part) % PARTITIONS]
            w, u = s.weights[source, part], s.variances[source, part]
            for k in range(BINS):
                step[0, k], step[1, k] = u[k] * x[0, k], u[k] * x[1, k]
            _add_product(w[0], w[1], error[0], error[1], step[0], step[1], f32(-1))
            _add_product(w[2], w[3], error[2], error[3], step[0], step[1], f32(-1))
            for k in range(BINS):
                energy = f32(0.5) * (w[0, k] ** 2 + w[1, k] ** 2 + w[2, k] ** 2 + w[3, k] ** 2)
                kept = shrink[k] * (f32(1) - min(u[k] * x[2, k] * scale[k], f32(1)) * information[k])
                u[k] = kept * u[k] + f32(PROCESS_NOISE) * max(energy - u[k], f32(0)) + f32(1e-15)
        _constrain(s, s.weights[source])
    late, jump, evidence = alignment.timing(s)
    return before, after, late, jump, evidence


@kernel
def _energy(samples: np.ndarray) -> f32:
    total = f32(0)
    for sample in samples.ravel():
        total += sample * sample
    return total


@kernel
def _detect_mismatch(s: Any, error: np.ndarray, scale: np.ndarray, information: np.ndarray) -> None:
    """Raise U where the error stays coherent with the far end.

    The update takes any large error for near-end speech, and so would never learn that W has become wrong.
    But speech pushes W in a new direction each block, and a wrong W keeps pushing the same way.
    """
    x, sums = s.spectra[0, s.count % PARTITIONS], s.gradient
    excitation, chance = sums[4], sums[5]  # after Re and Im of conj(X) E for each microphone
    for row in range(6):
        for k in range(BINS):
            sums[row, k] *= f32(GRADIENT_MEMORY if row < 5 else GRADIENT_MEMORY**2)
    _add_product(sums[0], sums[1], error[0], error[1], x[0], x[1], f32(-1))
    _add_product(sums[2], sums[3], error[2], error[3], x[0], x[1], f32(-1))
    coherent, ratio = np.empty(BINS, f32), np.empty(BINS, f32)
    for k in range(BINS):
        newest = x[2, k] * (error[0, k] ** 2 + error[1, k] ** 2 + error[2, k] ** 2 + error[3, k] ** 2)
        excitation[k] += f32(0.5) * x[2, k] * scale[k] + f32(1e-15)
        chance[k] += newest * f32(0.5) / information[k] + f32(1e-15)
        coherent[k] = sums[0, k] ** 2 + sums[1, k] ** 2 + sums[2, k] ** 2 + sums[3, k] ** 2
        ratio[k] = coherent[k] / chance[k]
    for first in range(0, BLOCK, 32):
        mean = f32(0)
        for k in range(first, first + 32):
            mean += ratio[k] / f32(32)
        if mean > COHERENT:
            for k in range(first, first + 32):
                wrong = f32(3) * max(coherent[k] - chance[k], f32(0)) / excitation[k] ** 2
                for source in range(2):
                    for part in range(PARTITIONS):
                        s.variances[source, part, k] = max(
                            s.variances[source, part, k], wrong * _PROFILE[part]
                        )


@kernel
def _constrain(s: Any, weights: np.ndarray) -> None:
    """The gradient constraint: cut the first partition back to BLOCK taps, and the others in turn."""
    parts = (0, 1 + s.count % (PARTITIONS - 1))
    for row in range(4):
        w, bins = weights[parts[row // 2], 2 * (row % 2) :], s.bins[row]
        for k in range(BINS):
            bins[k] = complex(w[0, k], w[1, k])
    c2r(s.bins[:4], s.frames[:4], LAST_AXIS, False, f32(0.5 / BLOCK), 1)
    for row in range(4):
        for i in range(BLOCK):
            s.frames[row, BLOCK + i] = 0
    r2c(s.frames[:4], s.bins[:4], LAST_AXIS, True, f32(1), 1)
    for row in range(4):
        w, bins = weights[parts[row // 2], 2 * (row % 2) :], s.bins[row]
        for k in range(BINS):
            w[0, k], w[1, k] = bins[k].real, bins[k].imag


@kernel
def _add_product(
    re: np.ndarray,
    im: np.ndarray,
    a_re: np.ndarray,
    a_im: np.ndarray,
    b_re: np.ndarray,
    b_im: np.ndarray,
    sign: f32,
) -> None:
    """Add a b, or a conj(b) if `sign` is -1."""
    for k in range(BINS):
        b = sign * b_im[k]
        re[k], im[k] = re[k] + a_re[k] * b_re[k] - a_im[k] * b, im[k] + a_re[k] * b + a_im[k] * b_re[k]


@kernel
def _information(spectra: np.ndarray, count: int) -> np.ndarray:
    """The factor on each bin's fall in U: 1/2 for independent frames, less if they are coherent."""
    sums = np.zeros((4, BINS), f32)
    for age in range(5):
        new, old = spectra[(count - age) % PARTITIONS], spectra[(count - age - 1) % PARTITIONS]
        _add_product(sums[0], sums[1], new[0], new[1], old[0], old[1], f32(-1))
        for k in range(BINS):
            sums[2, k] += new[2, k]
            sums[3, k] += old[2, k]
    information = np.empty(BINS, f32)
    for k in range(BINS):
        coherence = (sums[0, k] ** 2 + sums[1, k] ** 2) / (sums[2, k] * sums[3, k] + f32(1e-20))
        information[k] = f32(0.02) + f32(0.5) * (f32(1) - coherence)
    return information
