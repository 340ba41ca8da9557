"""Topics, commands and security, against a real Mosquitto."""

import json
import socket
import ssl
import subprocess
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import RATE, DuomicError
from duomic.outputs.base import ButtonPressed, Interrupted, Recognised, StatusReport
from duomic.outputs.mqtt import connection
from duomic.outputs.mqtt.broker import BrokerSettings, check
from duomic.outputs.mqtt.clips import Clip, Cutter
from duomic.recognition.commands import Intent
from rigs.broker import Broker, certificates, free_port
from rigs.daemon import Device, chunk, examples

LEFT = Intent("Move", {"direction": "-1"}, {"direction": "left"}, "computer go left", 0.9, 0.0, 1.0)


def samples(message):
    """Checks that they are the ones that the stamp names. Returns the first and the end."""
    unpack = {}
    exec(examples("mqtt.md", "python")[0], unpack)
    sound, stamp = unpack["unpack"](message.payload)
    assert np.array_equal(sound * 2**15, (stamp["sample"] + np.arange(len(sound))) % 2**15)
    return stamp["sample"], stamp["sample"] + len(sound)


def settled(device, subscriber):
    """Wait until everything that the device has sent has arrived."""
    since = time.time()
    device.notify(ButtonPressed("press"))
    device.until(lambda: subscriber.on("button", since))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 9000), st.booleans()), max_size=25))
