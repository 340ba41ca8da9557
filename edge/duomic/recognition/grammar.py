"""A grammar as an acyclic graph of words, and what a path through it means."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

SYMBOLS = r"()\[\]{}|"
UNSPOKEN = r"\s,.!?;:\"\u201c\u201d\u00a1\u00bf\u3001\u3002\u200b\ufeff"
_TOKEN = re.compile(rf"\{{[^{SYMBOLS}]*\}}|[{SYMBOLS}]|[^{SYMBOLS}{UNSPOKEN}]+")
_MAX_VISITS = 200_000  # of junctions, in the search for phrases that two intents share


class Arc(NamedTuple):
    source: int  # junctions; every arc leads to a higher one
    target: int
    word: str = ""  # none: the arc takes no time
    # ("wake",), ("open",), ("slot", name, value), or ("intent", name, *its fixed slots as pairs)
    mark: tuple = ()


def normal(text: str) -> str:
    """One spelling for what people type in several ways."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def tokens(text: str) -> list[str]:
    """Words, brackets and `{slots}`, without punctuation."""
    return _TOKEN.findall(normal(text))


class Grammar:
    """`arcs`, sorted by target, lead from junction 0 through any wake phrase to `start`, and on to `end`."""

    def __init__(self, arcs: list[Arc], start: int = 0) -> None:
        self.arcs, self.start, self.end = arcs, start, arcs[-1].target if arcs else 0
        self.leaving: dict[int, list[Arc]] = defaultdict(list)
        for arc in arcs:
            self.leaving[arc.source].append(arc)

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(arc.word for arc in self.arcs if arc.word))

    def part(self, first: int, last: int, words: Collection[str] | None = None) -> "Grammar":
        """The paths from one junction to another that use only `words`. It has no arcs if there is none."""
        reached, forward, kept = {first}, [], []
        for arc in self.arcs:
            if arc.source in reached and (words is None or not arc.word or arc.word in words):
                reached.add(arc.target)
                forward.append(arc)
        needed = {last}
        for arc in reversed(forward):
            if arc.target in needed:
                needed.add(arc.source)
                kept.append(arc._replace(source=arc.source - first, target=arc.target - first))
        return Grammar(kept[::-1], self.start if first < self.start < last else 0)

    def split(self, entries: Collection[str]) -> "Grammar":
        """The same phrases, with an arc for each word of these entries."""
        arcs, numbers, last = [], {0: 0}, 0
        for target, group in groupby(self.arcs, key=lambda arc: arc.target):
            endings = []
            for arc in group:
                *firsts, word = arc.word.split() if arc.word in entries else [arc.word]
                source = numbers[arc.source]
                for first in firsts:
                    arcs.append(Arc(source, last := last + 1, first))
                    source = last
                endings.append(arc._replace(source=source, word=word))
            numbers[target] = last = last + 1
            arcs += [arc._replace(target=last) for arc in endings]
        return Grammar(arcs, numbers[self.start])

    def closure(self, junctions: Iterable[int]) -> set[int]:
        """These junctions, and those reached from them without a word."""
        found = set(waiting := list(junctions))
        while waiting:
            for arc in self.leaving[waiting.pop()]:
                if not arc.word and arc.target not in found:
                    found.add(arc.target)
                    waiting.append(arc.target)
        return found

    def following(self, junctions: Iterable[int]) -> Iterator[Arc]:
        """The words that can be said from any of these junctions."""
        return (arc for junction in self.closure(junctions) for arc in self.leaving[junction] if arc.word)

    def continues(self, words: Iterable[str]) -> bool:
        """Whether some longer phrase begins with these words."""
        following = list(self.following({0}))
        for word in words:
            following = list(self.following({arc.target for arc in following if arc.word == word}))
        return bool(following)

    def shared_phrases(self) -> list[tuple[str, str, str]]:
        """For each two intents with a phrase in common: one such phrase, the intent that wins, the other."""
        endings = {arc.source: arc.mark[1] for arc in self.arcs if arc.target == self.end}
        waiting, seen, visits = deque([(frozenset({self.start}), "")]), set(), 0
        found: dict[tuple[str, str], str] = {}
        while waiting and visits < _MAX_VISITS:  # subset construction, shortest phrases first
            junctions, text = waiting.popleft()
            visits += len(reached := self.closure(junctions))
            intents = list(dict.fromkeys(endings[each] for each in sorted(endings.keys() & reached)))
            for loser in intents[1:]:
                found.setdefault((intents[0], loser), text.strip())
            targets = defaultdict(set)
            for arc in self.following(reached):
                targets[arc.word].add(arc.target)
            for word, each in targets.items():
                if len(each) > 1 and (state := frozenset(each)) not in seen:  # one junction has one intent
                    seen.add(state)
                    waiting.append((state, f"{text} {word}"))
        return [(text, *pair) for pair, text in found.items()]


class Meaning(NamedTuple):
    intent: str
    slots: dict[str, str]
    spoken: dict[str, str]
    request: str  # the words after the wake phrase


def meaning(arcs: Iterable[Arc]) -> Meaning:
    """What a path through a grammar says."""
    intent, slots, spoken, first = "", {}, {}, 0
    words: list[str] = []
    opened = []
    for arc in arcs:
        words += [arc.word] if arc.word else []
        match arc.mark:
            case ("wake",):
                first = len(words)
            case ("open",):
                opened.append(len(words))
            case ("slot", name, value):
                if said := " ".join(words[opened.pop() :]):
                    spoken[name], slots[name] = said, said if value is None else value
            case ("intent", name, *fixed):
                intent, slots = name, dict(fixed) | slots
    return Meaning(intent, slots, spoken, " ".join(words[first:]))
