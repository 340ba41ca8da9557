"""How a sound behaves over four seconds, whatever its colour: what tells speech, music and noise apart.

A room and a loudspeaker recolour a sound so much that its spectrum often fits the wrong model. Its pauses,
its held notes and its gliding harmonics survive them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

FRAMES = 16  # that do not overlap
COUNT = 14  # traits
_LOW, _FINE = 32, 512  # bins: fine structure is judged from 125 Hz to 2.1 kHz
_EDGES = np.geomspace(_LOW, 896, 10).astype(int)  # of nine bands that end at 3.5 kHz
SKETCH = _FINE + len(_EDGES) - 1


def sketch(power: np.ndarray) -> np.ndarray:
    """What `measure` needs of each frame of (..., K) power: logarithms of bins, then of bands."""
    bands = np.add.reduceat(power[..., : _EDGES[-1]], _EDGES[:-1], axis=-1)
    return np.log(np.concatenate([power[..., _LOW : _LOW + _FINE], bands], axis=-1) + np.float32(1e-20))


def measure(sketches: np.ndarray) -> np.ndarray:
    """The (COUNT,) traits of (frames, SKETCH), at least four frames."""
    frames = len(sketches)
    moving = sketches - sketches.mean(axis=0)
    bands = moving[:, _FINE:]
    level = bands.mean(axis=1)
    colour = bands - level[:, None]

    # Ripple across frequency at three scales: single bins (notes), 16 Hz (a gliding pitch) and 62 Hz.
    bins = moving[:, :_FINE]
    fours = bins[:, 0::4] + bins[:, 1::4] + bins[:, 2::4] + bins[:, 3::4]
    sixteens = fours[:, 0::4] + fours[:, 1::4] + fours[:, 2::4] + fours[:, 3::4]
    notes = bins[:, 3:] - bins[:, :-3]
    series = (
        notes[:, :160],
        notes[:, 160:],
        fours[:, 2:] - fours[:, :-2],
        np.diff(sixteens),
        colour,
        level[:, None],
    )
    traits = []
    for values in series:
        gram = values @ values.T
        energy = float(gram.trace()) + 1e-6
        traits += [np.log(energy / values.size), float(gram.trace(1)) / energy]
    spread = np.sqrt(level @ level / frames) + 1e-3
    gram = notes @ notes.T
    repeats = np.mean(np.triu(gram, 2) ** 2) / (gram.trace() / frames + 1e-6) ** 2
    return np.array([*traits, np.mean((level / spread) ** 3), np.log(repeats + 1e-6)])


def windows(sketches: np.ndarray, most: int = 16) -> list[slice]:
    """Half-overlapping stretches to measure, spread over the frames. Under four frames give none."""
    last = max(len(sketches) - FRAMES, 0)
    count = min(1 + -(-last // (FRAMES // 2)), most) if len(sketches) >= 4 else 0
    return [slice(start, start + FRAMES) for start in np.linspace(0, last, count).astype(int)]


@dataclass(frozen=True, eq=False)
class Habits:
    """The traits that one kind of sound shows: a mixture of Gaussians."""

    means: np.ndarray  # (C, COUNT)
    whiteners: np.ndarray  # (C, COUNT, COUNT)
    offsets: np.ndarray  # (C,) log of weight times normaliser

    def _joint(self, traits: np.ndarray) -> np.ndarray:
        white = (traits[None] - self.means[:, None]) @ self.whiteners
        return self.offsets[:, None] - 0.5 * np.square(white).sum(axis=2)

    def score(self, traits: np.ndarray) -> np.ndarray:
        """Log-likelihood of each row of (windows, COUNT)."""
        return np.logaddexp.reduce(self._joint(traits), axis=0)

    @classmethod
    def fit(cls, traits: np.ndarray, rng: np.random.Generator) -> Self:
        count = int(np.clip(len(traits) // (10 * COUNT), 1, 6))
        floor = np.diag(0.04 * traits.var(axis=0) + 1e-3)
        shares = np.eye(count)[:, rng.integers(count, size=len(traits))]
        for _ in range(40):
            shares += 1e-6
            mass = shares.sum(axis=1)
            means = shares @ traits / mass[:, None]
            apart = traits[None] - means[:, None]
            spread = (apart * shares[:, :, None]).swapaxes(1, 2) @ apart / mass[:, None, None] + floor
            whiteners = np.linalg.cholesky(np.linalg.inv(spread))
            habits = cls(means, whiteners, np.log(mass / mass.sum()) + np.linalg.slogdet(whiteners)[1])
            shares = np.exp(habits._joint(traits) - habits.score(traits))
        return habits


def votes(habits: list[Habits], traits: np.ndarray) -> np.ndarray:
    """(kinds, windows) log-likelihoods less the best, limited so that one odd window decides nothing."""
    scores = np.array([each.score(traits) for each in habits])
    return np.maximum(scores - scores.max(axis=0), -4)