def test_clips_hold_every_wanted_sample_once_and_nothing_but_pre_roll_besides(blocks):
    clips, wanted, allowed, end = [], set(), set(), 0
    began_s, began = time.monotonic(), time.time()
    cutter = Cutter(0.256, lambda clip, age_s: clips.append((clip, age_s)))
    for length, present in blocks:
        start, end = end, end + length
        pcm = np.arange(start, end).astype("<u2").tobytes()
        cutter.write(
            chunk(np.zeros(0), end_sample=end)._replace(pcm=pcm, end_s=began_s + end / RATE), present
        )
        if present:
            wanted |= set(range(max(start - int(0.3 * RATE), 0), end))
            allowed |= set(range(start - int(0.512 * RATE), end))
    cutter.notify(Interrupted(muted=False))
    sent = []
    for number, clip in enumerate(Clip.from_wav(clip.to_wav()) for clip, _ in clips):
        sent += (numbers := range(clip.sample, clip.sample + len(clip.pcm) // 2))
        assert clip.pcm == np.array(numbers).astype("<u2").tobytes() and 0 < len(numbers) <= 4096
        assert clip.sequence == number and clip.time == pytest.approx(began + clip.sample / RATE, abs=0.05)
    assert sent == sorted(set(sent)) and wanted <= set(sent) <= allowed


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_audio_is_sent_only_around_a_voice(tmp_path, broker, protocol):
    subscriber = broker.subscribe("duomic/#")
    with Device(tmp_path, broker.port, mqtt={"protocol": protocol}).connect() as device:
        device.hear(2.048, False)
        device.hear(32, True)
        device.hear(2, False)
        settled(device, subscriber)
    first, last = 32768 - 8192, 32768 + 32 * RATE
    assert list(map(samples, subscriber.on("utterance"))) == [
        (first, first + 30 * RATE),
        (first + 30 * RATE, last),
    ]
    assert list(map(samples, subscriber.on("voice"))) == [(at, at + 4096) for at in range(first, last, 4096)]
    start, end = (message.json for message in subscriber.on("event"))
    assert (start["event_type"], end["event_type"], end["direction"]) == ("voice_start", "voice_end", 30)
    assert [message.payload for message in subscriber.on("presence")] == [b"OFF", b"ON", b"OFF"]


@pytest.mark.parametrize("tv_s", [4.096, 30.08])
def test_a_new_talker_starts_an_utterance_and_no_sound_is_lost(tmp_path, broker, tv_s):
    subscriber = broker.subscribe("duomic/#")
    with Device(tmp_path, broker.port).connect() as device:
        device.hear(tv_s, True)
        device.hear(0.064, True, new_talker_samples=24000)
        start = device.samples - 24000
        device.hear(2.048, True)
        end = device.samples
        device.hear(1, False)
        settled(device, subscriber)
    assert list(map(samples, subscriber.on("utterance"))) == [(0, start), (start, end)]
    assert sum(len(Clip.from_wav(m.payload).pcm) for m in subscriber.on("voice")) == 2 * end
    lengths = [message.json.get("seconds") for message in subscriber.on("event")]
    assert lengths == [None, round(start / RATE, 2), None, round((end - start) / RATE, 2)]


@pytest.mark.parametrize(
    ("mqtt", "topics"),
    [({"audio": "off"}, set()), ({"audio": "off", "utterances": True}, {"duomic/test/utterance"})],
)
def test_audio_off_covers_hermes_and_utterances(tmp_path, broker, mqtt, topics):
    subscriber = broker.subscribe()
    with Device(tmp_path, broker.port, mqtt=mqtt, hermes={}).connect() as device:
        device.hear(1, True)
        device.hear(1, False)
        settled(device, subscriber)
    assert {message.topic for message in subscriber.messages if message.payload[:4] == b"RIFF"} == topics


def test_a_mute_discards_the_pre_roll_and_the_unfinished_utterance(tmp_path, broker):
    subscriber = broker.subscribe()
    with Device(tmp_path, broker.port).connect() as device:
        device.hear(0.128, True)
        device.outputs.interrupt(muted=True)
        device.hear(1, False)
        device.outputs.interrupt(muted=True)
        unmuted = device.samples
        device.hear(0.256, True)
        device.hear(1, False)
        settled(device, subscriber)
    assert [samples(m) for m in subscriber.on("voice") + subscriber.on("utterance")] == [
        (unmuted, unmuted + 4096)
    ] * 2


def test_commands_are_checked(tmp_path, broker):
    subscriber = broker.subscribe("duomic/test/response", "duomic/test/availability")
    subscriber.publish("duomic/test/set/strength", "0", retain=True)
    subscriber.publish("duomic/test/set/mute", "ON", retain=True)
    with Device(tmp_path, broker.port).connect() as device:
        device.until(lambda: len(subscriber.on("response")) == 2)
        subscriber.publish("duomic/test/set/mute", bytes(3 << 20))  # too large to be passed on
        bad = [("strength", text) for text in ("2", "-1", "nan", "loud", b"\xff", "0" * 100)]
        for name, text in [*bad, ("mute", "maybe"), ("tv", "inf"), ("reboot", "now")]:
            since = subscriber.publish(f"duomic/test/set/{name}", text)
            assert device.until(lambda: subscriber.on("response", since))[0].json["error"]  # noqa: B023
        assert (device.controls.saved.muted_by, device.controls.saved.strength) == ("mqtt", 1)
        for name, text in [("strength", "0.25"), ("tv", " on\n"), ("listening", "5"), ("mute", "OFF")]:
            subscriber.publish(f"duomic/test/set/{name}", text)
        device.until(lambda: not device.controls.saved.muted_by)
        device.controls.clock_s += 6
        assert device.controls.saved.strength == 0.25
        assert (device.controls.remaining_s("tv"), device.controls.remaining_s("listening")) == (3594, 0)
        assert device.connection.connections == 1


def test_discovery_is_sent_again_on_home_assistants_birth(tmp_path, broker):
    subscriber = broker.subscribe()
    name = 'Küche {{ 1 }} "x"'
    with Device(tmp_path, broker.port, ["Move"], device={"name": name}).connect() as device:
        settled(device, subscriber)
        since = subscriber.publish("homeassistant/status", "online")
        (again,) = device.until(lambda: subscriber.on("homeassistant/device/duomic-test/config", since))
    assert again.json["components"]["mute"]["qos"] == 1  # or the broker would not queue it
    assert again.json["device"]["name"] == name and again.json["components"]["intent"]["event_types"] == [
        "Move"
    ]


def test_discovery_follows_the_commands(tmp_path, broker):
    subscriber, intents = broker.subscribe(), ["Move"]
    with Device(tmp_path, broker.port, intents).connect() as device:
        device.outputs.poll()
        intents[:] = ["Heat"]
        for output in device.outputs:
            output.upkeep()
        device.until(lambda: len(subscriber.on("config")) == 2)
    assert subscriber.on("config")[1].json["components"]["intent"]["event_types"] == ["Heat"]


@pytest.mark.parametrize("end", ["stop", "power cut"])
def test_a_device_that_is_deleted_while_it_runs_retains_nothing(tmp_path, broker, end):
    subscriber = broker.subscribe()
    with Device(tmp_path, broker.port).connect() as device:
        device.notify(StatusReport({}))
        settled(device, subscriber)
        since = subscriber.publish("homeassistant/device/duomic-test/config", "", retain=True)
        device.until(lambda: device.connection.connections == 2)
        device.notify(StatusReport({}))
        settled(device, subscriber)
        assert not device.problems
        if end == "power cut":
            device.connection._drop(None)
    subscriber.wait("availability", lambda message: message.payload == b"offline", since)
    (later := broker.subscribe()).publish("end", "of the retained messages")
    assert later.wait("end") and len(later.messages) == 1


def test_hermes_audio_follows_its_listening_state_and_intents_go_to_both(tmp_path, broker):
    subscriber = broker.subscribe()
    with Device(tmp_path, broker.port, hermes={"site_id": "hall"}).connect() as device:
        settled(device, subscriber)
        for payload in ("[]", "junk", '{"siteId": "attic"}'):
            subscriber.publish("hermes/asr/startListening", payload)
        settled(device, subscriber)
        device.hear(1, False)
        subscriber.publish("hermes/asr/startListening", json.dumps({"siteId": "hall"}))
        device.until(lambda: device.controls.remaining_s("listening"))
        device.hear(1.024, False)
        subscriber.publish("hermes/asr/stopListening", json.dumps({"siteId": "hall"}))
        device.until(lambda: not device.controls.remaining_s("listening"))
        device.hear(1, False)
        device.notify(Recognised(LEFT))
        settled(device, subscriber)
    assert len(subscriber.on("hermes/audioServer/hall/audioFrame")) == 12 and not subscriber.on("voice")
    assert subscriber.wait("hermes/intent/Move").json["slots"][0]["rawValue"] == "left"
    event = subscriber.wait("duomic/test/intent").json
    assert set(event) == set(json.loads(examples("mqtt.md", "json")[0])) and event["slots"] == LEFT.slots


def test_a_retained_hermes_message_is_stale(tmp_path, broker):
    broker.subscribe().publish("hermes/asr/startListening", '{"siteId": "test"}', retain=True)
    with Device(tmp_path, broker.port, hermes={}).connect() as device:
        assert not device.controls.remaining_s("listening")


def test_the_broker_is_told_to_keep_no_intent_for_an_absent_subscriber(tmp_path, broker):
    subscriber, expiries_s = broker.subscribe("duomic/test/intent"), []
    subscriber.client.on_message = lambda *given: expiries_s.append(given[2].properties.MessageExpiryInterval)
    with Device(tmp_path, broker.port).connect() as device:
        device.notify(Recognised(LEFT))
        assert device.until(lambda: expiries_s)[0] <= 2


def test_the_documented_acl(tmp_path):
    users = dict.fromkeys(["kitchen", "lounge", "home", "audit"], "pw")
    acl = examples("mqtt.md", "text")[0] + "\nuser audit\ntopic read #\n"
    with Broker(tmp_path, users=users, acl=acl) as broker:
        lounge, home, audit = (broker.subscribe(login=(name, "pw")) for name in ("lounge", "home", "audit"))
        login = {"username": "kitchen", "password": "pw"}
        with Device(tmp_path, broker.port, device={"id": "kitchen"}, mqtt=login).connect() as device:
            device.hear(1, True)
            device.hear(1, False)
            device.notify(StatusReport({}))
            device.notify(Recognised(LEFT))
            lounge.publish("duomic/kitchen/set/strength", "0")
            home.publish("duomic/kitchen/set/mute", "ON")
            device.until(lambda: home.on("response"))
            assert not device.problems and device.controls.saved.strength == 1
        for topic in ("availability", "config", "status", "presence", "event", "intent"):
            assert home.on(topic)
        assert audit.wait("voice") and audit.wait("utterance")
        assert not home.on("voice") + home.on("utterance") + lounge.messages

        with Device(tmp_path, broker.port, device={"id": "lounge"}, mqtt=login).connect() as impostor:
            impostor.hear(1, True)
            impostor.until(lambda: "duomic/lounge/voice (Not authorized)" in impostor.problem("denied"))


def test_tls_verifies_the_broker_and_presents_a_certificate(tmp_path):
    certificates(keys := tmp_path / "keys", "broker", "pi")
    certificates(tmp_path / "other")
    port = free_port()
    listener = f"listener {port} 127.0.0.1\nrequire_certificate true\n"
    listener += f"cafile {keys}/ca.crt\ncertfile {keys}/broker.crt\nkeyfile {keys}/broker.key"
    good = {
        "host": "localhost",
        "ca_file": "keys/ca.crt",
        "cert_file": "keys/pi.crt",
        "key_file": "keys/pi.key",
    }
    with Broker(tmp_path, extra=listener) as broker:
        subscriber = broker.subscribe()
        with Device(tmp_path, port, mqtt=good).connect() as device:
            device.hear(20, True)
            device.hear(1, False)
            assert samples(*device.until(lambda: subscriber.on("utterance"))) == (0, 312 * 1024)
            subscriber.publish("duomic/test/set/mute", "ON")
            device.until(lambda: device.controls.saved.muted_by)
        for change, words in [
            ({"ca_file": "other/ca.crt"}, "not trusted"),
            ({"host": "127.0.0.1"}, "mismatch"),
            ({"cert_file": "", "key_file": ""}, "mqtt.cert_file"),
            ({"key_file": "keys/ca.key"}, "mqtt.key_file"),
            ({"ca_file": "", "cert_file": "", "key_file": ""}, "mqtt.tls"),
        ]:
            with Device(tmp_path, port, mqtt=good | change) as device:
                assert words in device.problem("broker")


def test_a_ca_made_as_mosquittos_manual_says_is_trusted(tmp_path, monkeypatch):
    for command in (
        "req -new -x509 -days 2 -extensions v3_ca -nodes -subj /CN=home -keyout ca.key -out ca.crt",
        "req -new -nodes -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    certificates(tmp_path / "other")

    def as_in_python_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    files = f"cafile {tmp_path}/ca.crt\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    with Broker(tmp_path, extra=f"listener {(port := free_port())} 127.0.0.1\n{files}"):
        check(BrokerSettings("localhost", port, ca_file=tmp_path / "ca.crt"))
        for host, ca in (("127.0.0.1", "ca.crt"), ("localhost", "other/ca.crt")):
            with pytest.raises(DuomicError, match="not trusted"):
                check(BrokerSettings(host, port, ca_file=tmp_path / ca))


def test_dialling_goes_on_after_any_exception(tmp_path, broker, monkeypatch):
    with Device(tmp_path, broker.port) as device:
        with monkeypatch.context() as patch:
            patch.setattr(connection, "dial", lambda *_, **__: 1 / 0)
            assert "ZeroDivisionError" in device.problem("broker")
        assert not device.connect().problems


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_step_of_the_wall_clock_changes_no_length_and_drops_nothing(tmp_path, broker, monkeypatch, step_s):
    subscriber = broker.subscribe("duomic/#")
    with Device(tmp_path, broker.port).connect() as device:
        device.hear(0.64, True)
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + step_s)
        device.outputs.interrupt(muted=False)
        device.until(lambda: len(subscriber.on("event")) == 2)
    assert subscriber.on("event")[1].json["seconds"] == 0.64
    assert samples(subscriber.wait("utterance")) == (0, 10240)


def test_the_password_can_be_a_systemd_credential(tmp_path, monkeypatch):
    with Broker(tmp_path, users={"pi": "hunter2"}) as broker:
        login = BrokerSettings(host="127.0.0.1", port=broker.port, username="pi")
        with pytest.raises(DuomicError, match="refused the login"):
            check(login)
        (tmp_path / "mqtt-password").write_text("hunter2\n")
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
        check(login)


def test_a_broker_that_never_answers_holds_nothing_up(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, Device(tmp_path, mute.getsockname()[1]) as device:
        device.hear(64, True)
        assert device.connection.dropped_seconds == pytest.approx(64 + 60)  # frames, and two utterances


def test_a_link_slower_than_the_audio_does_not_fall_behind(tmp_path, broker):
    subscriber = broker.subscribe("duomic/test/voice")
    with (
        socket.create_server(("127.0.0.1", 0)) as narrow,
        Device(tmp_path, narrow.getsockname()[1], mqtt={"audio": "continuous"}) as device,
        socket.create_connection(("127.0.0.1", broker.port)) as onward,
    ):
        device.outputs.poll()
        with narrow.accept()[0] as inward:

            def relay(size):
                for source, target in ((inward, onward), (onward, inward)):
                    with suppress(BlockingIOError):
                        target.sendall(source.recv(size, socket.MSG_DONTWAIT))

            device.until(lambda: relay(65536) or device.connection.connected)
            for _ in range(200):  # 2048 bytes a block are due, and 1400 pass
                device.hear(0.064, False)
                if not device.connection.connected:
                    break
                relay(1400)
                time.sleep(0.064)
            assert "stalled" in device.problems["broker"] and subscriber.messages


@pytest.mark.parametrize(
    "answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9, b"\x20\x03\0\x7b\0", b"\x30\x01\xff"]
)
def test_a_server_that_is_not_a_broker_is_a_problem_and_no_crash(tmp_path, answer):
    with socket.create_server(("127.0.0.1", 0)) as other, Device(tmp_path, other.getsockname()[1]) as device:
        device.outputs.poll()
        with other.accept()[0] as connection:
            connection.sendall(answer)
            assert "mqtt.port" in device.problem("broker")
