"""A Wyoming microphone service. It streams from the moment a client connects, and never waits for one."""

import io
import select
import socket
import struct
import time
from dataclasses import dataclass, field
from functools import lru_cache

from wyoming.audio import AudioChunk, AudioFormat
from wyoming.event import Event, read_event, write_event
from wyoming.info import Attribution, Describe, Info, MicProgram

from duomic import RATE, __version__
from duomic.outputs.base import PROBLEM_SHOWN_S, WIDTH, Chunk, Output

MAX_CLIENTS = 8
MAX_REQUEST_BYTES = 4096
SEND_BUFFER_BYTES = 16384  # the kernel doubles this, to a second of audio
MAX_BACKLOG_BYTES = RATE * WIDTH
POLL_S = 0.2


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
    request: bytes = b""


class WyomingOutput(Output):
    name = "wyoming"
    dropped_seconds: float = 0.0

    def __init__(self, host: str, port: int, name: str) -> None:
        self._address = host, port
        audio = AudioFormat(rate=RATE, width=WIDTH, channels=1)
        microphone = MicProgram("duomic", Attribution("duomic", ""), True, name, __version__, audio)
        self._info = _encode(Info(mic=[microphone]).event())
        self._server: socket.socket | None = None
        self._clients: dict[int, _Client] = {}
        self._poller = select.poll()
        self._poll_at = self._shown_until = 0.0
        self._listen()

    def upkeep(self) -> None:
        if self._server is None:
            self._listen()
        elif time.monotonic() > self._shown_until:
            self.problem = None

    def write(self, chunk: Chunk) -> None:
        if self._clients and chunk.pcm:
            message = _chunk_header(len(chunk.pcm)) + chunk.pcm
            for client in list(self._clients.values()):
                self._send(client, message)

    def poll(self) -> None:
        """Accept new clients and answer their requests."""
        if self._server is None or (now := time.monotonic()) < self._poll_at:
            return
        self._poll_at = now + POLL_S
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
            received = client.socket.recv(MAX_REQUEST_BYTES)
        except OSError:
            self._remove(client)
            return
        if not received:  # half-closed: it may still be reading
            self._poller.modify(client.socket, 0)
        *lines, client.request = (client.request[-MAX_REQUEST_BYTES:] + received).split(b"\n")
        if any(_is_describe(line) for line in lines):
            self._send(client, self._info)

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


def _is_describe(line: bytes) -> bool:
    try:
        event = read_event(io.BytesIO(line))
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError):
        return False
    return event is not None and Describe.is_type(event.type)
