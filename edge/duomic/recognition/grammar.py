"""Grammars: phrases with `(this | that)`, `[optional]` parts and `{slots}`, as a graph with no loops."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from duomic.errors import DuomicError

MAX_ARCS = 20_000
_MAX_DEPTH = 20
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_SYMBOLS = r"()\[\]{}|"
_UNSPOKEN = r"\s,.!?;:\"\u201c\u201d\u00a1\u00bf\u3001\u3002\u200b\ufeff"
_TOKEN = re.compile(rf"\{{[^{_SYMBOLS}]*\}}|[{_SYMBOLS}]|[^{_SYMBOLS}{_UNSPOKEN}]+")

Slots = dict[str, dict[str, str | None]]  # slot -> phrase -> its value, or None for the words as said


class Arc(NamedTuple):
    source: int  # junctions; every arc leads to a higher one
    target: int
    word: str = ""  # none: the arc takes no time
    mark: tuple[str | None, ...] = ()  # ("open",), ("slot", name, value) or ("intent", name)


def normal(text: str) -> str:
    """One spelling for what people type in several ways."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(normal(text))


class Grammar:
    """`arcs` lead from junction 0 to junction `end`, and are sorted by target."""

    def __init__(
        self, phrases: Iterable[tuple[str, str]], slots: Slots, vocabulary: Collection[str], wake: str = ""
    ) -> None:
        """`phrases` are (intent, text). An entry of `vocabulary` may be several words, enrolled as one."""
        self.arcs: list[Arc] = []
        self.end = 0
        self._slots = {normal(name): (name, values) for name, values in slots.items()}
        self._vocabulary = vocabulary
        self._longest = max(word.count(" ") for word in vocabulary) + 1
        self._unknown: dict[str, None] = {}
        self._silent = {0}  # junctions that are reached without a word

        start = self._phrase(wake, 0, 0) if wake else 0
        ends = []
        for intent, text in phrases:
            ends.append((self._phrase(text, start, 0), ("intent", intent)))
            if ends[-1][0] in self._silent:
                raise DuomicError(f"'{text}' can be said with no words: make one part of it required")
        if not ends:
            raise DuomicError("there are no phrases")
        self._join(ends)
        self._leaving: list[list[Arc]] = [[] for _ in range(self.end + 1)]
        for arc in self.arcs:
            self._leaving[arc.source].append(arc)
        if self._unknown:
            named = ", ".join(f"'{word}'" for word in list(self._unknown)[:10])
            raise DuomicError(
                f"there is no model for {named}: teach each from about five recordings with `duomic enroll`"
            )

    @classmethod
    def parse(cls, text: str, vocabulary: Collection[str]) -> "Grammar":
        """A grammar file: a phrase or a `slot = this | that` on each line, and `#` comments."""
        phrases: list[tuple[str, str]] = []
        slots: Slots = {}
        for line in text.splitlines():
            name, equals, choices = line.partition("#")[0].partition("=")
            if equals and normal(name.strip()) in map(normal, slots):
                raise DuomicError(f"the slot '{name.strip()}' is defined twice")
            if equals:
                slots[name.strip()] = {choices: None}
            elif tokens(name):
                phrases.append(("", name.strip()))
        return cls(phrases, slots, vocabulary)

    def continues(self, words: Iterable[str]) -> bool:
        """Whether some longer phrase begins with these words."""
        following = list(self._next({0}))
        for word in words:
            following = list(self._next({arc.target for arc in following if arc.word == word}))
        return bool(following)

    def _next(self, junctions: set[int]) -> Iterator[Arc]:
        """The words that can be said from any of these junctions."""
        waiting = list(junctions)
        while waiting:
            for arc in self._leaving[waiting.pop()]:
                if arc.word:
                    yield arc
                elif arc.target not in junctions:
                    junctions.add(arc.target)
                    waiting.append(arc.target)

    def _join(self, sources: list[tuple[int, tuple]], word: str = "") -> int:
        self.end += 1
        self.arcs += [Arc(source, self.end, word, mark) for source, mark in sources]
        if len(self.arcs) > MAX_ARCS:
            raise DuomicError(f"the grammar is too large: it has over {MAX_ARCS} words and branches")
        if not word and any(source in self._silent for source, _ in sources):
            self._silent.add(self.end)
        return self.end

    def _phrase(self, text: str, start: int, depth: int) -> int:
        rest = tokens(text)[::-1]
        end = self._choice(rest, start, depth, text)
        if rest:
            raise DuomicError(f"'{text}' has a '{rest[-1]}' that closes nothing")
        return end

    def _choice(self, rest: list[str], start: int, depth: int, text: str) -> int:
        if depth > _MAX_DEPTH:
            raise DuomicError(f"'{text[:60]}' is nested too deeply, or is in a slot that contains itself")
        ends = [self._sequence(rest, start, depth, text)]
        while rest and rest[-1] == "|":
            rest.pop()
            ends.append(self._sequence(rest, start, depth, text))
        if start in ends:
            raise DuomicError(
                f"'{text}' has an empty phrase or alternative: write [this] for an optional part"
            )
        return ends[0] if len(ends) == 1 else self._join([(end, ()) for end in ends])

    def _sequence(self, rest: list[str], at: int, depth: int, text: str) -> int:
        while rest and rest[-1] not in ("|", *_CLOSING.values()):
            if rest[-1] in _CLOSING:
                opening = rest.pop()
                end = self._choice(rest, at, depth + 1, text)
                if not rest or rest.pop() != _CLOSING[opening] or opening == "{":
                    raise DuomicError(f"'{text}' has a '{opening}' that is not closed properly")
                at = self._join([(end, ()), (at, ())]) if opening == "[" else end
            elif rest[-1].startswith("{"):
                at = self._slot(rest.pop()[1:-1].strip(), at, depth + 1)
            else:
                at = self._join([(at, ())], self._word(rest))
        return at

    def _slot(self, key: str, at: int, depth: int) -> int:
        name, values = self._slots.get(key, (key, {}))
        if not values:
            raise DuomicError(f"the slot {{{name}}} has no values: define it")
        start = self._join([(at, ("open",))])
        return self._join(
            [(self._phrase(text, start, depth), ("slot", name, value)) for text, value in values.items()]
        )

    def _word(self, rest: list[str]) -> str:
        """Take the longest entry of the vocabulary that comes next."""
        for count in range(min(self._longest, len(rest)), 0, -1):
            if (word := " ".join(rest[: -count - 1 : -1])) in self._vocabulary:
                break
        else:
            self._unknown[word] = None
        del rest[-count:]
        return word


class Meaning(NamedTuple):
    intent: str
    slots: dict[str, str]
    spoken: dict[str, str]


def meaning(arcs: Iterable[Arc]) -> Meaning:
    """What a path through a grammar says."""
    intent, slots, spoken = "", {}, {}
    words: list[str] = []
    opened = []
    for arc in arcs:
        words += [arc.word] if arc.word else []
        match arc.mark:
            case ("open",):
                opened.append(len(words))
            case ("slot", str(name), value):
                if said := " ".join(words[opened.pop() :]):
                    spoken[name], slots[name] = said, said if value is None else value
            case ("intent", str(name)):
                intent = name
    return Meaning(intent, slots, spoken)
