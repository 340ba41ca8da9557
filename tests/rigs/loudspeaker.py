"""A device that plays sound through a loudspeaker beside its microphones, in a simulated room."""

from functools import cache

import numpy as np
import soxr
from scipy.signal import butter, fftconvolve, lfilter, resample_poly, sosfilt

from duomic import RATE, Cleaner
from duomic.echo.canceller import EchoCanceller
from duomic.pipeline import Pipeline
from rigs import scenes, shoebox

LEFT, RIGHT, TALKER, TV, MOVED = range(5)
LOUD = 0.1  # the echo's level at the microphones
ROOMS = [(3, 0.0), (4, 0.12), (5, 0.45)]  # seed, and delay in seconds
CHUNK = 1024


@cache
def _responses(seed):
    rng = np.random.default_rng(seed)
    size = rng.uniform([4, 3.5, 2.4], [6, 5, 2.8])
    t60, centre = rng.uniform(0.25, 0.45), np.array([size[0] / 2, 0.6, 0.9])
    offsets = [[-0.2, 0.05, 0], [0.3, 0.05, 0], [-0.8, 1.1, 0.6], [1.3, 1.6, 0.2], [-0.1, 0.2, 0.05]]
    sources = centre + offsets * rng.uniform(0.7, 1.2, (5, 3))
    return shoebox.responses(size, t60, centre + np.outer([-0.5, 0.5], [scenes.SPACING, 0, 0]), sources)


def heard(sound, source, seed=0):
    """(n,) played at one of the room's places, as (n, 2)."""
    return np.stack([fftconvolve(sound, row[source])[: len(sound)] for row in _responses(seed)], axis=1)


def placed(seconds, *sounds):
    """Silence, with each (start in seconds, sound) added."""
    track = np.zeros(int(seconds * RATE), np.float32)
    for start, sound in sounds:
        part = track[int(start * RATE) :][: len(sound)]
        part += sound[: len(part)]
    return track


def alarm(seconds, pitch=1760):
    """Beeps, four to the second, with overtones."""
    time = np.arange(int(seconds * RATE)) / RATE
    envelope = np.clip(np.minimum(time % 0.25, 0.19 - time % 0.25) / 0.005, 0, 1)
    return (0.2 * envelope * sum(np.sin(2 * np.pi * pitch * n * time) / n**2 for n in (1, 2, 3))).astype("f4")


def echo(playback, delay, seed=0, *, source=LEFT, ppm=0, distortion=0.0):
    """(n,) as heard `delay` seconds later through a small loudspeaker, whose clock may be off."""
    peak = np.abs(playback).max()
    sound = np.tanh(distortion * playback / peak) * peak / distortion if distortion else playback
    if ppm:
        sound = soxr.resample(sound, RATE, RATE * (1 + ppm * 1e-6))
    sound = sosfilt(butter(2, 200, "highpass", fs=RATE, output="sos"), sound)
    return heard(placed(len(playback) / RATE, (delay, sound)), source, seed)


def compressed(playback, milliseconds=60):
    """Through a compressor that holds everything over half the rms at one level."""
    rate = 1000 / (milliseconds * RATE)
    return playback / np.maximum(np.sqrt(lfilter([rate], [1, rate - 1], playback**2)), playback.std() / 2)


def clipped(playback, crest=1.5):
    """Through an amplifier that clips at `crest` times the rms. Oversampled, to avoid aliasing."""
    top = crest * playback.std()
    return resample_poly(resample_poly(playback, 3, 1).clip(-top, top), 1, 3)


def at_level(sound, rms, start=0.0, end=None):
    """Scaled so that the first microphone has this level from `start` to `end` seconds."""
    return sound * (rms / sound[int(start * RATE) : end and int(end * RATE), 0].std())


def hiss(like, seed=0):
    return np.random.default_rng(seed).normal(0, 1e-4, like.shape)


def stereo(playback):
    return (playback if playback.ndim == 2 else np.stack([playback] * 2, axis=1)).astype(np.float32)


def cancelled(microphones, playback, chunk=CHUNK):
    """Aligned with the input, and a little shorter."""
    canceller, x, played = EchoCanceller(), microphones.astype(np.float32), stereo(playback)
    pieces = [canceller.cancel(x[at : at + chunk], played[at : at + chunk]) for at in range(0, len(x), chunk)]
    return np.concatenate(pieces)[canceller.delay :]


def through_the_cleaner(microphones, playback, *, cleaner=None, canceller=None):
    """The aligned voice, and for each of its samples whether a voice was reported when it was heard."""
    pipeline = Pipeline(cleaner or Cleaner(), echo=canceller or EchoCanceller(lag=Cleaner.delay))
    x, played = (microphones + hiss(microphones)).astype(np.float32), stereo(playback)
    pipeline.process(hiss(x[:RATE], 1).astype(np.float32), 0 * x[:RATE])  # the daemon was running
    heard = [pipeline.process(x[at : at + CHUNK], played[at : at + CHUNK]) for at in range(0, len(x), CHUNK)]
    voice = np.concatenate([block.voice for block in heard])[pipeline.delay :]
    return voice, np.repeat([block.present for block in heard], CHUNK)


def span(start, end):
    return slice(int(start * RATE), int(end * RATE))


def decibels(signal, noise):
    return 10 * np.log10(np.sum(signal**2, axis=0) / np.sum(noise**2, axis=0))


def figure(name, decibels):
    """Shown by `pytest -s`, for the docs."""
    print(f"\n{name}: {decibels:.0f} dB")
    return decibels


def spoken(seconds, start, seed, level):
    word = scenes.clip(f"command-{seed % 4 + 1}")[: 2 * RATE]
    end = start + len(word) / RATE
    return at_level(heard(placed(seconds, (start, word)), TALKER, seed), level, start, end), end


class Delay(Cleaner):
    """In place of the cleaner: the first microphone, as late as the cleaner gives it, and always a voice."""

    voice_present = True

    def __init__(self):
        self._waiting = np.zeros(self.delay, np.float32)
        super().__init__()

    def split(self, x):
        voice, self._waiting = np.split(np.r_[self._waiting, x[:, 0]], [len(x)])
        return voice, 0 * voice
