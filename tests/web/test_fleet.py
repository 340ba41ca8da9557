"""The list of devices, as retained messages tell it, and the page's recovery."""

import json
import re

import pytest
from playwright.sync_api import expect

from duomic.web import history
from rigs.broker import until
from rigs.web import Server

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def server(tmp_path, broker):
    with Server(tmp_path, "web", "--host", "127.0.0.1", "--port", broker.port) as running:
        yield running


def announce(sender, device, availability="online", **status):
    for topic, payload in ("availability", availability), ("status", json.dumps({"health": "ok"} | status)):
        sender.client.publish(f"duomic/{device}/{topic}", payload, retain=True)


def test_200_devices_are_listed_by_urgency_as_text_and_only_those_in_view_are_polled(broker, server, visit):
    page, sender = visit(server), broker.subscribe("duomic/+/set/live")
    expect(page.get_by_text("No devices yet")).to_be_visible()
    announce(sender, "z-odd", name=MARKUP, health="degraded", problems={"dead": f"{MARKUP}: replace it"})
    announce(sender, "z-wrong", problems=[1], levels_db="loud")
    for number in range(198):
        announce(sender, f"room-{number}")
    cards = page.get_by_role("listitem")
    expect(cards).to_have_count(200)
    expect(cards.first).to_contain_text(f"{MARKUP}. Replace it.")
    expect(cards.nth(1)).to_contain_text("status cannot be read")
    assert not page.locator("main img").count()
    sender.wait("room-0/set/live")
    assert not sender.on("room-100/set/live")

    announce(sender, "room-150", "offline")
    expect(cards.first).to_contain_text("room-150")
    page.get_by_role("searchbox").fill("ROOM-19")
    expect(cards).to_have_count(9)


def test_a_deleted_device_leaves_no_retained_topics(broker, server, visit):
    sender = broker.subscribe("nothing")
    announce(sender, "old", "offline", discovery_topic="ha/device/duomic-old/config")
    announce(sender, "older", discovery_topic="ha/other")
    for topic in ("duomic/old/presence", "duomic/old/set/mute", "ha/device/duomic-old/config", "ha/other"):
        sender.publish(topic, "OFF", retain=True)
    page = visit(server)
    page.get_by_role("button", name="Delete this device").click()
    expect(page.get_by_role("listitem")).to_have_count(1)
    late = broker.subscribe("#")
    late.publish("end", "")
    late.wait("end")
    kept = {message.topic for message in late.messages if message.retain}
    assert kept == {"duomic/older/availability", "duomic/older/status", "ha/other"}


def test_the_page_recovers_when_the_broker_or_the_server_returns(broker, server, visit):
    announce(sender := broker.subscribe("nothing"), "hall")
    page = visit(server)
    expect(page.get_by_text("1 of 1 healthy")).to_be_visible()
    broker.stop()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the broker")
    expect(page.get_by_text("Unknown")).to_be_visible()
    sender.subscribed.clear()
    broker.start()
    until(sender.subscribed.is_set)
    announce(sender, "porch")
    expect(page.get_by_role("heading", level=2)).to_have_text(["porch"])

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("Start it again")
    announce(sender, "shed")
    server.start()
    expect(page.get_by_text("2 of 2 healthy")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_empty()


def test_history_lists_wakes_intents_and_misses_as_text(broker, server, visit):
    announce(sender := broker.subscribe("nothing"), "hall")
    page = visit(server, "devices/hall/history")
    expect(page.get_by_text("Nothing yet")).to_be_visible()
    sender.publish("duomic/hall/wake", json.dumps({"word": "okay_nabu", "probability": 0.99}))
    sender.publish(
        "duomic/hall/intent", json.dumps({"event_type": "Say", "text": MARKUP, "slots": {"a": "b"}})
    )
    sender.publish("duomic/hall/web/sound", b"")
    sender.publish("duomic/hall/utterance", b"RIFF")
    sender.publish("duomic/hall/web/miss", json.dumps({"reason": "too quiet"}))
    expect(page.get_by_role("listitem")).to_contain_text(["Speak up", MARKUP, "“okay nabu” · 99% sure"])
    page.get_by_text("Misses", exact=True).click()
    expect(page.get_by_role("listitem")).to_have_count(1)


def test_history_lists_each_entry_once_when_the_stored_ones_come_late(broker, server, visit):
    announce(sender := broker.subscribe("nothing"), "hall")
    page, held = visit(server), []
    expect(page.get_by_text("1 of 1 healthy")).to_be_visible()
    page.route("**/api/history?*", lambda route: held.append(route))
    page.get_by_role("link", name="History").click()
    expect(page.get_by_text("Loading")).to_be_visible()
    sender.publish("duomic/hall/wake", json.dumps({"word": "first"}))
    expect(page.get_by_role("listitem")).to_have_count(1)
    until(lambda: page.evaluate("0") or held)  # Playwright runs the handler only inside its own calls
    stored = held[0].fetch()
    sender.publish("duomic/hall/wake", json.dumps({"word": "second"}))
    expect(page.get_by_role("listitem")).to_have_count(2)
    held[0].fulfill(response=stored)
    expect(page.get_by_text("Loading")).to_be_hidden()
    expect(page.get_by_role("listitem")).to_have_text([re.compile("second"), re.compile("first")])


def test_history_is_bounded_and_speech_never_displaces_an_intent(monkeypatch):
    monkeypatch.setattr(history, "MAX_AUDIO_BYTES", 1000)
    kept = history.History()
    intent = kept.add("a", "intent", {"text": "on", "device": "b"})
    spoken = [kept.add("a", "utterance", {}, bytes(100))["id"] for _ in range(500)]
    assert len(kept.newest("a")) == history.MAX_ENTRIES + 1 and kept.newest(None)[-1] == intent
    assert [entry for entry in spoken if kept.audio(entry)] == spoken[-10:]
    kept.clear("a")
    assert not kept.newest(None) and not kept.audio(spoken[-1])


@pytest.mark.slow
def test_the_demo_has_two_devices_that_hear_commands_and_pass_the_set_up_check(tmp_path, visit):
    with Server(tmp_path, "demo", "--web") as demo:
        expect(visit(demo).get_by_text("The TV, as background")).to_be_visible()
        expect(visit(demo, "devices/living-room/history").locator(".intent").first).to_be_visible()
        page = visit(demo, "devices/living-room/setup")
        for step in range(3):
            page.locator(".steps li").nth(step).get_by_role("button", name="Listen").click()
        expect(page.get_by_text("Nothing to change")).to_be_visible()
