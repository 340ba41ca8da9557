"""Knowing whether QoS 0 messages reached the broker in time.

A stalled broker's kernel still fills its socket buffer, and the broker would deliver that audio whenever it
woke. So each timely message follows a PINGREQ, and counts as delivered once a later one is answered. If that
takes too long the connection is reset: our kernel discards what it holds, and the broker fails to answer the
PINGREQ at the head of its buffer, so it reads no further.
"""

from typing import NamedTuple

MAX_AGE_S = 1.85  # from capture to the broker; the rest of 2 s is the time between two blocks
PING_AHEAD_S = 1.15  # a message this near its deadline gets a ping of its own
MIN_WAIT_S = 0.5  # for a ping's answer, in case the delay was ours
MAX_UNCONFIRMED_BYTES = 3 << 20


class _Message(NamedTuple):
    deadline_s: float  # by time.monotonic
    size_bytes: int
    audio_s: float


class Deadlines:
    """The timely messages of one connection that are not yet confirmed."""

    def __init__(self) -> None:
        self._newest: _Message | None = None  # no ping has followed it yet
        self._pinged: dict[int, _Message] = {}  # by the number of the ping that follows each

    @property
    def audio_s(self) -> float:
        return sum(message.audio_s for message in (self._newest, *self._pinged.values()) if message)

    @property
    def awaits_answer(self) -> bool:
        return bool(self._pinged)

    def admits(self, age_s: float) -> bool:
        backlog = sum(message.size_bytes for message in self._pinged.values())
        return age_s <= MAX_AGE_S and backlog <= MAX_UNCONFIRMED_BYTES

    def sent(self, now: float, age_s: float, size_bytes: int, audio_s: float) -> None:
        self._newest = _Message(now + MAX_AGE_S - max(age_s, 0), size_bytes, audio_s)

    def needs_ping(self, now: float) -> bool:
        return self._newest is not None and now > self._newest.deadline_s - PING_AHEAD_S

    def pinged(self, now: float, number: int) -> None:
        if newest := self._newest:
            self._pinged[number] = _Message(max(newest.deadline_s, now + MIN_WAIT_S), *newest[1:])
            self._newest = None

    def answered(self, number: int) -> None:
        self._pinged.pop(number, None)

    def missed(self, now: float) -> bool:
        return any(now > message.deadline_s for message in self._pinged.values())
