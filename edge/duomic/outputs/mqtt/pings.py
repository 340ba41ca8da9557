"""The only use of paho's private methods: it has no public way to send a PINGREQ or to see the answer.

The public substitute, an UNSUBSCRIBE, raised the whole daemon's CPU time by 11 to 22% with continuous audio
(benchmarks/daemon.py, x86-64). So paho is pinned, and tests/outputs/test_pings.py checks what this relies on.
"""

from collections.abc import Callable
from typing import Any

from paho.mqtt.client import PINGREQ, PUBLISH, Client, MQTTv5
from paho.mqtt.enums import MQTTErrorCode


class PingingClient(Client):
    """Numbers its PINGREQs from 1, paho's keep-alives included, and gives `on_pong` each answer's number."""

    on_pong: Callable[[int], None]
    _pings = _pongs = 0

    def ping(self) -> int:
        self._send_pingreq()
        return self._pings

    def ping_and_publish(self, topic: str, payload: bytes) -> int:
        """At QoS 0, and in one write: a second would double the work of the kernel and the radio."""
        name, properties = topic.encode(), b"\0" * (self.protocol == MQTTv5)
        header = len(name).to_bytes(2) + name + properties
        start = self._pack_remaining_length(bytearray([PINGREQ, 0, PUBLISH]), len(header) + len(payload))
        self._packet_queue(PINGREQ, start + header + payload, 0, 0)
        return self._pings

    def _packet_queue(self, command: int, *rest: Any, **more: Any) -> MQTTErrorCode:
        self._pings += command == PINGREQ
        return super()._packet_queue(command, *rest, **more)

    def _handle_pingresp(self) -> MQTTErrorCode:
        self._pongs += 1
        self.on_pong(self._pongs)
        return super()._handle_pingresp()
