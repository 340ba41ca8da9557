"""Compiles sentence templates, as hassil parses them, to a `Grammar`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import hassil
from hassil.parser import ParseError

from duomic.errors import DuomicError
from duomic.recognition import numbers
from duomic.recognition.grammar import UNSPOKEN, Arc, Grammar, normal, tokens

MAX_ARCS = 20_000
_MAX_DEPTH = 90  # of expressions: a bracket is up to three
WORD = re.compile(rf"(?:[^{UNSPOKEN}]|(?<=\d)\.(?=\d))+")

Template = str | hassil.Expression
# Where the paths so far end: text that is not yet an arc, as `[s]` may add to it, and the junction before it.
Frontier = dict[str, int]


class Phrase(NamedTuple):
    intent: str
    template: str
    data: hassil.IntentData = hassil.IntentData([])  # what a sentence file says beside it


@dataclass
class Templates:
    phrases: list[Phrase] = field(default_factory=list)
    slots: dict[str, hassil.SlotList] = field(default_factory=dict)
    rules: dict[str, hassil.Sentence] = field(default_factory=dict)
    wake: str = ""
    skip_words: list[str] = field(default_factory=list)  # may come before and after any phrase

    @classmethod
    def parse(cls, text: str) -> "Templates":
        """A grammar file: a phrase or a `slot = this | that` on each line, and `#` comments."""
        found = cls()
        for line in text.splitlines():
            name, equals, choices = line.partition("#")[0].partition("=")
            if equals:
                found.define(name.strip(), {choices: None})
            elif tokens(name):
                found.phrases.append(Phrase("", name.strip()))
        return found

    def define(self, name: str, values: dict[str, str | None] | hassil.SlotList) -> None:
        """Add a slot: a list from a sentence file, or phrases and their values (None: the words as said)."""
        if normal(name) in self.slots:
            raise DuomicError(f"the slot '{name}' is defined twice")
        self.slots[normal(name)] = _Named(name, values) if isinstance(values, dict) else values

    def compile(self, vocabulary: Collection[str]) -> Grammar:
        """An entry of `vocabulary` may be several words, which then make one arc."""
        with suppress(DuomicError):
            return _Compiler(self, vocabulary, closed=True).grammar()
        return _Compiler(self, {*vocabulary, *numbers.in_digits()}, closed=False).grammar()


@dataclass
class _Named(hassil.SlotList):
    """A slot's phrases, parsed only when it is used."""

    values: dict[str, str | None]


