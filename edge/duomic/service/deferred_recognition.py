"""Recognition in the daemon. It is loaded once there are commands, which the page may give it later."""

from typing import TYPE_CHECKING

from duomic.outputs.base import Output
from duomic.service.audio_loop import AudioLoop
from duomic.service.commands_file import CommandsFile
from duomic.service.recognition import ThreadedRecogniser

if TYPE_CHECKING:
    from duomic.recognition.commands import Commands
    from duomic.service.live_commands import LiveCommands


class DeferredRecognition(Output):
    def __init__(self, file: CommandsFile, loop: AudioLoop) -> None:
        self.file, self._loop = file, loop
        self._live: LiveCommands | None = None
        self._recogniser: ThreadedRecogniser | None = None
        self.load()

    @property
    def commands(self) -> "Commands | None":
        return self._live.commands if self._live else None

    @property
    def problems(self) -> dict[str, str]:
        parts = self.file, self._live, self._recogniser
        return {code: text for part in parts if part for code, text in part.problems.items()}

    def load(self) -> None:
        """May block. Once loaded, `LiveCommands` follows the files by itself."""
        if self._live or not (self.file.configured or self.file.current().applied):
            return
        from duomic.service.live_commands import LiveCommands

        self._live = LiveCommands(self.file.load, self.file.files)
        self._recogniser = ThreadedRecogniser(self._live, self._loop.on_intents)
        self._loop.pipeline.recogniser = self._recogniser

    def close(self) -> None:
        if self._recogniser:
            self._recogniser.close()
