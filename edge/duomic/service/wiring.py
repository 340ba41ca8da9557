"""Making the daemon's parts from its settings. An optional part is imported only if it is switched on."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from duomic.hardware import pipes
from duomic.hardware.boards import Board, boards
from duomic.hardware.capture import Capture
from duomic.hardware.panel import Panel
from duomic.hardware.settings import word_or_path
from duomic.outputs.alsa import AlsaOutput
from duomic.outputs.base import Controller, Output
from duomic.outputs.leds import LedOutput
from duomic.outputs.microphone import VirtualMicrophone
from duomic.outputs.mqtt.commands import CommandReceiver
from duomic.outputs.mqtt.connection import Connection
from duomic.outputs.mqtt.hermes import HermesOutput
from duomic.outputs.mqtt.homeassistant import Discovery
from duomic.outputs.mqtt.preview import Preview
from duomic.outputs.mqtt.requests import Requests
from duomic.outputs.mqtt.topics import TopicsOutput
from duomic.outputs.sounds import SoundOutput
from duomic.outputs.stdout import StandardOutput
from duomic.outputs.tap import Tap
from duomic.pipeline import Pipeline
from duomic.separation.live.cleaner import Cleaner
from duomic.service.audio_loop import AudioLoop
from duomic.service.controls import Controls
from duomic.service.deferred_recognition import DeferredRecognition
from duomic.service.remote_commands import RemoteCommands
from duomic.service.settings import CommandSettings, Settings


def cleaner(settings: Settings, board: Board | None = None) -> Cleaner:
    room = settings.device.room_file
    return Cleaner(
        post_filter=settings.cleaner.post_filter,
        model=settings.cleaner.model,
        spacing=(board or boards()["generic"]).spacing,
        room=room if os.access(room, os.F_OK) else None,  # the state folder may be unreadable
    )


def pipeline(settings: Settings, capture: Capture) -> Pipeline:
    """With its kernels compiled."""
    separator, echo = cleaner(settings, capture.board), None
    if capture.has_reference:
        from duomic.echo.canceller import EchoCanceller

        echo = EchoCanceller(lag=separator.delay)
    built = Pipeline(separator, echo=echo)
    built.warm_up()
    return built


def outputs(
    settings: Settings,
    controls: Controls,
    loop: AudioLoop,
    capture: Capture,
    recognition: DeferredRecognition,
    *,
    status: Callable[[], dict[str, Any]],
) -> Iterator[Output]:
    """In the order in which they get each block: local readers first."""
    lva = None
    if settings.wake or settings.mqtt:  # over which commands, and their wake word, may come
        from duomic.service.wake_words import WakeWords

        def commands_word() -> str | None:
            return recognition.commands.detector_word if recognition.commands else None

        yield WakeWords(settings, commands_word, loop, controls.lock)
    if settings.lva:
        from duomic.outputs.lva import LvaOutput

        yield (lva := LvaOutput(settings.lva.url, controls, wakes=bool(settings.wake)))
    if settings.outputs.stdout:
        yield StandardOutput()
    if path := pipes.chosen(settings.outputs.microphone, pipes.MICROPHONE):
        yield VirtualMicrophone(path, lva.relay if lva else None)
    if settings.outputs.alsa:
        yield AlsaOutput(settings.outputs.alsa)
    if settings.wyoming:
        from duomic.outputs.wyoming import WyomingOutput

        name = settings.device.name or settings.device.id
        yield WyomingOutput(settings.wyoming.host, settings.wyoming.port, name, lambda: loop.assistant_word)

    def intents() -> Sequence[str]:
        return recognition.commands.intents if recognition.commands else ()

    yield from mqtt_outputs(settings, controls, intents, recognition)
    if (
        settings.mqtt
        and (device := (settings.commands or CommandSettings()).sounds)
        and word_or_path(device, Path()) != "off"
    ):
        yield SoundOutput(device)
    panel = Panel(
        capture.board, leds=settings.panel.leds, button=settings.panel.button, on_button=loop.on_button
    )
    yield LedOutput(panel, lambda: capture.board, controls)
    yield Tap(settings.outputs.tap, status=status)


def mqtt_outputs(
    settings: Settings,
    controls: Controller,
    intents: Callable[[], Sequence[str]],
    recognition: DeferredRecognition | None = None,
) -> Iterator[Output]:
    if not settings.mqtt:
        return
    yield (connection := Connection(settings.mqtt, settings.device.id))
    yield CommandReceiver(connection, controls)
    if settings.homeassistant:
        yield Discovery(connection, settings.homeassistant.prefix, settings.device.name, intents, controls)
    yield TopicsOutput(connection, controls)
    yield (requests := Requests(connection))
    yield Preview(connection, requests, controls)
    if recognition:
        yield RemoteCommands(recognition, connection, requests, controls)
    if hermes := settings.hermes:
        yield HermesOutput(connection, hermes.site_id, hermes.audio, controls, wakes=bool(settings.wake))
