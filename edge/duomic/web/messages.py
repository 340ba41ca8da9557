"""The fields of devices' messages that the page uses. A message whose fields have other types is dropped."""

from typing import Any, Literal, TypedDict

import msgspec


class Readings(TypedDict, total=False):
    voice: bool
    direction: float | None
    levels_db: tuple[float | None, float | None]
    reduction_db: float | None
    background: str | None
    places: list[str] | None
    sounding: str | None


class Capture(TypedDict, total=False):
    board: str


class Status(Readings, total=False):
    name: str
    health: Literal["ok", "degraded", "failed"]
    problems: dict[str, str]
    versions: dict[str, str]
    muted: bool
    muted_by: str | None
    strength: float
    tv: bool
    gain_db: float | None
    gain_range_db: tuple[float, float] | None
    wake_word: str | None
    audio: str
    sharing: bool
    requests: list[str]
    discovery_topic: str
    capture: Capture


class Happening(TypedDict, total=False):
    """A wake, an intent or a miss."""

    event_type: str
    word: str
    probability: float
    text: str
    slots: dict[str, str]
    confidence: float
    reason: str
    nearest: str
    slot: str


class Response(msgspec.Struct):
    """To a request, which it names by `id`, or to a control, which it names by `command`."""

    status: Literal["ok", "error"]
    id: str = ""
    command: str = ""
    error: str = ""
    data: Any = None
