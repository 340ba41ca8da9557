"""Recent wakes, intents, misses and utterances. They are kept in memory only."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import count
from typing import Any

MAX_ENTRIES = 50  # of each kind, for each device
MAX_AUDIO_BYTES = 64 << 20  # 35 minutes
MAX_LISTED = 300

Entry = dict[str, Any]


class History:
    def __init__(self) -> None:
        self._entries: defaultdict[tuple[str, str], deque[Entry]] = defaultdict(deque)  # by device and kind
        self._audio: dict[int, bytes] = {}  # by the entry's id, oldest first
        self._audio_bytes = 0
        self._ids = count(time.time_ns() // 1000)  # so that an open page never confuses two runs' entries

    def add(self, device: str, kind: str, fields: Mapping[str, Any], wav: bytes = b"") -> Entry:
        """Stamped with this computer's clock, as a Pi's may be wrong."""
        entry = {**fields, "id": next(self._ids), "device": device, "kind": kind, "time": time.time()}
        entries = self._entries[device, kind]
        entries.append(entry)
        if len(entries) > MAX_ENTRIES:
            self._drop_audio(entries.popleft()["id"])
        if wav:
            self._audio[entry["id"]] = wav
            self._audio_bytes += len(wav)
        while self._audio_bytes > MAX_AUDIO_BYTES:
            self._drop_audio(next(iter(self._audio)))
        return entry

    def newest(self, device: str | None) -> list[Entry]:
        """Of one device or of all, newest first."""
        found = [entry for key, kept in self._entries.items() if device in (None, key[0]) for entry in kept]
        return sorted(found, key=lambda entry: -entry["id"])[:MAX_LISTED]

    def audio(self, entry: int) -> bytes | None:
        return self._audio.get(entry)

    def clear(self, device: str | None) -> None:
        for key in [key for key in self._entries if device in (None, key[0])]:
            for entry in self._entries.pop(key):
                self._drop_audio(entry["id"])

    def _drop_audio(self, entry: int) -> None:
        self._audio_bytes -= len(self._audio.pop(entry, b""))
