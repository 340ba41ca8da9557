"""Which commands are in force: those of `commands.file`, or those that were applied in the page.

The daemon cannot write /etc, so the page's are saved in the state folder. They outrank `commands.file` until
that is edited again. Recognition is imported only when there are commands to load.
"""

import hashlib
import json
import re
import tomllib
from typing import TYPE_CHECKING, NamedTuple

from duomic.errors import DuomicError
from duomic.service.settings import Settings
from duomic.storage.files import read_text, replacing

if TYPE_CHECKING:
    from duomic.recognition.commands import Commands

MAX_CHARACTERS = 200_000
_HEADER = "# Applied in the page, in place of revision {}\n"


class Version(NamedTuple):
    text: str
    applied: bool  # it is the page's
    displaced: str | None = None  # the page's, after an edit of `commands.file` has outranked it

    @property
    def revision(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


class CommandsFile:
    def __init__(self, settings: Settings) -> None:
        self.configured = settings.commands.file if settings.commands else None
        self.saved = settings.device.state_folder / "commands.from-page.toml"
        self.files = [path for path in (self.configured, self.saved) if path]
        self.problems: dict[str, str] = {}

    def current(self) -> Version:
        configured = self._configured()
        try:
            header, _, text = read_text(self.saved).partition("\n")
        except DuomicError:
            return configured
        if header + "\n" == _HEADER.format(configured.revision):
            return Version(text, applied=True)
        return configured._replace(displaced=None if text == configured.text else text)

    def load(self) -> "Commands | None":
        """A fault in the page's commands must not stop the daemon, or the page could not mend it."""
        from duomic.recognition.commands import load_commands

        version, self.problems = self.current(), {}
        if version.displaced is not None:
            cause = "an edit of commands.file has replaced the commands that were applied in the page"
            self.problems = {"page": f"{cause}: choose between them there, under Commands"}
        if version.applied:
            try:
                return self.check(version.text)
            except DuomicError as error:
                self.problems = {"page": f"the page's commands are not in use ({error}): mend them there"}
        return load_commands(self.configured) if self.configured else None

    def check(self, text: str) -> "Commands":
        from duomic.recognition.commands import parse_commands
        from duomic.recognition.model import SHIPPED

        if len(text) > MAX_CHARACTERS:
            raise DuomicError(f"the limit here is {MAX_CHARACTERS:,} characters: use commands.file")
        for name in _files_named(text) - _files_named(self._configured().text) - set(SHIPPED):
            raise DuomicError(f"the page may not name the file {name!r}: name it in commands.file first")
        return parse_commands(text, self.files[0])

    def apply(self, text: str, revision: str) -> bool:
        """False, with nothing changed, unless `revision` is still the one in force."""
        self.check(text)
        configured = self._configured()
        if self.current().revision != revision:
            return False
        self.saved.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.saved) as scratch:
            scratch.write_text(_HEADER.format(configured.revision) + text, "utf-8")
        return True

    def _configured(self) -> Version:
        if not self.configured:
            return Version("", applied=False)
        if self.configured.suffix.lower() in (".yaml", ".yml"):  # the commands file that means the same
            return Version(f"sentences = {json.dumps(self.configured.name, ensure_ascii=False)}\n", False)
        return Version(read_text(self.configured), applied=False)


def _files_named(text: str) -> set[str]:
    if re.search(r"^(?:[^.=#\n]*\.){100}", text, re.MULTILINE):  # tomllib's memory is quadratic in these
        raise DuomicError("a name has too many dots: put it in quotes")
    try:
        values = [value for key, value in tomllib.loads(text).items() if key in ("model", "sentences")]
    except (tomllib.TOMLDecodeError, RecursionError):  # `parse_commands` explains these
        return set()
    except ValueError:  # Python's limit on the digits of an int
        raise DuomicError("a number in it is too large") from None
    return {str(name) for value in values for name in (value if isinstance(value, list) else [value])}
