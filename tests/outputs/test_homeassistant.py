"""Discovery and the blueprints, in a real Home Assistant."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE, DuomicError
from duomic.outputs.base import ButtonPressed, Recognised
from duomic.recognition.commands import Intent, load_commands
from duomic.tools import exposed_entities
from rigs import clients, live, moonshine, scenes
from rigs.alsa import Card
from rigs.broker import Broker, until
from rigs.daemon import Daemon, Device, settings
from rigs.roots import REPO
from rigs.speech import say, sentences, timeline

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

INPUTS = {
    "tv_hint": {"tv": "media_player.tv", "hint": "switch.duomic_kitchen_tv"},
    "duck_tv": {"tv": "media_player.tv", "listening": "switch.duomic_kitchen_listening"},
    "commands": {
        "intents": ["event.duomic_kitchen_intent", "event.duomic_lounge_intent"],
        "own_intents": ["Move"],
    },
    "clean_up": {},
}
URL = "http://127.0.0.1:8123/lovelace/0"
ENTITIES = {
    "light.desk": "Sam\u2019s lamp (left)",
    "switch.kettle": "Kettle \u2013 {2}",
    "cover.blind": "Blind",
    "lock.front": "Front door",
    "climate.hall": "Hall thermostat",
    "media_player.radio": "Radio",
    "scene.film": "Film night",
    "script.bed": "Bedtime",
}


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
    shutil.copytree(REPO / "blueprints", folder / "blueprints/automation/duomic")
    assert {path.stem for path in REPO.glob("blueprints/*")} == set(INPUTS)
    automations = [
        {"use_blueprint": {"path": f"duomic/{name}.yaml", "input": INPUTS[name]}} for name in INPUTS
    ]
    configuration = {"http": {"server_host": "127.0.0.1"}, "automation": automations}
    (folder / "configuration.yaml").write_text(json.dumps(configuration))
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
            card = Card(tmp_path, scenes.scene(None).mix, board="respeaker-v2")
            panel = {"leds": False, "button": False}
            text = settings(broker.port, device={"id": "kitchen"}, capture={"device": "auto"}, panel=panel)
            with Daemon(tmp_path, text, env=card.env) as daemon:
                check_entities(hass, daemon, card)
                check_hints(hass, daemon)
                check_room(hass, card)
            check_events(hass, tmp_path, broker.port)
            check_deletion(hass, tmp_path, broker)


def test_assist_understands_every_phrase_written_for_it(tmp_path, isolated, model_directory, duomic):
    clients.home_assistant()
    moonshine.install(model_directory)
    if not isolated():
        return
    with Broker(tmp_path) as broker, home_assistant(tmp_path, broker.port) as hass:
        for entity, name in ENTITIES.items():
            hass("add", entity, name)
        hass("add", "fan.attic", "Attic fan", True, ["Big blower"])
        hass("add", "switch.boiler", "Boiler", False)
        hass("add", "switch.tea", "\u0427\u0430\u0439")
        for token, complaint in (("wrong", "refused the token"), (hass("token", "system-users"), "admin")):
            with pytest.raises(DuomicError, match=complaint):
                exposed_entities.fetch(URL, token)
        Path("token").write_text(hass("token", "system-admin") + "\r\n")
        assert "\u0427\u0430\u0439" in duomic("commands", URL, "commands.toml", "--token-file", "token").err
        said = sentences(load_commands(Path("commands.toml")).grammar).values()
        said = [
            each for each in said if each.slots.get("brightness", each.slots.get("temperature", "40")) == "40"
        ]
        names = {each.slots.get("name") for each in said}
        assert names == {*ENTITIES.values(), "Ceiling", "Attic fan", "Big blower", None}
        assert not [each.request for each in said if not hass("understood", each.request)]
        assert not hass("understood", "turn on the greenhouse")


def test_a_request_spoken_over_a_tv_sets_the_light(tmp_path, isolated, model_directory, duomic):
    clients.home_assistant()
    moonshine.install(model_directory)
    if not isolated():
        return

    def play(text):
        """Over a TV that is 6 dB lower."""
        spoken = timeline(say("okay naboo", "en-gb", 160), 0.3, say(text, "en-gb+m3", 145))
        tv, request = live.stage(16, (np.resize(scenes.clip("tv"), 16 * RATE), 0), (spoken, 8))[1]
        card.play(tv / 2 + request)

    card = Card(tmp_path, np.zeros((RATE, 2)), loop=False)
    with Broker(tmp_path) as broker, home_assistant(tmp_path, broker.port) as hass:
        text = settings(
            broker.port, device={"id": "kitchen"}, commands={"file": "commands.toml", "sounds": "off"}
        )
        hass("add", "light.porch", "Porch light")
        Path("token").write_text(hass("token", "system-admin"))
        duomic("commands", URL, "commands.toml", "--token-file", "token")
        Path("duomic.toml").write_text(text)
        duomic("run", "--config", "duomic.toml", "--check")
        hass("remove", "light.porch")
        subscriber = broker.subscribe("duomic/kitchen/set/answer")
        with Daemon(tmp_path, text, env=card.env):
            hass.wait("event.duomic_kitchen_intent", "unknown")
            play("set the kitchen lights to forty percent")
            assert hass.wait("light.ceiling", "on")["brightness"] == round(0.4 * 255)
            assert hass("state", "event.duomic_kitchen_wake")["word"] == "okay_nabu"
            assert not subscriber.messages
            play("set the porch light to forty percent")  # which is gone
            assert subscriber.wait("answer").payload == b"decline"
            assert hass("state", "light.ceiling")["brightness"] == round(0.4 * 255)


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
    hass("call", "number.set_value", {"entity_id": "number.duomic_kitchen_gain", "value": 20})
    hass.wait("number.duomic_kitchen_gain", lambda found: float(found["state"]) == 20)
    until(lambda: card.control("PGA Capture Volume") == [40, 40])
    for state in ("on", "off"):
        hass("call", f"switch.turn_{state}", {"entity_id": "switch.duomic_kitchen_mute"})
        hass.wait("switch.duomic_kitchen_mute", state)
        hass.wait("sensor.duomic_kitchen_sounding", "unknown" if state == "on" else "nothing")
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


def check_room(hass, card):
    def press(button):
        hass("call", "button.press", {"entity_id": f"button.duomic_kitchen_{button}"})
        return hass("state", "sensor.duomic_kitchen_places")["state"]

    card.play(scenes.images([scenes.clip("tv")])[0])
    until(lambda: press("this_is_the_tv") == "tv", pause=3)
    hass.wait("sensor.duomic_kitchen_sounding", "tv")
    press("forget_the_room")
    hass.wait("sensor.duomic_kitchen_places", "nothing")


def check_deletion(hass, folder, broker):
    def retained():
        (subscriber := broker.subscribe()).publish("end", "of the retained messages")
        subscriber.wait("end")
        return {message.topic for message in subscriber.messages if message.retain}

    assert {"duomic/kitchen/status", "duomic/lounge/availability"} < retained()
    hass("delete_device", "switch.duomic_lounge_mute")  # it is stopped
    until(lambda: not any("lounge" in topic for topic in retained()), pause=0.5)
    assert "duomic/kitchen/status" in retained()
    with Device(folder, broker.port, device={"id": "kitchen"}).connect() as running:
        hass.wait("switch.duomic_kitchen_mute", lambda found: found["state"] != "unavailable")
        hass("delete_device", "switch.duomic_kitchen_mute")
        running.until(lambda: running.connection.connections == 2)
    assert not any("duomic" in topic for topic in retained())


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
