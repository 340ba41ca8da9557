"""Which wake word the daemon listens for: the one in its settings, or else the assistant's present one."""

import json
import re
import time
from contextlib import AbstractContextManager
from pathlib import Path

from duomic.errors import DuomicError
from duomic.outputs.base import Output
from duomic.pipeline import Pipeline
from duomic.recognition.wake import words
from duomic.recognition.wake.listener import WakeListener
from duomic.service.health import log
from duomic.service.settings import WakeSettings
from duomic.storage.files import read_text

DEFAULT_WORD = "okay_nabu"
POLL_S = 2.5
START_S = 90.0  # a new assistant writes its preferences within this, on a Zero 2 W


class WakeWord(Output):
    """Gives `pipeline`, under `lock`, its listener. `preferences` is Linux Voice Assistant's file."""

    name = "wake"

    def __init__(
        self,
        settings: WakeSettings,
        preferences: Path | None,
        pipeline: Pipeline,
        lock: AbstractContextManager[object],
    ) -> None:
        self._threshold, self._pipeline, self._lock = settings.threshold, pipeline, lock
        self._preferences = None if settings.word else preferences
        self._active: list[str] | None = None  # the assistant's words
        self._poll_at = self._started_at = time.monotonic()
        if not self._preferences:
            self._listen_for(settings.word or DEFAULT_WORD)
        self.upkeep()

    def upkeep(self) -> None:
        """Users change the word in Home Assistant, and the old one must then wake nothing."""
        if not self._preferences or (now := time.monotonic()) < self._poll_at:
            return
        self._poll_at = now + POLL_S
        try:
            active = [
                str(word) for word in json.loads(read_text(self._preferences))["active_wake_words"] if word
            ]
        except (DuomicError, KeyError, RecursionError, TypeError, ValueError):
            if self._active is None and now > self._started_at + START_S:
                self.problem = (
                    f"cannot read the assistant's wake word from {self._preferences}: set wake.word"
                )
            return  # it rewrites the file in place, so the last word stands
        if active != self._active:
            self._active, self.problem = active, None
            known = (words.built_in(re.sub(r"_v[\d.]+$", "", word)) for word in active)  # as in alexa_v0.1
            self._listen_for(word := next(filter(None, known), None))
            if active and not word:
                log.info("only the assistant listens for %s: name its model in wake.word", active[0])

    def _listen_for(self, word: str | None) -> None:
        listener = WakeListener(word, self._pipeline.cleaner, self._threshold) if word else None
        with self._lock:
            self._pipeline.wake = listener
