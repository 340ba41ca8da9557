"""What to listen for, from a commands file or a grammar, and what is heard. Loads no numba."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from duomic.errors import DuomicError
from duomic.recognition import model as models
from duomic.recognition import phrases, sentence_files
from duomic.recognition.grammar import Arc, Grammar, meaning, tokens
from duomic.recognition.templates import Phrase, Templates, as_text
from duomic.recognition.typed import contrasts, spelling, weights
from duomic.recognition.wake import words as wake_words
from duomic.storage.files import read_text

METHODS = ("network", "hybrid", "fragments", "combination", "soft", "hard", "plain")
THRESHOLD = 0.25
SUFFIXES = (".toml", ".yaml", ".yml")  # of commands files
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
    request: str = ""  # `text` without the wake phrase

    @classmethod
    def of(cls, arcs: list[Arc], words: list[Word], confidence: float) -> "Intent":
        timed = tuple(Word(text, round(float(start), 2), round(float(end), 2)) for text, start, end in words)
        name, slots, spoken, request = meaning(arcs)
        text = " ".join(word.text for word in words)
        return cls(
            name, slots, spoken, text, round(confidence, 3), timed[0].start, timed[-1].end, timed, request
        )


Reason = Literal[
    "no wake word", "no command", "too quiet", "too long", "not a command", "unsure", "unsure slot"
]


@dataclass(frozen=True)
class Miss:
    """A request that gave no intent. `nearest` tells what was said, so it is as private as audio."""

    reason: Reason
    start: float  # seconds
    end: float
    addressed: bool = False  # it followed the wake word, so the speaker waits for an answer
    nearest: str = ""  # the grammar's closest phrase
    slot: str = ""  # the one in doubt
    confidence: float = 0.0

    def __str__(self) -> str:
        reason = f"{self.reason} '{self.slot}'" if self.slot else self.reason
        return f"{reason}: the nearest phrase is '{self.nearest}'" if self.nearest else reason


@dataclass(frozen=True)
class Commands:
    model: models.CommandModel
    grammar: Grammar
    enrolled: phrases.Phrases  # those that the grammar uses
    intents: tuple[str, ...] = ()
    threshold: float = THRESHOLD
    wake: tuple[str, ...] = ()  # its phrases
    strict: bool = False  # a commands file with no wake word, which must reject all the talk in a room
    files: tuple[Path, ...] = ()  # that it was read from
    warnings: tuple[str, ...] = ()

    @property
    def vocabulary(self) -> set[str]:
        """What `model` hears."""
        return {*self.model.lexicon, *self.enrolled}

    @property
    def detector_word(self) -> str | None:
        """The first wake phrase that the `[wake]` detector knows and `model` does not, if it is installed."""
        vocabulary = self.vocabulary
        unknown = (
            text for text in self.wake if text not in vocabulary and not vocabulary >= set(text.split())
        )
        return next(filter(None, map(wake_words.built_in, unknown)), None) if wake_words.available() else None

    @property
    def typed_words(self) -> list[str]:
        """What neither `model` nor the detector hears."""
        vocabulary, grammar, detected = self.vocabulary, self.grammar, self.detector_word
        words = grammar.words
        if detected:
            others = (
                word for text in self.wake if wake_words.built_in(text) != detected for word in tokens(text)
            )
            words = [*set(others).intersection(words), *grammar.part(grammar.start, grammar.end).words]
        return [word for word in words if word not in vocabulary]

    @property
    def wake_is_typed(self) -> bool:
        """Whether some wake phrase can be heard only by the typed model."""
        vocabulary, detected = self.vocabulary, self.detector_word
        if detected:
            others = [text for text in self.wake if wake_words.built_in(text) != detected]
            return not all(text in vocabulary or vocabulary >= set(text.split()) for text in others)
        return not vocabulary >= set(self.grammar.part(0, self.grammar.start).words)

    @property
    def uses_typed_model(self) -> bool:
        """If installed, it also checks the enrolled phrases that one sound can turn into others."""
        grammar = self.grammar
        enrolled = self.enrolled.keys() & grammar.part(grammar.start, grammar.end).words
        return bool(self.typed_words) or (
            any(map(contrasts.has_minimal_pair, enrolled)) and self.model.rejects and weights.path().exists()
        )

    def wakes_on(self, phrase: str) -> bool:
        """Whether a detector's word is one of the wake phrases."""
        return any(
            spelling.letters(wake_words.built_in(text) or text) == spelling.letters(phrase)
            for text in self.wake
        )


def listed(words: list[str]) -> str:
    return ", ".join(f"'{word}'" for word in words[:10]) + ", ..." * (len(words) > 10)


def from_grammar(name: str | Path, grammar: Path | None = None) -> Commands:
    """A model with its own grammar, or with the one in a file."""
    model = models.load(name)
    if grammar is None:
        return _checked(Commands(model, Templates.parse(model.grammar).compile(model.lexicon), {}))
    text = read_text(grammar)
    try:
        return _checked(Commands(model, *_compiled(Templates.parse(text), model, grammar)))
    except DuomicError as error:
        raise DuomicError(f"{grammar}: {error}") from error


def load_commands(path: Path) -> Commands:
    """Read and check a commands file, or one of Home Assistant's sentence files."""
    path = Path(path)
    if path.suffix.lower() in SUFFIXES[1:]:
        return _commands({"sentences": path.name}, path)
    text = read_text(path)
    try:
        return parse_commands(text, path)
    except DuomicError as error:
        raise DuomicError(f"{path}: {error}") from error


