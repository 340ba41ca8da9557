"""Turns the network's outputs into the scores that the spotter searches, and into confidence in a word."""

import numpy as np

from duomic.kernels import simd
from duomic.kernels.jit import f32, kernel
from duomic.recognition.commands import Commands
from duomic.recognition.model import EMBEDDING, PAUSE
from duomic.recognition.spotting import enrolment
from duomic.recognition.typed.contrasts import has_minimal_pair

# A phrase may start at any step with a score of 0, so scores are set to be positive where a state fits.
_SPEECH_BONUS = 2.8  # added to a log posterior in speech: a state gains when it is likelier than 6%
_SCORE_FLOOR = -6.0
_PAUSE_CEILING, _PAUSE_FLOOR = -0.35, -2.0  # the first lets a wake word wait for about two seconds
_NEUTRAL_COSINE, _SLOPE = 0.37, 7.0  # an enrolled state scores slope * (cosine - neutral)
# An enrolled phrase's confidence is 0.5 at a mean cosine of base + penalty / states: short ones match by
# chance more easily.
_BASE_COSINE, _SHORT_PENALTY, _COSINE_SCALE = 0.52, 0.9, 0.04
# Takes that agree better than this are one speaker's, whose other words also score higher: be stricter.
_CROSS_SPEAKER_COSINE, _SAME_SPEAKER_SLOPE = 0.8, 0.7
# A sentence with one word changed matches well on the whole, but dips there: the mean cosine of three states
# in a row may be at most this far below the median. Takes that vary, as several people's do, allow more.
_MAX_DIP, _DIP_SCALE, _DIP_SLOPE, _SAME_SPEAKER_COSINE = 0.12, 0.02, 2.0, 0.88
_MINIMAL_PAIR_DIP = 0.06  # in its place, for a phrase that one sound can turn into another


class Scorer:
    """Columns: the model's states, the enrolled states, their raw cosines, and P(speech)."""

    def __init__(self, commands: Commands) -> None:
        model = commands.model
        self.lexicon = dict(model.lexicon)
        self._trained, self._classes = model.states, model.states + model.rejects
        self._thresholds: dict[str, float] = {}
        self._dips: dict[str, float] = {}
        commands_words = commands.grammar.part(commands.grammar.start, commands.grammar.end).words
        means = np.zeros((0, EMBEDDING), f32)
        for words, takes in commands.enrolled.items():
            embedded = [enrolment.embeddings(model, power) for power in takes]
            new = enrolment.states(embedded)
            agreement = np.median(enrolment.agreement(embedded)) if embedded[1:] else 0
            stricter = _SAME_SPEAKER_SLOPE * max(agreement - _CROSS_SPEAKER_COSINE, 0)
            self._thresholds[words] = _BASE_COSINE + _SHORT_PENALTY / len(new) + stricter
            dip = _MAX_DIP + _DIP_SLOPE * max(_SAME_SPEAKER_COSINE - agreement, 0)
            dip = _MINIMAL_PAIR_DIP if has_minimal_pair(words) else dip
            self._dips[words] = dip if words in commands_words else np.inf
            self.lexicon[words] = self._trained + len(means) + np.arange(len(new), dtype=np.int32)
            means = np.concatenate((means, new))
        self._means = means
        self.columns = self._trained + 2 * len(means) + 1

    def emissions(self, out: np.ndarray) -> np.ndarray:
        return _emissions(out, self._trained, self._classes, self._means)

    def confidence(self, word: str, emissions: np.ndarray, states: np.ndarray) -> float:
        """From the rows of `emissions` that a word took, and its state in each."""
        own = self.lexicon[word]
        if own[0] < self._trained:
            return word_posterior(emissions - f32(_SPEECH_BONUS) * emissions[:, -1:], own)
        cosines = emissions[np.arange(len(emissions)), states + len(self._means)]
        each = np.bincount(states - own[0], cosines) / np.bincount(states - own[0])  # states weigh equally
        dip = np.median(each) - np.convolve(each, np.ones(3) / 3, "valid").min() if len(each) > 3 else 0
        excess = max(
            (self._thresholds[word] - each.mean()) / _COSINE_SCALE, (dip - self._dips[word]) / _DIP_SCALE
        )
        return float(1 / (1 + np.exp(excess)))


def word_posterior(log_posteriors: np.ndarray, states: np.ndarray) -> float:
    """A word's mean posterior over its frames. Later frames weigh more: the network is almost causal."""
    posterior = np.exp(log_posteriors[:, states]).sum(axis=1)
    return min(float(np.average(posterior, weights=np.arange(1, len(posterior) + 1))), 1.0)


@kernel
def _emissions(out: np.ndarray, trained: int, classes: int, means: np.ndarray) -> np.ndarray:
    emissions = np.empty((len(out), trained + 2 * len(means) + 1), f32)
    for t in range(len(out)):
        logits, vector, fit = out[t, :classes], out[t, classes:], emissions[t]
        top, total = logits.max(), f32(0)
        for i in range(classes):
            total += simd.exp(logits[i] - top)
        top += simd.log(total)
        fit[-1] = speech = f32(1) - simd.exp(logits[PAUSE] - top)
        for i in range(trained):
            fit[i] = max(logits[i] - top + f32(_SPEECH_BONUS) * speech, f32(_SCORE_FLOOR))
        fit[PAUSE] = min(max(logits[PAUSE] - top + f32(1), f32(_PAUSE_FLOOR)), f32(_PAUSE_CEILING))
        if len(means):
            length = f32(1e-12)
            for i in range(EMBEDDING):
                length += vector[i] * vector[i]
            for state in range(len(means)):
                product = f32(0)
                for i in range(EMBEDDING):
                    product += vector[i] * means[state, i]
                fit[trained + len(means) + state] = cosine = product / np.sqrt(length)
                as_speech = f32(_SLOPE) * (cosine - f32(_NEUTRAL_COSINE))
                in_pause = min(as_speech, f32(2 * _PAUSE_CEILING))  # or a quiet last state would never end
                fit[trained + state] = speech * as_speech + (f32(1) - speech) * in_pause
    return emissions
