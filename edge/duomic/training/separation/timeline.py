"""A simulated scene under construction: its sound, and its labels for each hop."""

import numpy as np
from scipy import ndimage, signal

from duomic import RATE
from duomic.separation.live.features import ESTABLISHED_VOICE, SCENE_LABELS, VOICE_ACTIVE
from duomic.separation.live.framing import HOP
from duomic.training.rooms import Place, Room, pick
from duomic.training.sounds import Sounds, gain, loud_steps, rms

VOICE, BACKGROUND = np.inf, -np.inf  # values of `voice_until`
TV_HINT, LISTENING_HINT, PLACE_RECALLED = range(3)  # columns of `hints`


def heard(dry: np.ndarray, response: np.ndarray) -> np.ndarray:
    """(n,) through (2, taps) gives (2, n + taps - 1)."""
    return signal.oaconvolve(dry.astype(np.float32)[None], response.astype(np.float32), axes=1)


def hops(start: float, end: float) -> slice:
    return slice(max(round(start * RATE / HOP), 0), round(min(end, 1e6) * RATE / HOP))


class Timeline:
    """One scene as it is put together. Times are in seconds, and the voice is at about 0 dB."""

    def __init__(self, sounds: Sounds, rng: np.random.Generator, length: int) -> None:
        self.sounds, self.rng, self.room, self.seconds = (
            sounds,
            rng,
            Room(rng, hall=rng.random() < 0.08),
            length / RATE,
        )
        self.mix, self.voice = np.zeros((2, 2, length), np.float32)
        count = length // HOP
        self.labels, self.loss_weight = (
            np.zeros((count, len(SCENE_LABELS)), np.float32),
            np.ones(count, np.float32),
        )
        self.hints = np.zeros((count, 3), np.float32)
        self.seats = [self.room.place(rng) for _ in range(pick(rng, [1, 2, 4]))]
        self.loudspeaker = self.room.place(rng)
        self.listens = self.chance(0.35)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def samples(self, start: float, end: float) -> int:
        return max(int((min(end, self.seconds) - start) * RATE), RATE // 2)

    def loudness(self) -> float:
        """Of a background: mostly about as loud as the voice."""
        return gain(self.rng.uniform(-28, -8) if self.chance(0.15) else self.rng.uniform(-9, 8))

    def image(self, dry: np.ndarray, place: Place, *, movement: float = 0) -> np.ndarray:
        """The sound at the microphones, at its dry level. `movement` is in metres."""
        image = heard(dry, self.room.response(place))
        if movement:
            there = np.sin(np.arange(image.shape[1], dtype=np.float32) * self.rng.uniform(0.2, 1) / RATE) ** 2
            image += there * (heard(dry, self.room.response(place.moved(self.rng, movement))) - image)
        return image * (rms(dry) / rms(image[0, : len(dry)]))

    def add(self, image: np.ndarray, start: float, dry: np.ndarray, voice_until: float) -> None:
        at = int(start * RATE) // HOP * HOP
        image = image[:, : max(self.mix.shape[1] - at, 0)]
        self.mix[:, at : at + image.shape[1]] += image
        kept = int(np.clip((voice_until + 0.1) * RATE - at, 0, image.shape[1]))
        if kept:
            fade = np.minimum(np.arange(kept, 0, -1, dtype=np.float32) / 1600, 1)
            self.voice[:, at : at + kept] += image[:, :kept] * fade
            sounding = ndimage.maximum_filter1d(np.r_[loud_steps(dry, HOP), 0, 0, 0], 5, origin=1)[
                : kept // HOP
            ]
            span = self.labels[at // HOP : at // HOP + len(sounding), VOICE_ACTIVE]
            np.maximum(span, sounding, out=span)
            self.labels[hops(start + 3, start + kept / RATE), ESTABLISHED_VOICE] = 1

    def say(self, start: float, end: float, place: Place | None = None, *, hold: bool | None = None) -> None:
        """One turn of the voice. `hold` decides whether the assistant listens to it."""
        dry = self.sounds.turn(self.rng, self.samples(start, end)) * gain(self.rng.normal(0, 2))
        place = place or self.seats[self.rng.integers(len(self.seats))]
        movement = pick(self.rng, [0, 0.03, 0.3], p=[0.7, 0.2, 0.1])
        self.add(self.image(dry, place, movement=movement), start, dry, VOICE)
        if (self.listens if hold is None else hold) and end - start > 1.5:
            self.hints[
                hops(start + self.rng.uniform(0.7, 1.4), end + self.rng.uniform(0.2, 1)), LISTENING_HINT
            ] = 1

    def turns(self, start: float, end: float) -> list[tuple[float, float]]:
        """Turns from `start` on, with gaps that are sometimes very long. The first is more than a word."""
        spans: list[tuple[float, float]] = []
        gap = pick(self.rng, [3, 7, 12, 60], p=[0.35, 0.4, 0.15, 0.1])
        while start < end - 1:
            low, high = pick(self.rng, [(0.6, 1.2), (2, 6), (6, 14)], p=[0.12, 0.76, 0.12])
            spans.append((start, min(start + max(self.rng.uniform(low, high), 0 if spans else 2.3), end)))
            start = spans[-1][1] + self.rng.uniform(0.2, 1.3) * gap
        return spans
