"""A Wyoming microphone and wake service, on one port. It never waits for a client.

A client gets audio from the moment it connects. One that sends `detect` gets detections instead, and the
audio that it sends is ignored: the wake word is heard at the microphones.
"""

import io
import json
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from wyoming.audio import AudioChunk, AudioFormat
from wyoming.event import Event, write_event
from wyoming.info import Attribution, Describe, Info, MicProgram, WakeModel, WakeProgram
from wyoming.wake import Detect, Detection

from duomic import RATE, __version__
from duomic.outputs import base
from duomic.outputs.base import PROBLEM_SHOWN_S, WIDTH, Chunk, Interrupted, Output, Woke
from duomic.outputs.handover import Handover

MAX_CLIENTS = 8
MAX_HEADER_BYTES = 4096
MAX_READ_BYTES = 1 << 16  # in one poll: a wake client sends a tenth of this
MAX_LINES = 200  # in one poll. Any more are dropped, so that a flood cannot hold up the audio
_CREDIT = Attribution("duomic", "")
SEND_BUFFER_BYTES = 16384  # the kernel doubles this, to a second of audio
MAX_BACKLOG_BYTES = RATE * WIDTH


def _encode(event: Event) -> bytes:
    buffer = io.BytesIO()
    write_event(event, buffer)
    return buffer.getvalue()


@lru_cache(maxsize=8)
def _chunk_header(size: int) -> bytes:
    return _encode(AudioChunk(rate=RATE, width=WIDTH, channels=1, audio=bytes(size)).event())[:-size]


@dataclass
class _Client:
    socket: socket.socket
    unsent: bytearray = field(default_factory=bytearray)
    detects: bool = False
    _unread: bytes = b""
    _body_bytes: int = 0  # left of the last event's data and payload

    def event_types(self, received: bytes) -> Iterator[str]:
        """Of the events whose headers are now whole. A line that is no header is passed over."""
        self._unread += received
        for _ in range(MAX_LINES):
            skipped = min(self._body_bytes, len(self._unread))
            self._unread, self._body_bytes = self._unread[skipped:], self._body_bytes - skipped
            line, whole, rest = self._unread.partition(b"\n")
            self._unread = rest if whole else line[-MAX_HEADER_BYTES:]
            if not whole:
                return
            try:
                header = json.loads(line)
                kind, size = (
                    header["type"],
                    (header.get("data_length") or 0) + (header.get("payload_length") or 0),
                )
                self._body_bytes = size if isinstance(size, int) and 0 < size < MAX_READ_BYTES else 0
            except (KeyError, RecursionError, TypeError, ValueError):
                continue
            yield kind
        self._unread, self._body_bytes = b"", 0


class WyomingOutput(Output):
    """`wake_word()` is the word that wakes the assistant, if any."""

    name = "wyoming"
    dropped_seconds: float = 0.0

    def __init__(self, host: str, port: int, name: str, wake_word: Callable[[], str | None]) -> None:
        self._address, self._wake_word = (host, port), wake_word
        self._handover = Handover(self._send_detection, grace=0)
        audio = AudioFormat(rate=RATE, width=WIDTH, channels=1)
        microphone = MicProgram("duomic", _CREDIT, True, name, __version__, audio)
        self._info = _encode(Info(mic=[microphone]).event())
        self._server: socket.socket | None = None
        self._clients: dict[int, _Client] = {}
        self._poller = select.poll()
        self._shown_until = 0.0
        self._listen()

    def upkeep(self) -> None:
        if self._server is None:
            self._listen()
        elif self._has_wake_client() and not self._wake_word():
            self._report("a Wyoming client waits for a wake word: add a [wake] table")
        elif time.monotonic() > self._shown_until:
            self.problem = None

    def write(self, chunk: Chunk) -> None:
        """A satellite streams from the detection on, so the words just before that are repeated."""
        if not self._clients:
            return
        self._handover.write(chunk)
        for pcm in [held.pcm for held in self._handover.release()] or [chunk.pcm]:
            if pcm:
                self._broadcast(_chunk_header(len(pcm)) + pcm, detects=False)

    def notify(self, event: base.Event) -> None:
        if isinstance(event, Woke) and event.for_assistant and self._has_wake_client():
            self._handover.woke(assistant=False)
        elif event == Interrupted(muted=True):
            self._handover.cancel()

    def poll(self) -> None:
        """Accept new clients and answer their requests."""
        if self._server is None:
            return
        for descriptor, _ in self._poller.poll(0):
            if client := self._clients.get(descriptor):
                self._receive(client)
            else:
                self._accept(self._server)

    def close(self) -> None:
        for client in list(self._clients.values()):
            self._remove(client)
        if self._server:
            self._server.close()

    def _report(self, problem: str) -> None:
        self._shown_until, self.problem = time.monotonic() + PROBLEM_SHOWN_S, problem

    def _listen(self) -> None:
        host, port = self._address
        try:
            server = socket.create_server(
                self._address, family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            fix = "check wyoming.host and wyoming.port"
            self.problem = f"cannot listen on {host}:{port} ({error.strerror}): {fix}"
            return
        server.setblocking(False)
        self._poller.register(server, select.POLLIN)
        self._server, self.problem = server, None

    def _accept(self, server: socket.socket) -> None:
        try:
            connection, _ = server.accept()
        except OSError:
            return
        if len(self._clients) >= MAX_CLIENTS:
            connection.close()
            self._report(f"a Wyoming client was turned away: the limit is {MAX_CLIENTS}")
            return
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self._clients[connection.fileno()] = _Client(connection)
        self._poller.register(connection, select.POLLIN)

    def _receive(self, client: _Client) -> None:
        try:
            received = client.socket.recv(MAX_READ_BYTES)
        except OSError:
            self._remove(client)
            return
        if not received:  # half-closed: it may still be reading
            self._poller.modify(client.socket, 0)
        kinds = list(client.event_types(received))
        client.detects |= any(map(Detect.is_type, kinds))
        if any(map(Describe.is_type, kinds)):
            self._send(client, self._wake_info() if client.detects else self._info)

    def _has_wake_client(self) -> bool:
        return any(client.detects for client in list(self._clients.values()))

    def _wake_info(self) -> bytes:
        word = self._wake_word()
        models = [WakeModel(word, _CREDIT, True, word, None, ["en"], word.replace("_", " "))] if word else []
        return _encode(
            Info(wake=[WakeProgram("duomic", _CREDIT, True, "duomic", __version__, models)]).event()
        )

    def _send_detection(self) -> None:
        self._broadcast(_encode(Detection(self._wake_word()).event()), detects=True)

    def _broadcast(self, data: bytes, *, detects: bool) -> None:
        for client in [client for client in self._clients.values() if client.detects == detects]:
            self._send(client, data)

    def _send(self, client: _Client, data: bytes) -> None:
        client.unsent += data
        try:
            del client.unsent[: client.socket.send(client.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._remove(client)
            return
        if len(client.unsent) > MAX_BACKLOG_BYTES + len(data):
            # A reset discards the stale audio in our socket. The client reconnects to live audio.
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._remove(client)
            self.dropped_seconds += len(client.unsent) / (RATE * WIDTH)
            self._report("a Wyoming client fell behind and was disconnected: check its load")

    def _remove(self, client: _Client) -> None:
        del self._clients[client.socket.fileno()]
        self._poller.unregister(client.socket)
        client.socket.close()
