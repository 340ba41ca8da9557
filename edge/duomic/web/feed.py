"""One open page's WebSocket: what has changed goes out ten times a second, and what it shows comes in."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from aiohttp import WSMsgType, web

from duomic.errors import DuomicError
from duomic.tools.fleet import LIVE_REQUEST_S, MAX_LIVE_DEVICES
from duomic.web.hub import Hub

PERIOD_S = 0.1
MAX_BACKLOG = 100  # entries, and spectrogram messages, that wait for a slow page


class Showing(msgspec.Struct):
    """Devices send readings and spectrograms only while a page shows them."""

    readings: Annotated[list[str], msgspec.Meta(max_length=MAX_LIVE_DEVICES)] = []
    spectrogram: str | None = None


class Feed:
    def __init__(self, hub: Hub, socket: web.WebSocketResponse) -> None:
        self._hub, self._socket = hub, socket
        self._showing = Showing()
        self._changed = set(hub.devices)
        self._entries: deque[Any] = deque(maxlen=MAX_BACKLOG)
        self._columns: deque[bytes] = deque(maxlen=MAX_BACKLOG)
        self._renew_at: dict[tuple[str, str], float] = {}  # by stream and device
        self._refusal: str | None = None  # of the spectrogram

    async def run(self) -> None:
        """Until the page closes."""
        with self._hub.listening(self._on_news):
            async with asyncio.TaskGroup() as self._tasks:
                sending = self._tasks.create_task(self._send())
                async for message in self._socket:
                    if message.type == WSMsgType.TEXT:
                        with suppress(ValueError):
                            self._show(msgspec.json.decode(message.data, type=Showing))
                sending.cancel()

    def _show(self, showing: Showing) -> None:
        if showing.spectrogram != self._showing.spectrogram:
            self._columns.clear()
            self._renew_at.pop(("spectrogram", showing.spectrogram or ""), None)
            self._refusal = None
        self._showing = showing

    def _on_news(self, kind: str, device: str, news: Any) -> None:
        if kind == "device":
            self._changed.add(device)
            if news and "muted" in news:  # a status, as after an unmute or a restart, which end the streams
                for stream in ("live", "spectrogram"):
                    self._renew_at.pop((stream, device), None)
        elif kind == "entry":
            self._entries.append(news)
        elif kind == "web/spectrogram" and device == self._showing.spectrogram:
            self._columns.append(news)

    async def _send(self) -> None:
        hub, sent = self._hub, None
        with suppress(ConnectionError):
            while True:
                self._renew()
                state = {"broker": hub.link.problem, "refusal": self._refusal}
                devices = {device: hub.devices.get(device) for device in self._changed}
                entries, columns = list(self._entries), b"".join(self._columns)
                for taken in (self._changed, self._entries, self._columns):
                    taken.clear()
                if devices or entries or state != sent:
                    news = msgspec.json.encode(state | {"devices": devices, "entries": entries})
                    await self._socket.send_str(news.decode())
                if columns:
                    await self._socket.send_bytes(columns)
                sent = state
                await asyncio.sleep(PERIOD_S)

    def _renew(self) -> None:
        now, showing = time.monotonic(), self._showing
        wanted = [("live", device) for device in showing.readings]
        wanted += [("spectrogram", showing.spectrogram)] if showing.spectrogram else []
        for stream, device in wanted:
            if device in self._hub.devices and now > self._renew_at.get((stream, device), 0):
                self._renew_at[stream, device] = now + LIVE_REQUEST_S
                self._tasks.create_task(self._lease(stream, device))

    async def _lease(self, stream: str, device: str) -> None:
        refusal = None
        try:
            if stream == "live":
                await self._hub.control(device, "live", str(2 * LIVE_REQUEST_S))
            else:
                await self._hub.request(device, stream, seconds=LIVE_REQUEST_S + 2)
        except DuomicError as error:
            refusal = str(error)
        if stream == "spectrogram" and device == self._showing.spectrogram:
            self._refusal = refusal
