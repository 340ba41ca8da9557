"""Training data: labelled ratemaps of joined clips, speed-perturbed and reverberant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from duomic import RATE
from duomic.kernels.jit import f32
from duomic.recognition import ratemap
from duomic.recognition.barker import viterbi_training
from duomic.recognition.model import HOP, PAUSE, Lexicon
from duomic.training.commands.forced_alignment import UNLABELLED, Alignment
from duomic.training.rooms import TAPS, Room, pick

_SEGMENT_FRAMES = 1500  # share one room and speed
_FADE = np.linspace(0, 1, HOP // 4, dtype=f32)

Count = int | np.integer


class Clip(NamedTuple):
    sound: np.ndarray  # (frames, HOP), at unit level
    labels: np.ndarray  # (frames, 2): the model's state, and the senone

    @classmethod
    def of(cls, x: np.ndarray, power: np.ndarray, states: np.ndarray | int = PAUSE) -> "Clip":
        labels = np.full((len(power), 2), UNLABELLED, np.int16)
        labels[:, 0] = states
        return cls(x[: len(power) * HOP].reshape(-1, HOP) / f32(np.sqrt(ratemap.level(power))), labels)

    def cut(self, start: Count, end: Count | None = None) -> "Clip":
        return Clip(self.sound[max(int(start), 0) : end], self.labels[max(int(start), 0) : end])

    def trimmed(self, before: Count, after: Count) -> "Clip":
        """Keep this many frames of pause at each end, where there are so many."""
        speech = np.flatnonzero(self.labels[:, 0] != PAUSE)
        return self.cut(speech[0] - before, speech[-1] + 1 + after) if len(speech) else self


class FeatureBank(NamedTuple):
    power: np.ndarray  # (frames, CHANNELS), stored as log10 in float16
    labels: np.ndarray  # (frames, 2)
    starts: np.ndarray  # frames at which an utterance begins


Source = Callable[[np.random.Generator], list[Clip]]  # draws one utterance, as clips to be joined


def render(
    source: Source, seconds: float, speeds: float, rooms: float, seed: int, map_: Callable
) -> FeatureBank:
    """Speed, and so pitch, varies by the fraction `speeds`. The fraction `rooms` of it is reverberant."""
    seeds = np.random.SeedSequence(seed).spawn(1 + int(seconds * RATE / HOP / _SEGMENT_FRAMES))
    segments = list(map_(lambda seed: _segment(source, speeds, rooms, np.random.default_rng(seed)), seeds))
    offsets = np.cumsum([0] + [len(segment.power) for segment in segments])
    segments = [
        segment._replace(starts=segment.starts + at) for segment, at in zip(segments, offsets, strict=False)
    ]
    return FeatureBank(*(np.concatenate(part) for part in zip(*segments, strict=True)))


def _segment(source: Source, speeds: float, rooms: float, rng: np.random.Generator) -> FeatureBank:
    clips: list[Clip] = []
    starts: list[int] = []
    while (frames := sum(len(clip.labels) for clip in clips)) < _SEGMENT_FRAMES:
        starts.append(frames)
        clips += source(rng)
    sounds = [clip.sound.flatten() for clip in clips if len(clip.sound)]
    for sound in sounds:
        sound[: len(_FADE)] *= _FADE
        sound[-len(_FADE) :] *= _FADE[::-1]
    size = next_fast_len(frames * HOP + TAPS, real=True)
    spectrum = rfft(np.concatenate(sounds), size)
    if rng.random() < rooms:
        room = Room(rng)
        spectrum *= rfft(room.response(room.place(rng))[0].astype(f32), size)
    played = next_fast_len(int(size * np.exp(rng.uniform(-speeds, speeds))), real=True)
    slower = played / size
    power = ratemap.ratemap(irfft(spectrum, played)[: int(frames * slower) * HOP] * f32(slower))
    labels = np.concatenate([clip.labels for clip in clips])[(np.arange(len(power)) / slower).astype(int)]
    return FeatureBank(
        np.log10(power + 1e-12).astype(np.float16), labels, (np.array(starts) * slower).astype(int)
    )


def gap(frames: Count) -> Clip:
    return Clip(
        np.zeros((frames, HOP), f32), np.tile(np.array([PAUSE, UNLABELLED], np.int16), (int(frames), 1))
    )


def stretches(clips: Sequence[Clip]) -> Source:
    """Up to 8 s from anywhere in any clip."""

    def draw(rng: np.random.Generator) -> list[Clip]:
        clip = pick(rng, clips)
        start = rng.integers(max(len(clip.labels) - 800, 0) + 1)
        return [clip.cut(start, start + 800), gap(rng.integers(1, 15))]

    return draw


def sentences(clips: Sequence[Clip], lexicon: Lexicon) -> Source:
    """New sentences, spliced from recordings in the middle of a word that they share.

    Otherwise the network learns to identify a word by its neighbours.
    """
    middles: dict[int, list] = {int(states[len(states) // 2]): [] for states in lexicon.values()}
    crossings = []
    for index, clip in enumerate(clips):
        states, frames = np.unique(clip.labels[:, 0], return_index=True)
        crossings.append(sorted((f, s) for s, f in zip(states, frames, strict=True) if s in middles))
        for position, (_, state) in enumerate(crossings[-1]):
            middles[state].append((index, position))

    def draw(rng: np.random.Generator) -> list[Clip]:
        index, position = int(rng.integers(len(clips))), 0
        parts: list[Clip] = []
        start = np.argmax(clips[index].labels[:, 0] != PAUSE) - rng.integers(1, 30)
        while position < len(crossings[index]) and len(parts) < 10:
            frame, state = crossings[index][position]
            if rng.random() < 0.6:
                parts.append(clips[index].cut(start, frame))
                index, position = pick(rng, middles[state])
                start = crossings[index][position][0]
            position += 1
        return [*parts, clips[index].cut(start).trimmed(0, rng.integers(1, 30)), gap(rng.integers(60, 120))]

    return draw


def talk_clip(x: np.ndarray, power: np.ndarray, alignment: Alignment, lexicon: Lexicon, garbage: int) -> Clip:
    """Running speech is `garbage`, except for the model's own words, which are left unlabelled."""
    clip = Clip.of(x, power, np.where(alignment.senones, garbage, PAUSE))
    clip.labels[:, 1] = alignment.senones
    for word, start, end in alignment.words:
        if word in lexicon:
            clip.labels[start:end, 0] = UNLABELLED
    return clip


