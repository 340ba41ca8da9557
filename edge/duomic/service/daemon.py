"""The daemon: capture, clean and publish, for as long as it is left running.

Two threads share one lock. The capture thread takes each block all the way to the outputs, and never
waits on a disk or a socket. The main thread wakes once a second for all that may: state, status and logs.
"""

import json
import os
import platform
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from duomic import RATE, __version__
from duomic.errors import DuomicError
from duomic.hardware.capture import Block, Capture
from duomic.hardware.panel import Panel
from duomic.outputs.local import open_local
from duomic.outputs.tap import Tap
from duomic.pipeline import Pipeline
from duomic.separation.live.cleaner import Cleaner
from duomic.service import systemd
from duomic.service.backgrounds import Backgrounds
from duomic.service.controls import Controls
from duomic.service.health import Health, log
from duomic.service.remote import Remote
from duomic.service.settings import Settings
from duomic.service.state import Store
from duomic.storage.files import replacing

if TYPE_CHECKING:
    from duomic.recognition.commands import Intent
    from duomic.service.recognition import ThreadedRecogniser

VERSIONS = {"duomic": __version__, "python": platform.python_version(), "numba": numba.__version__}
TICK_S = 1.0
BRIEF_TICK_S = 0.1  # while no audio flows to drive the sockets, and the least time between two ticks
LIVE_TICK_S = 0.2  # while `duomic monitor` watches
PAUSE_S = 0.15  # longer than any block
DEAF_S = 2.0  # without audio, after which health is "failed"
STATUS_S, BACKGROUND_S = 30.0, 5.0  # between statuses, and the same when only the background has changed
CPU_WINDOW_S = 10.0
ATTACH_S = 10.0  # the HAT may be found, or its button freed, after the start
FIRST_CONNECTION_S = 0.5  # the most that the microphone waits for the broker, so that first words are sent


