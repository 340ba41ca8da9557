"""The daemon's connection to the broker. No call waits on the network, and nothing is delivered late.

The caller's thread drives the socket through `poll`; only dialling runs on a thread of its own.

A mute must never be missed, or be read late. So the session outlasts the connection, and the broker queues
the QoS 1 subscriptions meanwhile. A new connection publishes nothing until it has read those and the retained
messages. Each poll reads all that has arrived, and a flood suspends the QoS 0 subscriptions.
"""

import math
import random
import select
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from duomic.errors import DuomicError
from duomic.outputs.base import Output
from duomic.outputs.mqtt.broker import ANSWER_S, BrokerSettings, configure, dial, refusal
from duomic.outputs.mqtt.deadlines import Deadlines
from duomic.outputs.mqtt.pings import PingingClient

FIRST_CONNECTION_S = 2.0  # the longest that the microphone waits for the broker
CATCH_UP_S = 3.0  # the longest that queued messages delay going online
FIRST_RETRY_S, LAST_RETRY_S = 0.25, 8.0
MAX_UNACKNOWLEDGED = 100  # QoS 1 messages
INFLIGHT_WINDOW = 10  # with more unacknowledged, paho might queue one, and QoS 0 would overtake it
READ_BUDGET_S = 0.25  # of CPU time in one poll. The capture ring holds 1 s
FLOOD_PER_S = 100  # incoming messages
SUSPEND_S = 1.0
ACL_CHECK_S = 30.0  # how often a QoS 0 topic is sent at QoS 1, which alone reports a denial


class RateMeter:
    def __init__(self) -> None:
        self._second = self._count = 0

    def count(self) -> int:
        """Count one more. Returns how many there have been in this second."""
        second = int(time.monotonic())
        self._second, self._count = second, self._count + 1 if second == self._second else 1
        return self._count


