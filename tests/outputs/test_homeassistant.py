"""Discovery and the manual's automations, in a real Home Assistant."""

import json
import subprocess
import textwrap
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from duomic.outputs.base import ButtonPressed, Recognised
from duomic.recognition.commands import Intent
from rigs import clients, scenes
from rigs.alsa import Card
from rigs.broker import Broker, until
from rigs.daemon import Daemon, Device, examples, settings

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


class Hass:
    def __init__(self, process):
        self._process = process

    def __call__(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def wait(self, entity, predicate):
        """`predicate` is a state, or a function of the state and attributes."""
        holds = predicate if callable(predicate) else lambda found: found["state"] == predicate
        return until(lambda: (found := self("state", entity)) and holds(found) and found)


@contextmanager
def home_assistant(folder, port):
    (folder := folder / "hass").mkdir()
    automations = "".join("-\n" + textwrap.indent(text, "  ") for text in examples("assistants.md", "yaml"))
    (folder / "configuration.yaml").write_text(f"http:\n  server_host: 127.0.0.1\nautomation:\n{automations}")
    command = [clients.home_assistant(), "-P", Path(clients.__file__).with_name("hass.py"), folder, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield (hass := Hass(process))
            assert not hass("noted", "complaints")
        finally:
            process.kill()


def test_entities_and_automations(tmp_path, isolated):
    clients.home_assistant()
    if isolated():
        with Broker(tmp_path) as broker, home_assistant(tmp_path, broker.port) as hass:
            card = Card(tmp_path, scenes.scene(None).mix)
            text = settings(broker.port, device={"id": "kitchen"})
            with Daemon(tmp_path, text, env=card.env) as daemon:
                check_entities(hass, daemon, card)
                check_hints(hass, daemon)
            check_events(hass, tmp_path, broker.port)


def check_entities(hass, daemon, card):
    hass.wait("sensor.duomic_kitchen_health", "ok")
    hass.wait(
        "sensor.duomic_kitchen_background", lambda found: found["state"] in ("quiet", "speech", "noise")
    )
    gauges = [
        f"sensor.duomic_kitchen_{name}"
        for name in ("direction", "left_level", "right_level", "reduction", "cpu")
    ]
    assert set(hass("enable_all")) == {"binary_sensor.duomic_kitchen_voice", *gauges}
    for state in ("on", "off"):
        hass.wait("binary_sensor.duomic_kitchen_voice", state)
    for gauge in gauges:
        assert abs(float(hass.wait(gauge, lambda found: found["state"][-1].isdigit())["state"])) < 130

    hass("call", "number.set_value", {"entity_id": "number.duomic_kitchen_strength", "value": 0.5})
    hass.wait("number.duomic_kitchen_strength", "0.5")
    for state in ("on", "off"):
        hass("call", f"switch.turn_{state}", {"entity_id": "switch.duomic_kitchen_mute"})
        hass.wait("switch.duomic_kitchen_mute", state)
        daemon.status(lambda status: status["muted"] == (state == "on"))  # noqa: B023
    card.fault("unplugged")
    assert "unplugged" in hass.wait("sensor.duomic_kitchen_health", "failed")["problems"]
    card.fault(None)
    hass.wait("sensor.duomic_kitchen_health", "ok")


def check_hints(hass, daemon):
    hass("pretend", "media_player.tv", "playing", {"volume_level": 0.6})
    daemon.status(lambda status: status["tv"])
    daemon.kill()
    hass.wait("switch.duomic_kitchen_tv", "unavailable")
    daemon.start()
    daemon.status(lambda status: status["tv"])
    for state, volumes in (("on", [0.15]), ("off", [0.15, 0.6])):
        hass("call", f"switch.turn_{state}", {"entity_id": "switch.duomic_kitchen_listening"})
        until(lambda: [call["volume_level"] for call in hass("noted", "volumes")] == volumes)  # noqa: B023
    hass("pretend", "media_player.tv", "off", {})
    daemon.status(lambda status: not status["tv"])


def check_events(hass, folder, port):
    left = Intent("Move", {"direction": "left"}, {"direction": "left"}, "go left", 0.9, 0, 1)
    right = replace(left, slots={"direction": "{{ right }}"})
    with (
        Device(folder, port, ["Move"], device={"id": "kitchen"}).connect() as kitchen,
        Device(folder, port, ["Move"], device={"id": "lounge"}).connect() as lounge,
    ):
        for name in ("kitchen", "lounge"):
            hass.wait(f"event.duomic_{name}_intent", "unknown")
        kitchen.notify(ButtonPressed("long_press"))
        hass.wait("event.duomic_kitchen_button", lambda found: found["event_type"] == "long_press")

        def merged(count):
            kitchen.until(lambda: lounge.until(lambda: True) and len(hass("noted", "intents")) >= count)
            return hass("noted", "intents")

        kitchen.notify(Recognised(left))
        lounge.notify(Recognised(left))
        merged(1)
        lounge.notify(Recognised(right))
        merged(2)
        time.sleep(2)
        lounge.notify(Recognised(left))
        assert [event["slots"] for event in merged(3)] == [left.slots, right.slots, left.slots]
        assert merged(3)[2] == {"intent": "Move", "slots": left.slots, "device": "lounge"}
