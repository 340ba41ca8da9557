"""Taking the page's requests from `web/request/ACTION`, and answering them on `web/response`.

These topics lie deeper than `+` and `set/+` reach, so an ACL can keep them for the page's own account.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

import msgspec
from paho.mqtt.client import MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.base import Output
from duomic.outputs.mqtt.connection import Connection

MAX_WAITING = 8  # slow requests
MAX_RESPONSES = 50  # between two polls


class Request(msgspec.Struct):
    """Each action's request is a subclass."""

    id: str  # repeated in the response


R = TypeVar("R", bound=Request)


class Requests(Output):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._actions: dict[str, tuple[type[Request], Callable[[Any], object], bool]] = {}
        self._responses: deque[str] = deque(maxlen=MAX_RESPONSES)
        self._waiting: SimpleQueue[tuple[str, Request] | None] = SimpleQueue()
        self._worker = threading.Thread(target=self._work, name="requests", daemon=True)
        connection.subscribe(connection.prefix + "web/request/+", self._on_request)

    def serve(
        self, action: str, kind: type[R], handler: Callable[[R], object], *, slow: bool = False
    ) -> None:
        """The handler returns the response's data, or raises DuomicError.

        It runs under the audio lock, unless it is `slow`: those run one at a time, on a thread of their own.
        """
        self._actions[action] = kind, handler, slow

    def status(self) -> dict[str, Any]:
        return {"requests": list(self._actions)}

    def start(self) -> None:
        self._worker.start()

    def poll(self) -> None:
        while self._responses:
            self._connection.publish(self._connection.prefix + "web/response", self._responses.popleft())

    def close(self) -> None:
        self._waiting.put(None)

    def _on_request(self, message: MQTTMessage) -> None:
        if message.retain or not self._connection.connected:  # it may be stale
            return
        try:
            request = msgspec.json.decode(message.payload, type=Request)
        except (ValueError, RecursionError):
            return  # nobody could match an answer to it
        try:
            if (action := message.topic.rpartition("/")[2]) not in self._actions:
                raise DuomicError("this device does not know that request: upgrade it")
            kind, _, slow = self._actions[action]
            request = msgspec.json.decode(message.payload, type=kind)
            if not slow:
                self._answer(action, request)
            elif self._waiting.qsize() < MAX_WAITING:
                self._waiting.put((action, request))
            else:
                raise DuomicError("the device is busy: try again in a moment")
        except ValueError as error:
            self._respond(request, status="error", error=str(error))

    def _work(self) -> None:
        for action, request in iter(self._waiting.get, None):
            self._answer(action, request)

    def _answer(self, action: str, request: Request) -> None:
        try:
            self._respond(request, status="ok", data=self._actions[action][1](request))
        except (DuomicError, OSError) as error:
            self._respond(request, status="error", error=str(error))
        except Exception as error:  # the microphone matters more than the page
            logging.getLogger("duomic").exception("the request %s failed", action)
            self._respond(request, status="error", error=f"it failed ({error!r}): please report this")

    def _respond(self, request: Request, **fields: object) -> None:
        self._responses.append(msgspec.json.encode({"id": request.id[:64], **fields}).decode())
