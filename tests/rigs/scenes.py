"""Seeded reverberant scenes that need no corpus, and SI-SDR. Everything is at 16 kHz."""

from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve, lfilter

from duomic import RATE
from duomic.storage import audio
from duomic.tools.scores import si_sdr as si_sdr
from rigs import shoebox

VOICES = Path(__file__).with_name("voices")
SPACING = 0.058  # m between neighbouring microphones
LEVEL = 0.03  # rms of a voice at the first microphone


@dataclass(frozen=True)
class Scene:
    mix: np.ndarray  # (n, 2) float32: voice, background and a faint hiss
    voice: np.ndarray  # (n, 2), as the microphones hear it
    background: np.ndarray  # (n, 2)
    turns: list[tuple[int, int]]  # first sample and end of each command


@cache
def clip(name):
    """Dry speech: "tv", "talk", "third", "fourth", "alexa", or "command-1" to "command-4"."""
    sound = audio.read_mono(VOICES / f"{name}.ogg")
    sound.flags.writeable = False
    return sound


def music(seconds, seed=0):
    """Plucked chords over a bass note and a drum."""
    rng, beat = np.random.default_rng(seed), int(0.4 * RATE)
    time = np.arange(2 * beat) / RATE
    sound = np.zeros(int(seconds * RATE) + 2 * beat)
    for start in range(0, int(seconds * RATE), beat):
        root = 110 * 2 ** (rng.choice([0, 3, 5, 7, 10]) / 12)
        for ratio in (0.5, 1, 1.5, 2, rng.choice([2.4, 3, 4])):
            for partial in range(1, 10):
                tone = np.sin(2 * np.pi * (root * ratio * partial * time + rng.random())) / partial
                sound[start : start + 2 * beat] += tone * np.exp(-2 * time) * np.minimum(time[::-1] * 20, 1)
        sound[start : start + 2 * beat] += rng.normal(size=2 * beat) * np.exp(-25 * time)
    return (0.05 * sound[: int(seconds * RATE)]).astype(np.float32)


def noise(seconds, seed=0):
    """A fan: a steady rush of air."""
    white = np.random.default_rng(seed).normal(size=int(seconds * RATE))
    return (0.03 * lfilter([1], [1, -0.85], white)).astype(np.float32)


@cache
def responses(sources, seed=0, microphones=2, t60=0.25):
    """Impulse responses [microphone][source] of a living room, with the sources spread around the array."""
    rng = np.random.default_rng(seed)
    size = rng.uniform([4.5, 4, 2.4], [6, 5, 2.8])
    centre = np.r_[size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), 1.0]
    around = 2 * np.pi * np.arange(microphones) / microphones + np.pi
    radius = SPACING / 2 / np.sin(np.pi / microphones)
    array = centre + radius * np.c_[np.cos(around), np.sin(around), 0 * around]
    angles = np.linspace(40, 130, sources) if microphones == 2 else 20 + 360 * np.arange(sources) / sources
    places = [
        centre + rng.uniform(0.8, 1.5) * np.array([np.cos(angle), np.sin(angle), 0.2])
        for angle in np.radians(angles + rng.uniform(-15, 15, sources))
    ]
    return shoebox.responses(size, t60, array, places)


def images(dry, seed=0, microphones=2, t60=0.25):
    """Each dry sound as each microphone hears it, equally loud: (sources, n, microphones)."""
    length, rir = min(map(len, dry)), responses(len(dry), seed, microphones, t60)
    heard = np.array([[fftconvolve(x[:length], row[i])[:length] for row in rir] for i, x in enumerate(dry)])
    heard *= LEVEL / (heard[:, :1].std(axis=2, keepdims=True) + 1e-20)
    return heard.transpose(0, 2, 1).astype(np.float32, order="C")


def scene(background="tv", seconds=12, seed=0, snr_db=0, start=4.0):
    """A background ("tv", "music", "noise" or None) throughout, and commands over it from `start` s on."""
    length = int(seconds * RATE)
    spoken, turns, at = np.zeros(length), [], int(start * RATE)
    for command in cycle(clip(f"command-{number}") for number in range(1, 5)):
        if at + len(command) > length:
            break
        spoken[at : at + len(command)] = command
        turns.append((at, at + len(command)))
        at += len(command) + int(2.5 * RATE)
    if not turns:
        raise ValueError("the scene is too short to hold a command")
    sounds = {"tv": lambda *_: clip("tv"), "music": music, "noise": noise, None: lambda *_: np.zeros(1)}
    voice, other = images([spoken, np.resize(sounds[background](seconds, seed), length)], seed)
    voice *= LEVEL / np.concatenate([voice[first:end, 0] for first, end in turns]).std()
    other *= 10 ** (-snr_db / 20)
    hiss = np.random.default_rng(seed).normal(0, LEVEL / 300, voice.shape)
    return Scene((voice + other + hiss).astype(np.float32), voice, other, turns)


def demo():
    """The bundled demo recording: a TV is talked over, is off for 7 s, and returns with another programme."""
    first, length = scene("tv", seconds=15, seed=7, start=4.5), 15 * RATE
    command, at = clip("command-3"), 23 * RATE // 2
    voice, tv = images([np.pad(command, (at, length))[:length], np.pad(clip("third"), (7 * RATE, 0))], seed=7)
    voice *= LEVEL / voice[at : at + len(command), 0].std()
    tv *= LEVEL / tv[7 * RATE :, 0].std()
    hiss = np.random.default_rng(7).normal(0, LEVEL / 300, voice.shape).astype(np.float32)
    parts = zip((first.mix, first.voice, first.background), (voice + tv + hiss, voice, tv), strict=True)
    return Scene(*map(np.concatenate, parts), [*first.turns, (length + at, length + at + len(command))])
