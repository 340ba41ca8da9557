"""The network outputs, read by the real programs that they are for."""

import json
import socket
import subprocess
import threading
from contextlib import ExitStack, closing
from queue import SimpleQueue

import pytest
from websockets.sync.server import serve
from wyoming.event import Event, read_event, write_event
from wyoming.info import Describe, Info

from duomic.outputs.base import Recognised
from duomic.outputs.wyoming import WyomingOutput
from duomic.recognition.commands import Intent
from rigs import clients
from rigs.alsa import Card, encode
from rigs.broker import free_port, until
from rigs.daemon import Daemon, Device, settings

HERMES = """
import json, sys
from rhasspyhermes.asr import AsrStartListening
from rhasspyhermes.audioserver import AudioFrame
from rhasspyhermes.client import HermesClient
from rhasspyhermes.nlu import NluIntent

if sys.argv[1] == "listen":
    print(json.dumps([AsrStartListening.topic(), AsrStartListening(site_id="hall").payload()]))
for topic, payload in json.load(sys.stdin):
    payload = bytes.fromhex(payload)
    for message, site, _ in HermesClient.parse_mqtt_message(topic, payload, [AudioFrame, NluIntent]):
        if isinstance(message, AudioFrame):
            print(json.dumps([site, AudioFrame.get_wav_duration(message.wav_bytes)]))
        else:
            print(json.dumps(message.to_rhasspy_dict()))
"""


def test_wyoming_describes_itself_and_waits_for_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        output = WyomingOutput(*(address := taken.getsockname()), "kitchen", lambda: None)
        assert "wyoming.port" in output.problems["wyoming"]
    until(lambda: output.upkeep() or not output.problems)
    with socket.create_connection(address, 60) as client, client.makefile("rwb") as stream:
        stream.write(b'junk\n[1]\n{"type": "x", "payload_length": 99999999999999999999}\n')
        write_event(Describe().event(), stream)
        client.setblocking(False)
        until(lambda: output.poll() or stream.peek())
        assert Info.from_event(read_event(stream)).mic[0].mic_format.rate == 16000
    output.close()


def test_wyoming_turns_away_a_ninth_client():
    with ExitStack() as stack:
        output = stack.enter_context(
            closing(WyomingOutput("127.0.0.1", port := free_port(), "", lambda: None))
        )
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(9)]
        assert "turned away" in until(lambda: output.poll() or output.problems, 10)["wyoming"]
        assert sockets[8].recv(1) == b""


def test_the_listening_hint_follows_linux_voice_assistant(tmp_path, room):
    port, events = free_port(), SimpleQueue()

    def assistant(connection):
        for event in iter(events.get, None):
            connection.send(json.dumps({"event": event}))

    text = settings(lva={"url": f"ws://127.0.0.1:{port}"})
    with Daemon(tmp_path, text, env=Card(tmp_path, room).env) as daemon:
        daemon.status(lambda status: "lva" in status["problems"])
        with serve(assistant, "127.0.0.1", port) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            events.put("snapshot")
            for event, listening in [
                ("wake_word_detected", True),
                ("thinking", False),
                ("listening", True),
                (None, False),
            ]:
                events.put(event)
                daemon.status(lambda status: status["listening"] == listening, seconds=20)  # noqa: B023


@pytest.mark.slow
def test_wyoming_satellite_forwards_our_audio(tmp_path, room):
    python, microphone, port = clients.package("wyoming-satellite==1.0.0"), free_port(), free_port()
    command = [
        python,
        "-m",
        "wyoming_satellite",
        "--name",
        "test",
        "--no-zeroconf",
        "--uri",
        f"tcp://127.0.0.1:{port}",
    ]
    text = settings(wyoming={"port": microphone}, cleaner={"strength": 0})
    with (
        Daemon(tmp_path, text, env=Card(tmp_path, room).env) as daemon,
        subprocess.Popen([*command, "--mic-uri", f"tcp://127.0.0.1:{microphone}"]) as satellite,
        socket.socket() as home,
    ):
        try:
            until(lambda: home.connect_ex(("127.0.0.1", port)) == 0)
            home.settimeout(60)
            stream = home.makefile("rwb")
            write_event(Event("run-satellite"), stream)
            chunks = (
                event.payload
                for event in iter(lambda: read_event(stream), None)
                if event.type == "audio-chunk"
            )
            assert b"".join(next(chunks) for _ in range(40))[8192:] in encode(room[:, 0]) * 2
            daemon.kill()
            daemon.start()
            assert b"".join(next(chunks) for _ in range(60))[-32000:] in encode(room[:, 0]) * 2
        finally:
            satellite.kill()


@pytest.mark.slow
def test_rhasspy_hermes_reads_our_messages(tmp_path, broker):
    def rhasspy(task, messages=()):
        given = json.dumps([(message.topic, message.payload.hex()) for message in messages])
        command = [clients.package("rhasspy-hermes==0.6.2"), "-c", HERMES, task]
        return list(map(json.loads, subprocess.check_output(command, input=given, text=True).splitlines()))

    (start,) = rhasspy("listen")
    subscriber = broker.subscribe()
    with Device(tmp_path, broker.port, hermes={"site_id": "hall"}).connect() as device:
        subscriber.wait("availability")
        subscriber.publish(*start)
        device.until(lambda: device.controls.remaining_s("listening"))
        device.hear(1.024, False)
        device.notify(
            Recognised(Intent("Move", {"direction": "-1"}, {"direction": "left"}, "go left", 0.9, 0, 1))
        )
        device.until(lambda: subscriber.on("hermes/intent/Move"))
    *frames, intent = rhasspy("parse", subscriber.messages)
    assert frames == [["hall", 0.128]] * 8
    assert (intent["intent"], intent["slots"]) == ({"name": "Move", "confidence": 0.9}, {"direction": "-1"})
