"""Turns the network's outputs into the scores that the spotter searches, and into confidence in a word."""

import numpy as np

from duomic.kernels import simd
from duomic.kernels.jit import f32, kernel
from duomic.recognition.commands import Commands
from duomic.recognition.model import EMBEDDING, PAUSE
from duomic.recognition.spotting import enrolment

# A phrase may start at any step with a score of 0, so scores are set to be positive where a state fits.
_BONUS = 2.8  # added to a log posterior in speech: a state gains when it is likelier than 6%
_WORST = -6.0
_PAUSE_BEST, _PAUSE_WORST = -0.35, -2.0  # the first lets a wake word wait for about two seconds
_NEUTRAL, _SLOPE = 0.37, 7.0  # an enrolled state scores slope * (cosine - neutral)
# An enrolled phrase has a confidence of a half at a mean cosine of _ALIKE + _SHORT / its states: a short
# one is matched by chance more easily.
_ALIKE, _SHORT, _DOUBT = 0.52, 0.9, 0.04
# Takes that agree better than different people's do are one person's, whose other words come closer too.
_STRANGERS, _STRICTER = 0.8, 0.7


class Scorer:
    """Columns: the model's states, the enrolled states, their bare cosines, and the chance of any speech."""

    def __init__(self, commands: Commands) -> None:
        model = commands.model
        self.lexicon = dict(model.lexicon)
        self._known, self._classes = model.states, model.states + model.rejects
        self._bars: dict[str, float] = {}
        means = np.zeros((0, EMBEDDING), f32)
        for words, takes in commands.enrolled.items():
            heard = [enrolment.embeddings(model, power) for power in takes]
            new, alike = enrolment.states(heard), np.median(enrolment.agreement(heard)) if heard[1:] else 0
            self._bars[words] = _ALIKE + _SHORT / len(new) + _STRICTER * max(alike - _STRANGERS, 0)
            self.lexicon[words] = self._known + len(means) + np.arange(len(new), dtype=np.int32)
            means = np.concatenate((means, new))
        self._means = means
        self.columns = self._known + 2 * len(means) + 1

    def fits(self, out: np.ndarray) -> np.ndarray:
        return _fits(out, self._known, self._classes, self._means)

    def confidence(self, word: str, fits: np.ndarray, states: np.ndarray) -> float:
        """From the rows of `fits` that a word took, and its state in each."""
        own = self.lexicon[word]
        if own[0] < self._known:
            return belief(fits - f32(_BONUS) * fits[:, -1:], own)
        cosines = fits[np.arange(len(fits)), states + len(self._means)]
        each = np.bincount(states - own[0], cosines) / np.bincount(states - own[0])  # a skimped state counts
        return float(1 / (1 + np.exp((self._bars[word] - each.mean()) / _DOUBT)))


def belief(log_posteriors: np.ndarray, states: np.ndarray) -> float:
    """The mean chance of a word over its frames. Later frames count more, as more of it has been heard."""
    chance = np.exp(log_posteriors[:, states]).sum(axis=1)
    return min(float(np.average(chance, weights=np.arange(1, len(chance) + 1))), 1.0)


@kernel
def _fits(out: np.ndarray, known: int, classes: int, means: np.ndarray) -> np.ndarray:
    fits = np.empty((len(out), known + 2 * len(means) + 1), f32)
    for t in range(len(out)):
        logits, vector, fit = out[t, :classes], out[t, classes:], fits[t]
        top, total = logits.max(), f32(0)
        for i in range(classes):
            total += simd.exp(logits[i] - top)
        top += simd.log(total)
        fit[-1] = speech = f32(1) - simd.exp(logits[PAUSE] - top)
        for i in range(known):
            fit[i] = max(logits[i] - top + f32(_BONUS) * speech, f32(_WORST))
        fit[PAUSE] = min(max(logits[PAUSE] - top + f32(1), f32(_PAUSE_WORST)), f32(_PAUSE_BEST))
        if len(means):
            length = f32(1e-12)
            for i in range(EMBEDDING):
                length += vector[i] * vector[i]
            for state in range(len(means)):
                product = f32(0)
                for i in range(EMBEDDING):
                    product += vector[i] * means[state, i]
                fit[known + len(means) + state] = cosine = product / np.sqrt(length)
                as_speech = f32(_SLOPE) * (cosine - f32(_NEUTRAL))
                in_pause = min(as_speech, f32(2 * _PAUSE_BEST))  # or a quiet last state would never end
                fit[known + state] = speech * as_speech + (f32(1) - speech) * in_pause
    return fits
