"""The server's connection to the broker, for asyncio. It reconnects for as long as it runs."""

import asyncio
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from duomic.errors import DuomicError
from duomic.outputs.mqtt import broker
from duomic.tools.fleet import denied

RETRY_S = 1.0


class Link:
    """`on_message` runs in the event loop. So does `on_change`, after each change of `problem`."""

    def __init__(
        self,
        settings: broker.BrokerSettings,
        topics: list[str],
        on_message: Callable[[MQTTMessage], None],
        on_change: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.problem: str | None = f"connecting to {settings}"
        self._topics, self._on_message, self._on_change = topics, on_message, on_change
        self._client: Client | None = None
        self._unacknowledged: dict[int, asyncio.Future[ReasonCode]] = {}

    async def run(self) -> None:
        while True:
            try:
                await self._serve(await asyncio.to_thread(broker.connect, self.settings))
                self._report(f"lost {self.settings}: check that it runs")
            except DuomicError as error:
                self._report(str(error))
            await asyncio.sleep(RETRY_S)

    async def publish(self, topic: str, payload: str | bytes) -> None:
        """Returns once the broker has taken the message."""
        if not self._client:
            raise DuomicError(self.problem)
        packet = self._client.publish(topic, payload, qos=1).mid
        self._unacknowledged[packet] = acknowledged = asyncio.get_running_loop().create_future()
        try:
            reason = await asyncio.wait_for(acknowledged, broker.ANSWER_S)
        except TimeoutError:
            raise DuomicError(f"{self.settings} did not answer: check it and the network") from None
        finally:
            self._unacknowledged.pop(packet, None)
        if reason.is_failure:
            raise denied(topic)

    async def _serve(self, client: Client) -> None:
        """paho's thread passes each callback to the event loop."""
        soon: Callable[..., Any] = asyncio.get_running_loop().call_soon_threadsafe
        lost = asyncio.Event()
        client.on_message = lambda _client, _data, message: soon(self._on_message, message)
        client.on_publish = lambda _client, _data, *answer: soon(self._on_acknowledged, *answer)
        client.on_disconnect = lambda *_: soon(lost.set)
        client.subscribe([(topic, 0) for topic in self._topics])
        self._client = client
        self._report(None)
        client.loop_start()
        try:
            await lost.wait()
        finally:
            self._client = client.on_message = client.on_publish = client.on_disconnect = None
            client.disconnect()  # which ends the thread

    def _on_acknowledged(self, packet: int, reason: ReasonCode, _properties: Any) -> None:
        if (waiting := self._unacknowledged.get(packet)) and not waiting.done():
            waiting.set_result(reason)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._on_change()
