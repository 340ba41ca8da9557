"""Hearing the quieter of two talkers, by explaining away the words of the louder."""

import numpy as np

from duomic.kernels.jit import f32
from duomic.recognition import search
from duomic.recognition.grammar import Arc
from duomic.recognition.model import CommandModel

# In nats. Chosen on mixtures of training sentences.
_OUTSIDE_GAIN = 10.0  # by which words outside the grammar must fit the louder talker better
_PENALTY = 5.0  # in each step, on the word that the louder talker is surely saying


class Masker:
    """A talker who says words that the model knows and the grammar lacks is not the target."""

    def __init__(self, model: CommandModel, arcs: list[Arc], graph: search.Graph) -> None:
        others = sorted(model.lexicon.keys() - {arc.word for arc in arcs})
        spans = {arc.source: arc.target for arc in arcs if arc.word}
        added = [Arc(source, target, word) for source, target in spans.items() for word in others]
        self._graph = graph
        self._relaxed = search.build(sorted([*arcs, *added], key=lambda arc: arc.target), model.lexicon)
        self._same_word = np.zeros((model.states, model.states), f32)
        for states in model.lexicon.values():
            self._same_word[np.ix_(states, states)] = 1

    def is_louder(self, emissions: np.ndarray) -> bool:
        """From the louder talker's scores, (steps, states)."""
        relaxed, strict = (search.viterbi(graph, emissions) for graph in (self._relaxed, self._graph))
        return bool(relaxed and strict and relaxed.score - strict.score > _OUTSIDE_GAIN)

    def explain_away(self, louder: np.ndarray, quieter: np.ndarray) -> np.ndarray:
        """The quieter talker's scores, from both log posteriors. The network tends to repeat the louder."""
        return quieter - f32(_PENALTY) * (np.exp(louder) @ self._same_word)