class Connection(Output):
    name = "mqtt"
    dropped_seconds: float = 0.0  # of audio that was due and is not known to have arrived

    def __init__(self, broker: BrokerSettings, device: str) -> None:
        self.broker, self.device = broker, device
        self.prefix = f"{broker.base_topic}/{device}/"
        self.connected = False  # and caught up: messages handled before then were queued or retained
        self.backlogged = False  # the last poll left messages unread
        self.connections = 0
        self.retains = True  # until `withdraw`
        self._retained: set[str] = set()  # topics
        self._will_retained = True
        self.announcers: list[Callable[[], None]] = []  # each publishes its state on a new connection
        self._handlers: dict[str, Callable[[MQTTMessage], None]] = {}
        self._qos: dict[str, int] = {}  # of each subscription
        self._subscribing: dict[int, list[str]] = {}  # topics, by packet id
        self._catch_up_ping: int | None = None  # its number
        self._queue_seen = False  # a QoS 1 message has arrived since that was sent
        self._incoming = RateMeter()
        self._resubscribe_at = math.inf
        self._was_flooded = False
        self._client: PingingClient | None = None
        self._dialled: SimpleQueue[PingingClient | str] = SimpleQueue()  # a client, or why there is none
        self._dialling = False
        self._failure: str | None = None
        self._denied: dict[str, str] = {}  # reasons, by topic
        self._retry_s, self._retry_at = FIRST_RETRY_S, 0.0
        self._keepalive_at = self._opened_at = 0.0
        self._deadlines = Deadlines()
        self._unacknowledged: dict[int, str] = {}  # topics, by packet id
        self._acl_check_at: dict[str, float] = {}
        self._deferred: deque[Callable[[], None]] = deque()  # to run outside paho's callbacks
        self._expiry = None
        if broker.protocol == "5":  # a broker must not keep timely messages for an absent subscriber
            self._expiry = Properties(PacketTypes.PUBLISH)
            self._expiry.MessageExpiryInterval = 2

    @property
    def problems(self) -> dict[str, str]:
        found = {"broker": self._failure} if self._failure else {}
        if self._denied:
            topics = ", ".join(f"{topic} ({reason})" for topic, reason in self._denied.items())
            found["denied"] = f"the broker denied {topics}: allow that in its ACL"
        return found

    def status(self) -> dict[str, Any]:
        return {"mqtt_connected": self.connected, "mqtt_connections": self.connections}

    def subscribe(self, topic: str, handler: Callable[[MQTTMessage], None] | None, qos: int = 0) -> None:
        """Call before the first `poll`, inside which the handler runs. None leaves it to a wildcard's."""
        self._qos[topic] = qos
        if handler:
            self._handlers[topic] = handler

    def announce(self) -> None:
        for announcer in self.announcers:
            announcer()

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> None:
        """Send state or an event at QoS 1. Nothing is kept for a later connection."""
        if retain:
            self._retained.add(topic)
        if self.connected:
            self._publish_acknowledged(topic, payload, retain and self.retains, None)

    def withdraw(self) -> None:
        """Clear the retained topics, and retain nothing more. `poll` then reconnects, to change the will."""
        if self.retains:
            self.retains = False
            for topic in self._retained:
                self._publish_acknowledged(topic, "", True, None)

    def publish_timely(self, topic: str, payload: bytes, age_s: float = 0, audio_s: float = 0) -> None:
        """Send something that happened `age_s` ago, in time or not at all."""
        client, now = self._client, time.monotonic()
        if not client or not self.connected or not self._deadlines.admits(age_s):
            self.dropped_seconds += audio_s
            return
        acl_checked = now < self._acl_check_at.get(topic, 0)
        if audio_s and (acl_checked or len(self._unacknowledged) >= INFLIGHT_WINDOW):
            self._deadlines.pinged(now, client.ping_and_publish(topic, payload))
        else:
            self._deadlines.pinged(now, client.ping())
            self._acl_check_at[topic] = now + ACL_CHECK_S
            self._publish_acknowledged(topic, payload, False, self._expiry)
        self._deadlines.sent(now, age_s, len(payload), audio_s)

    def start(self) -> None:
        """Wait for the first attempt to connect, so that a waiting mute applies from the first sample."""
        self._poll_until(lambda: self.connected or bool(self._failure), FIRST_CONNECTION_S)

    def needs_poll(self) -> bool:
        if not (self._client and self.connected) or self.backlogged or self._deadlines.awaits_answer:
            return True
        return self._readable() or self._client.want_write()

    def poll(self) -> None:
        client, now = self._client, time.monotonic()
        if client is None:
            self._dial(now)
            return
        self._read(client)
        if self._socket.fileno() < 0:
            self._drop(self._reason_if_closed)
            return
        if self._will_retained and not self.retains and not self._unacknowledged:
            client.disconnect()
            self._drop(None)
            return
        if now > self._resubscribe_at and not self.backlogged:
            self._subscribe(client)
        if client.want_write():
            client.loop_write()
        if self._deadlines.needs_ping(now):
            self._deadlines.pinged(now, client.ping())
        if not self.backlogged and self._deadlines.missed(now):
            self._drop(f"{self.broker} stalled, so audio was dropped: check it and the network")
        elif now > self._keepalive_at:
            self._keepalive_at = now + 1
            client.loop_misc()
            if not self.connected and now > self._opened_at + ANSWER_S:
                self._drop(self._reason_if_closed)

    def close(self) -> None:
        """Publish `offline`, as a clean disconnect does not send the last will."""
        self.publish(self.prefix + "availability", "offline", retain=True)
        self._poll_until(lambda: not self.connected or not self._unacknowledged, 1.0)
        if self._client and self.connected and not self._unacknowledged:
            self._client.disconnect()
        self._drop(None)

    def _poll_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            self.poll()
            time.sleep(0.002)

    def _publish_acknowledged(
        self, topic: str, payload: str | bytes, retain: bool, properties: Properties | None
    ) -> None:
        if self._client and len(self._unacknowledged) < MAX_UNACKNOWLEDGED:
            # Set only while needed: with this callback, paho does much more work for each QoS 0 message.
            self._client.on_publish = self._on_publish
            self._unacknowledged[self._client.publish(topic, payload, 1, retain, properties).mid] = topic

    def _readable(self) -> bool:
        if self._socket.fileno() < 0:
            return False
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()  # which poll misses
        return bool(decrypted or self._poller.poll(0))

    def _read(self, client: PingingClient) -> None:
        self.backlogged, limit_s = False, None
        while self._readable():
            limit_s = limit_s or time.thread_time() + READ_BUDGET_S
            if time.thread_time() > limit_s:
                self.backlogged = True
                return
            try:
                client.loop_read()
            except Exception:  # paho raises many kinds on a malformed packet, and none may stop the audio
                self._reason_if_closed = f"{self.broker} sent something that is not MQTT: check mqtt.port"
                self._socket.close()
            while self._deferred:
                self._deferred.popleft()()

    def _dial(self, now: float) -> None:
        if not self._dialling and now >= self._retry_at:
            self._dialling = True
            try:
                threading.Thread(target=self._open, name="mqtt-dial", daemon=True).start()
            except RuntimeError as error:
                self._dialled.put(f"cannot dial {self.broker} ({error}): is memory short?")
        elif not self._dialled.empty():
            self._dialling = False
            if isinstance(client := self._dialled.get(), str):
                self._drop(client)
                return
            self._client, self._opened_at = client, now
            self._reason_if_closed = refusal(self.broker, None)
            self._poller = select.poll()
            self._poller.register(self._socket, select.POLLIN)

    def _open(self) -> None:
        try:
            client = configure(self.broker, f"duomic-{self.device}", PingingClient, resume=True)
            self._will_retained = self.retains
            client.will_set(self.prefix + "availability", "offline", qos=1, retain=self._will_retained)
            client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
            client.on_subscribe, client.on_pong = self._on_subscribe, partial(self._on_pong, client)
            for topic, handler in self._handlers.items():
                client.message_callback_add(topic, partial(self._on_message, handler))
            dial(client, self.broker, resume=True)
            if not isinstance(opened := client.socket(), socket.socket):
                raise DuomicError(refusal(self.broker, None))
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close by reset
            self._socket: socket.socket = opened
            self._dialled.put(client)
        except DuomicError as error:
            self._dialled.put(str(error))
        except Exception as error:  # `_dial` waits for an answer, so there must be one
            self._dialled.put(f"cannot connect to {self.broker} ({type(error).__name__}): check [mqtt]")

    def _drop(self, reason: str | None) -> None:
        """Forget the connection and all that it still holds."""
        if self._client:
            with suppress(OSError):
                self._socket.close()
        now = time.monotonic()
        if self.connected and now > self._opened_at + LAST_RETRY_S:
            self._retry_s = FIRST_RETRY_S
        self._retry_at = now + self._retry_s * random.uniform(0.5, 1)  # a fleet must not return all at once
        self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)
        self._client, self.connected, self._failure = None, False, reason
        self.dropped_seconds += self._deadlines.audio_s
        self._deadlines = Deadlines()
        self.backlogged = self._was_flooded = False
        self._catch_up_ping, self._resubscribe_at = None, math.inf
        for held in (self._unacknowledged, self._acl_check_at, self._subscribing):
            held.clear()

    def _subscribe(self, client: PingingClient) -> None:
        self._resubscribe_at = math.inf
        self._subscribing[client.subscribe(list(self._qos.items()))[1] or 0] = list(self._qos)

    def _shed_flood(self, client: PingingClient) -> None:
        """Have the broker send only the QoS 1 subscriptions for a while, if it granted them."""
        kept = {topic for topic, qos in self._qos.items() if qos}
        if self._resubscribe_at == math.inf and not kept & self._denied.keys():
            client.unsubscribe([topic for topic in self._qos if topic not in kept])
            self._resubscribe_at, self._was_flooded = time.monotonic() + SUSPEND_S, True

    def _catch_up(self, client: PingingClient) -> None:
        """Ping until an answer comes with no queued message before it. Retained ones precede the first."""
        now = time.monotonic()
        if self._catch_up_ping is None or (self._queue_seen and now < self._opened_at + CATCH_UP_S):
            self._catch_up_ping, self._queue_seen = client.ping(), False
            return
        self.connected, self._failure = True, None
        self.connections += 1
        self.announce()
        self.publish(self.prefix + "availability", "online", retain=True)

    # paho's callbacks.

    def _on_connect(
        self, client: PingingClient, _data: Any, _flags: Any, reason: ReasonCode, *_: Any
    ) -> None:
        if reason.is_failure:
            self._reason_if_closed = refusal(self.broker, reason)
        else:
            self._reason_if_closed = f"lost {self.broker}: if that repeats, see that device.id is unique"
            self._denied.clear()
            self._deferred.append(partial(self._subscribe, client))

    def _on_disconnect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, *_: Any) -> None:
        if reason == "Session taken over":
            self._reason_if_closed = "another device on the broker has this id: give each its own device.id"

    def _on_message(
        self, handler: Callable[[MQTTMessage], None], client: PingingClient, _data: Any, message: MQTTMessage
    ) -> None:
        self._queue_seen |= message.qos > 0
        if self._incoming.count() > FLOOD_PER_S:
            self._deferred.append(partial(self._shed_flood, client))
        if not (message.retain and self.connected and self._was_flooded):  # resubscribing repeats those
            self._deferred.append(partial(handler, message))

    def _on_subscribe(
        self, client: PingingClient, _data: Any, packet: int, reasons: list[ReasonCode], *_: Any
    ) -> None:
        for topic, reason in zip(self._subscribing.pop(packet, ()), reasons, strict=False):
            if reason.is_failure:
                self._denied[topic] = str(reason)
        if self._catch_up_ping is None:
            self._deferred.append(partial(self._catch_up, client))

    def _on_pong(self, client: PingingClient, number: int) -> None:
        self._deadlines.answered(number)
        if number == self._catch_up_ping and not self.connected:
            self._deferred.append(partial(self._catch_up, client))

    def _on_publish(self, client: Client, _data: Any, packet: int, reason: ReasonCode, *_: Any) -> None:
        if topic := self._unacknowledged.pop(packet, None):
            if reason.is_failure:
                self._denied[topic] = str(reason)
            else:
                self._denied.pop(topic, None)
            if not self._unacknowledged:
                client.on_publish = None
