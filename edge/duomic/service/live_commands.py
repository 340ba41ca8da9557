"""The daemon's commands, read again whenever their files change."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.recognition import phrases
from duomic.recognition.commands import Commands, Intent, Miss
from duomic.recognition.spotter import Spotter
from duomic.recognition.typed import weights

log = logging.getLogger("duomic")


class LiveCommands:
    """A recogniser for `ThreadedRecogniser`, whose thread does the reloading. It gives misses too.

    `load` may give None, for no commands. `files` are watched besides those that the commands name.
    A fault at the start is raised; a later one leaves the old commands working, and is shown in `problems`.
    """

    def __init__(self, load: Callable[[], Commands | None], files: Sequence[Path] = ()) -> None:
        self._load, self._files, self._samples, self._fault = load, files, 0, ""
        self.commands: Commands | None = None
        self._spotter: Spotter | None = None
        self._read()
        self._loaded = self._seen = self._stamps()

    @property
    def intents(self) -> tuple[str, ...]:
        return self.commands.intents if self.commands else ()

    @property
    def problems(self) -> dict[str, str]:
        texts = [self._fault] if self._fault else self.commands.warnings[:3] if self.commands else ()
        return {"commands": "; ".join(texts)} if texts else {}

    def process(self, voice: np.ndarray, background: np.ndarray) -> list[Intent | Miss]:
        self._samples += len(voice)
        if self._samples >= RATE // 2:
            self._samples = 0
            self._check()
        return self._spotter.listen(voice, background) if self._spotter else []

    def wake(self, phrase: str) -> None:
        if self._spotter:
            self._spotter.wake(phrase)

    def reset(self) -> None:
        if self._spotter:
            self._spotter.reset()

    def _read(self) -> None:
        commands = self._load()
        self._spotter, self.commands, self._fault = Spotter(commands) if commands else None, commands, ""

    def _check(self) -> None:
        """A change counts once it has been seen twice, so that a half-written file is not read."""
        before, self._seen = self._seen, self._stamps()
        if before == self._seen != self._loaded:
            self._loaded = self._seen
            try:
                self._read()
                log.info("reloaded the commands")
            except DuomicError as error:
                self._fault = f"{error}. The commands from before are still in use"

    def _stamps(self) -> dict[Path, tuple[int, int, int]]:
        files = [*self._files, *(self.commands.files if self.commands else ())]
        stamps = {}
        for path in {*files, *map(phrases.folder, [None, *files]), weights.path()}:
            with suppress(OSError):
                facts = path.stat()
                stamps[path] = facts.st_ino, facts.st_mtime_ns, facts.st_size
        return stamps