class Daemon:
    """Compiles its kernels and opens its outputs. The microphone opens in `run`."""

    def __init__(self, settings: Settings) -> None:
        self._lock = threading.Lock()
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()  # safe to fill from a signal handler
        self._stopping = self._woken = self._status_wanted = self._present = False
        self._settings, self._health = settings, Health()
        self._store = Store(settings.device.state_folder, settings.cleaner.strength)
        self._controls = Controls(self._store.saved, self._changed)
        self._capture = Capture(settings.capture, self._on_block)
        self._sources: list[Any] = [self._capture, self._store]  # each has `problems`
        self._samples = self._fed_samples = 0
        self._started = self._heard_at = time.monotonic()
        self._status_at = self._attach_at = self._watchdog_at = 0.0
        self._shown: object = None
        self._shown_background = ""
        self._cpu, self._cpu_marks = 0.0, [(0.0, 0.0)] * 2
        folder = os.environ.get("RUNTIME_DIRECTORY", "").partition(":")[0]
        self._status_file = Path(folder, "status.json") if folder else None
        self._parts = ExitStack()
        with self._parts:  # closes them again if one cannot be opened
            self._open_outputs(settings, self._build_pipeline(settings))
            self._parts = self._parts.pop_all()

    def run(self) -> None:
        """Returns after `stop`."""
        with self._parts:
            if self._remote:
                self._remote.link.settle(FIRST_CONNECTION_S)
            self._heard_at = time.monotonic()
            self._cpu_marks = [(self._heard_at, time.process_time())] * 2
            self._capture.start()
            systemd.notify("READY=1")
            log.info("duomic %s started as %s", __version__, self._settings.device.id)
            try:
                while not self._stopping:
                    self._wait()
                    self._capture.check()
                    self._tick()
            finally:
                systemd.notify("STOPPING=1")
                self._capture.stop()
                with self._lock:
                    self._stopping = True
                    self._interrupt()
                self._store.save(self._controls.state)
        log.info("stopped")

    def stop(self) -> None:
        self._inbox.put(partial(setattr, self, "_stopping", True))

    def status(self) -> dict[str, Any]:
        with self._lock:
            return self._status(time.monotonic())

    def _build_pipeline(self, settings: Settings) -> tuple[str, ...]:
        """Returns the names of the intents."""
        cleaner = Cleaner(
            strength=self._controls.state.strength,
            post_filter=settings.cleaner.post_filter,
            model=settings.cleaner.model,
            spacing=self._capture.board.spacing,
        )
        echo = recogniser = None
        intents: tuple[str, ...] = ()
        if self._capture.has_reference:
            from duomic.echo.canceller import EchoCanceller

            echo = EchoCanceller(lag=cleaner.delay)
        if settings.commands and settings.commands.file:
            from duomic.recognition.commands import load_commands
            from duomic.recognition.spotter import Spotter
            from duomic.service.recognition import ThreadedRecogniser

            commands = load_commands(settings.commands.file)
            recogniser = self._add(ThreadedRecogniser(Spotter(commands), self._posted(self._collect)))
            intents = commands.intents
        self._pipeline = Pipeline(cleaner, echo=echo, recogniser=recogniser)
        self._pipeline.warm_up()
        self._backgrounds = Backgrounds(self._use_background)
        self._sources.append(self._backgrounds)
        self._pipeline.mute(bool(self._controls.state.muted_by))
        return intents

    def _open_outputs(self, settings: Settings, intents: tuple[str, ...]) -> None:
        chosen = settings.outputs
        self._local = open_local(microphone=chosen.microphone, stdout=chosen.stdout, alsa=chosen.alsa)
        for output in self._local:
            self._parts.callback(output.close)
        self._remote = self._wyoming = self._lva = None
        if settings.mqtt:
            self._remote = self._add(Remote(settings, self._controls, self._want_status, intents))
        if settings.wyoming:
            from duomic.outputs.wyoming import WyomingOutput

            name = settings.device.name or settings.device.id
            self._wyoming = self._add(WyomingOutput(settings.wyoming.host, settings.wyoming.port, name))
        if settings.lva:
            from duomic.service.lva import LvaWatcher

            on_listening = self._posted(partial(self._controls.set_timer, "listening"))
            self._lva = self._add(LvaWatcher(settings.lva.url, on_listening))
        leds, button = settings.panel.leds, settings.panel.button
        self._panel = self._add(
            Panel(self._capture.board, leds=leds, button=button, on_button=self._posted(self._button))
        )
        self._tap = self._parts.enter_context(closing(Tap(chosen.tap, status=self.status)))

    def _add(self, part: Any) -> Any:
        self._sources.append(part)
        return self._parts.enter_context(closing(part))

    def _posted(self, handler: Callable[[Any], None]) -> Callable[[Any], None]:
        """For other threads: `handler` runs on the main one, under the lock."""
        return lambda value: self._inbox.put(partial(handler, value))

    # Under the lock, on either thread.

    def _on_block(self, block: Block) -> None:
        with self._lock:
            if self._stopping:
                return
            self._heard_at = time.monotonic()
            remote, pipeline = self._remote, self._pipeline
            if block.gap:
                self._interrupt()
            self._service_sockets()  # first, so that a mute applies to this block
            voice, pcm, background, present, muted, intents = pipeline.process(block.samples, block.playback)
            self._samples += len(voice)
            self._controls.clock = self._samples / RATE
            for output in self._local:
                output.write(voice, pcm)
            if self._wyoming:
                self._wyoming.write(pcm)
            self._tap.write(np.zeros_like(block.samples) if muted else block.samples, voice)
            if not muted:
                self._backgrounds.blocks.append(background)
            if remote and not muted:
                end = self._samples - pipeline.delay, block.time + (len(voice) - pipeline.delay) / RATE
                direction = pipeline.cleaner.direction if present != self._present else None  # it is costly
                remote.write(pcm, end, present, direction)
                self._publish(intents)
            if present != self._present:
                self._present = present
                self._show()

    def _collect(self, recogniser: "ThreadedRecogniser") -> None:
        self._publish(recogniser.collect())

    def _publish(self, intents: "list[Intent]") -> None:
        for intent in intents:
            if self._remote:
                self._remote.intent(intent)

    def _service_sockets(self) -> None:
        if self._remote:
            self._remote.link.service()
        if self._wyoming:
            self._wyoming.service()

    def _interrupt(self) -> None:
        self._present = False
        if self._remote:
            self._remote.interrupt(discard=self._pipeline.muted)

    def _changed(self, name: str) -> None:
        cleaner, controls = self._pipeline.cleaner, self._controls
        if name == "mute":
            self._pipeline.mute(bool(controls.state.muted_by))
            if self._pipeline.muted:
                self._interrupt()
                for output in self._local:
                    output.flush()
        elif name == "strength":
            cleaner.strength = controls.state.strength
        elif name == "tv":
            cleaner.hint_tv(controls.remaining(name))
        elif name == "listening":
            cleaner.hint_listening(controls.remaining(name))
        self._wake()

    def _button(self, kind: str) -> None:
        if kind == "press":
            self._controls.press_button()
        elif self._lva and not self._pipeline.muted:
            self._lva.start_listening()
        if self._remote:
            self._remote.button(kind)

    def _want_status(self) -> None:
        self._status_wanted = True
        self._wake()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._inbox.put(lambda: None)

    def _show(self) -> None:
        if self._pipeline.muted:
            self._panel.show("muted")
        elif self._health.state == "failed":
            self._panel.show("fault")
        elif self._controls.remaining("listening"):
            self._panel.show("listening")
        else:
            self._panel.show("voice" if self._present else "idle")

    def _readings(self) -> dict[str, Any]:
        """What the device hears. A muted one tells nothing of the room."""
        cleaner = self._pipeline.cleaner
        readings = {
            "voice": self._present,
            "direction": None if (direction := cleaner.direction) is None else round(direction),
            "levels_db": self._capture.status()["levels_db"],
            "reduction_db": round(float(cleaner.reduction_db), 1),
            "background": self._backgrounds.kind,
        }
        if self._pipeline.muted:
            return dict.fromkeys(readings) | {"voice": False, "levels_db": [None, None]}
        return readings

    def _status(self, now: float) -> dict[str, Any]:
        controls, link, readings = self._controls, self._remote and self._remote.link, self._readings()
        capture = self._capture.status() | {"levels_db": readings["levels_db"]}
        dropped = {output.name: output.dropped / RATE for output in self._local}
        dropped |= {
            name: part.dropped_seconds for name, part in (("mqtt", link), ("wyoming", self._wyoming)) if part
        }
        echo = None if self._pipeline.muted else self._pipeline.echo
        return {
            "device": self._settings.device.id,
            "time": round(time.time(), 3),
            **self._health.status(),
            "muted": self._pipeline.muted,
            "muted_by": controls.state.muted_by,
            "strength": controls.state.strength,
            "tv": controls.remaining("tv") > 0,
            "listening": controls.remaining("listening") > 0,
            **readings,
            "echo_reduction_db": round(float(echo.reduction_db), 1) if echo else None,
            "cpu": round(self._cpu, 4),
            "overruns": capture["overruns"],
            "dropped_seconds": {name: round(seconds, 3) for name, seconds in dropped.items()},
            "delay_samples": self._pipeline.delay,
            "audio_seconds": round(self._samples / RATE, 3),
            "uptime_seconds": round(now - self._started),
            "mqtt_connected": bool(link and link.connected),
            "mqtt_connections": link.connections if link else 0,
            "capture": capture,
            "versions": VERSIONS,
        }

    # On the main thread.

    def _wait(self) -> None:
        """Sleep until the next tick is due or something has happened, and deal with that."""
        period = LIVE_TICK_S if self._controls.remaining("live") else TICK_S
        if not self._samples or time.monotonic() > self._heard_at + PAUSE_S:
            period = BRIEF_TICK_S
        if self._woken:
            time.sleep(BRIEF_TICK_S)
        with suppress(Empty):
            job = self._inbox.get(timeout=period)
            while True:
                with self._lock:
                    job()
                job = self._inbox.get_nowait()

    def _tick(self) -> None:
        self._woken = False
        state = self._controls.state
        self._store.save(state)  # before status says so
        self._backgrounds.upkeep()
        with self._lock:
            now = time.monotonic()
            if now > self._heard_at + PAUSE_S:
                self._service_sockets()
            if now > self._heard_at + TICK_S:
                self._interrupt()
            problems = {output.name: output.problem for output in self._local if output.problem}
            for source in self._sources:
                problems |= source.problems
        self._health.update(problems, hearing=now < self._heard_at + DEAF_S)
        self._measure_cpu(now)
        networked = self._remote or self._wyoming
        if self._local and not networked and all(output.ended for output in self._local):
            self.stop()  # it was the head of a shell pipeline, and must give the card back
        with self._lock:
            if now > self._attach_at:
                self._attach_at = now + ATTACH_S
                self._panel.attach(self._capture.board)
            self._show()
            status = self._report(now) if state == self._controls.state else None
        if status and self._status_file:
            with suppress(DuomicError, OSError), replacing(self._status_file) as scratch:
                scratch.write_text(json.dumps(status))
        if now > self._watchdog_at and self._samples > self._fed_samples:
            self._watchdog_at, self._fed_samples = now + systemd.watchdog_interval(), self._samples
            systemd.notify("WATCHDOG=1")

    def _report(self, now: float) -> dict[str, Any] | None:
        """Publish what is due. Returns the status, if that was."""
        controls, remote = self._controls, self._remote
        if remote:
            remote.upkeep()
            if controls.remaining("live"):
                remote.live(self._readings())
        hints = controls.remaining("tv") > 0, controls.remaining("listening") > 0
        shown = self._health.state, self._health.problems, controls.state, hints
        patience = STATUS_S if self._backgrounds.kind == self._shown_background else BACKGROUND_S
        if shown == self._shown and not self._status_wanted and now < self._status_at + patience:
            return None
        self._shown, self._shown_background = shown, self._backgrounds.kind
        self._status_wanted, self._status_at = False, now
        status = self._status(now)
        if remote:
            remote.status(status)
        systemd.notify(f"STATUS={self._health.summary()}")
        return status

    def _use_background(self, model: Path | None) -> None:
        with self._lock:
            self._pipeline.cleaner.use_background(model)

    def _measure_cpu(self, now: float) -> None:
        """CPU seconds a second, over the last one to two windows."""
        used = time.process_time()
        if now > self._cpu_marks[1][0] + CPU_WINDOW_S:
            self._cpu_marks = [self._cpu_marks[1], (now, used)]
        since, used_then = self._cpu_marks[0]
        self._cpu = (used - used_then) / max(now - since, TICK_S)
