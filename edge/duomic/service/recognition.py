"""Recognition on a thread of its own, so that it can never delay the audio."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from duomic import RATE

if TYPE_CHECKING:
    from duomic.pipeline import Recogniser
    from duomic.recognition.commands import Intent, Miss

MAX_BACKLOG = 5 * RATE  # samples. An intent later than this would surprise whoever spoke
SHOWN_S = 10.0

_Block = tuple[np.ndarray, np.ndarray]  # the voice and the background


class ThreadedRecogniser:
    """`process` returns at once, with the intents that earlier audio has given.

    `on_found` is called from the thread, so that the owner can `collect` them before the next block.
    """

    def __init__(self, recogniser: "Recogniser", on_found: "Callable[[ThreadedRecogniser], None]") -> None:
        self._recogniser, self._on_found = recogniser, on_found
        self._blocks: SimpleQueue[tuple[int, _Block | str] | None] = SimpleQueue()  # text: a wake phrase
        self._found: deque[tuple[int, Intent | Miss]] = deque()
        self._epoch = 0  # rises at each reset: work from an earlier one is thrown away
        self._given = self._taken = 0  # samples, each counted by one thread
        self._problem, self._shown_until = "", 0.0
        threading.Thread(target=self._work, name="recognition", daemon=True).start()

    @property
    def problems(self) -> dict[str, str]:
        return {"recognition": self._problem} if time.monotonic() < self._shown_until else {}

    def process(self, voice: np.ndarray, background: np.ndarray) -> "list[Intent | Miss]":
        if self._given - self._taken > MAX_BACKLOG:
            self._report("recognition fell behind, and skipped some audio: use fewer phrases")
            self.reset()
        else:
            self._given += len(voice)
            self._blocks.put((self._epoch, (voice, background)))
        return self.collect() if self._found else []

    def collect(self) -> "list[Intent | Miss]":
        found = [self._found.popleft() for _ in range(len(self._found))]
        return [intent for epoch, intent in found if epoch == self._epoch]

    def wake(self, phrase: str) -> None:
        self._blocks.put((self._epoch, phrase))

    def reset(self) -> None:
        self._epoch += 1

    def close(self) -> None:
        self.reset()
        self._blocks.put(None)

    def _report(self, problem: str) -> None:
        self._problem, self._shown_until = problem, time.monotonic() + SHOWN_S

    def _work(self) -> None:
        current = 0
        for epoch, block in iter(self._blocks.get, None):
            try:
                if epoch == self._epoch:
                    if epoch != current:
                        self._recogniser.reset()
                        current = epoch
                    if isinstance(block, str):
                        self._recogniser.wake(block)
                    elif intents := self._recogniser.process(*block):
                        self._found.extend([(epoch, intent) for intent in intents])
                        self._on_found(self)
            except Exception as error:  # the microphone matters more than the commands
                if not self.problems:
                    logging.getLogger("duomic").exception("recognition failed")
                self._report(f"recognition failed ({error!r}): please report this")
                current = -1
            self._taken += 0 if isinstance(block, str) else len(block[0])
