"""Many devices on one Mosquitto, over loopback: bandwidth, broker load, and recovery after a restart.

Each device is the daemon's own MQTT code, with its own login, given recorded audio in real time.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

from duomic import RATE
from duomic.outputs.base import Chunk, StatusReport
from duomic.outputs.group import OutputGroup
from duomic.outputs.mqtt.broker import AudioMode, BrokerSettings
from duomic.outputs.mqtt.connection import Connection
from duomic.service.controls import Controls
from duomic.service.settings import DeviceSettings, Settings
from duomic.service.store import SavedControls
from duomic.service.wiring import mqtt_outputs
from duomic.storage import audio
from duomic.tools.sandbox import Mosquitto

BLOCK = 1024
UNUSED = np.zeros(BLOCK, np.float32)  # MQTT carries only the PCM
COMMAND_S = 3.0  # how long someone speaks
STATUS_S, STATUS = 30.0, {"stands in for the daemon's readings": "." * 900}
MAX_DEVICES = 500  # this one process plays them all, within the usual limit of open files
DEADLINE_S = 120.0


class Device:
    def __init__(self, name: str, broker: BrokerSettings, pcm: bytes, every_s: float) -> None:
        settings = Settings(device=DeviceSettings(id=name), mqtt=broker)
        controls = Controls(SavedControls(None, 1.0, 1.0))
        controls.listeners.append(self._want_status)
        self.outputs = OutputGroup(lambda: 0.0)
        for output in mqtt_outputs(settings, controls, tuple):
            self.outputs.add(output)
        self.connection = next(output for output in self.outputs if isinstance(output, Connection))
        self._pcm, self._every_s = pcm, every_s
        self._samples = random.Random(name).randrange(round(every_s * RATE) // BLOCK) * BLOCK
        self._status_at = 0.0

    def _want_status(self, _control: str) -> None:
        self._status_at = 0.0

    def step(self, now: float) -> None:
        self.outputs.poll()
        start = 2 * (self._samples % (len(self._pcm) // 2 // BLOCK * BLOCK))
        self._samples += BLOCK
        speaking = self._samples / RATE % self._every_s < COMMAND_S
        pcm = self._pcm[start : start + 2 * BLOCK]
        self.outputs.write(Chunk(UNUSED, pcm, UNUSED, UNUSED, speaking, False, self._samples, now))
        if now > self._status_at:
            self._status_at = now + STATUS_S
            self.outputs.notify(StatusReport(STATUS))


class Fleet:
    def __init__(self, folder: Path, count: int, mode: AudioMode, every_s: float) -> None:
        names = [f"device{number}" for number in range(count)]
        (folder / "passwords").write_text("".join(f"{name}:{name}\n" for name in [*names, "reader"]))
        subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True, capture_output=True)
        rules = "user {0}\ntopic write duomic/{0}/+\ntopic read duomic/{0}/set/+\n"
        rules += "topic write homeassistant/device/duomic-{0}/config\ntopic read homeassistant/status\n"
        (folder / "acl").write_text("user reader\ntopic read #\n" + "".join(map(rules.format, names)))
        self.broker = Mosquitto(
            folder, f"allow_anonymous false\npassword_file {folder}/passwords\nacl_file {folder}/acl"
        )
        self.received = folder / "received"
        pcm = soundfile.read(audio.DEMO, dtype="int16")[0][:, 0].tobytes()
        self.devices = [
            Device(name, BrokerSettings("127.0.0.1", self.broker.port, name, name, audio=mode), pcm, every_s)
            for name in names
        ]

    def run(self, done: Callable[[float], bool]) -> float:
        """Play until `done(seconds so far)`, and return those seconds."""
        started = due = time.monotonic()
        while not done(seconds := time.monotonic() - started):
            if seconds > DEADLINE_S:
                raise SystemExit("the fleet did not settle: is this machine too busy?")
            due += BLOCK / RATE
            time.sleep(max(due - time.monotonic(), 0))
            for device in self.devices:
                device.step(due)
        return seconds

    def all_online(self, _: float) -> bool:
        return all(device.connection.connected for device in self.devices)

    def usage(self) -> tuple[float, float, float]:
        """The broker's CPU seconds, the bytes that it has read, and its peak memory in MB."""
        assert self.broker.process
        process = Path(f"/proc/{self.broker.process.pid}")
        read = re.findall(r"rchar: (\d+)", (process / "io").read_text())[0]
        peak = re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())[0]
        return int((process / "schedstat").read_text().split()[0]) / 1e9, int(read), int(peak) / 1024

    def reader(self) -> "subprocess.Popen[bytes]":
        """Takes everything, as a recogniser would, and notes each message's topic and size."""
        login = ["-h", "127.0.0.1", "-p", str(self.broker.port), "-u", "reader", "-P", "reader"]
        with self.received.open("wb") as output:
            return subprocess.Popen(
                ["mosquitto_sub", *login, "-t", "duomic/#", "-R", "-F", "%t %l"], stdout=output
            )


def measure(
    count: int, mode: AudioMode, every_s: float, seconds: float, outage_s: float
) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder), count, mode, every_s)
        with fleet.broker:
            fleet.run(fleet.all_online)
            reader = fleet.reader()
            try:
                before, lost = fleet.usage(), sum(d.connection.dropped_seconds for d in fleet.devices)
                elapsed = fleet.run(lambda so_far: so_far > seconds)
                after, lost = fleet.usage(), sum(d.connection.dropped_seconds for d in fleet.devices) - lost
            finally:
                reader.terminate()
                reader.wait()
            topics = [row.split()[0] for row in fleet.received.read_text().splitlines()]
            fleet.broker.stop()
            fleet.run(lambda so_far: so_far > outage_s)
            fleet.broker.start()
            recovery = fleet.run(fleet.all_online)
            fleet.run(lambda so_far: so_far > 0.5)  # for the last one's greeting
            recovery_cpu, recovery_bytes, _ = fleet.usage()
    return {
        "devices": count,
        "audio": mode,
        "devices_heard": len({topic for topic in topics if topic.endswith("/voice")}),
        "messages_per_s": round(len(topics) / elapsed),
        "kbit_per_s_per_device": round((after[1] - before[1]) * 8e-3 / elapsed / count, 2),
        "broker_cpu_percent": round(100 * (after[0] - before[0]) / elapsed, 2),
        "broker_mb": round(after[2], 1),
        "audio_dropped_s": round(lost, 2),
        "recovery_s": round(recovery, 1),
        "recovery_cpu_s": round(recovery_cpu, 2),
        "recovery_mb": round(recovery_bytes / 1e6, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--devices", type=int, default=200)
    add("--audio", choices=["off", "voice", "continuous"], default="voice")
    add(
        "--every", type=float, default=30, metavar="SECONDS", help="how often each device hears a 3 s command"
    )
    add("--seconds", type=float, default=30, help="how long to measure")
    add("--outage", type=float, default=20, metavar="SECONDS", help="how long the broker stays away")
    args = parser.parse_args()
    if (
        not 0 < args.devices <= MAX_DEVICES
        or not 0 < max(args.seconds, args.outage) < DEADLINE_S
        or args.every < 1
    ):
        parser.error(
            f"use 1 to {MAX_DEVICES} devices, times under {DEADLINE_S:g} s, and --every of 1 or more"
        )
    print(json.dumps(measure(args.devices, args.audio, args.every, args.seconds, args.outage)))


if __name__ == "__main__":
    main()
