"""The daemon: it starts the parts, does their upkeep on the main thread, and stops them.

The capture thread runs `audio_loop`, and never waits on a disk or a socket. The main thread wakes once a
second, or when a control changes, for all that may: health, status, logs and the outputs' upkeep. The
controls are saved by a third thread, so that a mute reaches the disk whatever the main one waits for.
"""

import time
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from duomic import __version__
from duomic.hardware.capture import Capture
from duomic.service import systemd, wiring
from duomic.service.audio_loop import PAUSED_S, AudioLoop
from duomic.service.backgrounds import Backgrounds
from duomic.service.commands_file import CommandsFile
from duomic.service.controls import Controls
from duomic.service.deferred_recognition import DeferredRecognition
from duomic.service.health import log
from duomic.service.room_keeper import RoomKeeper
from duomic.service.settings import Settings
from duomic.service.status import Reporter
from duomic.service.store import Saver, Store

TICK_S = 1.0
LIVE_TICK_S = 0.2  # while `duomic monitor` watches
MIN_TICK_S = 0.1  # also the tick while no audio flows


class Daemon:
    """Compiles its kernels and opens its outputs. The microphone opens in `run`."""

    def __init__(self, settings: Settings) -> None:
        self._device = settings.device.id
        self._stopping = False
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._store = Store(settings.device.state_folder, settings.cleaner.strength, settings.capture.gain_db)
        self._controls = controls = Controls(self._store.saved)
        self._capture = capture = Capture(settings.capture, lambda block: loop.process(block))
        capture.mute(controls.muted)
        capture.set_gain(controls.saved.gain_db)
        controls.gain_range_db = lambda: capture.board.gain_range_db
        controls.listeners.append(self._on_control)
        with ExitStack() as opened:  # closes the parts again if a later one cannot be opened
            self._saver = Saver(self._store, self._wake)
            opened.callback(self._saver.close)
            self._loop: AudioLoop = AudioLoop(wiring.pipeline(settings, capture), controls)
            loop = self._loop
            opened.callback(loop.outputs.close)
            loop.outputs.add(recognition := DeferredRecognition(CommandsFile(settings), loop))
            loop.outputs.add(backgrounds := Backgrounds(loop.pipeline.cleaner, controls.lock))
            loop.outputs.add(RoomKeeper(settings.device.room_file, loop.pipeline, controls))
            self._reporter = Reporter(self._device, loop, controls, capture, backgrounds)
            self._reporter.sources += [self._store]
            for output in wiring.outputs(
                settings, controls, loop, capture, recognition, status=self._reporter.status
            ):
                loop.outputs.add(output)
            self._opened = opened.pop_all()

    def run(self) -> None:
        """Returns after `stop`."""
        watchdog = systemd.Watchdog()
        with self._opened:
            self._loop.start()
            self._capture.start()
            systemd.notify("READY=1")
            log.info("duomic %s started as %s", __version__, self._device)
            try:
                while not self._stopping:
                    self._sleep()
                    self._tick()
                    watchdog.feed(self._loop.samples)
            finally:
                systemd.notify("STOPPING=1")
                self._capture.stop()
                self._loop.stop()
        log.info("stopped")

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def _on_control(self, name: str) -> None:
        if name == "mute":
            self._capture.mute(self._controls.muted)
        elif name == "gain":
            self._capture.set_gain(self._controls.saved.gain_db)
        self._saver.submit(self._controls.saved)
        self._wake()

    def _wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def _sleep(self) -> None:
        """Until the next tick is due or a control has changed."""
        period_s = LIVE_TICK_S if self._controls.remaining_s("live") else TICK_S
        if not self._loop.samples or self._loop.idle_s > PAUSED_S:
            period_s = MIN_TICK_S
        earliest = time.monotonic() + MIN_TICK_S
        with suppress(Empty):
            self._wakeups.get(timeout=period_s)
            time.sleep(max(earliest - time.monotonic(), 0))

    def _tick(self) -> None:
        self._capture.check()
        self._loop.poll_if_paused()
        for output in self._loop.outputs:
            output.upkeep()
        self._reporter.report(self._saver.written)
        sinks = [output for output in self._loop.outputs if output.dropped_seconds is not None]
        if sinks and all(output.ended for output in sinks):
            self.stop()  # it was the head of a shell pipeline, and must give the card back
