"""Waking an assistant once, and keeping the words said during its chime."""

import json
import select
import socket
import threading
from contextlib import closing, contextmanager
from queue import SimpleQueue

import numpy as np
import pytest
from websockets.sync.server import serve
from wyoming.audio import AudioChunk
from wyoming.event import read_event, write_event
from wyoming.info import Describe, Info
from wyoming.wake import Detect

from duomic import RATE
from duomic.outputs.base import ButtonPressed, Interrupted, Woke
from duomic.outputs.handover import Handover
from duomic.outputs.lva import LvaOutput
from duomic.outputs.wyoming import WyomingOutput
from duomic.service.controls import Controls
from duomic.service.store import SavedControls
from rigs.broker import free_port, until
from rigs.daemon import Device, chunk

BLOCK = 1024
WOKE = Woke("okay_nabu", 0.99, 30.0)
WORD, REQUEST = 0.25, 0.5  # their sample values
WAKE_BLOCKS = 18  # the detector fires 0.15 s after the word's end


def spoken(pause_s):
    """Chunks of a 1 s wake word, a pause, a 2 s request and silence."""
    lengths = RATE, int(pause_s * RATE), 2 * RATE, 6 * RATE
    voice = np.repeat(np.float32([WORD, 0, REQUEST, 0]), lengths)
    return iter([chunk(voice[end - BLOCK : end], end_sample=end) for end in range(BLOCK, len(voice), BLOCK)])


def feed(write, chunks, count):
    return [write(next(chunks)) for _ in range(count)]


def assert_whole_request(voice):
    """Once, in one piece, and with none of the wake word."""
    where = np.flatnonzero(voice)
    assert (voice[where] == REQUEST).all() and len(where) == 2 * RATE == where[-1] - where[0] + 1


@pytest.mark.parametrize("pause_s", [0.04, 0.3, 1.0, 2.0])
def test_the_replay_starts_just_before_the_request(pause_s):
    chunks, woken = spoken(pause_s), []
    handover = Handover(lambda: woken.append(True))
    feed(handover.write, chunks, WAKE_BLOCKS)
    handover.woke(assistant=False)
    feed(handover.write, chunks, 25)
    assert handover.holding and woken == [True]
    held = handover.release()
    assert b"".join(each.pcm for each in held) == chunk(np.concatenate([each.voice for each in held])).pcm
    assert_whole_request(np.concatenate([each.voice for each in [*held, *chunks]]))
    assert sum((each.voice == 0).sum() for each in held) <= 0.15 * RATE and not handover.holding


def test_a_hold_ends_if_the_assistant_never_listens():
    chunks, handover = spoken(0.1), Handover(lambda: None)
    feed(handover.write, chunks, WAKE_BLOCKS)
    handover.woke(assistant=False)
    feed(handover.write, chunks, 70)
    assert not handover.holding and not handover.release()


@contextmanager
def linux_voice_assistant():
    """Yields the output, a function that makes the assistant emit events, and the commands that it got."""
    connections, commands, changes = SimpleQueue(), [], []
    (controls := Controls(SavedControls(None, 1.0, 1.0))).listeners.append(changes.append)

    def handle(connection):
        connections.put(connection)
        commands.extend(json.loads(message)["command"] for message in connection)

    def emit(*events, **data):
        for event in events:
            count = len(changes)
            connection.send(json.dumps({"event": event, "data": data}))
            until(lambda: data or output.poll() or len(changes) > count)  # noqa: B023

    with serve(handle, "127.0.0.1", port := free_port()) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with closing(output := LvaOutput(f"ws://127.0.0.1:{port}", controls, wakes=True)):
            connection = connections.get(timeout=60)
            emit("idle")
            yield output, emit, commands
            count = len(commands)
            output.notify(ButtonPressed("long_press"))  # push-to-talk, which also shows that all has arrived
            until(lambda: len(commands) > count)
            assert commands.pop() == "start_listening"


@pytest.mark.parametrize("heard_by", ["duomic", "both", "assistant"])
def test_linux_voice_assistant_gets_the_words_said_during_its_chime(heard_by):
    chunks = spoken(0.1)
    with linux_voice_assistant() as (output, emit, commands):
        feed(output.relay, chunks, WAKE_BLOCKS)
        if heard_by != "assistant":
            output.notify(WOKE)
        feed(output.relay, chunks, 3)
        if heard_by != "duomic":
            emit("wake_word_detected")
        assert not feed(output.relay, chunks, 16)[-1].any()
        until(lambda: commands or heard_by != "duomic")
        emit("listening")
        assert_whole_request(np.concatenate(feed(output.relay, chunks, 40)))
        emit("thinking")
        assert output.relay(live := next(chunks)) is live.voice
    assert commands == ["start_listening"] * (heard_by == "duomic")


