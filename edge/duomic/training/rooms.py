"""Random rooms: image sources for the first reflections, then a diffuse tail."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import numpy as np
from scipy import fft

from duomic import RATE
from duomic.separation.layout import SOUND_SPEED

TAPS = 8192  # of a response, except in a hall
_OVERSAMPLING = 16  # reflections land on a grid this much finer than the samples
_EARLY_TAPS = 1536  # that the image sources may fill
_IMAGES = np.array(list(product(range(-6, 7), repeat=3)))

Option = TypeVar("Option")


def pick(rng: np.random.Generator, options: Sequence[Option], p: Sequence[float] | None = None) -> Option:
    """`rng.choice`, but the option keeps its type."""
    return options[rng.choice(len(options), p=p)]


def random_curve(rng: np.random.Generator, hertz: np.ndarray, spread: float, knots: int = 8) -> np.ndarray:
    """A smooth random function of frequency, with this standard deviation at its knots."""
    octaves = np.log2(np.clip(hertz, 60, None) / 60)
    return np.interp(octaves, np.linspace(0, 7.1, knots), rng.normal(0, spread, knots))


@dataclass(frozen=True)
class Place:
    position: np.ndarray  # (3,) m
    directivity: float  # gain of the direct path: a talker may face the device or away from it
    seed: int  # of the reflections' detail

    def moved(self, rng: np.random.Generator, metres: float) -> "Place":
        return Place(self.position + rng.normal(0, metres / 1.7, 3), self.directivity, self.seed)


class Room:
    """A box with two unequal microphones, 4 to 8 cm apart."""

    def __init__(self, rng: np.random.Generator, typical_t60: float = 0.38, *, hall: bool = False) -> None:
        self.size = rng.uniform([3, 2.8, 2.3], [9, 7, 3.4])
        self.t60 = float(np.clip(rng.lognormal(np.log(typical_t60), 0.45), 0.1, 0.9))
        self.taps, self.hall = TAPS, hall
        if hall:
            self.size, self.t60, self.taps = self.size * rng.uniform(1.3, 2.5), rng.uniform(1, 2.4), 4 * TAPS
        self._hertz = hertz = np.fft.rfftfreq(self.taps, 1 / RATE)
        self.spacing = rng.uniform(0.04, 0.08)
        self.centre = rng.uniform([0.15, 0.15, 0.6], [*(self.size[:2] - 0.15), 1.6])
        angle = rng.uniform(0, 2 * np.pi)
        axis = np.array([np.cos(angle), np.sin(angle), 0]) * self.spacing / 2
        self.microphones = np.stack([self.centre - axis, self.centre + axis])
        self.treble_decay = rng.uniform(0.9, 1.9)  # how much faster the top octaves die
        self.scatter = pick(rng, [0, 0.3, 0.6])  # how unlike perfect mirrors the walls are
        self.tilt = rng.uniform(2, 5) if rng.random() < 0.2 else rng.normal(0, 1.3)  # dB an octave
        mismatch = pick(rng, [0, 0.04, 0.12])
        shape = random_curve(rng, hertz, mismatch) + 1j * random_curve(rng, hertz, mismatch)
        self.second_microphone = np.exp(shape + rng.uniform(-0.35, 0.35))

    def place(self, rng: np.random.Generator, farthest: float = 4) -> Place:
        """Somewhere from 0.2 to `farthest` metres from the device; in a hall, up to 3 times as far."""
        farthest *= 3 if self.hall else 1
        while True:
            angle, reach = rng.uniform(0, 2 * np.pi), 0.2 + (farthest - 0.2) * rng.beta(1.7, 2.6)
            position = self.centre + np.array(
                [reach * np.cos(angle), reach * np.sin(angle), rng.normal(0.2, 0.3)]
            )
            if (position > 0.15).all() and (position < self.size - 0.15).all():
                return Place(position, 10 ** (rng.triangular(-3, 1, 11) / 20), int(rng.integers(1 << 62)))

    def response(self, place: Place) -> np.ndarray:
        """(2, taps) from the place to the microphones, with unit energy at the first."""
        rng = np.random.default_rng(place.seed)
        volume, taps, hertz = self.size.prod(), self.taps, self._hertz
        octaves = np.log2(np.maximum(hertz / 500, 1))  # above 500 Hz: 0 to 4
        images = _IMAGES * self.size + np.where(_IMAGES % 2, self.size - place.position, place.position)
        order = np.abs(_IMAGES).sum(axis=1)
        images += (order > 0)[:, None] * rng.normal(0, 0.15 * self.scatter, images.shape)
        free_path = 2 * volume / (self.size @ np.roll(self.size, 1))
        reflection = np.exp(-6.9 * free_path / SOUND_SPEED / self.t60)
        gain = reflection**order * (1 + self.scatter * rng.normal(size=len(order)))
        gain[order == 0] = 0  # the direct path is added last
        metres = np.linalg.norm(images - self.microphones[:, None], axis=2)  # (2, images)
        nearest = metres.min()
        seconds = (metres - nearest) / SOUND_SPEED

        # The images fade out, and the tail in, around the time at which reflections become dense.
        dense = rng.uniform(0.015, 0.04)
        gain = gain / metres * np.sqrt(np.clip(2 - seconds / dense, 0, 1))
        slots = np.minimum((seconds * RATE + 40) * _OVERSAMPLING, _EARLY_TAPS * _OVERSAMPLING - 1).astype(int)
        fine = np.stack(
            [np.bincount(s, g, _EARLY_TAPS * _OVERSAMPLING) for s, g in zip(slots, gain, strict=True)]
        )
        early = fft.irfft(fft.rfft(fine.astype(np.float32))[:, : _EARLY_TAPS // 2 + 1])

        # A diffuse field has the coherence of a sinc, and 4 pi c / V of energy a second before it decays.
        a, b = fft.rfft(rng.standard_normal((2, taps), np.float32))
        coherence = np.sinc(2 * hertz * self.spacing / SOUND_SPEED)
        noise = np.stack([a, coherence * a + np.sqrt(1 - coherence**2) * b]).astype(np.complex64)
        treble = np.clip(np.log2(hertz / 800 + 1e-9) / 3, 0, 1).astype(np.float32)
        time = np.arange(-40, taps - 40) / RATE
        decay = np.exp(-6.9 * (time + nearest / SOUND_SPEED) / self.t60)
        tail = fft.irfft(noise * (1 - treble)) * decay + fft.irfft(noise * treble) * decay**self.treble_decay
        tail *= np.sqrt(np.clip(time / dense - 1, 0, 1) * 4 * np.pi * SOUND_SPEED / volume / RATE)
        tail[:, :_EARLY_TAPS] += early

        # Mouths and loudspeakers beam their treble, so less of it comes by way of the walls.
        spectrum = fft.rfft(tail.astype(np.float32)) * 10 ** (-rng.uniform(-4, 14) * octaves / 80)
        arrival = seconds[:, order == 0] + 40 / RATE
        spectrum += place.directivity / metres[:, order == 0] * np.exp(-2j * np.pi * hertz * arrival)
        spectrum *= 10 ** ((self.tilt + rng.normal(0, 1)) * octaves / 20)
        spectrum *= np.exp(random_curve(rng, hertz, 0.35)) * hertz**2 / (hertz**2 + rng.uniform(20, 90) ** 2)
        spectrum[1] *= self.second_microphone
        response = fft.irfft(spectrum)
        return response / np.linalg.norm(response[0])
