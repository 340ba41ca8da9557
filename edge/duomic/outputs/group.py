"""All the outputs as one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

from duomic import RATE
from duomic.outputs.base import Chunk, Event, Interrupted, Output, VoiceEnded, VoiceStarted

POLL_SAMPLES = RATE // 4  # between two polls, while no output needs one


class OutputGroup:
    """Passes each call to every output, and turns changes of `Chunk.present` into events.

    `direction_deg()` is costly, so it is called only for those events.
    """

    def __init__(self, direction_deg: Callable[[], float | None]) -> None:
        self.present = False
        self._direction_deg = direction_deg
        self._voice_samples = 0  # since the voice started
        self._unpolled_samples = 0
        self._outputs: list[Output] = []
        self._readers: list[Output] = []  # those that may need a poll

    def __iter__(self) -> Iterator[Output]:
        return iter(self._outputs)

    def add(self, output: Output) -> None:
        self._outputs.append(output)
        if type(output).needs_poll is not Output.needs_poll:
            self._readers.append(output)

    def poll_if_due(self) -> None:
        """Between blocks the caches go cold, so even polls that find nothing are worth saving."""
        if self._unpolled_samples >= POLL_SAMPLES:
            return self.poll()
        for output in self._readers:
            if output.needs_poll():
                return self.poll()

    def poll(self) -> None:
        self._unpolled_samples = 0
        for output in self._outputs:
            output.poll()

    def write(self, chunk: Chunk) -> None:
        """An utterance's audio precedes its `VoiceEnded`. Only a new talker's precedes its `VoiceStarted`."""
        if chunk.present and not self.present:
            self._start_voice(0)
        self._unpolled_samples += len(chunk.voice)
        for output in self._outputs:
            output.write(chunk)
        if chunk.present:
            self._voice_samples += len(chunk.voice)
            if 0 < chunk.new_talker_samples < self._voice_samples:
                self._voice_samples -= chunk.new_talker_samples
                self._end_voice(None)  # the direction is already the new talker's
                self._start_voice(chunk.new_talker_samples)
        elif self.present:
            self._end_voice(self._direction_deg())

    def notify(self, event: Event) -> None:
        for output in self._outputs:
            output.notify(event)

    def interrupt(self, *, muted: bool) -> None:
        self.notify(Interrupted(muted))
        if self.present:
            self._end_voice(None)

    def close(self) -> None:
        self._readers.clear()
        with ExitStack() as stack:
            while self._outputs:
                stack.callback(self._outputs.pop(0).close)

    def _start_voice(self, samples_ago: int) -> None:
        self.present, self._voice_samples = True, samples_ago
        self.notify(VoiceStarted(self._direction_deg()))

    def _end_voice(self, direction_deg: float | None) -> None:
        self.present = False
        self.notify(VoiceEnded(direction_deg, self._voice_samples / RATE))
