"""The real daemon between a pipe that libasound reads and a private broker, for the demo and benchmarks."""

import fcntl
import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from paho.mqtt.client import Client, MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.mqtt import broker
from duomic.recognition.typed import weights
from duomic.service.settings import load

START_S = 30.0
PIPE_BYTES = 1 << 18  # 4 s at 16 kHz
SILENCE_S = 900.0  # allowed between messages: the first run compiles, which takes minutes on a small board

_ASOUND = 'pcm.pipe { type file; slave.pcm { type null }; file "/dev/null"; infile "pipe"; format raw }'
_SETTINGS = {
    "device.id": "demo",
    "device.state_dir": ".",
    "capture.device": "pipe",
    "capture.board": "generic",
    "capture.reference": "off",
    "panel.leds": False,
    "panel.button": False,
    "outputs.microphone": "off",
    "outputs.tap": "off",
    "mqtt.host": "127.0.0.1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mosquitto:
    """Runs inside a `with` block, with its files in `folder`. `extra` ends its settings file."""

    def __init__(self, folder: Path, extra: str = "") -> None:
        program = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        if not program:
            raise DuomicError("this needs the Mosquitto program: sudo apt install mosquitto")
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self.log = folder / "mosquitto.log"
        settings = folder / "mosquitto.conf"
        user = f"user {getpass.getuser()}\n" if os.geteuid() == 0 else ""  # or it could not read `folder`
        anonymous = "" if "allow_anonymous" in extra else "allow_anonymous true\n"
        settings.write_text(
            f"{user}{anonymous}set_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{extra}\n"
        )
        self._command = [program, "-c", str(settings)]

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + START_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        self.stop()
        raise DuomicError(f"Mosquitto did not start: {_last_line(self.log)}")

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@dataclass
class SandboxedDaemon:
    process: "subprocess.Popen[bytes]"
    block_ms: int
    started: float  # by time.monotonic
    messages: dict[str, list[MQTTMessage]]  # by the topic's last level
    _subscriber: Client
    _pipe: int
    _log: Path

    def feed(self, period: np.ndarray) -> None:
        """Give the microphones one whole period, (n, 2). libasound's file plugin garbles any other length."""
        os.write(self._pipe, np.clip(np.rint(period * 32768), -32768, 32767).astype("<i2").tobytes())

    def publish(self, topic: str, payload: str) -> None:
        self._subscriber.publish(topic, payload)

    def receive(self, seconds: float) -> None:
        """Wait up to `seconds` for a message."""
        newest = max((kept[-1].timestamp for kept in self.messages.values() if kept), default=self.started)
        if self.process.poll() is not None or time.monotonic() > newest + SILENCE_S:
            raise DuomicError(f"the daemon stopped: {_last_line(self._log)}")
        self._subscriber.loop(seconds)


@contextmanager
def sandboxed_daemon(
    settings: dict[str, object],
    mosquitto: Mosquitto | None = None,
    topics: Sequence[str] = ("voice", "utterance"),
) -> Iterator[SandboxedDaemon]:
    """Start the daemon with these dotted `settings`, and hear its `topics`. No installed one is touched."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duomic-")))
        port = (mosquitto or stack.enter_context(Mosquitto(folder))).port
        settings = _SETTINGS | {"mqtt.port": port} | settings
        (folder / "duomic.toml").write_text(
            "".join(f"{key} = {json.dumps(settings[key])}\n" for key in settings)
        )
        (folder / "asound.conf").write_text(_ASOUND)
        os.mkfifo(folder / "pipe")
        pipe = os.open(folder / "pipe", os.O_RDWR)
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        messages: dict[str, list[MQTTMessage]] = {name: [] for name in ("availability", *topics)}
        subscriber = broker.connect(broker.BrokerSettings(host="127.0.0.1", port=port))
        stack.callback(subscriber.disconnect)
        subscriber.on_message = lambda _client, _data, new: messages[new.topic.split("/")[-1]].append(new)
        subscriber.subscribe([(f"duomic/{settings['device.id']}/{name}", 0) for name in messages])
        own = {"ALSA_CONFIG_PATH": str(folder / "asound.conf"), "RUNTIME_DIRECTORY": str(folder)}
        own["DUOMIC_MODELS"] = str(models := folder / "models")
        models.mkdir()
        if (typed := weights.path().parent).exists():  # only read
            (models / typed.name).symlink_to(typed.absolute())
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "duomic", "run", "--config", "duomic.toml"],
            cwd=folder,
            env=os.environ | own,
            stderr=stack.enter_context((folder / "log").open("w")),
        )
        stack.callback(process.wait)
        stack.callback(os.close, pipe)  # which frees a daemon that waits for more
        stack.callback(process.terminate)
        daemon = SandboxedDaemon(
            process,
            load(folder / "duomic.toml").capture.block_ms,
            started,
            messages,
            subscriber,
            pipe,
            folder / "log",
        )
        while not messages["availability"]:
            daemon.receive(0.05)
        yield daemon


def _last_line(log: Path) -> str:
    return "".join(log.read_text().splitlines()[-1:])
