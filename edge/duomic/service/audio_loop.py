"""The real-time path: each captured block goes through the pipeline to the outputs.

Everything here runs under the audio lock, so nothing here may wait on a disk, a socket or a device.
"""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.capture import Block
from duomic.outputs.base import Answered, ButtonPressed, Chunk, Missed, Recognised, Woke
from duomic.outputs.group import OutputGroup
from duomic.pipeline import Pipeline
from duomic.service.controls import Controls

if TYPE_CHECKING:
    from duomic.recognition.commands import Intent, Miss
    from duomic.service.recognition import ThreadedRecogniser

PAUSED_S = 0.15  # without audio, after which the outputs are polled from outside: longer than any block
INTERRUPTED_S = 1.0  # without audio, after which an utterance is ended


class AudioLoop:
    def __init__(self, pipeline: Pipeline, controls: Controls) -> None:
        self.pipeline = pipeline
        self.outputs = OutputGroup(lambda: pipeline.cleaner.direction)
        self.samples = 0  # captured so far
        self.assistant_word: str | None = None  # the wake word that wakes the assistant
        self._controls, self._lock = controls, controls.lock
        self._last_block_at = time.monotonic()
        self._unmuted_at = math.inf
        self._running = False
        controls.listeners.append(self._apply)
        controls.add_command("answer", self._command_answer)
        for control in ("mute", "strength"):
            self._apply(control)

    @property
    def idle_s(self) -> float:
        """Time since the last block."""
        return time.monotonic() - self._last_block_at

    def start(self) -> None:
        with self._lock:  # no audio flows yet, but the button may be pressed
            for output in self.outputs:
                output.start()
        self._running, self._last_block_at = True, time.monotonic()

    def stop(self) -> None:
        with self._lock:
            self._running = False
            self._interrupt()

    def process(self, block: Block) -> None:
        """Called on the capture thread."""
        captured_at = time.monotonic() - (time.time() - block.time)
        with self._lock:
            if not self._running:
                return
            self._last_block_at = time.monotonic()
            self.outputs.poll_if_due()  # first, so that a mute that has arrived applies to this block
            if block.gap:
                self._interrupt()
            if self.pipeline.muted and captured_at + len(block.samples) / RATE >= self._unmuted_at:
                self.pipeline.mute(False)
            heard, delay = self.pipeline.process(block.samples, block.playback), self.pipeline.delay
            self.samples += len(heard.voice)
            self._controls.clock_s = self.samples / RATE
            chunk = Chunk(
                voice=heard.voice,
                pcm=heard.pcm,
                background=heard.background,
                microphones=np.zeros_like(block.samples) if heard.muted else block.samples,
                present=heard.present,
                muted=heard.muted,
                end_sample=self.samples - delay,
                end_s=captured_at + (len(heard.voice) - delay) / RATE,
                new_talker_samples=heard.new_talker_samples,
                request=self.pipeline.cleaner.floor_given,
            )
            self.outputs.write(chunk)
            if wake := heard.wake:
                direction, for_assistant = self.pipeline.cleaner.direction, wake.word == self.assistant_word
                self.outputs.notify(Woke(wake.word, wake.probability, direction, for_assistant))
            if heard.intents:
                self._report(heard.intents)

    def poll_if_paused(self) -> None:
        """Keep the sockets served while no audio drives them."""
        with self._lock:
            if self.idle_s > PAUSED_S:
                self.outputs.poll()
            if self.idle_s > INTERRUPTED_S:
                self._interrupt()

    def on_button(self, kind: str) -> None:
        """Called on the button's thread."""
        with self._lock:
            if kind == "press":
                self._controls.toggle_mute()
            self.outputs.notify(ButtonPressed(kind))

    def on_intents(self, recogniser: "ThreadedRecogniser") -> None:
        """Called on the recogniser's thread, so that an intent need not wait for the next block."""
        with self._lock:
            if not self._running:
                return
            self.outputs.poll()  # a mute that has arrived discards them
            self._report(recogniser.collect())

    def _report(self, results: "Sequence[Intent | Miss]") -> None:
        """A miss is declined only if it followed the wake word."""
        from duomic.recognition.commands import Intent  # the recogniser has loaded it

        for result in results:
            if isinstance(result, Intent):
                self.outputs.notify(Recognised(result))
                self.outputs.notify(Answered(confirmed=True))
            else:
                self.outputs.notify(Missed(result))
                if result.addressed:
                    self.outputs.notify(Answered(confirmed=False))

    def _command_answer(self, text: str) -> None:
        if text not in ("confirm", "decline"):
            raise DuomicError("send confirm or decline")
        self.outputs.notify(Answered(confirmed=text == "confirm"))

    def _apply(self, control: str) -> None:
        controls, cleaner = self._controls, self.pipeline.cleaner
        match control:
            case "mute" if controls.muted or controls.withheld:
                self._unmuted_at = math.inf
                self.pipeline.mute(True)
                self._interrupt()
            case "mute":
                self._unmuted_at = time.monotonic()  # `process` unmutes, as older audio may wait in the ring
            case "strength":
                cleaner.strength = controls.saved.strength
            case "tv":
                cleaner.hint_tv(controls.remaining_s("tv"))
            case "listening":
                cleaner.hint_listening(controls.remaining_s("listening"))

    def _interrupt(self) -> None:
        self.outputs.interrupt(muted=self.pipeline.muted)