def parse_commands(text: str, path: Path) -> Commands:
    """Check the text of a commands file that is, or will be, at `path`."""
    try:
        table = tomllib.loads(text)
    except RecursionError as error:
        raise DuomicError("it is nested too deeply") from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = (
            text.rstrip().split("\n")[int(number[1]) - 1 :][:1] if number else text.rstrip().split("\n")[-1:]
        )
        if re.search("[\u2018\u201c\u201d\u201e\u00ab]", "".join(line)):
            raise DuomicError(f'{error}: the line has curly quotes, so retype them as "') from error
        unclosed = re.match(r"Illegal character '\\n'|Unterminated string", str(error))
        raise DuomicError(f"{error}: close the quote" if unclosed else str(error)) from error
    except ValueError as error:
        raise DuomicError("it holds a number that is too long") from error
    return _commands(table, path)


def _commands(table: dict[str, Any], path: Path) -> Commands:
    if table.get("version", _VERSION) != _VERSION:
        raise DuomicError(f"this duomic reads version {_VERSION}, not {table['version']}")
    for key in table.keys() - {*_KEYS, "sentences"}:
        raise DuomicError(f"unknown key '{key}': the keys are {', '.join(_KEYS)}, sentences")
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

    wake = _texts(table["wake"], "wake") if table.get("wake", "") != "" else []
    templates = Templates(wake=" | ".join(wake))
    for intent, texts in _section(table, "intents").items():
        templates.phrases += [Phrase(intent, text) for text in _texts(texts, intent)]
    for slot, values in _section(table, "slots").items():
        templates.define(slot, _values(values, slot))
    files = (
        [path.parent / name for name in _texts(table["sentences"], "sentences")]
        if "sentences" in table
        else []
    )
    for file in files:
        sentence_files.add(templates, file)
    intents = tuple(dict.fromkeys(phrase.intent for phrase in templates.phrases))
    for intent in intents:
        _check_name(intent, "intents")
    grammar, enrolled = _compiled(templates, model, path)
    warnings = [
        f"'{text}' is a phrase of both {winner} and {loser}: {winner} wins"
        for text, winner, loser in grammar.shared_phrases()
    ]
    kept = {arc.mark[1] for arc in grammar.arcs if arc.target == grammar.end}
    warnings += [
        f"{intent} is left out: a wildcard cannot be heard" for intent in intents if intent not in kept
    ]
    commands = Commands(model, grammar, enrolled, intents, threshold, strict=not wake, files=(path, *files))
    return _checked(
        replace(commands, wake=tuple(" ".join(tokens(text)) for text in wake), warnings=tuple(warnings))
    )


def _section(table: dict[str, Any], key: str) -> dict[str, Any]:
    section = table.get(key, {})
    if not isinstance(section, dict):
        raise DuomicError(f"{key} must be a table: write [{key}]")
    for name, value in section.items():
        # TOML gives a line to the table above it, so a late `wake` would be an intent.
        if name in _KEYS or (name == "sentences" and re.search(r"\.ya?ml\b", str(value))):
            raise DuomicError(f"'{name}' is under [{key}]: move it to the top of the file")
        _check_name(name, key)
        for inner, held in value.items() if isinstance(value, dict) else ():
            if key == "intents" or isinstance(held, dict):
                raise DuomicError(f'the name {name}.{inner} has a dot, so it needs quotes: "{name}.{inner}"')
    return section


def _check_name(name: str, key: str) -> None:
    if not re.fullmatch(r"[\w.:-]{1,100}", name):
        raise DuomicError(f"the name '{name}' in [{key}] may hold only letters, digits and _ . : -")


def _texts(value: Any, name: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise DuomicError(f"'{name}' must be a phrase in quotes, or a list of them")
    return texts


def _values(values: Any, slot: str) -> dict[str, str | None]:
    if not isinstance(values, dict):
        return dict.fromkeys(_texts(values, slot))
    for text in (text for text, value in values.items() if not isinstance(value, str | int | float)):
        raise DuomicError(
            f"each value of the slot '{slot}' must be text or a number; "
            f'if its name has a dot, that needs quotes: "{slot}.{text}"'
        )
    return {text: as_text(value) for text, value in values.items()}


def _compiled(
    templates: Templates, model: models.CommandModel, path: Path
) -> tuple[Grammar, phrases.Phrases]:
    """The grammar, and the enrolled phrases that it uses."""
    enrolled = phrases.load([phrases.folder(), phrases.folder(path)]) if model.rejects else {}
    grammar = templates.compile({*model.lexicon, *enrolled})
    return grammar, {word: enrolled[word] for word in grammar.words if word in enrolled}


def _checked(commands: Commands) -> Commands:
    """Refuse words that nothing can hear."""
    typed = commands.typed_words
    if foreign := [word for word in typed if not (commands.model.rejects and spelling.is_english(word))]:
        raise DuomicError(
            f"there is no model for {listed(foreign)}: teach each phrase from recordings with `duomic enroll`"
        )
    if typed and not weights.path().exists():
        raise DuomicError(
            f"{listed(typed)} need the model for typed English: run `duomic models get typed`. "
            "For another language, teach each whole phrase with `duomic enroll`"
        )
    return commands
