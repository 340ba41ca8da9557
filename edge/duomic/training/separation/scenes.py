"""Simulated minutes in a home, labelled by the rules of who is the voice.

1. A talker whom nobody talks over is the voice, however long they speak.
2. A talker who starts over a sound that is 3 s old is the voice; that sound is background from then on.
3. A talker keeps the floor in their first 3 s, and while the assistant listens.
Music and noise are never the voice. With the TV hint, long-running speech becomes background.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

from duomic import RATE
from duomic.separation.live.features import COMPETING_TALKER, ESTABLISHED_VOICE, SCENE_LABELS, VOICE_ACTIVE
from duomic.separation.live.framing import HOP
from duomic.training.rooms import Place, Room, pick, random_curve
from duomic.training.sounds import Sounds, gain, loud_steps, rms

VOICE, BACKGROUND = np.inf, -np.inf  # values of `voice_until`
TV_HINT, LISTENING_HINT = range(2)


class Scene(NamedTuple):
    mix: np.ndarray  # (2, n) int16
    voice: np.ndarray  # (2, n) float16, about 0 dB while it sounds
    step: float  # the size of one step of `mix`, on the scale of `voice`
    loss_weight: np.ndarray  # (hops,) 0 where the rules allow either answer
    labels: np.ndarray  # (hops, len(SCENE_LABELS))
    hints: np.ndarray  # (hops, 2) the TV is playing; the assistant is listening


def heard(dry: np.ndarray, response: np.ndarray) -> np.ndarray:
    """(n,) through (2, taps) gives (2, n + taps - 1)."""
    return signal.oaconvolve(dry.astype(np.float32)[None], response.astype(np.float32), axes=1)


def _hops(start: float, end: float) -> slice:
    return slice(max(round(start * RATE / HOP), 0), round(min(end, 1e6) * RATE / HOP))


class _Builder:
    """One scene as it is put together. Times are in seconds, and the voice is at about 0 dB."""

    def __init__(self, sounds: Sounds, rng: np.random.Generator, length: int) -> None:
        self.sounds, self.rng, self.room, self.seconds = sounds, rng, Room(rng), length / RATE
        self.mix, self.voice = np.zeros((2, 2, length), np.float32)
        hops = length // HOP
        self.labels, self.loss_weight = (
            np.zeros((hops, len(SCENE_LABELS)), np.float32),
            np.ones(hops, np.float32),
        )
        self.hints = np.zeros((hops, 2), np.float32)
        self.seats = [self.room.place(rng) for _ in range(pick(rng, [1, 2, 4]))]
        self.loudspeaker = self.room.place(rng)
        self.listens = self.chance(0.3)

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
            self.labels[_hops(start + 3, start + kept / RATE), ESTABLISHED_VOICE] = 1

    def say(self, start: float, end: float, place: Place | None = None, *, hold: bool = False) -> None:
        """One turn of the voice. `hold` makes sure that the assistant listens to it."""
        dry = self.sounds.turn(self.rng, self.samples(start, end)) * gain(self.rng.normal(0, 2))
        place = place or self.seats[self.rng.integers(len(self.seats))]
        movement = pick(self.rng, [0, 0.03, 0.3], p=[0.7, 0.2, 0.1])
        self.add(self.image(dry, place, movement=movement), start, dry, VOICE)
        if (hold or self.listens) and end - start > 1.5:
            self.hints[
                _hops(start + self.rng.uniform(0.7, 1.4), end + self.rng.uniform(0.2, 1)), LISTENING_HINT
            ] = 1

    def turns(self, start: float, end: float) -> list[tuple[float, float]]:
        """Turns from `start` on, with gaps that are sometimes very long."""
        spans, gap = [], pick(self.rng, [3, 7, 12, 60], p=[0.35, 0.4, 0.15, 0.1])
        while start < end - 1:
            low, high = pick(self.rng, [(0.6, 1.2), (2, 6), (6, 14)], p=[0.12, 0.76, 0.12])
            spans.append((start, min(start + self.rng.uniform(low, high), end)))
            start = spans[-1][1] + self.rng.uniform(0.2, 1.3) * gap
        return spans

    def ambience(self, start: float, end: float, kind: str, level: float) -> None:
        """Music or noise, from one place or two."""
        make, length = getattr(self.sounds, kind), self.samples(start, end)
        dry = make(self.rng, length) * level
        image = self.image(dry, self.room.place(self.rng), movement=0.5 * self.chance(0.04))
        if self.chance(0.2):
            other = make(self.rng, length) * level * gain(self.rng.uniform(-15, 0))
            image += self.image(other + dry * (kind == "music"), self.room.place(self.rng)) * 0.7
        self.add(image, start, dry, BACKGROUND)

    def television(self, start: float, end: float, place: Place, voice_until: float) -> None:
        """Running speech from one place: plain talk, or a programme with music and maybe two loudspeakers."""
        length, level, programme = self.samples(start, end), self.loudness(), self.chance(0.5)
        dry = self.sounds.talk(self.rng, length, programme=programme) * level
        image = self.image(dry, place, movement=0.05 * (not programme and self.chance(0.15)))
        twin = place.moved(self.rng, 0.7) if programme and self.chance(0.4) else place
        if twin is not place:
            image = 0.7 * (image + self.image(dry, Place(twin.position, twin.directivity, twin.seed + 1)))
        self.add(image, start, dry, voice_until)
        self.labels[_hops(min(max(start, voice_until), end), end), COMPETING_TALKER] = 1
        if programme and self.chance(0.5):
            bed = self.sounds.music(self.rng, length) * level * gain(self.rng.uniform(-22, -6))
            self.add(self.image(bed, twin), start, bed, BACKGROUND)
            if voice_until > start:
                self.loss_weight[_hops(start, min(voice_until, end))] = 0.2

    def over_television(self, start: float, end: float) -> None:
        first = start + 3.2 + self.rng.exponential(pick(self.rng, [1.5, 4, 12], p=[0.45, 0.45, 0.1]))
        voice_until = first if first < end - 1 else VOICE
        if self.chance(0.25):  # the hint: speech is spared for 6 s, and gone after 9
            told = start + pick(self.rng, [0, self.rng.uniform(0, 15)])
            self.hints[_hops(told, self.rng.uniform(told + 12, end + 60)), TV_HINT] = 1
            if self.chance(0.6):
                first = max(start + 9, told + 2) + self.rng.uniform(1, 12)
                voice_until = first
            if (fading := max(start + 6, told)) < min(voice_until, end):
                self.loss_weight[_hops(fading, min(max(start + 9, told + 2), first))] = 0
                voice_until = fading
        place = self.loudspeaker if self.chance(0.6) else self.room.place(self.rng)
        self.television(start, end, place, voice_until)
        for span in self.turns(first, end):
            self.say(*span)

    def over_ambience(self, start: float, end: float) -> None:
        kind = pick(self.rng, ["music", "noise"], p=[0.55, 0.45])
        self.ambience(start, end, kind, self.loudness())
        for span in self.turns(start + self.rng.uniform(0.5, 9), end):
            self.say(*span)

    def interrupted(self, start: float, end: float) -> None:
        """Someone cuts in on each turn, or a TV comes on and stays on."""
        intruder = self.room.place(self.rng)
        while start < end - 3:
            hold = self.chance(0.25)
            stop = min(start + self.rng.uniform(3, 12 if hold else 6.5), end)
            late = self.rng.uniform(1.6, stop - start - 0.5) if hold else self.rng.triangular(0.6, 1.4, 2.9)
            self.say(start, stop, hold=hold)
            if self.chance(0.12):
                self.television(start + late, end, intruder, BACKGROUND)
                for span in self.turns(stop + self.rng.uniform(2, 9), end):
                    self.say(*span)
                return
            over = stop + self.rng.uniform(-0.5, 2)
            if self.chance(0.85):
                self.television(start + late, over, intruder, BACKGROUND)
                self.loss_weight[_hops(stop + 0.3, over + 0.3)] *= 0.3
            start = max(stop, over) + self.rng.uniform(3, 8)
            intruder = self.room.place(self.rng) if self.chance(0.4) else intruder

    def monologue(self, start: float, end: float) -> None:
        dry = self.sounds.talk(self.rng, self.samples(start, end))
        movement = pick(self.rng, [0, 0.05, 1], p=[0.6, 0.25, 0.15])
        self.add(self.image(dry, self.seats[0], movement=movement), start, dry, VOICE)
        if self.chance(0.55):
            switched_on = pick(
                self.rng, [start, max(start - 2, 0), self.rng.uniform(start, end)], p=[0.6, 0.2, 0.2]
            )
            self.ambience(switched_on, end, pick(self.rng, ["music", "noise"], p=[0.7, 0.3]), self.loudness())

    def exchange(self, start: float, end: float) -> None:
        """Two people take turns quickly, and both are the voice."""
        places = [self.seats[0], self.room.place(self.rng)]
        if self.chance(0.3):
            self.ambience(start, end, pick(self.rng, ["music", "noise"]), self.loudness() * 0.5)
        while start < end - 1:
            stop = min(start + self.rng.uniform(1, 7), end)
            self.say(start, stop, places[0])
            places.reverse()
            start = stop + self.rng.uniform(-0.25, 0.8)

    def quiet(self, start: float, end: float) -> None:
        hinted = self.chance(0.25)  # the TV is on but silent
        self.hints[_hops(start, end), TV_HINT] = hinted
        for begin, stop in self.turns(start + self.rng.uniform(0, 7), end):
            self.say(begin, min(stop, begin + 6) if hinted else stop)
            self.hints[_hops(stop, stop + 3.5), TV_HINT] = 0  # a hinted run of turns would be one long speech


_EPISODES = {
    _Builder.over_television: 0.34,
    _Builder.over_ambience: 0.2,
    _Builder.interrupted: 0.16,
    _Builder.monologue: 0.17,
    _Builder.exchange: 0.05,
    _Builder.quiet: 0.08,
}
_ONE_MICROPHONE = [_Builder.over_ambience, _Builder.monologue, _Builder.exchange]


def simulate(sounds: Sounds, rng: np.random.Generator, length: int) -> Scene:
    """One scene of `length` samples, a multiple of the hop: a few episodes in one room."""
    scene = _Builder(sounds, rng, length)
    one_microphone, episodes = scene.chance(0.025), list(_EPISODES)
    start = 0.0 if scene.chance(0.7) else rng.uniform(0, 4)
    while start < scene.seconds - 5:
        end = scene.seconds if scene.chance(0.35) else min(start + rng.uniform(10, 35), scene.seconds)
        episode = pick(rng, episodes, p=list(_EPISODES.values()))
        episode = _ONE_MICROPHONE[rng.integers(3)] if one_microphone else episode
        episode(scene, start, end)
        scene.hints[_hops(end + 1, np.inf), TV_HINT] = 0
        start = end + rng.uniform(4, 8)
        if episode is _Builder.over_television and end < scene.seconds - 8 and scene.chance(0.5):
            scene.loudspeaker = scene.room.place(rng)  # it jumps to another place, and is a new sound there
            scene.loss_weight[_hops(end, end + 3.2)] = 0.2
            scene.hints[_hops(end, np.inf), TV_HINT] = 0
            scene.over_television(end, scene.seconds)
            break
    if scene.chance(0.3):  # a fan or a tap behind everything else
        scene.ambience(
            0, scene.seconds, "noise", gain(rng.uniform(-30, 0) if scene.chance(0.5) else -rng.uniform(2, 11))
        )
    return _recorded(scene, one_microphone)


def _recorded(scene: _Builder, one_microphone: bool) -> Scene:
    """Add what hardware adds: hiss, an unknown level, clipping, 16 bits, and sometimes a narrow band."""
    rng, mix, voice = scene.rng, scene.mix, scene.voice
    hiss = rng.standard_normal((2, 1 << 16), np.float32)
    if scene.chance(0.5):
        hertz = np.fft.rfftfreq(1 << 16, 1 / RATE)
        hiss = fft.irfft(fft.rfft(hiss) * np.exp(random_curve(rng, hertz, 0.5)) * (hertz + 50) ** -0.4)
    hiss = (hiss * gain(rng.uniform(-55, -28)) / rms(hiss)).astype(np.float32)
    mix += np.tile(hiss, mix.shape[1] // (1 << 16) + 1)[:, : mix.shape[1]]
    if scene.chance(0.04):
        sections = signal.ellip(8, 0.2, 80, pick(rng, [3700, 5300, 7000]), fs=RATE, output="sos")
        mix, voice = signal.sosfilt(sections, mix), signal.sosfilt(sections, voice)
    if scene.chance(0.02):  # a dropout
        at = rng.integers(mix.shape[1])
        mix[:, at : at + 4096] = voice[:, at : at + 4096] = 0
    if one_microphone:
        balance = pick(rng, [1, rng.uniform(0.5, 1.5)], p=[0.8, 0.2])
        mix[1], voice[1] = mix[0] * balance, voice[0] * balance
    level = gain(rng.uniform(-60, -20))
    pcm = np.clip(np.rint(mix * (32768 * level)), -32768, 32767).astype(np.int16)
    return Scene(
        pcm, voice.astype(np.float16), 1 / (32768 * level), scene.loss_weight, scene.labels, scene.hints
    )
