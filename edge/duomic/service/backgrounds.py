"""Naming the background, off the audio path, with whatever models the user's folder holds now."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.separation.mixtures import directory
from duomic.separation.mixtures.classifier import BackgroundClassifier

POLL_S = 2.5
MAX_BLOCKS = 128  # a second of the shortest


class Backgrounds:
    """`use(model)` is told of the user's model that fits the background, or None, when that changes."""

    def __init__(self, use: Callable[[Path | None], None]) -> None:
        self.problems: dict[str, str] = {}
        self.blocks: deque[np.ndarray] = deque(maxlen=MAX_BLOCKS)  # the capture thread appends
        self._use = use
        self._poll_at = time.monotonic() + POLL_S
        self._signature = directory.signature()
        self._in_use: tuple[Path | None, object] = None, None
        self._load()

    @property
    def kind(self) -> str:
        return self._classifier.kind

    def upkeep(self) -> None:
        """Call about once a second. The work is done in batches, which find the processor's caches warm."""
        if (now := time.monotonic()) < self._poll_at and len(self.blocks) < MAX_BLOCKS // 2:
            return
        self._poll_at = now + POLL_S
        if (signature := directory.signature()) != self._signature:
            self._signature = signature
            self._load()
        for _ in range(len(self.blocks)):
            self._classifier.push(self.blocks.popleft())
        model = self._classifier.model
        if (wanted := (model, model and self._signature)) != self._in_use:
            self._in_use = wanted
            try:
                self._use(model)
            except DuomicError as error:
                self.problems = {"models": str(error)}

    def _load(self) -> None:
        self._classifier = BackgroundClassifier()
        self.problems = {"models": "; ".join(self._classifier.problems)} if self._classifier.problems else {}
