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

from duomic.kernels.jit import f32, kernel

BLOCK = 256  # samples
BINS = BLOCK + 1
PARTITIONS = 16  # 256 ms of echo
SINC_TAPS = 32  # of the interpolator that delays the far end by a fraction of a sample
SPAN = BLOCK + SINC_TAPS - 1  # far-end samples that one block needs
PROCESS_NOISE = 5e-5  # of |W|^2, added to U each block: rooms change
DECAY = 0.5  # the prior on a partition's energy, against the one before: a reverberation time of 0.3 s
_PROFILE = (DECAY ** np.arange(PARTITIONS) * (1 - DECAY)).astype(f32)
# Rows of `powers`: the error, the echo estimate, and the residual echo that U predicts in the error.
ERROR, ECHO, RESIDUAL = 0, 1, 2


class KalmanFilter:
    def __init__(self) -> None:
        # The far end's two sources are its mid and its side. Spectra are rows of Re and Im.
        self.weights = np.zeros((2, PARTITIONS, 4, BINS), f32)  # both microphones
        self.variances = np.zeros((2, PARTITIONS, BINS), f32)
        self.powers = np.zeros((3, BINS), f32)
        self._spectra = np.zeros((2, PARTITIONS, 3, BINS), f32)  # Re, Im and power; a ring
        self._frames = np.zeros((2, 2 * BLOCK), f32)
        self._noise = np.zeros(BINS, f32)
        self._count = 0
        self._stereo_until = 0

    def reset(self, gain: float) -> None:
        """Start again, expecting an echo of about `gain` times the far end's power."""
        self.weights[:] = 0
        self.variances[:] = gain * _PROFILE[:, None]

    def raise_variances(self, share: float) -> None:
        """The path has changed by about this share of its energy."""
        _raise_variances(self.weights, self.variances, f32(share))

    def load(self, far: np.ndarray, fraction: float) -> None:
        """Take in the next block: (SPAN, 2) samples, to be delayed by SINC_TAPS / 2 - 1 + `fraction` more."""
        self._count += 1
        if _load(far, f32(fraction), self._frames, self._spectra, self._count % PARTITIONS):
            self._stereo_until = self._count + PARTITIONS + 1

    def cancel(self, microphones: np.ndarray, near: np.ndarray) -> tuple[float, ...]:
        """Fill `near` with `microphones`, both (BLOCK, 2), less the echo, and learn from it.

        Returns both their energies; by what share the real echo is louder than the estimate,
        and by how many samples later; and the weight of that evidence, from 0 to 1.
        """
        sources = 2 if self._count < self._stereo_until else 1
        spectra, weights, variances = self._spectra, self.weights, self.variances
        return _cancel(
            microphones, near, spectra, weights, variances, self._noise, self.powers, self._count, sources
        )


