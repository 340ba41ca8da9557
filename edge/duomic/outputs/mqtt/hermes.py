"""Rhasspy's Hermes protocol: audio frames and intents out, its listening state in."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from paho.mqtt.client import MQTTMessage

from duomic.errors import DuomicError
from duomic.outputs.base import Chunk, Controller, Event, Output, Recognised
from duomic.outputs.mqtt.broker import AudioMode, check_topic
from duomic.outputs.mqtt.clips import Clip, Cutter
from duomic.outputs.mqtt.connection import Connection

if TYPE_CHECKING:
    from duomic.recognition.commands import Intent

FRAME_S = 0.128
_LISTENING = {
    "hermes/asr/startListening": True,
    "hermes/asr/stopListening": False,
    "hermes/asr/textCaptured": False,
}


@dataclass(frozen=True)
class HermesSettings:
    """The `[hermes]` table."""

    site_id: str | None = None
    audio: AudioMode | None = None

    def __post_init__(self) -> None:
        if self.site_id is not None:
            check_topic("hermes.site_id", self.site_id)
            if "/" in self.site_id:
                raise DuomicError(f"hermes.site_id = {self.site_id!r} is one topic level: remove the slash")


class HermesOutput(Output):
    def __init__(self, connection: Connection, hermes: HermesSettings, controls: Controller) -> None:
        self._connection, self._controls = connection, controls
        self._site = hermes.site_id or connection.device
        self._mode = hermes.audio or connection.broker.audio
        self._frames = Cutter(FRAME_S, self._send_frame)
        for topic in _LISTENING:
            connection.subscribe(topic, self._on_asr)

    def write(self, chunk: Chunk) -> None:
        if self._mode != "off":
            listening = self._controls.remaining_s("listening") > 0  # silence is what ends its command
            self._frames.write(chunk, chunk.present or listening or self._mode == "continuous")

    def notify(self, event: Event) -> None:
        self._frames.notify(event)
        if isinstance(event, Recognised):
            self._send_intent(event.intent)

    def _send_intent(self, intent: "Intent") -> None:
        confidence = round(intent.confidence, 3)
        slots = [
            {
                "entity": name,
                "slotName": name,
                "value": {"kind": "Unknown", "value": value},
                "rawValue": intent.spoken[name],
                "confidence": confidence,
            }
            for name, value in intent.slots.items()
        ]
        message = {
            "input": intent.text,
            "rawInput": intent.text,
            "intent": {"intentName": intent.name, "confidenceScore": confidence},
            "slots": slots,
            "siteId": self._site,
            "asrConfidence": confidence,
        }
        self._connection.publish_timely(f"hermes/intent/{intent.name}", json.dumps(message).encode())

    def _send_frame(self, clip: Clip, age_s: float) -> None:
        topic = f"hermes/audioServer/{self._site}/audioFrame"
        self._connection.publish_timely(topic, clip.to_wav(stamped=False), age_s, clip.seconds)

    def _on_asr(self, message: MQTTMessage) -> None:
        try:
            site = json.loads(message.payload).get("siteId", "default")
        except (AttributeError, RecursionError, ValueError):
            return
        if site == self._site and not message.retain:
            self._controls.set_timer("listening", _LISTENING[message.topic])
