"""Scenes for benchmarks/typed_commands.py: synthetic requests in simulated rooms, over training sound."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import oaconvolve

from duomic import RATE
from duomic.dsp.samples import resample
from duomic.storage import audio
from duomic.training.rooms import Room, pick

VOICES = ("en_US/john/medium/en_US-john-medium", "en_US/ljspeech/medium/en_US-ljspeech-medium")
SCENES, _HARD_FROM = 75, 45
# For each scene in turn: the folders of the corpus's `train` that play in it, and their levels in dB.
_EASY = ({}, {"speech": 0}, {"music": 0}, {"noise": 0}, {"speech": 0})
_HARD = ({"music": 5}, {"noise": -2, "speech": -5}, {"speech": 0, "music": -8}, {"noise": 0, "music": -3})
WORDS = {
    "state": "on|off",
    "room": "kitchen|bedroom|living room|hall|office|pantry|guest room|conservatory",
    "device": "lights|lamp|fan",
    "level": "13|14|15|16|19|30|40|50|60|90|100|5|25|72",
    "move": "raise|lower",
    "minutes": "20|30|40|50|60",
    "machine": "dishwasher|dehumidifier|roomba|jacuzzi|sprinklers",
    "door": "front|back|patio",
    "size": "small|large|ten inch|twelve inch",
    "crust": "thin crust|deep pan|sourdough",
    "pizza": "margherita|calzone|marinara|pepperoni pizza|veggie pizza",
    "topping": "olives|pesto|ricotta|anchovies",
    "second": "ham|basil|red onion",
    "elsewhere": "garage|bathroom|dining room|attic|porch|games room|laundry",
    "teen": "13|14|15|16|45|90",
    "excess": "140|200|115|160",
    "other": "lasagna|salad|hawaiian|cheese pizza",
}
COMMANDS = (
    ("Power", "turn {state} the {room} {device}"),
    ("Power", "switch {state} the {room} {device}"),
    ("Power", "turn the {room} {device} {state}"),
    ("Level", "set the {room} lights to {level} percent"),
    ("Level", "set the {room} light to {level} percent"),
    ("Blinds", "{move} the {room} blinds"),
    ("Timer", "set a timer for {minutes} minutes"),
    ("Start", "start the {machine}"),
    ("Lock", "lock the {door} door"),
    ("Order", "i'd like a {size} {crust} {pizza}"),
    ("Order", "get me a {size} {pizza} with extra {topping}"),
    ("Order", "order a {crust} {pizza} with {topping} and {second}"),
)
NEAR_MISSES = (
    "turn {state} the {elsewhere} {device}",
    "set the {elsewhere} lights to {level} percent",
    "don't turn {state} the {room} lights",
    "did you turn {state} the {room} {device}",
    "turn {state} the {room} lights tomorrow",
    "set a timer for {teen} minutes",
    "set the {room} lights to {excess} percent",
    "unlock the {door} door",
    "turn off the heating",
    "raise the volume",
    "stop the {machine}",
    "get me a {size} {other} with {topping}",
)


class Request(NamedTuple):
    start: int  # samples
    command: int
    end: int
    text: str
    intent: str  # none for a near miss
    slots: dict[str, str]


@cache
def _voice(name: str):
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession, SessionOptions
    from piper import PiperVoice

    files = [hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json")]
    voice, options = PiperVoice.load(*files), SessionOptions()
    options.intra_op_num_threads = 1
    voice.session = InferenceSession(files[0], options)
    return voice


def say(text: str, voice: str, speed: float) -> np.ndarray:
    """At unit level, with no silence around it."""
    (sound,) = _voice(voice).synthesize(text + ".")
    x = resample(sound.audio_float_array, sound.sample_rate * speed, RATE)
    loud = np.flatnonzero(np.abs(x) > 0.02 * np.abs(x).max())
    x = x[max(loud[0] - 400, 0) : loud[-1] + 400]
    return x / x.std()


def scene(corpus: Path, number: int) -> tuple[np.ndarray, list[Request]]:
    """Two microphones: six commands and three near misses, each after "alexa", at -5, 0 or 5 dB."""
    rng = np.random.default_rng(number)
    room, voice, speed = (
        Room(rng),
        VOICES[(number + (number >= _HARD_FROM) * (number // 4)) % 2],
        rng.uniform(0.88, 1.12),
    )
    parts, requests = [], []
    for turn in range(9):
        intent, template = ("", pick(rng, NEAR_MISSES)) if turn % 3 == 2 else pick(rng, COMMANDS)
        slots = {
            name: pick(rng, words.split("|")) for name, words in WORDS.items() if f"{{{name}}}" in template
        }
        text, at = template.format(**slots), sum(map(len, parts))
        wait, breath = (np.zeros(int(rng.uniform(*seconds) * RATE)) for seconds in ((5, 12), (0.05, 0.9)))
        parts += [wait, say("alexa", voice, speed), breath, say(text, voice, speed)]
        start, _, command, end = (at + np.cumsum([len(part) for part in parts[-4:]])).tolist()
        requests.append(Request(start, command, end, text, intent, slots))
    dry = np.concatenate([*parts, np.zeros(3 * RATE)])
    mix = oaconvolve(dry[:, None], room.response(room.place(rng)).T, axes=0)[: len(dry)]
    kinds = _EASY if number < _HARD_FROM else _HARD
    for kind, level_db in kinds[number % len(kinds)].items():
        files, clips = audio.find([corpus / "train" / kind]), []
        while sum(map(len, clips)) < len(dry):
            clips.append((clip := audio.read_mono(pick(rng, files))) / clip.std())
        other = oaconvolve(np.concatenate(clips)[:, None], room.response(room.place(rng)).T, axes=0)
        mix += other[: len(dry)] * 10 ** ((level_db + (5, 0, -5)[number % 3]) / 20)
    return (0.02 * (mix + rng.normal(0, 0.01, mix.shape))).astype(np.float32), requests
