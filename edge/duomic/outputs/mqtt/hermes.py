"""Rhasspy's Hermes protocol: audio frames, wakes and intents out, its listening state in."""

import json
import math
import re
import time
from typing import TYPE_CHECKING, Any

from paho.mqtt.client import MQTTMessage

from duomic.outputs.base import Chunk, Controller, Event, Interrupted, Output, Recognised, Woke
from duomic.outputs.handover import Handover
from duomic.outputs.mqtt.broker import AudioMode
from duomic.outputs.mqtt.clips import Clip, Cutter
from duomic.outputs.mqtt.connection import Connection

if TYPE_CHECKING:
    from duomic.recognition.commands import Intent

FRAME_S = 0.128
TOGGLE_S = 60.0  # after which a session's or a sound's toggleOff lapses, should its toggleOn be lost
_REASONS = ("dialogueSession", "playAudio", "ttsSay")
_LISTENING = {
    "hermes/asr/startListening": True,
    "hermes/asr/stopListening": False,
    "hermes/asr/textCaptured": False,
}


class HermesOutput(Output):
    """With `wakes`, duomic's wake word starts a session, unless Rhasspy's own detector does."""

    def __init__(
        self,
        connection: Connection,
        site: str | None,
        audio: AudioMode | None,
        controls: Controller,
        *,
        wakes: bool,
    ) -> None:
        self._connection, self._controls = connection, controls
        self._site = site or connection.device
        self._mode = audio or connection.broker.audio
        self._frames = Cutter(FRAME_S, self._send_frame)
        for topic in _LISTENING:
            connection.subscribe(topic, self._on_asr)
        self._wakes, self._word = wakes, ""
        self._handover = Handover(self._send_detection)
        self._off_until: dict[str, float] = {}  # by the reason that Rhasspy gave
        if wakes:
            connection.subscribe("hermes/hotword/+/detected", self._on_detected)
            for topic in ("hermes/hotword/toggleOff", "hermes/hotword/toggleOn"):
                connection.subscribe(topic, self._on_toggle)

    def write(self, chunk: Chunk) -> None:
        if self._wakes:
            self._handover.write(chunk)
        if self._mode != "off" and not self._handover.holding:
            listening = self._controls.remaining_s("listening") > 0  # silence is what ends its command
            self._frames.write(chunk, chunk.present or listening or self._mode == "continuous")

    def notify(self, event: Event) -> None:
        self._frames.notify(event)
        match event:
            case Recognised(intent):
                self._send_intent(intent)
            case Woke(word, for_assistant=True) if self._wakes and not self._toggled_off():
                self._word = word
                self._handover.woke(assistant=False)
            case Interrupted(muted=True):
                self._handover.cancel()

    def _toggled_off(self) -> bool:
        return time.monotonic() < max(self._off_until.values(), default=0)

    def _send_detection(self) -> None:
        name = re.sub(r"\W", "_", self._word, flags=re.ASCII)  # one topic level
        message = {"modelId": self._word, "modelType": "universal", "siteId": self._site}
        self._connection.publish_timely(f"hermes/hotword/{name}/detected", json.dumps(message).encode())

    def _replay(self) -> None:
        """The held words are due now. They replace the unfinished frame."""
        if (held := self._handover.release()) and self._mode != "off":
            self._frames.notify(Interrupted(muted=True))
            for chunk in held:
                self._frames.write(chunk._replace(end_s=time.monotonic()), True)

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
        if self._fields(message) is not None:
            self._controls.set_timer("listening", _LISTENING[message.topic])
            if _LISTENING[message.topic]:
                self._replay()

    def _on_detected(self, message: MQTTMessage) -> None:
        if self._fields(message) is not None:
            self._handover.woke(assistant=True)

    def _on_toggle(self, message: MQTTMessage) -> None:
        """Only the user's own toggle has no reason."""
        if (fields := self._fields(message)) is None:
            return
        reason = fields.get("reason") if fields.get("reason") in _REASONS else ""
        if message.topic.endswith("Off"):
            self._off_until[str(reason)] = time.monotonic() + (TOGGLE_S if reason else math.inf)
        elif reason:
            self._off_until.pop(reason, None)
        else:
            self._off_until.clear()

    def _fields(self, message: MQTTMessage) -> dict[str, Any] | None:
        """None unless it is a fresh message for this site."""
        try:
            fields = json.loads(message.payload)
            return fields if fields.get("siteId", "default") == self._site and not message.retain else None
        except (AttributeError, RecursionError, ValueError):
            return None
