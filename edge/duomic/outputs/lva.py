"""Following Linux Voice Assistant's peripheral API, to know when it listens, and for push-to-talk."""

import json
import threading
from contextlib import suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from duomic.outputs.base import ButtonPressed, Controller, Event, Output

RETRY_S = 2.0
_LISTENING = {
    "wake_word_detected": True,
    "listening": True,
    **dict.fromkeys(
        ["stt_text", "thinking", "tts_speaking", "idle", "pipeline_error", "disconnected"], False
    ),
}


class LvaOutput(Output):
    """The WebSocket's calls block, so they are made on threads of their own."""

    name = "lva"

    def __init__(self, url: str, controls: Controller) -> None:
        self._url, self._controls = url, controls
        self._listening = False
        self._connection: ClientConnection | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="lva", daemon=True).start()

    def notify(self, event: Event) -> None:
        if event == ButtonPressed("long_press") and not self._controls.muted:
            threading.Thread(target=self._start_listening, name="push-to-talk", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _start_listening(self) -> None:
        """As if the wake word had been heard."""
        if self._connection:
            with suppress(OSError, WebSocketException):
                self._connection.send(json.dumps({"command": "start_listening"}))

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                with connect(self._url, proxy=None, compression=None) as connection:
                    self._connection, self.problem = connection, None
                    for message in connection:
                        self._on_event(message)
            except Exception:  # whatever the cause, it is reported and tried again
                fix = "start it, or check lva.url"
                self.problem = f"cannot reach Linux Voice Assistant at {self._url}: {fix}"
            if self._listening:
                self._on_event('{"event": "disconnected"}')
            self._closed.wait(RETRY_S)

    def _on_event(self, message: str | bytes) -> None:
        try:
            self._listening = _LISTENING[json.loads(message)["event"]]
        except (KeyError, RecursionError, TypeError, ValueError):
            return
        self._controls.set_timer("listening", self._listening)
