"""Staying subscribed to a broker."""

import time
from collections.abc import Callable, Iterator

from paho.mqtt.client import Client, MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.mqtt import broker

POLL_S = 0.1
RETRY_S = 1.0


class Subscription:
    """Fails at once if the broker cannot be reached, but outlasts its later restarts, and tells `warn`."""

    def __init__(
        self, settings: broker.BrokerSettings, topics: list[str], warn: Callable[[str], None]
    ) -> None:
        self.topics, self._settings, self._warn = topics, settings, warn
        self._arrived: list[MQTTMessage] = []
        self._stopped = False
        self.client = self._connect()

    def batches(self, seconds: float) -> Iterator[list[MQTTMessage]]:
        """What has arrived, at least every `POLL_S`, until the time is up or `stop` is called."""
        deadline = time.monotonic() + seconds
        try:
            while not self._stopped and time.monotonic() < deadline:
                if self.client.loop(POLL_S):
                    self._reconnect()
                arrived, self._arrived = self._arrived, []
                yield arrived
        finally:
            self.client.disconnect()

    def stop(self) -> None:
        self._stopped = True

    def _connect(self) -> Client:
        client = broker.connect(self._settings)
        client.on_message = lambda _client, _data, message: self._arrived.append(message)
        client.subscribe([(topic, 0) for topic in self.topics])
        self._lost = False
        return client

    def _reconnect(self) -> None:
        if not self._lost:
            self._warn(f"lost {self._settings}; trying again")
        self._lost = True
        try:
            self.client = self._connect()
        except DuomicError:
            time.sleep(RETRY_S)
