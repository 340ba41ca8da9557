"""All that the server knows of the devices, and all that it asks of them."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np
from paho.mqtt.client import MQTTMessage

from duomic import RATE
from duomic.errors import DuomicError
from duomic.outputs.mqtt.broker import ANSWER_S, BrokerSettings
from duomic.outputs.mqtt.clips import Clip
from duomic.outputs.mqtt.preview import MAX_LEASE_S, POSITION
from duomic.tools.fleet import retire
from duomic.web.history import History
from duomic.web.link import Link
from duomic.web.messages import Happening, Readings, Response, Status

_TOPICS = "availability status presence live response wake intent utterance web/+".split()  # noqa: SIM905
_UNREADABLE = Status(health="degraded", problems={"status": "its status cannot be read: upgrade duomic here"})
_RENEW_S = MAX_LEASE_S / 2

# Is called with a kind, a device's id and the news. The kinds are "broker", "device", "entry", and the
# topics "response", "web/response", "web/sound" and "web/spectrogram".
Listener = Callable[[str, str, Any], None]


class Hub:
    def __init__(self, settings: BrokerSettings) -> None:
        self.devices: dict[str, dict[str, Any]] = {}  # the fields of `Status`, and "online"
        self.history = History()
        self._base = settings.base_topic + "/"
        self._listeners: list[Listener] = []
        self._misses_until: dict[str, float] = {}  # by the event loop's clock
        topics = [f"{self._base}+/{topic}" for topic in _TOPICS]
        self.link = Link(settings, topics, self._on_message, self._on_link)

    async def run(self) -> None:
        await asyncio.gather(self.link.run(), self._follow_misses())

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def control(self, device: str, name: str, value: str) -> None:
        with self._queue("response", device) as responses:
            await self.link.publish(self._topic(device, f"set/{name}"), value)
            await _answer(responses, lambda response: response.command == name, ANSWER_S)

    async def request(self, device: str, action: str, *, wait_s: float = ANSWER_S, **fields: Any) -> Any:
        topic, id = self._topic(device, f"web/request/{action}"), secrets.token_hex(8)
        if action not in self.devices[device].get("requests", ()):
            raise DuomicError("this device's duomic is too old for that: upgrade it")
        with self._queue("web/response", device) as responses:
            await self.link.publish(topic, msgspec.json.encode({"id": id, **fields}))
            return await _answer(responses, lambda response: response.id == id, wait_s)

    async def record(self, device: str, seconds: float) -> np.ndarray:
        """(n, 3) float32: both microphones and the cleaned voice, aligned and with no gap."""
        parts: list[np.ndarray] = []
        length, wanted, first = 0, round(seconds * RATE), 0
        with self._queue("web/sound", device) as messages:
            await self.request(device, "sound", seconds=seconds + 2)
            while length < wanted:
                try:
                    sample, rows = await asyncio.wait_for(messages.get(), ANSWER_S)
                except TimeoutError:
                    raise DuomicError(self._why_silent(device)) from None
                first = first if parts else sample
                if sample != first + length:
                    raise DuomicError("some sound was lost on the way: check the network, and try again")
                parts.append(rows)
                length += len(rows)
        return np.concatenate(parts)[:wanted] / np.float32(32768)

    async def delete(self, device: str) -> None:
        state = self.devices.get(device, {})
        if state.get("online"):
            raise DuomicError("the device is online, and would announce itself again: switch it off first")
        await asyncio.to_thread(retire, self.link.settings, device, state.get("discovery_topic"))
        self.history.clear(device)

    def _topic(self, device: str, rest: str) -> str:
        if self.link.problem or not self.devices.get(device, {}).get("online"):
            raise DuomicError(self.link.problem or "the device is offline: check its power and its network")
        return f"{self._base}{device}/{rest}"

    def _why_silent(self, device: str) -> str:
        if self.devices.get(device, {}).get("muted"):
            return "the device was muted: unmute it, and try again"
        return self.link.problem or "no sound arrives: see the device's problems, and try again"

    @contextmanager
    def _queue(self, kind: str, device: str) -> Iterator[asyncio.Queue[Any]]:
        queue: asyncio.Queue[Any] = asyncio.Queue()
        with self.listening(lambda *news: queue.put_nowait(news[2]) if news[:2] == (kind, device) else None):
            yield queue

    async def _follow_misses(self) -> None:
        """A miss holds words, so a device reports them only while it is asked to."""

        async def ask(device: str) -> None:
            with suppress(DuomicError):
                await self.request(device, "misses", seconds=MAX_LEASE_S)

        async with asyncio.TaskGroup() as asking:
            while True:
                now = asyncio.get_running_loop().time()
                for device, state in self.devices.items():
                    if not state.get("online") or state.get("muted") or "requests" not in state:
                        self._misses_until.pop(device, None)
                    elif now > self._misses_until.get(device, 0):
                        self._misses_until[device] = now + _RENEW_S
                        asking.create_task(ask(device))
                await asyncio.sleep(1)

    def _tell(self, kind: str, device: str, news: Any) -> None:
        for listener in self._listeners:
            listener(kind, device, news)

    def _on_link(self) -> None:
        if not self.link.problem:  # the retained messages now tell which devices there are
            for device in list(self.devices):
                self._update(device, None)
        self._tell("broker", "", self.link.problem)

    def _update(self, device: str, fields: Any) -> None:
        """None removes the device."""
        if fields is None:
            self.devices.pop(device, None)
        else:
            self.devices.setdefault(device, {}).update(fields)
        self._tell("device", device, fields)

    def _on_message(self, message: MQTTMessage) -> None:
        device, _, topic = message.topic.removeprefix(self._base).partition("/")
        if re.fullmatch(r"[\w-]{1,64}", device, re.ASCII):
            try:
                self._take(device, topic, bytes(message.payload), message.retain)
            except (ValueError, RecursionError):  # DuomicError and msgspec's errors too
                if topic == "status":
                    self._update(device, _UNREADABLE)

    def _take(self, device: str, topic: str, payload: bytes, retained: bool) -> None:
        decode = msgspec.json.decode
        match topic:
            case "availability" | "status" if not payload:  # a deleted device's messages are being cleared
                self._update(device, None)
            case "availability":
                self._misses_until.pop(device, None)  # it may have restarted
                self._update(device, {"online": payload == b"online"})
            case "status":
                self._update(device, decode(payload, type=Status))
            case _ if retained or device not in self.devices:
                pass
            case "presence":
                self._update(device, {"voice": payload == b"ON"})
            case "live":
                self._update(device, decode(payload, type=Readings))
            case "response" | "web/response":
                self._tell(topic, device, decode(payload, type=Response))
            case "wake" | "intent" | "web/miss":
                kind = topic.removeprefix("web/")
                self._tell("entry", device, self.history.add(device, kind, decode(payload, type=Happening)))
            case "utterance":
                fields = {"seconds": Clip.from_wav(payload).seconds}
                self._tell("entry", device, self.history.add(device, topic, fields, payload))
            case "web/sound":
                rows = np.frombuffer(payload, "<i2", offset=POSITION.size).reshape(-1, 3)
                self._tell(topic, device, (POSITION.unpack_from(payload)[0], rows))
            case "web/spectrogram":
                self._tell(topic, device, payload)


async def _answer(
    responses: asyncio.Queue[Response], awaited: Callable[[Response], bool], wait_s: float
) -> Any:
    try:
        async with asyncio.timeout(wait_s):
            while not awaited(response := await responses.get()):
                pass
    except TimeoutError:
        raise DuomicError(
            "the device did not answer: check that the broker's ACL has the lines in docs/mqtt.md"
        ) from None
    if response.status == "error":
        raise DuomicError(response.error)
    return response.data
