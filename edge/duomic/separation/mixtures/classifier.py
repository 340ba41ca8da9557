"""Naming the background as it streams by, for the daemon's status."""

from collections import deque
from pathlib import Path

import numpy as np

from duomic.dsp import stft
from duomic.dsp.samples import finite
from duomic.separation.mixtures import temporal_features
from duomic.separation.mixtures.directory import KINDS, MARGIN_NATS, library

QUIET_POWER = 10 ** (-66 / 10)  # mean square: about a HAT microphone's self-noise
FORGETTING = 0.85  # of the scores, at each decision (2 s): the last 12 s or so count
_DECISION_FRAMES = temporal_features.FRAMES // 2
_DECISION_SAMPLES = _DECISION_FRAMES * stft.SIZE


class BackgroundClassifier:
    """Feed it the Cleaner's background; `kind` is "quiet", a shipped model's name, or a user's."""

    def __init__(self, directory: Path | None = None) -> None:
        self._library = library(directory)
        self.kinds = ["quiet", *KINDS, *self._library.user]
        self.problems = self._library.problems
        self.kind = "quiet"
        self._waiting = np.zeros(0, np.float32)
        self._log_spectra = np.zeros((temporal_features.FRAMES, temporal_features.SPECTRUM_SIZE), np.float32)
        self._loud = deque([False] * temporal_features.FRAMES, temporal_features.FRAMES)
        self._active_frames = 0  # since `_loud` was last all False
        self._scores, self._fits = np.zeros(len(KINDS)), np.zeros(len(self._library.user))

    @property
    def model(self) -> Path | None:
        """The user's model that is heard now, if any."""
        return self._library.paths.get(self.kind)

    def push(self, background: np.ndarray) -> None:
        """Take any number of samples. Every 2 s of them are analysed together."""
        self._waiting = np.concatenate([self._waiting, background], dtype=np.float32)
        while len(self._waiting) >= _DECISION_SAMPLES:
            frames, self._waiting = self._waiting[:_DECISION_SAMPLES], self._waiting[_DECISION_SAMPLES:]
            self._analyse(finite(frames).reshape(_DECISION_FRAMES, stft.SIZE))
            self._decide()

    def _analyse(self, frames: np.ndarray) -> None:
        scored = []  # against the user's models: every second frame, if it is loud
        for i, loud in enumerate((frames.var(axis=1) > QUIET_POWER).tolist()):
            self._loud.append(loud)
            self._active_frames = self._active_frames + 1 if any(self._loud) else 0
            if loud and self._active_frames % 2:
                scored.append(i)
        if not self._active_frames:
            return
        power = stft.power(np.fft.rfft(frames * stft.WINDOW))
        power += 1e-6 * power.mean(axis=1, keepdims=True) + QUIET_POWER * 1e-2 * stft.SIZE
        older = self._log_spectra[_DECISION_FRAMES:]
        self._log_spectra = np.concatenate([older, temporal_features.log_spectrum(power)])
        if len(self._fits) and scored:
            for fits in self._library.user_scores(power[scored]).T:
                self._fits += 0.1 * (fits - self._fits)

    def _decide(self) -> None:
        scores, fits = self._scores, self._fits
        if sum(self._loud) < temporal_features.FRAMES // 4:
            self.kind, scores[:], fits[:] = "quiet", 0, 0
        elif self._active_frames >= _DECISION_FRAMES:
            features = temporal_features.extract(self._log_spectra[-self._active_frames :])
            scores[:] = FORGETTING * scores + self._library.kind_scores(features[None])[:, 0]
            is_user_model = len(fits) and fits.max() > MARGIN_NATS / (2 if self.model else 1)
            self.kind = list(self._library.user)[fits.argmax()] if is_user_model else KINDS[scores.argmax()]
