"""Linux Voice Assistant's peripheral API: following when it listens, and waking it."""

import json
import threading
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from duomic.outputs.base import ButtonPressed, Chunk, Controller, Event, Interrupted, Output, Woke
from duomic.outputs.handover import Handover

RETRY_S = 2.0
_LISTENING = {"wake_word_detected", "listening"}
_ANSWERING = {"stt_text", "thinking", "tts_speaking"}
_IDLE = {"idle", "pipeline_error", "disconnected"}


class LvaOutput(Output):
    """With `wakes`, duomic's wake word wakes it too. The WebSocket's calls block, so they have threads."""

    name = "lva"

    def __init__(self, url: str, controls: Controller, *, wakes: bool) -> None:
        self._url, self._controls, self._wakes = url, controls, wakes
        self._state = "idle"  # its latest event of the three kinds above
        self._muted = False  # by its own switch
        self._events: deque[str] = deque()  # from the WebSocket's thread to `poll`
        self._handover = Handover(self._start_listening)
        self._late: list[np.ndarray] = []  # the voice that it has yet to get
        self._connection: ClientConnection | None = None
        self._commands: SimpleQueue[str | None] = SimpleQueue()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="lva", daemon=True).start()
        threading.Thread(target=self._send, name="lva-commands", daemon=True).start()

    def relay(self, chunk: Chunk) -> np.ndarray:
        """The voice for the virtual microphone. After a replay it stays late until the request has ended."""
        if not self._wakes:
            return chunk.voice
        self._handover.write(chunk)
        if self._handover.holding:
            return np.zeros_like(chunk.voice)
        if not self._late:
            return chunk.voice
        late = np.concatenate([*self._late, chunk.voice])
        self._late = [late[len(chunk.voice) :]]
        return late[: len(chunk.voice)]

    def needs_poll(self) -> bool:
        return bool(self._events)

    def poll(self) -> None:
        while self._events:
            self._state = event = self._events.popleft()
            self._controls.set_timer("listening", event in _LISTENING)
            self._late = []
            if event == "wake_word_detected":
                self._handover.woke(assistant=True)
            elif event == "listening" and self._handover.holding:
                self._late = [chunk.voice for chunk in self._handover.release()]
            else:  # or it listens through its chime, and has missed nothing
                self._handover.cancel()

    def notify(self, event: Event) -> None:
        match event:
            case ButtonPressed("long_press") if not self._controls.muted:
                self._start_listening()
            case Woke(for_assistant=True) if self._wakes and self._connection and not self._muted:
                if self._state in _ANSWERING or not self._handover.fed:
                    self._start_listening()  # with no hold, which would hide its word "stop"
                elif self._state in _IDLE:
                    self._handover.woke(assistant=False)
            case Interrupted(muted=True):
                self._handover.cancel()
                self._late = []

    def close(self) -> None:
        self._closed.set()
        self._commands.put(None)

    def _start_listening(self) -> None:
        """It chimes, and then listens. It ignores this during a request."""
        self._commands.put("start_listening")

    def _send(self) -> None:
        for command in iter(self._commands.get, None):
            if connection := self._connection:
                with suppress(OSError, WebSocketException):
                    connection.send(json.dumps({"command": command}))

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                with connect(self._url, proxy=None, compression=None) as connection:
                    self._connection, self.problem = connection, None
                    for message in connection:
                        self._on_message(message)
            except Exception:  # whatever the cause, it is reported and tried again
                fix = "start it, or check lva.url"
                self.problem = f"cannot reach Linux Voice Assistant at {self._url}: {fix}"
            if self._connection:
                self._connection = None
                self._events.append("disconnected")
            self._closed.wait(RETRY_S)

    def _on_message(self, text: str | bytes) -> None:
        with suppress(KeyError, RecursionError, TypeError, ValueError):
            message = json.loads(text)
            if message["event"] in _LISTENING | _ANSWERING | _IDLE:
                self._events.append(message["event"])
            elif message["event"] in ("snapshot", "muted"):
                self._muted = bool(message["data"]["muted"])
