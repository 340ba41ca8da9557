"""Matches one utterance to the grammar, and says how sure that is."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from duomic import RATE
from duomic.dsp.samples import resample
from duomic.kernels.jit import f32
from duomic.recognition.grammar import Arc, Grammar, meaning
from duomic.recognition.typed import weights
from duomic.recognition.typed.beam import Hypothesis, Search
from duomic.recognition.typed.contrasts import Contrasts, is_number
from duomic.recognition.typed.moonshine import Decoder, Encoder, Ensemble, Memory
from duomic.recognition.typed.spelling import Speller

# A token's deficit is how far its log probability is below that of the model's own choice, in nats.
# The limits were chosen on synthetic and training speech (benchmarks/typed_commands.py).
_WORD_LIMIT, _SLOT_LIMIT = 8.0, 5.5  # of a word's deficit, outside and inside a slot
_NUMBER_LIMIT = 1.5  # of a number's
_END_LIMIT = 1.5  # of the ending's: the speaker may have said more
_INNER_WEIGHT = 0.5  # of tokens inside a word, which often differ only in spelling
_TOTAL_LIMIT, _TOTAL_PER_WORD = 6.0, 1.0  # of minus the whole log probability
_STRICT_TOTAL_LIMIT = 2.0  # the first of those, with no wake word
_CONTRAST_MARGIN = 1.0  # by which a word must beat its opposites, and negations
_ON_OFF_MARGINS = {"on": 2.0, "off": 3.0}  # the same for these two, which differ least
_FINAL_OFF_MARGIN = 7.0  # in noise, the model leans to "off" where a sentence ends in "on"
_MEANING_MARGIN = 1.5  # by which the phrase must beat any with another meaning
_WAKE_LIMIT = 6.5  # of minus the wake phrase's log probability
_PREFIX_LETTERS = 8  # that show that a command may be under way
_NATS_PER_LOGIT = 0.7
_RMS = 0.05  # at which the model hears an utterance
_PAD_SAMPLES = RATE // 5
_HEARD_NATS = 3.0  # an opposite less likely than this is only a guess, as in a phrase of another language
# The second version of an utterance is slower and lower, with some of what the cleaner removed put back.
_STRETCH, _BACKGROUND_GAIN = 1.075, 0.1


class Match(NamedTuple):
    arcs: list[Arc]  # of a phrase, with or without the wake phrase before it
    confidence: float  # 0.25 at the limits above
    slot: str  # that holds the least certain word, if any does
    contradicted: bool  # that word's opposite is likelier


_load = lru_cache(1)(weights.load)  # so that reloading the commands does not hold two copies


class Matcher:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar, self._weights = grammar, _load(weights.path().resolve())
        self._speller, self._contrasts = (
            Speller(grammar, self._weights.tokens),
            Contrasts(self._weights.tokens),
        )
        self._search = Search(self._speller, self._weights.tokens, self._contrasts.tokens)
        self._firsts = tuple({0, grammar.start})
        self._state = self._speller.state_at(0) | self._speller.state_at(grammar.start)
        self._state -= {(grammar.start, "")}
        self._encoded: list[Memory] = []  # of the utterance last matched

    def _encode(self, x: np.ndarray) -> list[Memory]:
        x = np.pad((x - x.mean()) * f32(_RMS / (x.std() + 1e-9)), (0, _PAD_SAMPLES))
        return Encoder(self._weights).encode(x)

    def opening(self, x: np.ndarray) -> Match | None:
        """The wake phrase that `x` begins with; else, with no arcs, the beginning of a command; else None."""
        start, end = self._grammar.start, self._grammar.end

        def whole(hypothesis: Hypothesis) -> bool:
            ended = (start, "") in hypothesis.state or (end, "") in hypothesis.state
            waking = any(junction <= start for junction, _ in hypothesis.state)
            return ended or (len(hypothesis.spelt) >= _PREFIX_LETTERS and not waking)

        decoder = Decoder(self._weights, self._encode(x))
        for best in self._search.run(decoder, self._state, _WAKE_LIMIT, whole)[:1]:
            path = self._speller.parse(best.spelt, (0,), start) if (start, "") in best.state else []
            return Match([arc for arc, _ in path], _confidence(_WAKE_LIMIT + best.score), "", False)
        return None

    def match(self, x: np.ndarray, strict: bool = False) -> Match | None:
        """The nearest phrase, if any is near. Its wake phrase may be there or not, and is not judged."""
        self._encoded = []  # frees its memory first
        self._encoded = self._encode(x)
        found = self._search.run(Decoder(self._weights, self._encoded), self._state)
        return self.judge(found, strict) if found else None

    def rematch(self, voice: np.ndarray, background: np.ndarray, strict: bool = False) -> Match | None:
        """`match` the last utterance again, jointly with a second version of it, which errs differently."""
        second = self._encode(resample(voice + f32(_BACKGROUND_GAIN) * background, RATE, RATE * _STRETCH))
        ensemble = Ensemble([Decoder(self._weights, each) for each in (self._encoded, second)])
        found = self._search.run(ensemble, self._state)
        return self.judge(found, strict) if found else None

    def judge(self, found: list[Hypothesis], strict: bool) -> Match:
        best, *others = found
        path = self._speller.parse(best.spelt, self._firsts, self._grammar.end)
        arcs = [arc for arc, _ in path]
        slacks = self._slacks(best, path, strict)
        said = meaning(arcs)
        for other in others[:4]:
            rival = meaning(
                arc for arc, _ in self._speller.parse(other.spelt, self._firsts, self._grammar.end)
            )
            if rival[:2] != said[:2]:
                differing = (
                    name for name in said.slots | rival.slots if said.slots.get(name) != rival.slots.get(name)
                )
                slacks.append((2 * (best.score - other.score - _MEANING_MARGIN), next(differing, ""), False))
                break
        slack, slot, _ = min(slacks)
        return Match(arcs, _confidence(slack), slot, any(flag for _, _, flag in slacks))

    def _slacks(
        self, best: Hypothesis, path: list[tuple[Arc, int]], strict: bool
    ) -> list[tuple[float, str, bool]]:
        """For each test: the nats by which it is passed, its slot, and whether an opposite won.

        The narrow tests count double, so that each spans the same range of confidence.
        """
        words = [(index, arc, end) for index, (arc, end) in enumerate(path) if arc.word]
        slacks, total, count, begin, after_number = [], 0.0, 0, 0, False
        for index, arc, end in [*words, (len(path), Arc(0, self._grammar.end), len(best.spelt) + 1)]:
            steps = [step for step in best.steps if begin <= step.letters < end]
            begin = end
            if not steps or arc.target <= self._grammar.start:
                continue
            slot, deficits = _slot(path, index), [max(step.deficit, 0) for step in steps]
            total, count = total - sum(step.log_probability for step in steps), count + 1
            inside = [i for i, step in enumerate(steps) if step.letters > steps[0].letters]
            deficit = sum(deficits) - (1 - _INNER_WEIGHT) * sum(deficits[i] for i in inside)
            if not arc.word:
                slacks.append((2 * (_END_LIMIT - max(deficits)), "", False))
            elif is_number(arc.word):
                slacks.append((2 * (_NUMBER_LIMIT - max(deficits)), slot, False))
            else:
                slacks.append(((_SLOT_LIMIT if slot else _WORD_LIMIT) - deficit, slot, False))
            final_off = arc.word == "off" and end == len(best.spelt)
            margin = _FINAL_OFF_MARGIN if final_off else _ON_OFF_MARGINS.get(arc.word, _CONTRAST_MARGIN)
            rivals = self._contrasts.rivals(arc.word, after_number)
            for step in steps if is_number(arc.word) else steps[: len(steps) - len(inside)]:
                if step.letters > steps[0].letters:
                    rivals = self._contrasts.endings(best.spelt[step.letters : end])
                opposite = float(np.logaddexp.reduce(step.watched[rivals]))
                lead = step.log_probability - opposite
                slacks.append((2 * (lead - margin), slot, lead < 0 and opposite > -_HEARD_NATS))
            after_number = is_number(arc.word)
        limit = (_STRICT_TOTAL_LIMIT if strict else _TOTAL_LIMIT) + _TOTAL_PER_WORD * count
        return [*slacks, (limit - total, "", False)]


def _slot(path: list[tuple[Arc, int]], index: int) -> str:
    """The innermost slot around an arc."""
    depth = 0
    for arc, _ in path[index:]:
        depth += {"open": 1, "slot": -1}.get(arc.mark[0], 0) if arc.mark else 0
        if depth < 0:
            return arc.mark[1]
    return ""


def _confidence(slack: float) -> float:
    return float(1 / (1 + 3 * np.exp(min(-slack / _NATS_PER_LOGIT, 30))))
