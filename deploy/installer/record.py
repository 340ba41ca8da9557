"""What the installer remembers between runs."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from duomic.errors import DuomicError
from installer.paths import RECORD

FORMAT = 1
AUDIO_USER = "duomic-audio"


@dataclass
class Record:
    release: str = ""
    previous: str = ""  # the release that `rollback` returns to
    audio_user: str = AUDIO_USER  # whose session runs PipeWire
    assistant: str = "none"  # none, installed or adopted
    assistant_release: str = ""
    assistant_unit: str = ""
    assistant_preferences: str = ""  # an adopted assistant's file, which names its wake word
    cedes_panel: bool = True  # the assistant's HAT script has the LEDs and button. 0.1.1 always assumed so
    detected_board: str = ""
    volatile_logs: bool = False
    needs_id: bool = False  # an image that has not booted yet
    added_cmdline: bool = False
    files: list[str] = field(default_factory=list)  # what `remove` deletes
    managed: list[list[str]] = field(default_factory=list)  # the keys that the last --managed file set

    @classmethod
    def load(cls) -> Self:
        if not RECORD.exists():
            return cls()
        try:
            stored = json.loads(RECORD.read_bytes())
        except ValueError:
            raise DuomicError(
                f"{RECORD} is damaged: delete it, and install again with your options"
            ) from None
        # Keys of a later release are passed over, so that an earlier one can be put back.
        return cls(**{key.name: stored[key.name] for key in fields(cls) if key.name in stored})

    def dump(self) -> bytes:
        return json.dumps({"version": FORMAT, **asdict(self)}, indent=1).encode()
