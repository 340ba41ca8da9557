"""Home Assistant's MQTT device discovery."""

import json
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import MQTTMessage

from duomic import __version__
from duomic.outputs.base import Controller, Output
from duomic.outputs.mqtt.broker import check_topic
from duomic.outputs.mqtt.connection import Connection

BIRTH_SPREAD_S = 2.0  # a fleet must not answer Home Assistant's birth message all at once


@dataclass(frozen=True)
class HomeAssistantSettings:
    """The `[homeassistant]` table."""

    prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        check_topic("homeassistant.prefix", self.prefix)


class Discovery(Output):
    """Announces the device on each connection, when its entities change, and when Home Assistant starts.

    Home Assistant clears the discovery topic when the user deletes the device, which then withdraws.
    """

    def __init__(
        self,
        connection: Connection,
        prefix: str,
        name: str,
        intents: Callable[[], Sequence[str]],
        controls: Controller,
    ) -> None:
        self._connection, self._name = connection, name
        self._variable = lambda: (intents(), controls.gain_range_db())
        self._announced: object = None
        self._topic = f"{prefix}/device/duomic-{connection.device}/config"
        self._announce_at = math.inf
        connection.subscribe(f"{prefix}/status", self._on_birth)
        connection.subscribe(self._topic, self._on_config)
        connection.announcers.append(self._announce)

    def status(self) -> dict[str, Any]:
        return {"name": self._name, "discovery_topic": self._topic}

    def poll(self) -> None:
        if time.monotonic() >= self._announce_at:
            self._connection.announce()

    def upkeep(self) -> None:
        if self._announced and self._announced != self._variable():
            self._announce_at = 0

    def _announce(self) -> None:
        self._announce_at = math.inf
        connection, variable = self._connection, self._variable()
        self._announced = variable
        if connection.retains:
            name = self._name or f"duomic {connection.device}"
            config = describe(connection.device, name, connection.prefix, *variable)
            connection.publish(self._topic, json.dumps(config), retain=True)

    def _on_config(self, message: MQTTMessage) -> None:
        if not message.payload:
            self._connection.withdraw()

    def _on_birth(self, message: MQTTMessage) -> None:
        if message.payload == b"online" and self._announce_at == math.inf:
            self._announce_at = time.monotonic() + random.uniform(0, BIRTH_SPREAD_S)


def describe(
    device: str, name: str, topic: str, intents: Sequence[str], gain_range_db: tuple[float, float] | None
) -> dict[str, Any]:
    """The discovery message of the device whose topics start with `topic`."""

    def entity(
        platform: str, label: str, value: str | None, source: str = "status", **more: Any
    ) -> dict[str, Any]:
        template = {"value_template": f"{{{{ value_json.{value} }}}}"} if value else {}
        return {"platform": platform, "name": label, "state_topic": topic + source, **template, **more}

    def switch(label: str, value: str, command: str, icon: str) -> dict[str, Any]:
        state = f"{value} | iif('ON', 'OFF')"
        return entity("switch", label, state, command_topic=f"{topic}set/{command}", icon=icon)

    def room_button(label: str, payload: str, icon: str) -> dict[str, Any]:
        command = {"command_topic": topic + "set/room", "payload_press": payload}
        return {"platform": "button", "name": label, "icon": icon, **command}

    def room_sensor(label: str, value: str, icon: str) -> dict[str, Any]:
        """Its state is unknown while muted."""
        template = f"{{{{ none if value_json.places is none else {value} }}}}"
        return entity("sensor", label, None, value_template=template, icon=icon)

    def gauge(label: str, value: str, unit: str, source: str = "status") -> dict[str, Any]:
        more = {"unit_of_measurement": unit, "state_class": "measurement", **diagnostic, **disabled}
        return entity("sensor", label, value, source, **more)

    disabled = {"enabled_by_default": False}  # these would fill the recorder's database
    diagnostic = {"entity_category": "diagnostic"}
    components = {
        "mute": switch("Mute", "muted", "mute", "mdi:microphone-off") | {"qos": 1},  # so it is queued
        "tv": switch("TV is playing", "tv", "tv", "mdi:television"),
        "listening": switch("Listening", "listening", "listening", "mdi:ear-hearing"),
        "strength": entity(
            "number",
            "Strength",
            "strength",
            command_topic=topic + "set/strength",
            min=0,
            max=1,
            step=0.05,
            entity_category="config",
        ),
        "health": entity(
            "sensor",
            "Health",
            "health",
            device_class="enum",
            options=["ok", "degraded", "failed"],
            json_attributes_topic=topic + "status",
            json_attributes_template="{{ {'problems': value_json.problems} | tojson }}",
            **diagnostic,
        ),
        "background": entity("sensor", "Background", "background", icon="mdi:waveform"),
        "places": room_sensor(
            "Known places", "(value_json.places | join(', '))[:255] or 'nothing'", "mdi:map-marker-multiple"
        ),
        "sounding": room_sensor("Sounding", "value_json.sounding or 'nothing'", "mdi:map-marker-radius"),
        "this_is_the_tv": room_button("This is the TV", "tv", "mdi:television-speaker"),
        "forget_the_room": room_button("Forget the room", "forget", "mdi:map-marker-off")
        | {"entity_category": "config"},
        "button": entity(
            "event", "Button", None, "button", device_class="button", event_types=["press", "long_press"]
        ),
        "wake": entity("event", "Wake word", None, "wake", event_types=["wake"], icon="mdi:account-voice"),
        "voice": entity("binary_sensor", "Voice", None, "presence", device_class="sound", **disabled),
        "direction": gauge("Direction", "direction", "°", "event"),
        "left_level": gauge("Left level", "levels_db[0]", "dB"),
        "right_level": gauge("Right level", "levels_db[1]", "dB"),
        "reduction": gauge("Background reduction", "reduction_db", "dB"),
        "cpu": gauge("CPU load", "cpu | multiply(100) | round(1)", "%"),
    }
    if gain_range_db:
        components["gain"] = entity(
            "number",
            "Microphone gain",
            "gain_db | round(0, 'floor', none)",
            command_topic=topic + "set/gain",
            unit_of_measurement="dB",
            entity_category="config",
            icon="mdi:microphone-settings",
            min=math.ceil(gain_range_db[0]),
            max=math.floor(gain_range_db[1]),
        )
    if intents:
        components["intent"] = entity("event", "Intent", None, "intent", event_types=list(intents))
    for key, component in components.items():
        component["unique_id"] = f"duomic-{device}-{key}"
        component["default_entity_id"] = f"{component['platform']}.duomic_{device}_{key}".lower().replace(
            "-", "_"
        )
    components.setdefault("intent", {"platform": "event"})  # a bare platform removes the entity
    return {
        "device": {
            "identifiers": [f"duomic-{device}"],
            "name": name,
            "model": "duomic",
            "sw_version": __version__,
        },
        "origin": {"name": "duomic", "sw_version": __version__},
        "availability_topic": topic + "availability",
        "components": components,
    }
