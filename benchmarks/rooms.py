"""Simulated rooms in which every source sounds throughout, built from a corpus folder.

The folder holds `speech/` (or `talk/`), `music/` and `noise/`, with sound files at any depth.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve

from duomic import RATE
from duomic.storage import audio

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from rigs import shoebox


@dataclass(frozen=True)
class Room:
    mix: np.ndarray  # (n, microphones) float32
    sources: np.ndarray  # (sources, n), as the first microphone hears them


@cache
def files(corpus, kind):
    folder = Path(corpus, kind)
    return audio.find([Path(corpus, "talk") if kind == "speech" and not folder.exists() else folder])


def excerpt(corpus, kind, place, length, rng):
    """`length` samples from the file at `place` (0 to 1) in the folder's order, and those after it."""
    paths = files(corpus, kind)
    number, pieces = int(place * len(paths)), []
    while sum(map(len, pieces)) < length:
        pieces.append(audio.read_mono(paths[number % len(paths)]))
        number += 1
    sound = np.concatenate(pieces)
    return sound[rng.integers(len(sound) - length + 1) :][:length]


def room(corpus, kinds, microphones=2, *, seed=0, seconds=10, noise_db=-40, diffuse=False, turns=None):
    """One equally loud source of each of `kinds`, around a ring of microphones that are 5 cm apart.

    `noise_db` is relative to one source. The noise is white and independent, or with `diffuse` the corpus's
    own, coming from all around. With `turns`, (start, end) in seconds, the first source sounds only then.
    """
    rng, length = np.random.default_rng(seed), int(seconds * RATE)
    size, t60 = rng.uniform([5, 4.5, 2.4], [7, 6, 3]), rng.uniform(0.15, 0.35)
    centre = np.r_[size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), 1.1]

    def ring(angles, radius, height=0.0):
        return centre + np.c_[radius * np.cos(angles), radius * np.sin(angles), height + 0 * angles]

    array = ring(np.arange(microphones) * 2 * np.pi / microphones, 0.025 / np.sin(np.pi / microphones))
    count = len(kinds)
    spread = (
        np.linspace(0.2, 0.8, count) * np.pi if microphones == 2 else np.arange(count) * 2 * np.pi / count
    )
    places = ring(rng.permutation(spread) + rng.uniform(-0.4, 0.4, count), rng.uniform(0.4, 1.9, count), 0.2)
    places = [*places, *ring(np.arange(12 * diffuse) * np.pi / 6, 1.9, 0.8)]
    responses = shoebox.responses(size, t60, array, places, max_order=24)

    def heard(sound, source):
        return np.stack([fftconvolve(sound, row[source])[:length] for row in responses], axis=1)

    first = rng.random()
    dry = [excerpt(corpus, kind, (first + i / count) % 1, length, rng) for i, kind in enumerate(kinds)]
    if turns:
        speaking = sum(
            (np.arange(length) >= start * RATE) & (np.arange(length) < end * RATE) for start, end in turns
        )
        dry[0] = dry[0] * speaking
    images = np.array([heard(sound, i) for i, sound in enumerate(dry)])
    images /= images[:, :, :1].std(axis=1, keepdims=True)
    if turns:
        images[0] *= np.sqrt(speaking.mean())
    noise = rng.normal(size=(length, microphones))
    if diffuse:
        sound = excerpt(corpus, "noise", rng.random(), length, rng)
        around = sum(heard(np.roll(sound, i * length // 12), count + i) for i in range(12))
        noise = around / around[:, 0].std() + 0.02 * noise
    mix = images.sum(axis=0) + noise * 10 ** (noise_db / 20)
    return Room((0.02 * mix).astype(np.float32), 0.02 * images[:, :, 0])
