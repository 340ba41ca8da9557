"""The page's requests about commands: get, check, apply and enrol, and the misses while it asks for them."""

import json
import time
from typing import Any

import numpy as np

from duomic.outputs.base import Controller, Event, Missed, Output
from duomic.outputs.mqtt.clips import Clip
from duomic.outputs.mqtt.connection import Connection
from duomic.outputs.mqtt.preview import Lease, require_audio
from duomic.outputs.mqtt.requests import Request, Requests
from duomic.service.deferred_recognition import DeferredRecognition


class Draft(Request):
    text: str
    revision: str = ""  # of the commands that it was made from


class Enrolment(Request):
    phrase: str
    takes: list[bytes]  # as published on `utterance`


class RemoteCommands(Output):
    def __init__(
        self,
        recognition: DeferredRecognition,
        connection: Connection,
        requests: Requests,
        controls: Controller,
    ) -> None:
        self._recognition, self._file = recognition, recognition.file
        self._connection, self._controls = connection, controls
        self._misses_until = 0.0  # by time.monotonic
        requests.serve("misses", Lease, self._lease_misses)
        requests.serve("commands", Request, self._describe, slow=True)
        requests.serve("check", Draft, self._check, slow=True)
        requests.serve("apply", Draft, self._apply, slow=True)
        requests.serve("enrol", Enrolment, self._enrol, slow=True)

    def notify(self, event: Event) -> None:
        if isinstance(event, Missed) and time.monotonic() < self._misses_until and not self._controls.muted:
            fields = {name: getattr(event.miss, name) for name in ("reason", "nearest", "slot")}
            self._connection.publish_timely(self._connection.prefix + "web/miss", json.dumps(fields).encode())

    def _lease_misses(self, lease: Lease) -> None:
        require_audio(self._connection, self._controls)
        self._misses_until = max(self._misses_until, time.monotonic() + lease.seconds)

    def _describe(self, _: Request) -> dict[str, Any]:
        version = self._file.current()
        return {"text": version.text, "revision": version.revision, "displaced": version.displaced}

    def _check(self, draft: Draft) -> dict[str, Any]:
        commands = self._file.check(draft.text)
        return {"intents": commands.intents, "warnings": commands.warnings}

    def _apply(self, draft: Draft) -> dict[str, Any]:
        applied = self._file.apply(draft.text, draft.revision)
        self._recognition.load()
        return {"applied": applied} | self._describe(draft)

    def _enrol(self, asked: Enrolment) -> dict[str, Any]:
        from duomic.recognition import phrases
        from duomic.recognition.spotting.enrolment import enrol

        recordings = {
            f"take {number}": np.frombuffer(Clip.from_wav(wav).pcm, "<i2") / np.float32(32768)
            for number, wav in enumerate(asked.takes, 1)
        }
        words, left_out = enrol(asked.phrase, recordings, phrases.folder())
        return {"words": words, "takes": len(recordings) - len(left_out)}
