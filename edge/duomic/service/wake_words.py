"""Which wake words the daemon listens for: that of `[wake]` or the assistant, and that of the commands."""

import json
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from duomic.errors import DuomicError
from duomic.outputs.base import Output
from duomic.recognition.wake import words
from duomic.recognition.wake.listener import WakeListener
from duomic.service.audio_loop import AudioLoop
from duomic.service.health import log
from duomic.service.settings import Settings
from duomic.storage.files import read_text

DEFAULT_WORD = "okay_nabu"
POLL_S = 2.5
START_S = 90.0  # a new assistant writes its preferences within this, on a Zero 2 W


class WakeWords(Output):
    """Gives `loop` its listener, under `lock`, and a new one whenever a word changes."""

    name = "wake"

    def __init__(
        self,
        settings: Settings,
        commands_word: Callable[[], str | None],
        loop: AudioLoop,
        lock: AbstractContextManager[object],
    ) -> None:
        self._commands_word, self._loop, self._lock = commands_word, loop, lock
        self._threshold = settings.wake.threshold if settings.wake else None
        self._preferences: Path | None = None
        self._word: str | None = None  # which wakes the assistant
        if settings.wake and not settings.wake.word and settings.lva and settings.lva.preferences:
            self._preferences = settings.lva.preferences
        elif settings.wake:
            self._word = words.built_in(settings.wake.word) or settings.wake.word or DEFAULT_WORD
        self._active: list[str] | None = None  # the assistant's words
        self._in_use: tuple[str | None, str | None] = None, None
        self._started_at = time.monotonic()
        self._update()

    def upkeep(self) -> None:
        if time.monotonic() >= self._poll_at:
            try:
                self._update()
            except DuomicError as error:  # the user's model has gone since the start
                self.problem = str(error)

    def _update(self) -> None:
        self._poll_at = time.monotonic() + POLL_S
        if self._preferences:
            self._follow(self._preferences)
        second = self._commands_word()
        if (wanted := (self._word, None if second == self._word else second)) == self._in_use:
            return
        pipeline = self._loop.pipeline
        listener = WakeListener(self._word, pipeline.cleaner, self._threshold) if self._word else None
        if listener and wanted[1]:
            listener.add(wanted[1])
        elif wanted[1]:
            listener = WakeListener(wanted[1], pipeline.cleaner)
        with self._lock:
            pipeline.wake = listener
            self._loop.assistant_word = listener.word if listener and self._word else None
        self._in_use, self.problem = wanted, None

    def _follow(self, preferences: Path) -> None:
        """Users change Linux Voice Assistant's word in Home Assistant. The old one must then wake nothing."""
        try:
            active = [str(word) for word in json.loads(read_text(preferences))["active_wake_words"] if word]
        except (DuomicError, KeyError, RecursionError, TypeError, ValueError):
            if self._active is None and time.monotonic() > self._started_at + START_S:
                self.problem = f"cannot read the assistant's wake word from {preferences}: set wake.word"
            return  # it rewrites the file in place, so the last word stands
        if active != self._active:
            known = (words.built_in(re.sub(r"_v[\d.]+$", "", word)) for word in active)  # as in alexa_v0.1
            self._active, self._word, self.problem = active, next(filter(None, known), None), None
            if active and not self._word:
                log.info("only the assistant listens for %s: name its model in wake.word", active[0])
