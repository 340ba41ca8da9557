"""The status: what it holds, and when it is published."""

import json
import os
import platform
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numba

from duomic import RATE, __version__
from duomic.errors import DuomicError
from duomic.hardware import channels
from duomic.hardware.capture import Capture
from duomic.outputs.base import LiveReadings, StatusReport
from duomic.service import systemd
from duomic.service.audio_loop import AudioLoop
from duomic.service.backgrounds import Backgrounds
from duomic.service.controls import Controls
from duomic.service.health import Health
from duomic.service.store import SavedControls
from duomic.storage.files import replacing

VERSIONS = {"duomic": __version__, "python": platform.python_version(), "numba": numba.__version__}
FAILED_S = 2.0  # without audio, after which health is "failed"
STATUS_S = 30.0  # between two statuses
BACKGROUND_S = 5.0  # the same, when only the background or the sounding place has changed
CPU_WINDOW_S = 10.0


class HasProblems(Protocol):
    @property
    def problems(self) -> dict[str, str]: ...


class Reporter:
    """`sources` are the parts besides the outputs whose problems count."""

    def __init__(
        self, device: str, loop: AudioLoop, controls: Controls, capture: Capture, backgrounds: Backgrounds
    ) -> None:
        self.sources: list[HasProblems] = [capture]
        self._device, self._loop, self._controls = device, loop, controls
        self._capture, self._backgrounds = capture, backgrounds
        self._health, self._cpu = Health(), CpuMeter()
        self._started_at = time.monotonic()
        self._published: object = None  # the fields whose change is published at once
        self._published_background: object = None
        self._published_at = 0.0
        self._no_levels = True  # as at the start, and until just after an unmute
        folder = os.environ.get("RUNTIME_DIRECTORY", "").partition(":")[0]
        self._file = Path(folder, "status.json") if folder else None
        controls.listeners.append(self._on_control)

    def status(self) -> dict[str, Any]:
        with self._controls.lock:
            loop, readings, capture = self._loop, self._readings(), self._capture.status()
            echo = None if loop.pipeline.muted else loop.pipeline.echo
            dropped = {output.name: output.dropped_seconds for output in loop.outputs}
            status = {
                "device": self._device,
                "time": round(time.time(), 3),
                **self._health.status(hidden=channels.CODES if loop.pipeline.muted else ()),
                **self._control_fields(),
                **readings,
                "echo_reduction_db": round(float(echo.reduction_db), 1) if echo else None,
                "cpu": round(self._cpu.load, 4),
                "overruns": capture["overruns"],
                "dropped_seconds": {name: round(s, 3) for name, s in dropped.items() if s is not None},
                "delay_samples": loop.pipeline.delay,
                "audio_seconds": round(loop.samples / RATE, 3),
                "uptime_seconds": round(time.monotonic() - self._started_at),
                "wake_word": self._wake_word(),
                "mqtt_connected": False,
                "mqtt_connections": 0,
                "capture": capture | {"levels_db": readings["levels_db"]},
                "versions": VERSIONS,
            }
            for output in loop.outputs:
                status |= output.status()
            return status

    def report(self, on_disk: SavedControls) -> None:
        """Update the health, and publish what is due. A mute is reported only once it is `on_disk`."""
        controls, outputs = self._controls, self._loop.outputs
        with controls.lock:
            problems = {
                code: text for part in (*outputs, *self.sources) for code, text in part.problems.items()
            }
        self._health.update(problems, hearing=self._loop.idle_s < FAILED_S)  # it logs, so not under the lock
        self._cpu.update()
        with controls.lock:
            if controls.remaining_s("live"):
                outputs.notify(LiveReadings(self._readings()))
            if on_disk != controls.saved or not self._due():
                return
            outputs.notify(StatusReport(status := self.status()))
        systemd.notify(f"STATUS={self._health.summary()}")
        if self._file:
            with suppress(DuomicError, OSError), replacing(self._file) as scratch:
                scratch.write_text(json.dumps(status))

    def _control_fields(self) -> dict[str, Any]:
        """A change in any of these is published at once."""
        controls = self._controls
        return {
            "muted": controls.muted,
            "muted_by": controls.saved.muted_by,
            "strength": controls.saved.strength,
            "gain_db": self._capture.gain_db,
            "gain_range_db": controls.gain_range_db(),
            "sharing": controls.sharing,
            "tv": controls.remaining_s("tv") > 0,
            "listening": controls.remaining_s("listening") > 0,
        }

    def _wake_word(self) -> str | None:
        return wake.word if (wake := self._loop.pipeline.wake) else None

    def _readings(self) -> dict[str, Any]:
        """Every field that describes the room belongs here: a mute blanks them all."""
        cleaner = self._loop.pipeline.cleaner
        readings = {
            "voice": self._loop.outputs.present,
            "direction": None if (direction := cleaner.direction) is None else round(direction),
            "levels_db": self._capture.status()["levels_db"],
            "reduction_db": round(float(cleaner.reduction_db), 1),
            "background": self._backgrounds.kind,
            "places": cleaner.places,
            "sounding": cleaner.sounding,
        }
        if self._loop.pipeline.muted:
            return dict.fromkeys(readings) | {"voice": False, "levels_db": [None, None]}
        return readings

    def _due(self) -> bool:
        """Whether to publish now. If so, the present fields count as published."""
        now, muted, cleaner = time.monotonic(), self._loop.pipeline.muted, self._loop.pipeline.cleaner
        background = None if muted else (self._backgrounds.kind, cleaner.sounding)
        self._no_levels = muted or (self._no_levels and None in self._capture.status()["levels_db"])
        fields = self._health.summary(), self._control_fields(), cleaner.places, self._wake_word()
        interval_s = STATUS_S if background == self._published_background else BACKGROUND_S
        if (fields, self._no_levels) == self._published and now < self._published_at + interval_s:
            return False
        self._published, self._published_background = (fields, self._no_levels), background
        self._published_at = now
        return True

    def _on_control(self, name: str) -> None:
        self._no_levels |= name == "mute"
        if name == "status":
            self._published = None


class CpuMeter:
    """`load` is CPU seconds a second, over the last one to two windows."""

    def __init__(self) -> None:
        self.load = 0.0
        self._marks: list[tuple[float, float]] = []  # the time and the CPU time at each window's start

    def update(self) -> None:
        now, used_s = time.monotonic(), time.process_time()
        if not self._marks or now > self._marks[-1][0] + CPU_WINDOW_S:
            self._marks = [*self._marks[-1:], (now, used_s)]
        since, used_then_s = self._marks[0]
        self.load = (used_s - used_then_s) / max(now - since, 1.0)
