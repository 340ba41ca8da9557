"""The state of each device, as its MQTT messages tell it."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from duomic.errors import DuomicError
from duomic.outputs.mqtt import broker
from duomic.service.settings import DeviceSettings
from duomic.tools.subscription import Subscription

LIVE_REQUEST_S = 5.0  # between requests for live readings, each of which holds for twice as long
MAX_LIVE_DEVICES = 50
_SETTLE_S = 0.2  # for retained messages to arrive


def denied(topic: str) -> DuomicError:
    return DuomicError(
        f"the broker does not let this account write {topic}: give it the ACL lines of docs/mqtt.md"
    )


def retire(settings: broker.BrokerSettings, device: str, discovery_topic: str | None) -> None:
    """Clear every retained message of a device. Without its discovery message, Home Assistant deletes it."""
    prefix, client = f"{settings.base_topic}/{device}/", broker.connect(settings)
    arrived: list[MQTTMessage] = []
    answers: dict[int, ReasonCode] = {}

    def clear(topic: str) -> None:
        packet = client.publish(topic, b"", qos=1, retain=True).mid
        deadline = time.monotonic() + broker.ANSWER_S
        while packet not in answers:
            if client.loop(0.1) or time.monotonic() > deadline:
                raise DuomicError(f"{settings} did not answer: try again")
        if answers[packet].is_failure:
            raise denied(topic)

    client.on_message = lambda _client, _data, message: arrived.append(message)
    client.on_publish = lambda _client, _data, packet, reason, _: answers.update({packet: reason})
    own = f"/device/duomic-{device}/config"  # a status must not be able to name just any topic
    try:
        client.subscribe(prefix + "#")  # the retained messages arrive before the next answer
        clear(discovery_topic if discovery_topic and discovery_topic.endswith(own) else "homeassistant" + own)
        retained = {message.topic for message in arrived if message.retain}
        for topic in sorted(retained, key=lambda topic: topic.endswith(("/status", "/availability"))):
            clear(topic)
    finally:
        client.disconnect()


class Fleet:
    """Follows the devices with these ids, or all if there are none."""

    def __init__(
        self, settings: broker.BrokerSettings, devices: Iterable[str], warn: Callable[[str], None]
    ) -> None:
        self.states: dict[str, dict[str, Any]] = {}  # status and live fields, "online" and "voice"
        self._base = settings.base_topic
        self._requested: dict[str, float] = {}
        ids = [DeviceSettings(id=device).id for device in devices] or ["+"]
        kinds = ("availability", "status", "presence", "live")
        topics = [f"{self._base}/{device}/{kind}" for device in ids for kind in kinds]
        self.subscription = Subscription(settings, topics, warn)

    def watch(self, seconds: float, period_s: float) -> Iterator[None]:
        """Keep `states` up to date for this long, and yield once in each period."""
        due = time.monotonic() + _SETTLE_S
        for arrived in self.subscription.batches(seconds):
            for message in arrived:
                self._merge(message)
            if (now := time.monotonic()) >= due:
                due = now + period_s
                self._request_live(now)
                yield

    def by_urgency(self) -> list[str]:
        """The ids, with devices that are offline or unhealthy first."""
        healthy = {
            name for name, state in self.states.items() if state.get("online") and state.get("health") == "ok"
        }
        return sorted(self.states, key=lambda name: (name in healthy, name))

    def _request_live(self, now: float) -> None:
        for device in self.by_urgency()[:MAX_LIVE_DEVICES]:
            if (
                self.states[device].get("online")
                and now >= self._requested.get(device, -LIVE_REQUEST_S) + LIVE_REQUEST_S
            ):
                self._requested[device] = now
                self.subscription.client.publish(f"{self._base}/{device}/set/live", str(2 * LIVE_REQUEST_S))

    def _merge(self, message: MQTTMessage) -> None:
        device, kind = message.topic.split("/")[-2:]
        if not message.payload:  # a retired device's retained messages are being cleared
            self.states.pop(device, None)
        elif kind == "availability":
            self.states.setdefault(device, {})["online"] = message.payload == b"online"
        elif kind == "presence":
            self.states.setdefault(device, {})["voice"] = message.payload == b"ON"
        else:
            with suppress(RecursionError, TypeError, ValueError):
                self.states[device] = self.states.get(device, {}) | json.loads(message.payload)
