"""The ratemap: the power in each channel of a gammatone filterbank, every 10 ms."""

import numpy as np

from duomic import RATE
from duomic.kernels.jit import f32, kernel
from duomic.recognition.model import CHANNELS, HOP

_ERB_CORNER_HZ = 228.8  # auditory bandwidth is proportional to frequency plus this
CENTRES_HZ = np.geomspace(90 + _ERB_CORNER_HZ, 7200 + _ERB_CORNER_HZ, CHANNELS) - _ERB_CORNER_HZ
BANDWIDTHS_HZ = 1.019 * (CENTRES_HZ + _ERB_CORNER_HZ) / 9.265
_ORDER = 4
_LEAK = f32(1 - np.exp(-1 / (0.008 * RATE)))  # 8 ms of leaky integration
_NO_WAVES = np.empty((0, CHANNELS), f32)
_TILT = np.minimum(CENTRES_HZ / 1000, 3)  # pre-emphasis for endpointing, so that consonants count
SILENCE = 1e-14  # a frame's power, below the quietest 24-bit sound

# Rows of the filterbank's one array: constants, then state.
_REAL, _IMAGINARY, _GAIN, _SMOOTH, _TOTAL, _STAGES = range(6)


class Ratemap:
    """Streams sound into frames. The result does not depend on how the sound is cut into blocks."""

    def __init__(self) -> None:
        radius, angle = np.exp(-2 * np.pi * BANDWIDTHS_HZ / RATE), 2 * np.pi * CENTRES_HZ / RATE
        self._bank = np.zeros((_STAGES + 2 * _ORDER, CHANNELS), f32)
        self._bank[_REAL], self._bank[_IMAGINARY] = radius * np.cos(angle), radius * np.sin(angle)
        # The input is differenced to remove DC. Undo that tilt, except below 300 Hz, where rumble lives.
        self._bank[_GAIN] = (1 - radius) ** _ORDER / np.sin(angle / 2) * np.minimum(CENTRES_HZ / 300, 1)
        self._held = np.zeros(1, f32)  # the last sample used, then those that wait for a whole frame

    def process(self, x: np.ndarray, waves: np.ndarray = _NO_WAVES) -> np.ndarray:
        """(n,) samples in, (frames, CHANNELS) out. `waves`, (n, CHANNELS), takes the filters' outputs."""
        x = np.concatenate((self._held, x), dtype=f32)
        power = np.empty(((len(x) - 1) // HOP, CHANNELS), f32)
        _filter(x, self._bank, power, waves)
        self._held = x[len(power) * HOP :].copy()
        return power


@kernel
def _filter(x: np.ndarray, bank: np.ndarray, power: np.ndarray, waves: np.ndarray) -> None:
    """Each channel is a cascade of four equal complex one-pole filters; its envelope is the modulus."""
    flat = bank.reshape(-1)
    for t in range(len(power)):
        for n in range(t * HOP, (t + 1) * HOP):
            step = x[n + 1] - x[n]
            step = step + f32(1e-9) if abs(step) < f32(1e10) else f32(1e-9)  # no subnormals, no NaN
            for c in range(CHANNELS):
                a, b = flat[_REAL * CHANNELS + c], flat[_IMAGINARY * CHANNELS + c]
                real, imaginary = step * flat[_GAIN * CHANNELS + c], f32(0)
                for stage in range(_ORDER):
                    at = (_STAGES + 2 * stage) * CHANNELS + c
                    u, v = flat[at], flat[at + CHANNELS]
                    real, imaginary = real + a * u - b * v, imaginary + a * v + b * u
                    flat[at], flat[at + CHANNELS] = real, imaginary
                smooth = flat[_SMOOTH * CHANNELS + c]
                smooth += _LEAK * (real * real + imaginary * imaginary - smooth)
                flat[_SMOOTH * CHANNELS + c] = smooth
                flat[_TOTAL * CHANNELS + c] += smooth
            if len(waves):
                for c in range(CHANNELS):
                    waves[n, c] = bank[_STAGES + 2 * _ORDER - 2, c]
        for c in range(CHANNELS):
            power[t, c] = bank[_TOTAL, c] / f32(HOP)
            bank[_TOTAL, c] = 0


def ratemap(x: np.ndarray) -> np.ndarray:
    return Ratemap().process(x)


def level(power: np.ndarray) -> float:
    """Active speech level: the mean power of the frames within 20 dB of the loudest."""
    total = power.sum(axis=1) + SILENCE
    return float(total[total >= total.max() / 100].mean())


def spoken(power: np.ndarray) -> slice:
    """Endpoints of the speech in a quiet recording, ignoring isolated clicks and breaths."""
    total = np.convolve(power @ _TILT, np.ones(3))[1:-1] + SILENCE
    floor = min(4 * np.quantile(total, 0.1), total.max() / 10)
    heard = np.flatnonzero(total >= max(total.max() / 300, floor))
    runs = np.split(heard, np.flatnonzero(np.diff(heard) > 20) + 1)
    speech = [run for run in runs if total[run].sum() >= total[heard].sum() / max(150, 2 * len(runs))]
    speech = [run for run in speech if len(run) > 7] or speech
    return slice(int(speech[0][0]), int(speech[-1][-1]) + 1)


def is_stationary(power: np.ndarray) -> bool:
    """Whether it is silence or steady noise from end to end."""
    total = np.convolve(power @ _TILT, np.ones(5), "valid") + 100 * SILENCE
    return bool(total.max() < 3 * np.quantile(total, 0.1))


def deltas(values: np.ndarray) -> np.ndarray:
    """Delta features: the regression slope over five frames."""
    padded = np.pad(values, ((2, 2), (0, 0)), "edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def features(power: np.ndarray, reference: float) -> np.ndarray:
    """HMM features, (frames, 2 CHANNELS): cube roots of the envelopes, then their deltas."""
    rates = np.cbrt(np.sqrt(power / f32(reference))) + f32(1e-3)
    return np.hstack((rates, deltas(rates)))