def commands(
    known: Sequence[Clip],
    unknown: Sequence[Clip],
    talk: Sequence[tuple[Clip, Alignment]],
    lexicon: Lexicon,
    garbage: int,
) -> Source:
    """One to three items in a row, so that standing alone does not make a word a known one."""
    borrowed = []  # the model's words as they occur, slowly enough, in running speech
    for clip, alignment in talk:
        for word, start, end in alignment.words:
            if word in lexicon and end - start >= max(20, 2 * len(lexicon[word])):
                labels = clip.labels[:end].copy()
                labels[start:, 0] = viterbi_training.uniform_alignment(lexicon[word], end - start)
                earlier = [a for _, a, b in alignment.words if b == start]  # the word that runs into it
                borrowed += [Clip(clip.sound[:end], labels).cut(first) for first in (start, *earlier)]

    def item(rng: np.random.Generator) -> Clip:
        chance = rng.random()
        if chance < 0.07 and borrowed:
            return pick(rng, borrowed)
        if chance < 0.58:
            return pick(rng, known)
        if chance < 0.7 and unknown:
            return pick(rng, unknown)
        if chance < 0.73:  # a known word backwards
            sound, labels = pick(rng, known)
            return Clip(sound[::-1, ::-1], np.where(labels > PAUSE, garbage, labels)[::-1])
        clip, alignment = pick(rng, talk)
        last = max(rng.integers(len(alignment.words), size=3), key=lambda i: np.ptp(alignment.words[i][1:]))
        first = max(last - pick(rng, (0, 0, 1, 2)), 0)
        return clip.cut(alignment.words[first][1] - 1, alignment.words[last][2] + 1)

    def draw(rng: np.random.Generator) -> list[Clip]:
        parts, gain, fluent = [], rng.uniform(-5, 5), rng.random() < 0.4
        for _ in range(rng.integers(1 + fluent, 4)):
            clip = item(rng)
            spare = int(np.count_nonzero(clip.labels[:, 0] != PAUSE)) // 5 + 1
            if fluent:  # run together, words lose their onset and their decay
                clip = clip.trimmed(-rng.integers(min(spare, 7)), -rng.integers(min(spare, 10)))
            elif rng.random() < 0.5:
                clip = clip.trimmed(rng.integers(5), rng.integers(6))
            parts.append(clip._replace(sound=clip.sound * f32(10 ** ((gain + rng.uniform(-4, 4)) / 20))))
            parts.append(gap(0 if fluent else rng.integers(25)))
        return [*parts, gap(rng.integers(10, 90))]

    return draw
