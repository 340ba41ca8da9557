"""Dry sounds for simulated scenes, drawn from a corpus folder and varied or synthesised."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soxr
from scipy import fft, ndimage, signal

from duomic import RATE
from duomic.errors import DuomicError
from duomic.storage import audio
from duomic.training.rooms import pick, random_curve

_STEP = 256  # samples in one step of an envelope


def rms(sound: np.ndarray) -> float:
    return float(np.sqrt(np.mean(sound * sound))) + 1e-12


def gain(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def loud_steps(sound: np.ndarray, step: int = _STEP) -> np.ndarray:
    """Which steps are within 15 dB of the sound's mean power."""
    power = np.square(sound[: len(sound) // step * step]).reshape(-1, step).mean(axis=1)
    return power > 0.03 * power.mean()


def _trimmed(clip: np.ndarray) -> np.ndarray:
    loud = np.flatnonzero(loud_steps(clip))
    return clip[max(loud[0] - 3, 0) * _STEP : (loud[-1] + 5) * _STEP]


def _faded(sound: np.ndarray) -> np.ndarray:
    ramp = np.linspace(0, 1, min(160, len(sound) // 2), dtype=np.float32)
    sound[: len(ramp)] *= ramp
    sound[len(sound) - len(ramp) :] *= ramp[::-1]
    return sound


def _wander(rng: np.random.Generator, length: int, seconds: float) -> np.ndarray:
    """Unit noise that changes over about this many seconds."""
    knots = rng.normal(size=int(length / RATE / seconds) + 2)
    coarse = np.interp(np.linspace(0, len(knots) - 1, length // 32 + 1), np.arange(len(knots)), knots)
    return np.repeat(coarse.astype(np.float32), 32)[:length]


def _played_at(clip: np.ndarray, speed: float) -> np.ndarray:
    return soxr.resample(clip, RATE * speed, RATE, "QQ" if speed < 1 else "LQ")


class Sounds:
    """The clips under `speech`, `music`, `noise` and, if it is there, `words` in a corpus folder."""

    def __init__(self, folder: Path) -> None:
        self.speech = [_trimmed(clip) for clip in self._read(folder / "speech")]
        self.tracks, self.noises = self._read(folder / "music"), self._read(folder / "noise")
        words = self._read(folder / "words") if (folder / "words").is_dir() else self.speech
        self.words = [_trimmed(clip[: 3 * RATE // 2]) for clip in words]

    @staticmethod
    def _read(folder: Path) -> list[np.ndarray]:
        if not folder.is_dir():
            raise DuomicError(f"{folder} is missing: a corpus needs the folders speech, music and noise")
        with ProcessPoolExecutor() as pool:
            clips = pool.map(audio.read_mono, audio.find([folder]), chunksize=4)
            usable = [clip / rms(clip) for clip in clips if len(clip) > RATE // 4 and clip[:RATE].any()]
        if not usable:
            raise DuomicError(f"{folder} holds no clip of a quarter of a second or more")
        return usable

    def talk(self, rng: np.random.Generator, length: int, *, programme: bool = False) -> np.ndarray:
        """Running speech. A programme has longer pauses, and changes speaker and level."""
        out, at = np.zeros(length, np.float32), 0
        index = rng.integers(len(self.speech))  # neighbouring files are mostly one speaker's
        speed = pick(rng, [1, rng.uniform(0.85, 1.15), rng.uniform(1.1, 1.35)], p=[0.4, 0.5, 0.1])
        while at < length:
            clip = self.speech[index % len(self.speech)]
            if at == 0 and len(clip) > 2 * length:
                clip = _trimmed(clip[rng.integers(len(clip) // 2) :])
            piece = _faded(_played_at(clip[: int((length - at) * speed) + 8], speed)[: length - at])
            out[at : at + len(piece)] = piece * gain(rng.normal(0, 2 if programme else 1))
            pause = (
                rng.uniform(1, 2.5) if rng.random() < (0.2 if programme else 0.06) else rng.uniform(0.05, 0.8)
            )
            at += len(piece) + int(pause * RATE * (length > 6 * RATE or 0.4))
            index = rng.integers(len(self.speech)) if programme and rng.random() < 0.5 else index + 1
        return out / rms(out)

    def turn(self, rng: np.random.Generator, length: int) -> np.ndarray:
        """Often a wake word first, then speech."""
        if length > 1.2 * RATE and rng.random() < 0.35:
            return self.talk(rng, length)
        word = _faded(_played_at(self.words[rng.integers(len(self.words))], rng.uniform(0.8, 1.15))[:length])
        out = np.zeros(length, np.float32)
        out[: len(word)] = word / rms(word) * gain(rng.normal(0, 2))
        resume = len(word) + int(rng.uniform(0.05, 1.0) * RATE)
        if length - resume > RATE // 2:
            out[resume:] = self.talk(rng, length - resume)
        return out

    def _stretch(self, rng: np.random.Generator, clips: list[np.ndarray], length: int) -> np.ndarray:
        clip, speed = clips[rng.integers(len(clips))], np.exp(rng.normal(0, 0.17))
        looped = np.resize(np.roll(clip, -rng.integers(len(clip))), int(length * speed) + 8)
        piece = _played_at(looped, speed)[:length]
        return piece / rms(piece)

    def music(self, rng: np.random.Generator, length: int) -> np.ndarray:
        """A track, sometimes with a second one or a singer mixed in."""
        out = self._stretch(rng, self.tracks, length)
        if rng.random() < 0.25:
            out += self._stretch(rng, self.tracks, length) * gain(rng.uniform(-10, 0))
        if rng.random() < 0.45:
            verses = np.clip(3 * _wander(rng, length, 5) + 2.5, 0, 1)
            out += (
                np.resize(self._song(rng, pick(rng, [1, 2, 2, 3])), length)
                * verses
                * gain(rng.uniform(-6, 7))
            )
        return out / rms(out)

    def singing(self, rng: np.random.Generator, length: int) -> np.ndarray:
        """One unaccompanied singer, often on long notes."""
        return np.resize(self._song(rng, pick(rng, [2, 3, 5, 8, 12])), length)

    def programme(self, rng: np.random.Generator, length: int) -> tuple[np.ndarray, np.ndarray]:
        """A film's dialogue, and its score and effects, which swell and fade."""
        dialogue = self.talk(rng, length, programme=True) * np.exp(0.4 * _wander(rng, length, 6))
        bed = pick(rng, [self.music, self.noise], p=[0.7, 0.3])(rng, length)
        return dialogue, bed * np.exp(_wander(rng, length, 5)).clip(max=4) * gain(rng.uniform(-25, -5))

    def _song(self, rng: np.random.Generator, slowing: int, length: int = 16 * RATE) -> np.ndarray:
        """Slowed speech that a vocoder puts to a random tune."""
        words = signal.stft(self.talk(rng, length // slowing + 1024), nperseg=512)[2]
        envelope = np.sqrt(ndimage.uniform_filter1d(np.abs(words) ** 2, 7, axis=0).clip(0))
        starts = np.cumsum(rng.choice([1, 1, 2, 2, 4], 200) * rng.uniform(0.13, 0.3 + slowing / 40) * RATE)
        notes = rng.choice([-5, -3, -1, 0, 2, 4, 5, 7, 9], 201)[np.searchsorted(starts, np.arange(length))]
        vibrato = rng.uniform(0, 0.6) * np.sin(np.arange(length) * rng.uniform(30, 42) / RATE)
        semitones = ndimage.uniform_filter1d(notes * 1.0, 900) + vibrato + 0.2 * _wander(rng, length, 0.1)
        cycles = np.cumsum(rng.uniform(110, 400) * 2 ** (semitones / 12) / RATE)
        harmonics = 2 * int(7600 / RATE / np.diff(cycles).max()) + 1
        phase = (cycles + 0.5) % 1 - 0.5
        pulses = np.sinc(harmonics * phase) / np.sinc(phase) + rng.normal(0, 0.02, length)
        source = signal.stft((pulses - pulses.mean()).astype(np.float32), nperseg=512)[2]
        sung = signal.istft(source * np.repeat(envelope, slowing, axis=1)[:, : source.shape[1]])[1]
        return sung / rms(sung)

    def noise(self, rng: np.random.Generator, length: int) -> np.ndarray:
        """A recorded noise, a synthetic machine or flow of water, or both."""
        share = pick(rng, [0, 1, rng.random()], p=[0.45, 0.3, 0.25])
        out = self._stretch(rng, self.noises, length) * np.float32(1 - share)
        if share:
            hertz = np.fft.rfftfreq(1 << 17, 1 / RATE)
            shape = np.exp(random_curve(rng, hertz, rng.uniform(0.2, 1), pick(rng, [6, 30])))
            shape *= (hertz + 80) ** rng.uniform(-1.1, 0.3)
            if rng.random() < 0.4:  # a motor
                motor = np.exp(rng.uniform(np.log(45), np.log(700)))
                shape *= 1 + rng.uniform(3, 40) * np.exp(
                    -(((hertz + motor / 2) % motor - motor / 2) ** 2) / 4
                )
            loop = fft.irfft((shape * np.exp(2j * np.pi * rng.random(len(hertz)))).astype(np.complex64))
            flutter = _wander(rng, length, np.exp(rng.uniform(-5, 1))) * pick(rng, [0.05, 0.3, 0.9])
            made = np.resize(loop, length) * np.exp(flutter, dtype=np.float32)
            out += made * np.float32(share / rms(made))
        return out / rms(out)
