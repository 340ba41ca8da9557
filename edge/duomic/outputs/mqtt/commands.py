"""Taking commands from `set/NAME`, and answering them on `response`."""

import json
import time
from collections import deque

from paho.mqtt.client import MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.base import PROBLEM_SHOWN_S, Controller, Output
from duomic.outputs.mqtt.connection import Connection, RateMeter

MAX_COMMANDS_PER_S = 20
MAX_COMMAND_BYTES = 64
_FLOOD = f"over {MAX_COMMANDS_PER_S} commands a second arrive, and the rest are ignored: find the sender"


class CommandReceiver(Output):
    def __init__(self, connection: Connection, controls: Controller) -> None:
        self._connection, self._controls = connection, controls
        self._rate = RateMeter()
        self._flooded_until = 0.0
        self._previous_mute: bytes | None = None  # in this poll
        self._muted_from_queue = False
        self._responses: deque[str] = deque(maxlen=MAX_COMMANDS_PER_S)  # held until the device is online
        connection.subscribe(connection.prefix + "set/mute", None, qos=1)
        connection.subscribe(connection.prefix + "set/+", self._on_command)

    @property
    def problems(self) -> dict[str, str]:
        flood = f"over {MAX_COMMANDS_PER_S} commands a second arrive, and the rest are ignored"
        return {"flood": flood + ": find the sender"} if time.monotonic() < self._flooded_until else {}

    def poll(self) -> None:
        connection, self._previous_mute = self._connection, None
        self._controls.withhold(connection.backlogged)
        if connection.connected:
            self._muted_from_queue = False
            while self._responses:
                connection.publish(connection.prefix + "response", self._responses.popleft())

    def _on_command(self, message: MQTTMessage) -> None:
        name = message.topic.rpartition("/")[2][:MAX_COMMAND_BYTES]
        if not message.payload or (name == "mute" and self._is_second_copy(message)):
            return  # an empty one clears a retained command
        flooded = self._rate.count() > MAX_COMMANDS_PER_S
        if flooded:
            self._flooded_until = time.monotonic() + PROBLEM_SHOWN_S
            if name != "mute":  # a flood must not keep anyone from muting
                return
        response = {"command": name, "status": "ok"}
        try:
            self._obey(name, message)
        except DuomicError as error:
            response |= {"status": "error", "error": str(error)}
        if not flooded:
            self._responses.append(json.dumps(response))

    def _is_second_copy(self, message: MQTTMessage) -> bool:
        """Both subscriptions match a mute, and a broker may send it once for each."""
        key = bytes([message.retain]) + message.payload
        second = key == self._previous_mute
        self._previous_mute = None if second else key
        return second

    def _obey(self, name: str, message: MQTTMessage) -> None:
        """The broker's queue may undo a mute of its own, but never one that the device had before."""
        text = message.payload.decode(errors="replace") if len(message.payload) <= MAX_COMMAND_BYTES else ""
        queued, was_muted = name == "mute" and not self._connection.connected, self._controls.muted
        self._controls.command(name, text, stale=message.retain or (queued and not self._muted_from_queue))
        self._muted_from_queue |= queued and not message.retain and not was_muted
