"""What to listen for: a model, a grammar, enrolled phrases and a threshold. Loads no numba."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from re import fullmatch
from typing import Any, NamedTuple

from duomic.errors import DuomicError
from duomic.recognition import model as models
from duomic.recognition import phrases
from duomic.recognition.grammar import Grammar, Slots, normal
from duomic.storage.files import read_text

METHODS = ("network", "hybrid", "fragments", "combination", "soft", "hard", "plain")
THRESHOLD = 0.25
_VERSION = 1
_KEYS = ("version", "model", "wake", "threshold", "intents", "slots")


class Word(NamedTuple):
    text: str
    start: float  # seconds
    end: float


@dataclass(frozen=True)
class Intent:
    """One phrase of the grammar, heard."""

    name: str  # empty when the grammar names no intents
    slots: dict[str, str]
    spoken: dict[str, str]  # the words said for each slot
    text: str
    confidence: float  # 0 to 1
    start: float  # seconds
    end: float
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Commands:
    model: models.CommandModel
    grammar: Grammar
    enrolled: phrases.Phrases  # those that the grammar uses
    intents: tuple[str, ...] = ()
    threshold: float = THRESHOLD


def from_grammar(name: str | Path, grammar: Path | None = None) -> Commands:
    """A model with its own grammar, or with the one in a file."""
    model = models.load(name)
    if grammar is None:
        return Commands(model, Grammar.parse(model.grammar, model.lexicon), {})
    text, enrolled = read_text(grammar), _enrolled(model, grammar)
    try:
        parsed = Grammar.parse(text, {*model.lexicon, *enrolled})
    except DuomicError as error:
        raise DuomicError(f"{grammar}: {error}") from error
    return Commands(model, parsed, _used(enrolled, parsed))


def load_commands(path: Path) -> Commands:
    """Read and check a commands file."""
    path = Path(path)
    text = read_text(path)
    try:
        return _commands(tomllib.loads(text), path)
    except (DuomicError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise DuomicError(f"{path}: {error}") from error


def _commands(table: dict[str, Any], path: Path) -> Commands:
    if table.get("version", _VERSION) != _VERSION:
        raise DuomicError(f"this duomic reads version {_VERSION}, not {table['version']}")
    for key in table.keys() - _KEYS:
        raise DuomicError(f"unknown key '{key}': the keys are {', '.join(_KEYS)}")
    threshold, name = table.get("threshold", THRESHOLD), table.get("model", "home")
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 < threshold < 1:
        raise DuomicError("threshold must be a number between 0 and 1")
    if not isinstance(name, str):
        raise DuomicError("model must be a name or a path, in quotes")
    model = models.load(name if name in models.SHIPPED else path.parent / name)
    if model.network is None:
        raise DuomicError(
            f"model {name} has no network, which live commands need: train it with --talk and --noise"
        )

    intents = _named(table, "intents")
    spoken = [(intent, text) for intent, texts in intents.items() for text in _texts(texts, intent)]
    slots: Slots = {}
    for slot, values in _named(table, "slots").items():
        if normal(slot) in map(normal, slots):
            raise DuomicError(f"the slot '{slot}' is defined twice")
        if not isinstance(values, dict):
            slots[slot] = dict.fromkeys(_texts(values, slot))
        elif all(isinstance(value, str | int | float) for value in values.values()):
            slots[slot] = {
                text: str(v).lower() if isinstance(v, bool) else str(v) for text, v in values.items()
            }
        else:
            raise DuomicError(f"each value of the slot '{slot}' must be text or a number")
    wake = " | ".join(_texts(table["wake"], "wake")) if table.get("wake", "") != "" else ""
    enrolled = _enrolled(model, path)
    grammar = Grammar(spoken, slots, {*model.lexicon, *enrolled}, wake)
    return Commands(model, grammar, _used(enrolled, grammar), tuple(intents), threshold)


def _named(table: dict[str, Any], key: str) -> dict[str, Any]:
    section = table.get(key, {})
    if not isinstance(section, dict):
        raise DuomicError(f"{key} must be a table: write [{key}]")
    for name in section:
        if name in _KEYS:  # TOML gives a line to the table above it, so a late `wake` would be an intent
            raise DuomicError(f"'{name}' is under [{key}]: move it to the top of the file")
        if not fullmatch(r"[\w.:-]{1,100}", name):
            raise DuomicError(f"the name '{name}' in [{key}] may hold only letters, digits and _ . : -")
    return section


def _texts(value: Any, name: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise DuomicError(f"'{name}' must be a phrase in quotes, or a list of them")
    return texts


def _enrolled(model: models.CommandModel, beside: Path) -> phrases.Phrases:
    return phrases.load([phrases.folder(), phrases.folder(beside)]) if model.rejects else {}


def _used(enrolled: phrases.Phrases, grammar: Grammar) -> phrases.Phrases:
    return {arc.word: enrolled[arc.word] for arc in grammar.arcs if arc.word in enrolled}