@pytest.mark.parametrize("why", ["replying", "muted", "listening through its chime"])
def test_nothing_is_held_from_an_assistant_that_is(why):
    chunks = spoken(0.1)
    with linux_voice_assistant() as (output, emit, commands):
        if why == "muted":
            emit("snapshot", muted=True)
        emit("tts_speaking" if why == "replying" else "idle")
        feed(output.relay, chunks, WAKE_BLOCKS)
        output.notify(WOKE)
        if why.startswith("listening"):
            emit("wake_word_detected", "listening")
        assert all(output.relay(each) is each.voice for each in chunks)
        until(lambda: commands or why != "replying")
    assert len(commands) == (why == "replying")


def test_push_to_talk_does_nothing_while_muted():
    with linux_voice_assistant() as (output, _, commands):
        output._controls.toggle_mute()
        output.notify(ButtonPressed("long_press"))
        output._commands.put("mute_mic")  # arrives after anything that the press sent
        assert until(lambda: commands[:]) == ["mute_mic"]
        output._controls.toggle_mute()


@pytest.mark.parametrize("when", ["held", "replayed"])
def test_a_mute_discards_the_words_that_are(when):
    chunks = spoken(0.1)
    with linux_voice_assistant() as (output, emit, commands):
        feed(output.relay, chunks, WAKE_BLOCKS)
        output.notify(WOKE)
        feed(output.relay, chunks, 20)
        until(lambda: commands)
        if when == "replayed":
            emit("listening")
        output.notify(Interrupted(muted=True))
        if when == "held":
            emit("listening")
        assert not output.relay(chunk(np.zeros(BLOCK, np.float32))._replace(muted=True)).any()


@pytest.mark.parametrize("rhasspy", ["is deaf", "hears it too", "is in a session", "has ended a session"])
def test_hermes_gets_one_detection_and_the_words_said_during_its_chime(tmp_path, broker, rhasspy):
    subscriber, chunks = broker.subscribe("hermes/#", "duomic/test/button"), spoken(0.1)
    with Device(tmp_path, broker.port, hermes={}, wake={}).connect() as device:

        def send(topic, site="test", **fields):
            """Returns once the device has read it, and all that it sent before has arrived."""
            subscriber.publish(f"hermes/{topic}", json.dumps({"siteId": site, **fields}))
            settle()

        def settle():
            since = subscriber.publish("duomic/test/set/live", "ON")
            device.until(lambda: device.controls.remaining_s("live"))
            device.controls.set_timer("live", False)
            device.notify(ButtonPressed("press"))
            device.until(lambda: subscriber.on("button", since))

        if "session" in rhasspy:
            send("hotword/toggleOff", reason="dialogueSession")
            send("hotword/toggleOn", reason="dialogueSession" if "ended" in rhasspy else "playAudio")
        feed(device.outputs.write, chunks, WAKE_BLOCKS)
        device.notify(WOKE)
        send("hotword/own/detected", site="test" if rhasspy == "hears it too" else "hall")
        feed(device.outputs.write, chunks, 20)
        settle()
        ours = subscriber.on("hermes/hotword/okay_nabu/detected")
        assert [message.json["siteId"] for message in ours] == ["test"] * (
            "deaf" in rhasspy or "ended" in rhasspy
        )
        if rhasspy != "is in a session":
            before = len(subscriber.on("audioFrame"))
            send("asr/startListening")
            feed(device.outputs.write, chunks, 20)
            settle()
            pcm = b"".join(message.payload[44:] for message in subscriber.on("audioFrame")[before:])
            assert_whole_request(np.frombuffer(pcm, "<i2") / 32768)


def test_a_wyoming_wake_client_gets_the_detection_and_a_microphone_client_the_whole_request():
    words, chunks = [None], spoken(0.04)
    with (
        closing(output := WyomingOutput("127.0.0.1", port := free_port(), "kitchen", lambda: words[0])),
        socket.create_connection(("127.0.0.1", port), 60) as microphone,
        socket.create_connection(("127.0.0.1", port), 60) as wake,
        microphone.makefile("rb") as audio,
        wake.makefile("rwb") as stream,
    ):
        write_event(Detect(["ok_nabu"]).event(), stream)
        until(lambda: output.poll() or output.upkeep() or "[wake]" in output.problems.get("wyoming", ""))
        words[0] = "okay_nabu"
        for _ in range(20):  # audio that looks like a request is not one
            write_event(AudioChunk(RATE, 2, 1, b'\n{"type": "describe"}\n' * 99 + b"..").event(), stream)
        write_event(Describe().event(), stream)
        until(lambda: output.poll() or select.select([wake], [], [], 0)[0])
        assert Info.from_event(read_event(stream)).wake[0].models[0].name == "okay_nabu"

        feed(lambda each: output.write(each) or read_event(audio), chunks, WAKE_BLOCKS)
        output.notify(WOKE)
        assert ((detection := read_event(stream)).type, detection.data["name"]) == ("detection", "okay_nabu")
        pcm = b"".join(feed(lambda each: output.write(each) or read_event(audio).payload, chunks, 50))
        assert_whole_request(np.frombuffer(pcm, "<i2") / 32768)
