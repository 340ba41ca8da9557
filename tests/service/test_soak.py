"""A day of audio through the daemon with everything on, as fast as it goes, with a fault every hour."""

import os
import re
import socket
import subprocess
import time
from itertools import cycle

import numpy as np
import pytest

from duomic import RATE
from duomic.outputs.mqtt.clips import Clip
from duomic.separation.live.room import Room
from rigs import evening, moonshine, scenes
from rigs.alsa import Card
from rigs.broker import Broker, free_port, until
from rigs.daemon import DUOMIC, Daemon, settings

HOURS = 24
HOUR = int(os.environ.get("DUOMIC_SOAK_HOUR_S", "3600")) * RATE  # shorten it to try out this test


class Ledger:
    """Follows `voice`: where samples are missing, and the newest round of the scene."""

    def __init__(self, length):
        self.gaps, self.end, self.received = [], None, 0
        self.newest = np.zeros(length, np.int16)

    def __call__(self, message):
        if message.topic.endswith("/voice"):
            clip = Clip.from_wav(message.payload)
            samples = np.frombuffer(clip.pcm, "<i2")
            if self.end not in (None, clip.sample):
                self.gaps.append((self.end, clip.sample))
            self.end, self.received = clip.sample + len(samples), self.received + len(samples)
            start = clip.sample % len(self.newest)
            head = samples[: len(self.newest) - start]
            self.newest[start : start + len(head)] = head
            self.newest[: len(samples) - len(head)] = samples[len(head) :]


@pytest.mark.slow
@pytest.mark.timeout(4 * 3600)
def test_a_day_with_faults(tmp_path):
    scene, wyoming = evening.scene(), free_port()
    card, ledger = Card(tmp_path, scene.mix + scene.echo, paced=False), Ledger(len(scene.mix))
    (tmp_path / "commands.toml").write_text(evening.COMMANDS)
    (tmp_path / "models").mkdir(exist_ok=True)
    moonshine.install(tmp_path / "models")
    tables = {
        "capture": {"reference": card.add_playback(scene.playback)},
        "mqtt": {"audio": "continuous"},
        "wyoming": {"port": wyoming},
        "wake": {"word": "alexa"},
        "commands": {"file": "commands.toml", "sounds": "null"},
    }
    card.config.write_text(card.config.read_text() + "pcm.null.type null\n")
    warm = [*DUOMIC, "run", "--warm"]  # or the compiler's freed memory would hide a leak
    subprocess.run(warm, env=os.environ | {"DUOMIC_MODELS": str(tmp_path / "models")}, check=True)
    with Broker(tmp_path, extra="max_queued_messages 100000") as broker:
        subscriber = broker.subscribe("duomic/test/+", on_audio=ledger)
        text = settings(broker.port, **tables)
        # Niced, as it runs flat out, and the broker and subscriber must keep up with it.
        with Daemon(tmp_path, text, env=card.env, command=["nice", "-n", "10", *DUOMIC]) as daemon:

            def shown(code):
                daemon.status(lambda status: code in status["problems"])

            def device(fault, code):
                card.fault(fault)
                shown(code)
                card.fault(None)

            def outage(begin, end):
                begin()
                shown("broker")
                end()

            def slow_client():
                with socket.create_connection(("127.0.0.1", wyoming)):
                    shown("wyoming")

            def flood():
                command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-l", "-t"]
                subprocess.run([*command, "duomic/test/set/tv"], input=b"OFF\nnonsense\n" * 2000, check=True)
                shown("flood")

            def mute():
                for state in ("ON", "OFF"):
                    subscriber.publish("duomic/test/set/mute", state)
                    daemon.status(lambda status: status["muted"] == (state == "ON"))  # noqa: B023

            def serves_a_request():
                """In real time, as the recogniser skips audio that comes faster than it can work."""
                card.pace(True)
                subscriber.wait("intent", since=time.time(), seconds=5 * evening.SECONDS)
                card.pace(False)

            faults = [  # and whether MQTT may lose audio by it
                (lambda: outage(broker.pause, broker.resume), True),
                (slow_client, False),
                (lambda: device("overrun", "overrun"), False),
                (lambda: outage(broker.stop, broker.start), True),
                (lambda: device("unplugged", "unplugged"), False),
                (flood, False),
                (lambda: device("hang", "hung"), False),
                (mute, True),
                (lambda: device("busy", "busy"), False),
                (lambda: device("errors", "errors"), False),
                (lambda: device("overruns", "errors"), False),
            ]
            excused, memory, scores = [], [], []
            for hour, (inject, lossy) in zip(range(1, HOURS + 1), cycle(faults), strict=False):
                target = max(hour * HOUR, card.position + 3 * len(scene.mix))
                until(lambda: (ledger.end or 0) > target, 3600, pause=0.5)  # noqa: B023
                memory.append(daemon.resident_mb("RssAnon"))  # the kernel may drop pages of files
                scores.append(scenes.si_sdr(ledger.newest[scene.request], scene.voice[scene.request]))
                print(
                    f"hour {hour}: {memory[-1]:.1f} of {daemon.resident_mb():.1f} MB, {scores[-1]:.1f} dB",
                    flush=True,
                )
                serves_a_request()
                if hour < HOURS:
                    start = ledger.end
                    inject()
                    injected = card.position
                    until(lambda: ledger.end > injected)  # noqa: B023
                    excused += [(start, ledger.end)] * lossy
            card.fault("unplugged")
            status = daemon.status(lambda status: status["health"] == "failed")
            until(lambda: ledger.end > card.position - RATE // 4)
            cpu = time.clock_gettime(~daemon.process.pid << 3 | 2)
            assert daemon.stop() == 0
    print(
        f"captured {status['audio_seconds']:.0f} s, received {ledger.received / RATE:.0f} s, CPU {cpu:.0f} s"
    )
    wakes, intents = subscriber.on("wake"), [message.json for message in subscriber.on("intent")]
    print(f"{card.position // len(scene.mix)} requests, {len(wakes)} wakes, {len(intents)} intents")
    print("gaps:", ledger.gaps)
    assert {intent["text"] for intent in intents} == {evening.SENTENCE}
    assert len(wakes) == pytest.approx(card.position / len(scene.mix), rel=0.1)
    assert Room.load(daemon.state / "room.npz").echo_path
    assert round(status["audio_seconds"] * RATE) == card.position >= HOURS * HOUR
    assert not [gap for gap in ledger.gaps if not any(a <= gap[0] < gap[1] <= b for a, b in excused)]
    assert max(memory) - min(memory) < 5
    assert min(scores) > scenes.si_sdr(scene.mix[scene.request, 0], scene.voice[scene.request]) + 3
    of_the_pace = re.compile("recognition: (recognition fell behind|recovered)|overrun: ")
    assert sum(not of_the_pace.search(line) for line in daemon.log.read_text().splitlines()) < 100
