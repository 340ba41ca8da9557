"""Words that sound alike and mean different things. Taking one for another is a wrong act, not a miss."""

from collections import defaultdict

import numpy as np

from duomic.recognition import numbers
from duomic.recognition.typed.spelling import letters, spellings

_GROUPS = """
on off
up down
raise lower
open close
start stop
play pause
increase decrease
higher lower louder quieter
brighter dimmer darker
warmer cooler colder
heat cool
hot cold iced
left right
front back
upstairs downstairs
inside outside
seconds minutes hours
with without
next last
bedroom bathroom boardroom ballroom playroom mudroom sunroom
guest games dining living sitting
"""
_NEGATIONS = ("don", "not", "never", "un", "dis", "de")  # as the first token of "don't" or "unlock"
_NUMBER_ENDINGS = ("teen", "ty", "thousand", "point", "minus", *"0123456789")


def is_number(word: str) -> bool:
    return word.lstrip("-")[:1].isdigit() or word in numbers.in_digits()


def has_minimal_pair(phrase: str) -> bool:
    """Whether one sound can change its meaning, as from "forty" to "fourteen" or from "on" to "off"."""
    return any(word in ("on", "off") or is_number(word) for word in phrase.replace("-", " ").split())


class Contrasts:
    """`tokens` are those that begin any such word. The search keeps their probabilities at every step."""

    def __init__(self, tokens: list[str]) -> None:
        groups = [set(line.split()) for line in _GROUPS.strip().splitlines()]
        self._numbers = {*(word for word in numbers.in_digits() if " " not in word), *_NUMBER_ENDINGS}
        self._opposed: dict[str, set[str]] = defaultdict(set)
        for group in groups:
            for word in group:
                self._opposed[word] |= group - {word}
        wanted = {*_NEGATIONS, *_beginnings(set().union(self._numbers, *groups))}
        self.tokens = np.array([token for token, text in enumerate(tokens) if text.strip().lower() in wanted])
        self._spelt = [letters(tokens[token]) for token in self.tokens]

    def endings(self, rest: str) -> np.ndarray:
        """Which of `tokens` would make another number in place of the `rest` of one: "teen" for "ty"."""
        return np.array([text in self._numbers and not rest.startswith(text) for text in self._spelt])

    def rivals(self, word: str, after_number: bool) -> np.ndarray:
        """Which of `tokens` would change the meaning if they stood where `word` begins."""
        opposed = self._numbers if is_number(word) else self._opposed.get(word, set())
        wanted = {*_NEGATIONS, *_beginnings(opposed), *(self._numbers if after_number else ())}
        own = spellings(word)
        return np.array([text in wanted and not any(s.startswith(text) for s in own) for text in self._spelt])


def _beginnings(words: set[str]) -> set[str]:
    return {word[:length] for word in words for length in range(min(3, len(word)), len(word) + 1)}
