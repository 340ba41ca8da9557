"""Learning a noise in the user's own room, and finding out whether the model helps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft

from duomic import RATE
from duomic.dsp import stft
from duomic.dsp.samples import mono
from duomic.errors import DuomicError
from duomic.separation.live.cleaner import Cleaner
from duomic.separation.live.replay import replay
from duomic.separation.mixtures import fitting
from duomic.separation.mixtures.classifier import QUIET
from duomic.separation.mixtures.directory import Library
from duomic.separation.mixtures.mixture import Mixture
from duomic.tools.scores import si_sdr

SHORTEST, LONGEST = 20, 600  # s
STATES = 16
HARM = 0.1  # dB of SI-SDR: a smaller loss is the trial's own scatter
_TRIAL = 20 * RATE  # samples, at most
_PLACES = (
    (-2.0, -5),
    (0.5, 0),
    (2.0, 5),
)  # the talker's delay between the microphones, and dB over the noise


@dataclass(frozen=True)
class Trial:
    """SI-SDR in dB of a talker over noise that the model has not heard."""

    microphone: float
    without: float
    with_model: float

    @property
    def gain(self) -> float:
        return self.with_model - self.without


def learn(x: np.ndarray, shipped: Library, seed: int = 0) -> tuple[Mixture, np.ndarray]:
    """A model of the start of (n, C) noise at 16 kHz, and the rest of the noise, kept back to try it on."""
    if len(x) < SHORTEST * RATE:
        raise DuomicError(
            f"{len(x) / RATE:.0f} s is too little to learn from: give {SHORTEST} s, or better a minute"
        )
    split = len(x) - min(len(x) // 3, _TRIAL)
    sound = mono(x)
    if min(sound[:split].var(), sound[split:].var()) < QUIET:
        raise DuomicError("the recording is almost silent: keep the noise on from start to end")
    if shipped.choose(stft.power(stft.spectra(sound[: 120 * RATE, None])[0])).kind == "speech":
        raise DuomicError(
            "that sounds like speech, and a model of it would remove voices: record the noise alone"
        )
    frames = fitting.gather([[sound[:split, None]]], seed)
    return fitting.converge(fitting.iterate(frames, fitting.start(frames, STATES, seed), hmm=True)), x[split:]


def trial(model: Path, noise: np.ndarray, speech: np.ndarray) -> Trial:
    """Put dry `speech` (n,) over `noise` from a few places, and clean it with and without the model."""
    rng = np.random.default_rng(0)
    noise = noise[:, :2] if noise.shape[1] > 1 else _paired(noise[:, 0])
    noise, start, results = noise - noise.mean(axis=0), min(len(noise) // 3, 4 * RATE), []
    for number, (delay, decibels) in enumerate(_PLACES):
        spoken = np.roll(speech, -number * len(speech) // len(_PLACES))[: len(noise) - start]
        voice = _placed(spoken, delay, rng)
        voice *= 10 ** (decibels / 20) * noise.std() / voice.std()
        mix, during = noise[: start + len(voice)].copy(), slice(start, None)
        mix[during] += voice
        outputs = [
            mix,
            *(np.concatenate(list(replay(Cleaner(background=each), [mix]))) for each in (None, model)),
        ]
        results.append([si_sdr(output[during, 0], voice[:, 0]) for output in outputs])
    return Trial(*np.mean(results, axis=0).tolist())


def _paired(sound: np.ndarray) -> np.ndarray:
    """(n,) noise, and beside it a second microphone that is less alike toward high frequencies: (n, 2)."""
    cycles = scipy.fft.rfftfreq(len(sound))
    alike = 0.7 + 0.3 * np.sinc(5.4 * cycles)  # part direct, part diffuse, with 2.7 samples between them
    same, other = scipy.fft.rfft([sound, np.roll(sound, len(sound) // 2)])
    second = alike * same * np.exp(2j * np.pi * 0.8 * cycles) + np.sqrt(1 - alike**2) * other
    return np.c_[sound, scipy.fft.irfft(second, len(sound))].astype(np.float32)


def _placed(sound: np.ndarray, delay: float, rng: np.random.Generator) -> np.ndarray:
    """(n,) sound as two microphones 6 cm apart would hear it in a small room: (n, 2)."""
    time = np.arange(RATE // 3) / RATE
    size = scipy.fft.next_fast_len(len(sound) + len(time), real=True)
    cycles = scipy.fft.rfftfreq(size)
    echoes = rng.normal(size=(8, len(time))) * 1e-3 ** (time / 0.3) * (time > 0.003)
    paths = np.r_[np.ones((1, len(cycles))), scipy.fft.rfft(0.6 * echoes / np.linalg.norm(echoes), size)]
    delays = np.r_[delay, np.linspace(-2.6, 2.6, len(echoes))]  # echoes come from all around
    responses = [paths.sum(axis=0), np.sum(paths * np.exp(-2j * np.pi * np.outer(delays, cycles)), axis=0)]
    return (
        scipy.fft.irfft(scipy.fft.rfft(sound, size) * responses, size)
        .T[: len(sound)]
        .astype(np.float32, order="C")
    )
