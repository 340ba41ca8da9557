"""A private Mosquitto on loopback, and a subscriber that keeps what it receives."""

import json
import signal
import subprocess
import threading
import time
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from duomic.tools.sandbox import Mosquitto, free_port

__all__ = ["Broker", "Subscriber", "certificates", "free_port", "until"]


def until(condition, seconds=60, pause=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    arrived: float

    @property
    def json(self):
        return json.loads(self.payload)


class Subscriber:
    """Reconnects by itself. WAV messages go to `on_audio(message)`, if given, and are then not kept."""

    def __init__(self, port, topics, login=None, on_audio=None):
        self.messages = []
        self._on_audio = on_audio
        self.subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        if login:
            self.client.username_pw_set(*login)
        self.client.on_connect = lambda *_: self.client.subscribe([(topic, 1) for topic in topics])
        self.client.on_subscribe = lambda *_: self.subscribed.set()
        self.client.on_message = self._keep
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert self.subscribed.wait(60)

    def _keep(self, _client, _data, received):
        message = Message(received.topic, received.payload, received.retain, time.time())
        if self._on_audio and message.payload.startswith(b"RIFF"):
            self._on_audio(message)
        else:
            self.messages.append(message)

    def on(self, topic, since=0):
        """Messages whose topic ends with `topic`, and that arrived after the Unix time `since`."""
        return [m for m in list(self.messages) if f"/{m.topic}".endswith(f"/{topic}") and m.arrived >= since]

    def wait(self, topic, predicate=lambda message: True, since=0, seconds=60):
        return until(lambda: next(filter(predicate, self.on(topic, since)), None), seconds)

    def status(self, predicate=lambda status: True, since=0, seconds=60):
        return self.wait("status", lambda m: m.payload[:1] == b"{" and predicate(m.json), since, seconds).json

    def publish(self, topic, payload, retain=False):
        """Returns the time just before it was sent."""
        sent = time.time()
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(60)
        return sent

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Broker(Mosquitto):
    """`users` maps names to passwords, `acl` is the text of an ACL file, and `extra` ends the settings."""

    def __init__(self, folder, *, users=None, acl=None, extra=""):
        folder = folder / "broker"
        folder.mkdir(exist_ok=True)
        lines = []
        if users:
            (folder / "passwords").write_text("".join(f"{name}:{word}\n" for name, word in users.items()))
            subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True, capture_output=True)
            lines += ["allow_anonymous false", f"password_file {folder / 'passwords'}"]
        if acl:
            (folder / "acl").write_text(acl)
            lines.append(f"acl_file {folder / 'acl'}")
        super().__init__(folder, "\n".join([*lines, extra]))
        self._subscribers = []

    def subscribe(self, *topics, login=None, on_audio=None):
        self._subscribers.append(Subscriber(self.port, topics or ["#"], login, on_audio))
        return self._subscribers[-1]

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __exit__(self, *error):
        if self.process:
            self.resume()
        for subscriber in self._subscribers:
            subscriber.close()
        super().__exit__(*error)


def certificates(folder, *names):
    """Write ca.crt, and NAME.crt and NAME.key signed by it, valid for localhost."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    commands = [
        f"{request} -subj /CN=test-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt"
    ]
    leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost"
    commands += [f"{request} -subj /CN={name} {leaf} -keyout {name}.key -out {name}.crt" for name in names]
    folder.mkdir(exist_ok=True)
    for command in commands:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
