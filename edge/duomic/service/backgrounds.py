"""Naming the background, off the audio path, with whatever models the user's folder holds now."""

import time
from collections import deque
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from duomic.errors import DuomicError
from duomic.outputs.base import Chunk, Output
from duomic.separation.live.background_prior import load_prior
from duomic.separation.live.cleaner import Cleaner
from duomic.separation.mixtures import directory
from duomic.separation.mixtures.classifier import BackgroundClassifier

POLL_S = 2.5
MAX_BLOCKS = 128  # one second of the shortest blocks


class Backgrounds(Output):
    """Gives `cleaner`, under `lock`, the user's model that fits the background, whenever that changes."""

    name = "models"

    def __init__(self, cleaner: Cleaner, lock: AbstractContextManager[object]) -> None:
        self._cleaner, self._lock = cleaner, lock
        self._blocks: deque[np.ndarray] = deque(maxlen=MAX_BLOCKS)
        self._poll_at = time.monotonic() + POLL_S
        self._signature = directory.signature()
        self._in_use: tuple[Path | None, object] = None, None
        self._load()

    @property
    def kind(self) -> str:
        return self._classifier.kind

    def write(self, chunk: Chunk) -> None:
        if not chunk.muted:
            self._blocks.append(chunk.background)

    def upkeep(self) -> None:
        """Classifies in batches, which make better use of the processor's caches."""
        if (now := time.monotonic()) < self._poll_at and len(self._blocks) < MAX_BLOCKS // 2:
            return
        self._poll_at = now + POLL_S
        if (signature := directory.signature()) != self._signature:
            self._signature = signature
            self._load()
        if blocks := [self._blocks.popleft() for _ in range(len(self._blocks))]:
            self._classifier.push(np.concatenate(blocks))
        model = self._classifier.model
        if (wanted := (model, model and self._signature)) != self._in_use:
            self._in_use = wanted
            try:
                prior = load_prior(model)
                with self._lock:
                    self._cleaner.use_background(prior)
            except DuomicError as error:
                self.problem = str(error)

    def _load(self) -> None:
        self._classifier = BackgroundClassifier()
        self.problem = "; ".join(self._classifier.problems)
