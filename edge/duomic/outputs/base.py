"""What every output receives, and the interface that it implements."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

    from duomic.recognition.commands import Intent, Miss

PROBLEM_SHOWN_S = 10.0  # how long a momentary problem stays in status
WIDTH = 2  # bytes in a sample of `Chunk.pcm`


class Chunk(NamedTuple):
    """One block of the pipeline's output, at 16 kHz."""

    voice: "np.ndarray"  # (n,) float32
    pcm: bytes  # the voice as S16_LE
    background: "np.ndarray"  # (n,) float32
    microphones: "np.ndarray"  # (n, 2) float32, not delayed
    present: bool  # someone is speaking
    muted: bool  # all the audio above is zeros
    end_sample: int  # the capture position just after the voice's last sample
    end_s: float  # when that was captured, by time.monotonic
    new_talker_samples: int = 0  # if not 0, a new utterance began this many samples before `end_sample`
    request: bool = False  # whoever said the wake word has the floor


@dataclass(frozen=True)
class VoiceStarted:
    direction_deg: float | None


@dataclass(frozen=True)
class VoiceEnded:
    direction_deg: float | None
    seconds: float


@dataclass(frozen=True)
class Interrupted:
    """The next chunk does not follow the last. After a mute, audio still held must be discarded."""

    muted: bool


@dataclass(frozen=True)
class Woke:
    """The wake word was heard, in the chunks written so far."""

    word: str
    probability: float
    direction_deg: float | None
    for_assistant: bool = True  # False if it is only the commands' wake word


@dataclass(frozen=True)
class Recognised:
    intent: "Intent"


@dataclass(frozen=True)
class Missed:
    miss: "Miss"


@dataclass(frozen=True)
class Answered:
    """A command is to be confirmed, or declined, to whoever spoke it."""

    confirmed: bool


@dataclass(frozen=True)
class ButtonPressed:
    kind: str  # "press" or "long_press"


@dataclass(frozen=True)
class StatusReport:
    fields: dict[str, Any]


@dataclass(frozen=True)
class LiveReadings:
    fields: dict[str, Any]


Event = (
    VoiceStarted
    | VoiceEnded
    | Interrupted
    | Woke
    | Recognised
    | Missed
    | Answered
    | ButtonPressed
    | StatusReport
    | LiveReadings
)


class Output:
    """Override what the output needs, and yield it from `service.wiring.outputs`.

    `needs_poll`, `poll`, `write`, `notify` and `status` run under the audio lock, so they must never block.
    """

    name = ""  # its key in the status's `problems` and `dropped_seconds`
    problem: str | None = None  # the cause and the fix
    dropped_seconds: float | None = None  # None unless it delivers the voice to another program
    ended = False  # its reader has gone for good

    @property
    def problems(self) -> dict[str, str]:
        return {self.name: problem} if (problem := self.problem) else {}

    def start(self) -> None:
        """Called once, just before the microphone opens. May block."""

    def needs_poll(self) -> bool:
        """Whether something cannot wait. Asked before each block; if so, every output is polled first."""
        return False

    def poll(self) -> None:
        """Serve sockets and timers. Called at least four times a second, between blocks."""

    def write(self, chunk: Chunk) -> None:
        """Take the next block."""

    def notify(self, event: Event) -> None:
        """Take an event. Kinds that the output does not know are ignored."""

    def status(self) -> dict[str, Any]:
        """Fields to add to the status."""
        return {}

    def upkeep(self) -> None:
        """Called at least once a second on the main thread, without the lock. May block."""

    def close(self) -> None:
        """Called once, after the last block. May block."""


class Controller(Protocol):
    """The daemon's controls, as outputs use them, from any thread. See `service.controls.Controls`."""

    sharing: bool

    @property
    def muted(self) -> bool: ...

    def gain_range_db(self) -> tuple[float, float] | None: ...

    def command(self, name: str, text: str, *, stale: bool) -> None: ...

    def withhold(self, withheld: bool) -> None: ...

    def set_timer(self, timer: str, value: bool | float) -> None: ...

    def remaining_s(self, timer: str) -> float: ...

    def request_status(self) -> None: ...
