"""How to reach the MQTT broker, and what to tell the user when that fails."""

import ipaddress
import os
import secrets
import socket
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from duomic.errors import DuomicError

AudioMode = Literal["voice", "continuous", "off"]

CREDENTIAL = "mqtt-password"  # the name to give systemd's LoadCredential=
KEEPALIVE_S = 15
ANSWER_S = 5.0
SESSION_S = 7 * 86400  # how long the broker keeps a mute for a device that is away
MAX_LOGIN_BYTES = 65535  # of any MQTT string
MAX_INCOMING_BYTES = 2 << 20  # the longest utterance is under 1 MB


def check_topic(key: str, topic: str) -> None:
    if not all(topic.split("/")) or not topic.isprintable() or set(topic) & set("+#$") or len(topic) > 200:
        raise DuomicError(
            f"{key} = {topic!r} cannot be in a topic: use a short name with no + # $ or end slash"
        )


def check_address(table: str, host: str, port: int | None) -> None:
    if not host or set(host) & set("/@ ") or host.count(":") == 1:
        raise DuomicError(f"{table}.host must be a name or an address alone: put the port in {table}.port")
    if port is not None and not 0 < port < 65536:
        raise DuomicError(f"{table}.port = {port} must be from 1 to 65535")


@dataclass(frozen=True)
class BrokerSettings:
    """The `[mqtt]` table."""

    host: str = "localhost"
    port: int | None = None
    username: str = ""
    password: str = field(default="", repr=False)
    password_file: Path | None = None
    tls: bool | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    protocol: Literal["5", "3.1.1"] = "5"
    base_topic: str = "duomic"
    audio: AudioMode | None = None
    utterances: bool | None = None

    def __post_init__(self) -> None:
        check_address("mqtt", self.host, self.port)
        check_topic("mqtt.base_topic", self.base_topic)
        if self.password and self.password_file:
            raise DuomicError("mqtt.password and mqtt.password_file are both set: keep one")
        if (self.password or self.password_file) and not self.username:
            raise DuomicError("the MQTT password needs a user: set mqtt.username")
        if self.key_file and not self.cert_file:
            raise DuomicError("mqtt.key_file needs its certificate: set mqtt.cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise DuomicError("mqtt.tls is false, but a certificate is named: remove one or the other")

    @property
    def encrypted(self) -> bool:
        return bool(self.ca_file or self.cert_file or self.port == 8883) if self.tls is None else self.tls

    @property
    def private(self) -> bool:
        """Whether messages reach the broker without crossing a network in the clear."""
        try:
            return self.encrypted or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.encrypted else 1883)

    def __str__(self) -> str:
        return "the broker at {}:{}".format(*self.address)


def configure(
    broker: BrokerSettings, client_id: str, kind: type[Client] = Client, *, resume: bool = False
) -> Any:
    """A client of class `kind`, not yet connected. Secrets are read afresh, so they can be replaced.

    With `resume`, given to `dial` too, the broker keeps the client's session while it is away.
    """
    protocol, clean = (MQTTv5, None) if broker.protocol == "5" else (MQTTv311, not resume)
    client = kind(
        CallbackAPIVersion.VERSION2, client_id, clean, protocol=protocol, reconnect_on_failure=False
    )
    if broker.username:
        password = _password(broker)
        if max(len(broker.username.encode()), len(password.encode())) > MAX_LOGIN_BYTES:
            raise DuomicError("mqtt.username or its password is too long: check mqtt.password_file")
        client.username_pw_set(broker.username, password or None)
    if broker.encrypted:
        client.tls_set_context(_tls_context(broker))
    return client


def dial(client: Client, broker: BrokerSettings, *, resume: bool = False) -> None:
    """Open the socket and send CONNECT. Blocks for the name look-up and the TCP and TLS handshakes."""
    options: dict[str, Any] = {}
    if broker.protocol == "5":
        limits = Properties(PacketTypes.CONNECT)
        limits.MaximumPacketSize = MAX_INCOMING_BYTES
        limits.ReceiveMaximum = 65535  # or Mosquitto sends a backlog 20 messages at a time
        limits.SessionExpiryInterval = SESSION_S if resume else 0
        options = {"clean_start": not resume, "properties": limits}
    try:
        client.connect(*broker.address, keepalive=KEEPALIVE_S, **options)
    except ssl.SSLCertVerificationError as error:
        fix = "check mqtt.ca_file, mqtt.host and the clock"
        raise DuomicError(f"{broker} is not trusted ({error.verify_message}): {fix}") from error
    except ssl.SSLError as error:
        fix = "check mqtt.port and mqtt.cert_file"
        raise DuomicError(f"TLS with {broker} failed ({error.reason}): {fix}") from error
    except (socket.gaierror, UnicodeError) as error:
        raise DuomicError(f"cannot find the broker {broker.host!r}: check mqtt.host") from error
    except OSError as error:
        fix = "check that it runs, and mqtt.host and mqtt.port"
        raise DuomicError(f"cannot reach {broker} ({error.strerror or error}): {fix}") from error


def refusal(broker: BrokerSettings, reason: ReasonCode | None) -> str:
    """Why a connection was not accepted. `reason` is None if the broker closed it or said nothing."""
    if reason is None:
        return f"{broker} did not accept the connection: check mqtt.port, mqtt.tls and mqtt.cert_file"
    if reason == "Unsupported protocol version":
        return f'{broker} does not speak MQTT {broker.protocol}: try mqtt.protocol = "3.1.1"'
    return f"{broker} refused the login ({reason}): check mqtt.username and the password"


def connect(broker: BrokerSettings) -> Client:
    """A logged-in client for a command-line tool, with an id of its own and no last will."""
    client = configure(broker, f"duomic-tool-{secrets.token_hex(4)}")
    answers: list[ReasonCode] = []
    client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
    dial(client, broker)
    deadline = time.monotonic() + ANSWER_S
    while not answers and time.monotonic() < deadline and not client.loop(0.1):
        pass
    if not client.is_connected():
        client.disconnect()
        raise DuomicError(refusal(broker, answers[0] if answers else None))
    return client


def check(broker: BrokerSettings) -> None:
    """Log in once. Raises DuomicError, with the fix, if that fails."""
    connect(broker).disconnect()


def _password(broker: BrokerSettings) -> str:
    path = broker.password_file
    if not path and not broker.password and (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
        path = Path(folder, CREDENTIAL) if Path(folder, CREDENTIAL).exists() else None
    if not path:
        return broker.password
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise DuomicError(f"cannot read mqtt.password_file {path}: {error.strerror}") from error
    except UnicodeError:
        raise DuomicError(f"mqtt.password_file {path} is not UTF-8 text: save it as UTF-8") from None


def _tls_context(broker: BrokerSettings) -> ssl.SSLContext:
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        # Python 3.13's strict mode refuses a CA with no keyUsage, which is what mosquitto-tls(7) makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        key = "cert_file and mqtt.key_file"
        if broker.cert_file:  # the empty password keeps OpenSSL from prompting for one
            context.load_cert_chain(broker.cert_file, broker.key_file, password="")
    except OSError as error:
        raise DuomicError(f"cannot load mqtt.{key} ({error.strerror}): name unencrypted PEM files") from error
    return context
