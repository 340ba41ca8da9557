"""Home Assistant's sentence files: YAML with `intents`, `lists`, `expansion_rules` and `skip_words`."""

from pathlib import Path

import hassil
import yaml
from hassil.parser import ParseError

from duomic.errors import DuomicError
from duomic.recognition.templates import Phrase, Templates
from duomic.storage.files import read_text

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where it was built


def add(templates: Templates, path: Path) -> None:
    text = read_text(path)
    try:
        file = hassil.Intents.from_dict({"intents": {}} | yaml.load(text, _LOADER))
        for name, intent in file.intents.items():
            for data in intent.data:
                if isinstance(data.sentence_texts, str):
                    raise ValueError(f"the sentences of {name} must be a list")
                templates.phrases += [Phrase(str(name), str(each), data) for each in data.sentence_texts]
        templates.skip_words += map(str, file.skip_words)
    except KeyError as error:
        raise DuomicError(f"{path} is not a sentence file: it lacks the key {error}") from error
    except (
        AssertionError,
        AttributeError,
        ParseError,
        RecursionError,
        TypeError,
        ValueError,
        yaml.YAMLError,
    ) as error:
        raise DuomicError(f"{path} is not a sentence file: {' '.join(str(error).split())}") from error
    for name, values in file.slot_lists.items():
        templates.define(str(name), values)
    templates.rules |= file.expansion_rules
