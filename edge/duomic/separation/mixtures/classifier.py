"""Naming the background as it streams by, for the daemon's status."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from duomic.dsp import stft
from duomic.dsp.samples import finite
from duomic.separation.mixtures import temporal_features
from duomic.separation.mixtures.directory import KINDS, MARGIN_NATS, library

QUIET_POWER = 10 ** (-66 / 10)  # mean square: about a HAT microphone's self-noise
FORGETTING = 0.85  # of the scores, at each decision (2 s): the last 12 s or so count
_DECISION_FRAMES = temporal_features.FRAMES // 2
_FRAME_BYTES = 4 * stft.SIZE
_MAX_QUEUED_FRAMES = 4  # that may queue before their work is no longer spread over calls


class BackgroundClassifier:
    """Feed it the Cleaner's background; `kind` is "quiet", a shipped model's name, or a user's."""

    def __init__(self, directory: Path | None = None) -> None:
        self._library = library(directory)
        self.kinds = ["quiet", *KINDS, *self._library.user]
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
        while len(self._waiting) > _MAX_QUEUED_FRAMES * _FRAME_BYTES:
            next(self._steps)

    def _work(self) -> Iterator[None]:
        """All the state is local to this endless loop, which pauses after each step."""
        log_spectra = np.zeros((temporal_features.FRAMES, temporal_features.SPECTRUM_SIZE), np.float32)
        loud = deque([False] * temporal_features.FRAMES, temporal_features.FRAMES)
        scores, fits, active_frames = np.zeros(len(KINDS)), np.zeros(len(self._library.user)), 0
        while True:
            for _ in range(_DECISION_FRAMES):
                while len(self._waiting) < _FRAME_BYTES:
                    yield
                frame = finite(np.frombuffer(self._waiting[:_FRAME_BYTES], np.float32))
                del self._waiting[:_FRAME_BYTES]
                loud.append(bool(frame.var() > QUIET_POWER))
                active_frames = active_frames + 1 if any(loud) else 0
                if not active_frames:
                    continue
                yield
                power = stft.power(np.fft.rfft(frame * stft.WINDOW))
                power += np.float32(1e-6 * power.mean() + QUIET_POWER * 1e-2 * stft.SIZE)
                log_spectra[:-1], log_spectra[-1] = log_spectra[1:], temporal_features.log_spectrum(power)
                if len(fits) and loud[-1] and active_frames % 2:
                    yield
                    fits += 0.1 * (self._library.user_scores(power[None])[:, 0] - fits)
            yield
            if sum(loud) < temporal_features.FRAMES // 4:
                self.kind, scores[:], fits[:] = "quiet", 0, 0
            elif active_frames >= _DECISION_FRAMES:
                features = temporal_features.extract(log_spectra[-active_frames:])
                yield
                scores = FORGETTING * scores + self._library.kind_scores(features[None])[:, 0]
                is_user_model = len(fits) and fits.max() > MARGIN_NATS / (2 if self.model else 1)
                self.kind = (
                    list(self._library.user)[fits.argmax()] if is_user_model else KINDS[scores.argmax()]
                )
