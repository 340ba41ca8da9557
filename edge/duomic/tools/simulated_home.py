"""Two real daemons in simulated rooms, with a TV, a fan and people who give commands, for `demo --web`."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.hardware.pcm import alsa
from duomic.outputs.mqtt.broker import BrokerSettings
from duomic.storage import audio
from duomic.tools.sandbox import Mosquitto, SandboxedDaemon, sandboxed_daemon
from duomic.training.rooms import Place, Room

SOUNDS = Path(__file__).with_name("home")
REQUEST_S = 2.5  # each has this long in requests.ogg
_PERIOD_SAMPLES = 1024
_LEVEL = 0.03  # RMS of a person at the first microphone
_SPACING_M = 0.058
_TV_ALONE_S = 6
_COMMANDS = """wake = "computer"

[intents]
Light = "{state}"
Blinds = "go {direction}"
Stop = "stop"

[slots]
state = { on = "ON", off = "OFF" }
direction = ["up", "down"]
"""


@dataclass
class Scene:
    """Loops of sound as the microphones hear them, each (n, 2)."""

    background: np.ndarray
    requests: np.ndarray
    reading: np.ndarray  # nonstop speech from where the requests come
    has_tv: bool = False  # its owner says "this is the TV" before the first request
    step: str = ""  # of the set-up check, which the people here follow
    step_until: float = 0.0  # by time.monotonic

    def period(self, index: int, rng: np.random.Generator) -> np.ndarray:
        steps = {"quiet": [], "tv": [self.background], "voice": [self.reading]}
        loops = steps[self.step] if time.monotonic() < self.step_until else [self.background, self.requests]
        at = index * _PERIOD_SAMPLES + np.arange(_PERIOD_SAMPLES)
        hiss = rng.normal(0, _LEVEL / 100, (_PERIOD_SAMPLES, 2))
        return sum((loop[at % len(loop)] for loop in loops), hiss)


@dataclass
class Home:
    broker: BrokerSettings
    scenes: dict[str, Scene]  # by device

    def cue(self, device: str, step: str, seconds: float) -> None:
        if scene := self.scenes.get(device):
            scene.step, scene.step_until = step, time.monotonic() + seconds + 2
            time.sleep(0.5)  # for the sound before it to leave the cleaner


@contextmanager
def running() -> Iterator[Home]:
    alsa()
    scenes, stopping = _scenes(), threading.Event()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duomic-")))
        (folder / "commands.toml").write_text(_COMMANDS)
        mosquitto = stack.enter_context(Mosquitto(folder))
        for device, scene in scenes.items():
            settings: dict[str, object] = {
                "device.id": device,
                "device.name": device.replace("-", " ").capitalize(),
                "capture.block_ms": 1000 * _PERIOD_SAMPLES // RATE,
                "commands.file": str(folder / "commands.toml"),
                "commands.sounds": "off",
            }
            daemon = stack.enter_context(sandboxed_daemon(settings, mosquitto, topics=()))
            (
                playing := threading.Thread(target=_play, args=(device, scene, daemon, stopping), daemon=True)
            ).start()
            stack.callback(playing.join, 1)
            stack.callback(stopping.set)
        yield Home(BrokerSettings(host="127.0.0.1", port=mosquitto.port), scenes)


def _play(device: str, scene: Scene, daemon: SandboxedDaemon, stopping: threading.Event) -> None:
    """In real time. After a stall, as when the computer has slept, it does not catch up."""
    rng, index, due = np.random.default_rng(0), 0, time.monotonic()
    while not stopping.wait(due - time.monotonic()):
        daemon.feed(scene.period(index, rng))
        if scene.has_tv and index == _TV_ALONE_S * RATE // _PERIOD_SAMPLES:
            daemon.publish(f"duomic/{device}/set/room", "tv")
        index, due = index + 1, max(due + _PERIOD_SAMPLES / RATE, time.monotonic() - 1)


def _scenes() -> dict[str, Scene]:
    tv, reading = audio.read_mono(SOUNDS / "tv.ogg"), audio.read_mono(audio.PHRASES)
    requests = audio.read_mono(SOUNDS / "requests.ogg").reshape(-1, round(REQUEST_S * RATE))
    fan = np.convolve(np.random.default_rng(0).normal(size=10 * RATE), 0.85 ** np.arange(40), "valid")

    def scene(background: np.ndarray, pause_s: int, background_deg: float, person_deg: float) -> Scene:
        spaced = np.pad(requests, ((0, 0), (pause_s * RATE, 0))).ravel()
        return Scene(
            0.7 * _heard(background, background_deg), _heard(spaced, person_deg), _heard(reading, person_deg)
        )

    living_room = replace(scene(tv, _TV_ALONE_S, -40, 35), has_tv=True)
    return {"living-room": living_room, "kitchen": scene(fan, 11, 50, -20)}


def _heard(dry: np.ndarray, degrees: float) -> np.ndarray:
    """A loop of dry sound, (n,), as heard from 1.2 m away in a living room."""
    room, angle = Room(np.random.default_rng(0)), np.radians(degrees)
    room.size, room.centre, room.t60 = np.array([5, 4.2, 2.6]), np.array([2.4, 1.5, 1]), 0.25
    room.microphones = room.centre + np.outer([-0.5, 0.5], [_SPACING_M, 0, 0])
    room.spacing, room.tilt = _SPACING_M, 0
    response = room.response(Place(room.centre + 1.2 * np.array([np.sin(angle), np.cos(angle), 0]), 2, 0))
    heard = np.fft.irfft(np.fft.rfft(dry) * np.fft.rfft(response, len(dry)), len(dry)).T
    return heard * _LEVEL / heard[np.abs(dry) > 0.01, 0].std()