def as_text(value: Any) -> str:
    """A slot's value as it is published."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class _Compiler:
    """A `closed` grammar has only the vocabulary's words, so a bracket always ends a word and `;` is
    punctuation. Otherwise the syntax is Home Assistant's."""

    def __init__(self, templates: Templates, vocabulary: Collection[str], closed: bool) -> None:
        self._templates, self._vocabulary, self._closed = templates, vocabulary, closed
        self._longest = max((word.count(" ") for word in vocabulary), default=0) + 1
        self._arcs: list[Arc] = []
        self._end = self._steps = 0
        self._phrase = Phrase("", "")

    def grammar(self) -> Grammar:
        templates, start = self._templates, 0
        if templates.wake:
            start = self._join(self._ends(self._add(templates.wake, {"": 0}, 0), ("wake",)))
        skip = f"[{'|'.join(templates.skip_words)}]" if templates.skip_words else ""
        first, ends = self._add(skip, {"": start}, 0), []
        for self._phrase in templates.phrases:
            intent, text, data = self._phrase
            fixed = ((name, as_text(value)) for name, value in data.slots.items())
            frontier = self._add(skip, self._add(text, first, 0), 0)
            ends += [(end, mark, text) for end, mark in self._ends(frontier, ("intent", intent, *fixed))]
        if not ends:
            raise DuomicError("there are no phrases")
        self._join([end[:2] for end in ends])
        grammar = Grammar(self._arcs, start)
        silent = grammar.closure({0})
        for text in (text for end, _, text in ends if end in silent):
            raise DuomicError(f"'{text}' can be said with no words: make one part of it required")
        return grammar.part(0, grammar.end)

    def _join(self, sources: Iterable[tuple[int, tuple]], word: str = "") -> int:
        self._end += 1
        self._arcs += [Arc(source, self._end, word, mark) for source, mark in sources]
        self._check(len(self._arcs))
        return self._end

    @staticmethod
    def _check(arcs: float) -> None:
        if arcs > MAX_ARCS:
            raise DuomicError(f"the grammar is too large: it has over {MAX_ARCS:,} words and branches")

    def _ends(self, frontier: Frontier, mark: tuple = ()) -> list[tuple[int, tuple]]:
        """Turn each path's pending text into arcs, taking the longest entry of the vocabulary each time."""
        ends = []
        for text, at in frontier.items():
            rest = WORD.findall(text)[::-1]
            while rest:
                for count in range(min(self._longest, len(rest)), 0, -1):
                    if (word := " ".join(rest[: -count - 1 : -1])) in self._vocabulary:
                        break
                else:
                    if self._closed:
                        raise DuomicError(word)
                del rest[-count:]
                at = self._join([(at, ())], word)
            ends.append((at, mark))
        return ends

    def _merged(self, frontiers: Iterable[Frontier]) -> Frontier:
        junctions: dict[str, dict] = defaultdict(dict)
        for text, at in chain.from_iterable(frontier.items() for frontier in frontiers):
            junctions[text][at, ()] = None
            self._check(len(junctions))
        return {
            text: self._join(ends) if len(ends) > 1 else next(iter(ends))[0]
            for text, ends in junctions.items()
        }

    def _flushed(self, frontier: Frontier) -> Frontier:
        return self._merged({"": at} for at, _ in self._ends(frontier))

    def _parse(self, text: str) -> hassil.Expression:
        words = tokens(text)
        self._check(len(words) / 2)
        plain = " ".join(words)
        if not re.search(r"[()\[\]{}|<>\\]" if self._closed else r"[()\[\]{}|<>\\;]", text):
            return hassil.TextChunk(plain if self._closed else text)
        try:
            escaped = re.sub(r"([<>\\])", r"\\\1", plain) if self._closed else re.sub(r"\s+", " ", text)
            return hassil.parse_sentence(escaped).expression
        except (ParseError, AssertionError, RecursionError) as error:
            raise DuomicError(
                f"'{text[:200]}' has a bracket that is empty, or not closed properly"
            ) from error

    def _add(self, item: Template, frontier: Frontier, depth: int) -> Frontier:
        """Extend the paths by one expression."""
        self._steps += 1
        self._check(self._steps / 10)  # rules can multiply without adding arcs
        if depth > _MAX_DEPTH:
            text = self._phrase.template[:60]
            raise DuomicError(f"'{text}' is nested too deeply, or uses a slot or rule that contains itself")
        match item:
            case str():
                return self._flushed(self._add(self._parse(item), frontier, depth))
            case hassil.TextChunk(text=text):
                frontier = self._flushed(frontier) if text[:1].isspace() else frontier
                frontier = {pending + normal(text): at for pending, at in frontier.items()}
                return self._flushed(frontier) if self._closed or text[-1:].isspace() else frontier
            case hassil.Alternative(items=items):
                return self._merged(self._add(each, frontier, depth + 1) for each in items)
            case hassil.Permutation() if len(item.items) > 1:
                orders = [hassil.Sequence(list(pair)) for pair in item.iterate_permutations()]
                return self._add(hassil.Alternative(list(orders)), frontier, depth)
            case hassil.Group(items=items):
                for each in _runs(items):
                    frontier = self._add(each, frontier, depth + 1)
                return frontier
            case hassil.RuleReference(rule_name=name):
                if not (
                    rule := self._phrase.data.expansion_rules.get(name) or self._templates.rules.get(name)
                ):
                    raise DuomicError(f"the rule <{name}> is not defined in any sentence file")
                return self._add(rule.expression, frontier, depth + 1)
        assert isinstance(item, hassil.ListReference)
        name, values = self._values(item)
        opened = {"": self._join(self._ends(frontier, ("open",)))}
        ends: list[tuple[int, tuple]] = []
        for template, value in values:
            ends += self._ends(self._add(template, opened, depth + 1), ("slot", name, value))
        return {"": self._join(ends)} if ends and frontier else {}

    def _values(self, reference: hassil.ListReference) -> tuple[str, Iterable[tuple[Template, str | None]]]:
        """The slot that a `{list:slot}` fills, and each of its phrases and values."""
        key, slot, data = reference.list_name.strip(), reference.slot_name.strip(), self._phrase.data
        lists = self._templates.slots
        found = data.slot_lists.get(key) or lists.get(normal(key))
        if whole := lists.get(normal(f"{key}:{slot}")):  # a name may itself hold a colon
            found, slot = whole, key
        if span := re.fullmatch(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:,([1-9]\d*))?", key) if not found else None:
            if slot == key or int(span[1]) > int(span[2]):
                raise DuomicError(f"write {{{key}}} as {{least..most:name}}, such as {{0..100:level}}")
            found = hassil.RangeSlotList(slot, int(span[1]), int(span[2]), int(span[3] or 1))
        if not found or not getattr(found, "values", True):
            hint = f', with its name in quotes: "{key}"' if "." in key else ""
            raise DuomicError(f"the slot {{{key}}} has no values: define it{hint}")
        name = str(found.name) if slot == key else slot
        match found:
            case _Named():
                return name, found.values.items()
            case hassil.RangeSlotList(multiplier=multiplier):
                return name, ((f"{n:.10g}", f"{n * (multiplier or 1):.10g}") for n in found.get_numbers())
            case hassil.TextSlotList():
                return name, (
                    (value.text_in, None if value.value_out is None else as_text(value.value_out))
                    for value in found.values
                    if hassil.check_required_context(data.requires_context, value.context, True)
                    and hassil.check_excluded_context(data.excludes_context, value.context)
                )
        return name, ()  # a wildcard: free text cannot be checked, so such phrases are left out


def _runs(items: list[hassil.Expression]) -> list[hassil.Expression]:
    """Join neighbouring text, so that an entry of several words is seen whole."""
    runs: list[hassil.Expression] = []
    for item in items:
        if runs and isinstance(item, hassil.TextChunk) and isinstance(runs[-1], hassil.TextChunk):
            item = hassil.TextChunk(runs.pop().text + item.text)  # type: ignore[attr-defined]
        runs.append(item)
    return runs
