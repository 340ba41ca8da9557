"""`Fleet` and `Listener` against a real broker."""

from itertools import islice
from pathlib import Path

from duomic.outputs.mqtt.clips import Clip
from duomic.tools import listening
from duomic.tools.fleet import Fleet
from duomic.tools.subscription import broker as client


def settings(broker):
    return client.BrokerSettings(host="127.0.0.1", port=broker.port)


def test_the_fleet_puts_trouble_first_and_forgets_a_retired_device(broker):
    device = broker.subscribe("unused")
    for name, online, health in (("a", "online", "ok"), ("b", "online", "degraded"), ("c", "offline", "ok")):
        device.publish(f"duomic/{name}/status", f'{{"health": "{health}"}}', retain=True)
        device.publish(f"duomic/{name}/availability", online, retain=True)
    fleet = Fleet(settings(broker), [], print)
    watching = fleet.watch(30, 0)
    assert any(
        "online" in fleet.states.get("c", {}) and fleet.by_urgency() == ["b", "c", "a"] for _ in watching
    )
    device.publish("duomic/b/availability", "", retain=True)
    assert any(fleet.by_urgency() == ["c", "a"] for _ in watching)


def test_a_listener_counts_lost_messages_but_not_a_restart(broker):
    listener = listening.Listener(settings(broker), "hall", "voice", print)
    for sequence in (5, 6, 9, 0):
        listener.subscription.client.publish(listener.topic, Clip(bytes(8000), sequence, 0, 0).to_wav())
    assert [clip.sequence for clip in islice(listener.clips(30), 4)] == [5, 6, 9, 0]
    assert (listener.seconds, listener.lost) == (1, 2)


def test_utterances_with_one_name_are_all_kept(monkeypatch):
    monkeypatch.setattr(listening.time, "strftime", lambda _: "noon")
    clips, saved = [Clip(bytes([value, 0]), 7, 0, 0) for value in range(3)], []
    with listening.to_folder(Path("heard"), saved.append) as save:
        for clip in clips:
            save(clip)
    assert [Clip.from_wav(path.read_bytes()) for path in saved] == clips
