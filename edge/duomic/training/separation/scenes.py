"""Simulated minutes in a home: a few episodes in one room, as two real microphones would record them."""

from typing import NamedTuple

import numpy as np
from scipy import fft, signal

from duomic import RATE
from duomic.separation.layout import BINS
from duomic.separation.live.spatial_signature import mirrored, template
from duomic.training.rooms import pick, random_curve
from duomic.training.separation import episodes
from duomic.training.separation.timeline import TV_HINT, Timeline, hops
from duomic.training.sounds import Sounds, gain, rms

# How often each episode occurs: with no recalled place, with one, and with a single microphone.
_EPISODES = {
    episodes.over_television: (0.24, 0.06, 0),
    episodes.switched_on: (0.12, 0, 0),
    episodes.over_ambience: (0.13, 0.1, 0.55),
    episodes.interrupted: (0.11, 0.03, 0),
    episodes.monologue: (0.1, 0.15, 0.3),
    episodes.conversation: (0.13, 0.22, 0.05),
    episodes.conversation_over_ambience: (0.03, 0.02, 0.1),
    episodes.singer: (0.03, 0.02, 0),
    episodes.together: (0.03, 0, 0),
    episodes.over_residual_echo: (0.04, 0, 0),
    episodes.quiet: (0.04, 0, 0),
    episodes.requests: (0, 0.4, 0),
}


class Scene(NamedTuple):
    mix: np.ndarray  # (2, n) int16
    voice: np.ndarray  # (2, n) float16, about 0 dB while it sounds
    place: np.ndarray  # (2, 2, 4, BINS) the recalled place's template, then the same for swapped microphones
    step: float  # the size of one step of `mix`, on the scale of `voice`
    loss_weight: np.ndarray  # (hops,) about 1; 0 where the rules allow either answer
    labels: np.ndarray  # (hops, len(SCENE_LABELS))
    hints: np.ndarray  # (hops, 3)


def simulate(sounds: Sounds, rng: np.random.Generator, length: int) -> Scene:
    """One scene of `length` samples, a multiple of the hop."""
    scene = Timeline(sounds, rng, length)
    mode = pick(rng, [0, 1, 2], p=[0.58, 0.35, 0.07])
    signature = np.array([[1], [1], [0], [0]], np.float32).repeat(BINS, axis=1)
    start = 0.0 if scene.chance(0.7) else rng.uniform(0, 4)
    if mode == 1:
        signature, start = episodes.remembered_sound(scene)
    while start < scene.seconds - 5:
        end = min(start + rng.uniform(*pick(rng, [(10, 35), (35, 90)], p=[0.8, 0.2])), scene.seconds)
        episode = pick(rng, list(_EPISODES), p=[odds[mode] for odds in _EPISODES.values()])
        if (
            scene.room.hall and start == 0 and scene.chance(0.7)
        ):  # reverberation alone must not pass for noise
            episode, end = pick(rng, [episodes.monologue, episodes.together]), rng.uniform(6, 14)
            scene.loss_weight[hops(start, end)] *= 3
        episode(scene, start, end)
        scene.hints[hops(end + 1, np.inf), TV_HINT] = 0
        talking = episode in (episodes.over_television, episodes.switched_on)
        if talking and end < scene.seconds - 8 and scene.chance(0.4):
            scene.loudspeaker = scene.room.place(rng)  # it jumps to another place, and is a new sound there
            scene.loss_weight[hops(end, end + 3.2)] = 0.2
            scene.hints[hops(end, np.inf), TV_HINT] = 0
            start, end = end, min(end + rng.uniform(10, 25), scene.seconds)
            episodes.over_television(scene, start, end)
            scene.hints[hops(end + 1, np.inf), TV_HINT] = 0
        start = end + rng.uniform(4, 8)
    if scene.chance(0.35):  # a fan or a tap behind everything else
        level = gain(rng.uniform(-30, 0) if scene.chance(0.5) else rng.uniform(-11, 3))
        episodes.ambience(scene, 0, scene.seconds, "noise", level)
    return _recorded(scene, template(signature), one_microphone=mode == 2)


def _recorded(scene: Timeline, place: np.ndarray, *, one_microphone: bool) -> Scene:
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
        pcm,
        voice.astype(np.float16),
        np.stack([place, mirrored(place)]),
        1 / (32768 * level),
        scene.loss_weight,
        scene.labels,
        scene.hints,
    )
