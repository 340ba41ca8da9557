"""Taking commands from `set/NAME`, and answering them on `response`."""

import json
import time

from paho.mqtt.client import MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.base import PROBLEM_SHOWN_S, Controller, Output
from duomic.outputs.mqtt.connection import Connection

MAX_COMMANDS_PER_S = 20
MAX_COMMAND_BYTES = 64
_FLOOD = f"over {MAX_COMMANDS_PER_S} commands a second arrive, and the rest are ignored: find the sender"


class CommandReceiver(Output):
    def __init__(self, connection: Connection, controls: Controller) -> None:
        self._connection, self._controls = connection, controls
        self._second = self._count = 0  # commands so far in that second
        self._flooded_until = 0.0
        connection.subscribe(connection.prefix + "set/+", self._on_command)

    @property
    def problems(self) -> dict[str, str]:
        flood = (
            f"over {MAX_COMMANDS_PER_S} commands a second arrive, and the rest are ignored: find the sender"
        )
        return {"flood": flood} if time.monotonic() < self._flooded_until else {}

    def _on_command(self, message: MQTTMessage) -> None:
        if not message.payload:  # someone is clearing a retained command
            return
        name, now = message.topic.rpartition("/")[2][:MAX_COMMAND_BYTES], time.monotonic()
        text = message.payload.decode(errors="replace") if len(message.payload) <= MAX_COMMAND_BYTES else ""
        self._second, self._count = int(now), self._count + 1 if int(now) == self._second else 1
        flooded = self._count > MAX_COMMANDS_PER_S
        if flooded:
            self._flooded_until = now + PROBLEM_SHOWN_S
            if name != "mute":  # a flood must not keep anyone from muting
                return
        response = {"command": name, "status": "ok"}
        try:
            self._controls.command(name, text, retained=message.retain)
        except DuomicError as error:
            response |= {"status": "error", "error": str(error)}
        if not flooded:
            self._connection.publish(self._connection.prefix + "response", json.dumps(response))