@kernel
def _load(far: np.ndarray, fraction: f32, frames: np.ndarray, spectra: np.ndarray, slot: int) -> bool:
    """Put the newest frame's spectra in the ring. True if the two channels differ."""
    both = np.empty((2, SPAN), f32)
    stereo = False
    for i in range(SPAN):
        both[0, i] = f32(0.5) * (far[i, 0] + far[i, 1])
        both[1, i] = f32(0.5) * (far[i, 0] - far[i, 1])
        stereo |= both[1, i] != 0
    for source in range(2):
        for i in range(BLOCK):
            frames[source, i], frames[source, BLOCK + i] = frames[source, BLOCK + i], 0
    sine = np.sin(f32(np.pi) * fraction) / f32(np.pi)
    for tap in range(SINC_TAPS):
        offset = f32(tap - SINC_TAPS // 2) + fraction
        taper = f32(1) - (offset / f32(SINC_TAPS // 2)) ** 2
        weight = taper**3 * (f32(1 - 2 * (tap & 1)) * sine / offset if abs(offset) > 1e-3 else f32(1))
        for source in range(1 + stereo):
            newest, shifted = frames[source, BLOCK:], both[source, tap:]
            for i in range(BLOCK):
                newest[i] += weight * shifted[i]
    spectrum, axes = np.zeros((2, BINS), np.complex64), np.array([1])
    sources = 2 if stereo or frames[1].any() else 1
    r2c(frames[:sources], spectrum[:sources], axes, True, 1.0, 1)
    for source in range(2):
        row = spectra[source, slot]
        for k in range(BINS):
            x = spectrum[source, k]
            row[0, k], row[1, k], row[2, k] = x.real, x.imag, x.real * x.real + x.imag * x.imag
    return stereo


@kernel
def _cancel(
    microphones: np.ndarray,
    near: np.ndarray,
    spectra: np.ndarray,
    weights: np.ndarray,
    variances: np.ndarray,
    noise: np.ndarray,
    powers: np.ndarray,
    count: int,
    sources: int,
) -> tuple[Any, ...]:
    echo, misadjustment = np.zeros((4, BINS), f32), np.zeros(BINS, f32)
    for source in range(sources):
        for part in range(PARTITIONS):
            x, w = spectra[source, (count - part) % PARTITIONS], weights[source, part]
            _add_product(echo[0], echo[1], w[0], w[1], x[0], x[1], f32(1))
            _add_product(echo[2], echo[3], w[2], w[3], x[0], x[1], f32(1))
            u = variances[source, part]
            for k in range(BINS):
                misadjustment[k] += u[k] * x[2, k]

    # Overlap-save: the second half of the frame is the linear convolution.
    frames, error = np.empty((2, 2 * BLOCK), f32), np.empty((4, BINS), f32)
    _to_time(echo, frames)
    before = after = f32(0)
    for mic in range(2):
        for i in range(BLOCK):
            rest = microphones[i, mic] - frames[mic, BLOCK + i]
            frames[mic, i], frames[mic, BLOCK + i], near[i, mic] = 0, rest, rest
            before += microphones[i, mic] * microphones[i, mic]
            after += rest * rest
    _to_bins(frames, error)

    # The part of E that is in phase with the estimate is an error of level; the part in quadrature, of time.
    smeared, scale = _smeared(misadjustment), np.empty(BINS, f32)
    level = timing = evidence = leverage = f32(0)
    for k in range(BINS):
        e = f32(0.5) * (error[0, k] ** 2 + error[1, k] ** 2 + error[2, k] ** 2 + error[3, k] ** 2)
        y = f32(0.25) * (echo[0, k] ** 2 + echo[1, k] ** 2 + echo[2, k] ** 2 + echo[3, k] ** 2)
        powers[ERROR, k], powers[ECHO, k], powers[RESIDUAL, k] = e, y, f32(0.5) * misadjustment[k]
        noise[k] = max(f32(0.5) * (noise[k] + e), f32(0.85) * noise[k]) + f32(1e-12)
        scale[k] = f32(1) / (smeared[k] + f32(2) * noise[k])
        real = imaginary = f32(0)
        for row in (0, 2):
            real += error[row, k] * echo[row, k] + error[row + 1, k] * echo[row + 1, k]
            imaginary += error[row, k] * echo[row + 1, k] - error[row + 1, k] * echo[row, k]
        weight, omega = f32(1) / (y + f32(4) * noise[k]), f32(np.pi / BLOCK) * f32(k)
        level += f32(0.5) * real * weight
        timing += f32(0.5) * imaginary * omega * weight
        evidence += y * weight
        leverage += y * omega * omega * weight
    _update(error, scale, spectra[:sources], weights, variances, count)
    return before, after, level / (evidence + f32(1)), timing / (leverage + f32(10)), evidence / f32(BINS)


@kernel
def _update(
    error: np.ndarray,
    scale: np.ndarray,
    spectra: np.ndarray,
    weights: np.ndarray,
    variances: np.ndarray,
    count: int,
) -> None:
    """The Kalman update, from E (4, BINS) and the reciprocal of its denominator."""
    learning = _information(spectra[0], count)
    for k in range(BINS):
        learning[k] *= scale[k]
    for row in range(4):
        for k in range(BINS):
            error[row, k] *= scale[k]
    step, frames = np.empty((2, BINS), f32), np.empty((2, 2 * BLOCK), f32)
    for source in range(len(spectra)):
        for part in range(PARTITIONS):
            x = spectra[source, (count - part) % PARTITIONS]
            w, u = weights[source, part], variances[source, part]
            for k in range(BINS):
                step[0, k], step[1, k] = u[k] * x[0, k], u[k] * x[1, k]
            _add_product(w[0], w[1], error[0], error[1], step[0], step[1], f32(-1))
            _add_product(w[2], w[3], error[2], error[3], step[0], step[1], f32(-1))
            for k in range(BINS):
                energy = f32(0.5) * (w[0, k] ** 2 + w[1, k] ** 2 + w[2, k] ** 2 + w[3, k] ** 2)
                learnt = u[k] * x[2, k] * learning[k]
                u[k] += f32(PROCESS_NOISE) * max(energy - u[k], f32(0)) - learnt * u[k] + f32(1e-15)
        # The gradient constraint: always on the strongest partition, and on the others in turn.
        for part in (0, 1 + count % (PARTITIONS - 1)):
            _to_time(weights[source, part], frames)
            frames[:, BLOCK:] = 0
            _to_bins(frames, weights[source, part])


@kernel
def _smeared(power: np.ndarray) -> np.ndarray:
    """E sees half a frame, which spreads each bin's error over its neighbours. That matters beside a tone."""
    smeared = power.copy()
    up = down = f32(0)
    for k in range(BINS):
        up = max(f32(0.7) * up, f32(0.3) * power[k])
        down = max(f32(0.7) * down, f32(0.3) * power[BLOCK - k])
        smeared[k], smeared[BLOCK - k] = max(smeared[k], up), max(smeared[BLOCK - k], down)
    return smeared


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
def _to_time(rows: np.ndarray, frames: np.ndarray) -> None:
    spectrum = np.empty((2, BINS), np.complex64)
    for mic in range(2):
        for k in range(BINS):
            spectrum[mic, k] = complex(rows[2 * mic, k], rows[2 * mic + 1, k])
    c2r(spectrum, frames, np.array([1]), False, 0.5 / BLOCK, 1)


@kernel
def _to_bins(frames: np.ndarray, rows: np.ndarray) -> None:
    spectrum = np.empty((2, BINS), np.complex64)
    r2c(frames, spectrum, np.array([1]), True, 1.0, 1)
    for mic in range(2):
        for k in range(BINS):
            rows[2 * mic, k], rows[2 * mic + 1, k] = spectrum[mic, k].real, spectrum[mic, k].imag


@kernel
def _raise_variances(weights: np.ndarray, variances: np.ndarray, share: f32) -> None:
    energy = np.zeros(BINS, f32)
    for part in range(PARTITIONS):
        for row in range(4):
            for k in range(BINS):
                energy[k] += f32(0.5) * share * weights[0, part, row, k] ** 2
    for source in range(2):
        for part in range(PARTITIONS):
            for k in range(BINS):
                variances[source, part, k] = max(variances[source, part, k], energy[k] * _PROFILE[part])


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
