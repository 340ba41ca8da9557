"""Finds commands in a stream of cleaned sound, and rejects all other speech. Does no I/O."""

import numpy as np

from duomic.recognition.commands import Commands, Intent, Miss
from duomic.recognition.requests import RequestListener
from duomic.recognition.spotting.keywords import KeywordSpotter


class Spotter:
    """Spots trained and enrolled words as they come. If there are others, it takes a request at a time.

    The result does not depend on how the sound is cut into blocks.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        keywords_only = commands.vocabulary >= set(commands.grammar.words) and not commands.uses_typed_model
        self._engine = KeywordSpotter(commands) if keywords_only else RequestListener(commands)

    def listen(self, voice: np.ndarray, background: np.ndarray | None = None) -> list[Intent | Miss]:
        """Take (n,) samples at 16 kHz and, if there is one, the cleaner's background for the same time."""
        return self._engine.listen(voice, background)

    def finish(self) -> list[Intent | Miss]:
        """End the stream: give any result that was waiting for its pause, and reset."""
        return self._engine.flush()

    def process(self, voice: np.ndarray, background: np.ndarray | None = None) -> list[Intent]:
        """`listen`, without the misses."""
        return [each for each in self.listen(voice, background) if isinstance(each, Intent)]

    def flush(self) -> list[Intent]:
        """`finish`, without the misses."""
        return [each for each in self.finish() if isinstance(each, Intent)]

    def wake(self, phrase: str) -> None:
        """A wake word detector has just heard `phrase`, which counts only if it is a wake phrase here."""
        if isinstance(self._engine, RequestListener) and self._commands.wakes_on(phrase):
            self._engine.wake(phrase)

    def reset(self) -> None:
        """Forget everything heard."""
        self._engine.reset()
