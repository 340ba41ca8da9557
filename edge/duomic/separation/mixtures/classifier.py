"""Naming the background as it streams by, for the daemon's status."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from duomic.dsp import stft
from duomic.dsp.samples import finite
from duomic.separation.mixtures import temporal_features
from duomic.separation.mixtures.directory import KINDS, MARGIN, library

QUIET = 10 ** (-66 / 10)  # mean square: about a HAT microphone's own hiss
MEMORY = 0.85  # of the votes, at each decision (2 s): the last 12 s or so count
_DECISION = temporal_features.FRAMES // 2  # frames between decisions
_FRAME = 4 * stft.SIZE  # bytes
_WAITING = 4  # frames that may queue before their work is no longer spread over calls


class BackgroundClassifier:
    """Feed it the Cleaner's background; `kind` is "quiet", a shipped model's name, or a user's."""

    def __init__(self, directory: Path | None = None) -> None:
        self._library = library(directory)
        self.kinds = ["quiet", *KINDS, *self._library.own]
        self.problems = self._library.problems
        self.kind = "quiet"
        self._waiting = bytearray()  # float32 samples; far cheaper to append to than an array
        self._steps = self._work()
        np.fft.rfft(stft.WINDOW)  # loads and plans the transform now, not between two blocks

    @property
    def model(self) -> Path | None:
        """The user's model that is heard now, if any."""
        return self._library.paths.get(self.kind)

    def push(self, background: np.ndarray) -> None:
        """Take any number of samples. With short blocks, a call does at most one small step of the work."""
        self._waiting += background.astype(np.float32, copy=False).tobytes()
        next(self._steps)
        while len(self._waiting) > _WAITING * _FRAME:
            next(self._steps)

    def _work(self) -> Iterator[None]:
        """All the state is local to this endless loop, which pauses after each step."""
        sketches = np.zeros((temporal_features.FRAMES, temporal_features.SKETCH), np.float32)
        loud = deque([False] * temporal_features.FRAMES, temporal_features.FRAMES)
        votes, fits, heard = np.zeros(len(KINDS)), np.zeros(len(self._library.own)), 0
        while True:
            for _ in range(_DECISION):
                while len(self._waiting) < _FRAME:
                    yield
                frame = finite(np.frombuffer(self._waiting[:_FRAME], np.float32))
                del self._waiting[:_FRAME]
                loud.append(bool(frame.var() > QUIET))
                heard = heard + 1 if any(loud) else 0
                if not heard:
                    continue
                yield
                power = stft.power(np.fft.rfft(frame * stft.WINDOW))
                power += np.float32(1e-6 * power.mean() + QUIET * 1e-2 * stft.SIZE)
                sketches[:-1], sketches[-1] = sketches[1:], temporal_features.sketch(power)
                if len(fits) and loud[-1] and heard % 2:
                    yield
                    fits += 0.1 * (self._library.fits(power[None])[:, 0] - fits)
            yield
            if sum(loud) < temporal_features.FRAMES // 4:
                self.kind, votes[:], fits[:] = "quiet", 0, 0
            elif heard >= _DECISION:
                measured = temporal_features.measure(sketches[-heard:])
                yield
                votes = MEMORY * votes + self._library.votes(measured[None])[:, 0]
                own = len(fits) and fits.max() > MARGIN / (2 if self.model else 1)
                self.kind = list(self._library.own)[fits.argmax()] if own else KINDS[votes.argmax()]
