"""Serves the running daemon's status and audio to `doctor`, `record` and `learn`, which cannot have the card.

`duomic.hardware.recording` is the other end, and describes the messages.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from duomic.errors import DuomicError
from duomic.hardware.recording import POSITION, tap_path
from duomic.outputs.base import Chunk, Output

MAX_READERS = 4
RETRY_S = 0.1


class Tap(Output):
    def __init__(self, where: str = "auto", *, status: Callable[[], dict[str, Any]]) -> None:
        """`where` is "off", a socket's path, or "auto": in $RUNTIME_DIRECTORY, if systemd has set that."""
        self._status = status
        self._readers: list[socket.socket] = []
        self._lock = threading.Lock()  # for the readers
        self._position = 0
        self._path = tap_path(where) if where != "auto" or "RUNTIME_DIRECTORY" in os.environ else None
        if self._path:
            self._server = _listen(self._path)
            threading.Thread(target=self._accept, name="tap", daemon=True).start()

    def write(self, chunk: Chunk) -> None:
        """A reader that falls behind misses blocks, and sees that in the positions."""
        if self._readers:
            rows = np.column_stack([chunk.microphones, chunk.voice]).astype("<f4")
            self._send(POSITION.pack(self._position) + rows.tobytes())
        self._position += len(chunk.voice)

    def close(self) -> None:
        if self._path:
            self._server.shutdown(socket.SHUT_RDWR)
            self._server.close()
            self._path.unlink(missing_ok=True)
            self._path = None
        with self._lock:
            while self._readers:
                self._readers.pop().close()

    def _send(self, message: bytes) -> None:
        """Send `message`, unless it is empty, and remove the readers that have disconnected."""
        with self._lock:
            for reader in list(self._readers):
                try:
                    if message:
                        reader.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                    elif not reader.recv(1, socket.MSG_DONTWAIT):
                        raise ConnectionResetError
                except BlockingIOError:
                    pass
                except OSError:
                    self._readers.remove(reader)
                    reader.close()

    def _accept(self) -> None:
        while self._path:
            try:
                self._admit(self._server.accept()[0])
            except Exception:  # closed, out of descriptors, or the reader has gone: none may end the thread
                time.sleep(RETRY_S)

    def _admit(self, reader: socket.socket) -> None:
        with ExitStack() as refused:
            refused.enter_context(reader)
            reader.send(json.dumps(self._status()).encode(), socket.MSG_NOSIGNAL)
            self._send(b"")
            if len(self._readers) < MAX_READERS:
                self._readers.append(reader)
                refused.pop_all()


def _listen(path: Path) -> socket.socket:
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
                if probe.connect_ex(str(path)):  # left by a daemon that was killed
                    path.unlink()
        server.bind(str(path))
        path.chmod(0o660)  # before listening: it carries the room's sound
        server.listen()
    except OSError as error:
        server.close()
        raise DuomicError(f"cannot serve [outputs] tap at {path}: {error.strerror or error}") from error
    return server
