"""Modulation features over four seconds, which tell speech, music and noise apart.

A room and a loudspeaker filter a sound so much that its spectrum often fits the wrong model. These features
are taken after the mean log spectrum is removed, so a fixed filter does not change them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

FRAMES = 16  # in a window; they do not overlap
COUNT = 14  # features
_MAX_WINDOWS = 16
_LOW, _FINE = 32, 512  # bins: fine structure is judged from 125 Hz to 2.1 kHz
_EDGES = np.geomspace(_LOW, 896, 10).astype(int)  # of nine bands that end at 3.5 kHz
SPECTRUM_SIZE = _FINE + len(_EDGES) - 1


def log_spectrum(power: np.ndarray) -> np.ndarray:
    """What `extract` needs of each frame of (..., K) power: logarithms of bins, then of bands."""
    bands = np.add.reduceat(power[..., : _EDGES[-1]], _EDGES[:-1], axis=-1)
    return np.log(np.concatenate([power[..., _LOW : _LOW + _FINE], bands], axis=-1) + np.float32(1e-20))


def extract(log_spectra: np.ndarray) -> np.ndarray:
    """The (..., COUNT) features of (..., frames, SPECTRUM_SIZE), at least four frames."""
    frames = log_spectra.shape[-2]
    centred = log_spectra - log_spectra.mean(axis=-2, keepdims=True)
    bands = centred[..., _FINE:]
    level = bands.mean(axis=-1, keepdims=True)

    # Ripple across frequency at three scales: single bins (notes), 16 Hz (a gliding pitch) and 62 Hz.
    bins = centred[..., :_FINE]
    fours = bins[..., 0::4] + bins[..., 1::4] + bins[..., 2::4] + bins[..., 3::4]
    sixteens = fours[..., 0::4] + fours[..., 1::4] + fours[..., 2::4] + fours[..., 3::4]
    notes, glides = bins[..., 3:] - bins[..., :-3], fours[..., 2:] - fours[..., :-2]
    features = []  # log variance and lag-one autocorrelation of each series
    for values in (notes[..., :160], notes[..., 160:], glides, np.diff(sixteens), bands - level, level):
        energy, lagged = _inner(values, values) + 1e-6, _inner(values[..., 1:, :], values[..., :-1, :])
        features += [np.log(energy / (frames * values.shape[-1])), lagged / energy]
    spread = np.sqrt(_inner(level, level) / frames) + 1e-3
    distant = np.triu(notes @ notes.mT, 2)
    repeats = _inner(distant, distant) / frames**2 / (_inner(notes, notes) / frames + 1e-6) ** 2
    skewness = _inner(level, level * level) / frames / spread**3
    return np.stack([*features, skewness, np.log(repeats + 1e-6)], axis=-1, dtype=float)


def _inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The inner product over the last two axes."""
    return np.vecdot(a, b).sum(axis=-1)


def windows(log_spectra: np.ndarray) -> list[slice]:
    """Half-overlapping windows, spread over the frames. Under four frames give none."""
    last = max(len(log_spectra) - FRAMES, 0)
    count = min(1 + -(-last // (FRAMES // 2)), _MAX_WINDOWS) if len(log_spectra) >= 4 else 0
    return [slice(start, start + FRAMES) for start in np.linspace(0, last, count).astype(int)]


@dataclass(frozen=True, eq=False)
class FeatureDensity:
    """The distribution of the features for one kind of sound: a Gaussian mixture."""

    means: np.ndarray  # (C, COUNT)
    whiteners: np.ndarray  # (C, COUNT, COUNT)
    offsets: np.ndarray  # (C,) log of weight times normaliser

    def _joint(self, features: np.ndarray) -> np.ndarray:
        white = (features[None] - self.means[:, None]) @ self.whiteners
        return self.offsets[:, None] - 0.5 * np.square(white).sum(axis=2)

    def score(self, features: np.ndarray) -> np.ndarray:
        """Log-likelihood of each row of (windows, COUNT)."""
        return np.logaddexp.reduce(self._joint(features), axis=0)

    @classmethod
    def fit(cls, features: np.ndarray, rng: np.random.Generator) -> Self:
        count = int(np.clip(len(features) // (10 * COUNT), 1, 6))
        floor = np.diag(0.04 * features.var(axis=0) + 1e-3)
        shares = np.eye(count)[:, rng.integers(count, size=len(features))]
        for _ in range(40):
            shares += 1e-6
            mass = shares.sum(axis=1)
            means = shares @ features / mass[:, None]
            apart = features[None] - means[:, None]
            spread = (apart * shares[:, :, None]).swapaxes(1, 2) @ apart / mass[:, None, None] + floor
            whiteners = np.linalg.cholesky(np.linalg.inv(spread))
            density = cls(means, whiteners, np.log(mass / mass.sum()) + np.linalg.slogdet(whiteners)[1])
            shares = np.exp(density._joint(features) - density.score(features))
        return density


def relative_scores(densities: list[FeatureDensity], features: np.ndarray) -> np.ndarray:
    """(kinds, windows) log-likelihoods less the best, limited so that one odd window decides nothing."""
    scores = np.array([each.score(features) for each in densities])
    return np.maximum(scores - scores.max(axis=0), -4)
