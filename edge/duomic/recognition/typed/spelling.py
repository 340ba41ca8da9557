"""A grammar as an automaton over letters and digits, so that any tokenisation of a phrase can match it.

Case, spaces and punctuation are ignored, and a number may be in digits or in words.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from unicode_rbnf import FormatPurpose

from duomic.recognition import numbers
from duomic.recognition.grammar import Arc, Grammar

_SYMBOLS = {"%": "percent", "°": "degrees", "&": "and", "+": "plus"}
_SAME = [
    {"ok", "okay"},
    {"ounce", "ounces", "oz"},
    {"mr", "mister"},
    {"dr", "doctor"},
    {"colour", "color"},
    {"grey", "gray"},
    {"centre", "center"},
    {"favourite", "favorite"},
]

# For each word that may be under way, the junction that it leads to and its letters still to come.
State = frozenset[tuple[int, str]]


def letters(text: str) -> str:
    """Lower-case letters and digits, without accents, and with symbols as they are read."""
    text = "".join(_SYMBOLS.get(each, each) for each in unicodedata.normalize("NFKD", text).lower())
    return re.sub("[^a-z0-9]", "", text)


def is_english(word: str) -> bool:
    """Whether every letter of it is one that the model can write."""
    return bool(letters(word)) and all(letters(each) for each in word if each.isalpha())


@lru_cache(4096)
def spellings(word: str) -> frozenset[str]:
    texts = {word}
    if re.fullmatch(r"-?\d{1,12}(\.\d+)?", word):
        texts = {word.replace("-", "minus").replace(".", "point"), *numbers.in_words(word)}
    elif ordinal := re.fullmatch(r"(\d{1,12})(st|nd|rd|th)", word):
        texts |= numbers.in_words(ordinal[1], FormatPurpose.ORDINAL)
    elif word in numbers.in_digits():
        texts.add(numbers.in_digits()[word])
    return frozenset(map(letters, texts.union(*(same for same in _SAME if word in same))))


class Choices(NamedTuple):
    """The tokens that a state allows: what each spells, and the state after it."""

    tokens: np.ndarray
    spelt: list[str]
    states: list[State]


class Speller:
    def __init__(self, grammar: Grammar, tokens: list[str]) -> None:
        self._grammar, self._words = grammar, {arc.target: arc.word for arc in grammar.arcs if arc.word}
        read = [
            (letters(text), token) for token, text in enumerate(tokens) if re.fullmatch(r" ?[\w%°&+]+", text)
        ]
        read += [(word, tokens.index(text)) for text, word in ((".", "point"), (" -", "minus"))]
        read = sorted(each for each in read if each[0])
        self._spelt, self._tokens = [text for text, _ in read], np.array([token for _, token in read])
        self.end = grammar.end
        self.choices, self._after = lru_cache(512)(self._choices), lru_cache(2048)(self._transitions)
        self.state_at = lru_cache(1024)(self._state_at)

    def _state_at(self, junction: int) -> State:
        """The words that may follow. No letters are to come where the wake phrase or a command is whole."""
        grammar = self._grammar
        ends = grammar.closure({junction}) & {grammar.start, grammar.end}
        words = ((arc.target, text) for arc in grammar.following({junction}) for text in spellings(arc.word))
        return frozenset((*words, *((end, "") for end in ends)))

    def _transitions(self, state: State) -> dict[str, State]:
        following: dict[str, set] = defaultdict(set)
        for junction, rest in state:
            if rest:
                following[rest[0]] |= {(junction, rest[1:])} if rest[1:] else self.state_at(junction)
        return {letter: frozenset(items) for letter, items in following.items()}

    def _choices(self, state: State) -> Choices:
        """Walk the automaton and the sorted tokens together."""
        rows, states, waiting = [], [], [("", state)]
        while waiting:
            spelt, state = waiting.pop()
            for letter, after in self._after(state).items():
                at = bisect_left(self._spelt, longer := spelt + letter)
                while self._spelt[at : at + 1] == [longer]:
                    rows.append(at)
                    states.append(after)
                    at += 1
                if at < len(self._spelt) and self._spelt[at].startswith(longer):
                    waiting.append((longer, after))
        return Choices(self._tokens[rows], [self._spelt[row] for row in rows], states)

    def parse(self, spelt: str, firsts: tuple[int, ...], last: int) -> list[tuple[Arc, int]]:
        """The first path that spells this, as arcs and the number of letters up to the end of each."""
        came: dict[tuple[int, int], tuple[Arc, int] | None] = dict.fromkeys((first, 0) for first in firsts)
        waiting = sorted(came)
        while waiting:
            junction, at = heappop(waiting)
            for arc in self._grammar.leaving[junction]:
                for text in spellings(arc.word) if arc.word else ("",):
                    if spelt.startswith(text, at) and (place := (arc.target, at + len(text))) not in came:
                        came[place] = arc, at
                        heappush(waiting, place)
        path, place = [], (last, len(spelt))
        while step := came[place]:
            path.append((step[0], place[1]))
            place = step[0].source, step[1]
        return path[::-1]

    def between_words(self, state: State) -> State:
        """Without the numbers whose digits have begun and not ended."""
        return frozenset(
            (junction, rest)
            for junction, rest in state
            if not rest[:1].isdigit() or rest in spellings(self._words[junction])
        )
