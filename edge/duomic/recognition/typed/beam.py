"""Beam search over Moonshine's tokens, held to the grammar."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from duomic.recognition.typed.moonshine import MAX_ROWS, MAX_STEPS, Decoder, Ensemble
from duomic.recognition.typed.spelling import Speller, State
from duomic.recognition.typed.weights import END, START

_BEAM_NATS = 6.0  # a hypothesis this far below the best is dropped
_LIMIT_NATS = 32.0  # and so is any whose log probability is below minus this


class Step(NamedTuple):
    token: int
    letters: int  # spelt before it
    log_probability: float  # of it and of the other tokens that spell the same
    deficit: float  # below the likeliest token of all
    watched: np.ndarray  # log probabilities of the watched tokens


class Hypothesis(NamedTuple):
    state: State
    score: float = 0.0  # log probability
    spelt: str = ""
    steps: tuple[Step, ...] = ()
    parent: int = -1  # the decoder's row that the last token follows

    @property
    def token(self) -> int:
        return self.steps[-1].token if self.steps else START


class Search:
    def __init__(self, speller: Speller, tokens: list[str], watched: np.ndarray) -> None:
        self._speller, self._tokens, self._watched = speller, tokens, watched
        self._space = tokens.index(" ")  # comes before digits
        self._marks = [tokens.index(mark) for mark in (*".,?!'-:;", "...")]

    def run(
        self,
        decoder: Decoder | Ensemble,
        state: State,
        limit: float = _LIMIT_NATS,
        is_whole: Callable[[Hypothesis], bool] = lambda hypothesis: hypothesis.token == END,
    ) -> list[Hypothesis]:
        """The whole hypotheses whose log probability is above -`limit`: one for each spelling, best first.

        Those that spell the same are recombined, so that the beam holds other words and not other commas.
        """
        beam, whole = [Hypothesis(state)], dict[str, Hypothesis]()
        reached: dict[tuple[str, int], float] = {}  # the best score of each spelling in earlier steps
        for _ in range(MAX_STEPS):
            first, extended = decoder.size, dict[tuple[str, int], Hypothesis]()
            scores = decoder.step([each.token for each in beam], [each.parent for each in beam])
            for row, old in enumerate(beam):
                for new in self._extensions(old, scores[row], first + row):
                    key = new.spelt, new.token * (new.spelt == old.spelt)
                    if new.score > -limit and is_whole(new):
                        whole[new.spelt] = _merged(new, whole.get(new.spelt))
                    elif new.score > reached.get(key, -limit):
                        extended[key] = _merged(new, extended.get(key))
            floor = (
                max((each.score for each in (*whole.values(), *extended.values())), default=0) - _BEAM_NATS
            )
            kept = sorted(extended.items(), key=lambda item: -item[1].score)[:MAX_ROWS]
            reached |= {key: each.score for key, each in kept}
            if not (beam := [each for _, each in kept if each.score > floor]):
                break
        return sorted(whole.values(), key=lambda each: -each.score)

    def _extensions(self, old: Hypothesis, scores: np.ndarray, row: int) -> Iterator[Hypothesis]:
        """The likeliest ways to go on: by more letters, by punctuation, by a space, or by ending."""
        top, watched = float(scores.max()), scores[self._watched]

        def by(token: int, score: float, state: State, spelt: str = "") -> Hypothesis:
            step = Step(token, len(old.spelt), score, top - score, watched)
            return Hypothesis(state, old.score + score, old.spelt + spelt, (*old.steps, step), row)

        choices, groups = self._speller.choices(old.state), dict[str, tuple[int, float]]()
        allowed = scores[choices.tokens]
        for index in np.argsort(-allowed)[: 3 * MAX_ROWS].tolist():
            first, total = groups.get(choices.spelt[index], (index, -np.inf))
            groups[choices.spelt[index]] = first, float(np.logaddexp(total, allowed[index]))
        for spelt, (index, total) in groups.items():
            yield by(int(choices.tokens[index]), total, choices.states[index], spelt)
        # "2.5" and "2 5" are not "25": a break after a digit ends its number.
        state = self._speller.between_words(old.state) if self._tokens[old.token].isdigit() else old.state
        if state and old.token not in (START, self._space, *self._marks):
            marks = scores[self._marks]
            yield by(self._marks[marks.argmax()], float(np.logaddexp.reduce(marks)), state)
        if old.token != self._space and any(rest[:1].isdigit() for _, rest in state):
            yield by(self._space, float(scores[self._space]), state)
        if (self._speller.end, "") in old.state:
            yield by(END, float(scores[END]), old.state)


def _merged(new: Hypothesis, same: Hypothesis | None) -> Hypothesis:
    if same is None:
        return new
    return (same if same.score > new.score else new)._replace(
        score=float(np.logaddexp(same.score, new.score))
    )
