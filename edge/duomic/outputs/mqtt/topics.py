"""What the device publishes under its own prefix: audio, presence, events, intents and status."""

import json
import time
from typing import Any

from duomic.outputs.base import (
    ButtonPressed,
    Chunk,
    Controller,
    Event,
    LiveReadings,
    Output,
    Recognised,
    StatusReport,
    VoiceEnded,
    VoiceStarted,
    Woke,
)
from duomic.outputs.mqtt.clips import Clip, Cutter
from duomic.outputs.mqtt.connection import Connection

FRAME_S = 0.256
UTTERANCE_S = 30.0
NEW_TALKER_S = 1.5  # the longest that the pipeline takes to report one


def _whole(degrees: float | None) -> int | None:
    return None if degrees is None else round(degrees)


class TopicsOutput(Output):
    def __init__(self, connection: Connection, controls: Controller) -> None:
        self._connection, self._prefix = connection, connection.prefix
        self._mode, utterances = connection.broker.audio, connection.broker.utterances
        self._sends_utterances = self._mode != "off" if utterances is None else utterances
        self._frames = Cutter(FRAME_S, self._send_frame)
        self._utterances = Cutter(UTTERANCE_S, self._send_utterance, split_s=NEW_TALKER_S)
        self._present = False
        self._newest_s = 0.0  # when the newest chunk was captured
        connection.announcers += [self._send_presence, controls.request_status]

    def write(self, chunk: Chunk) -> None:
        self._newest_s = chunk.end_s
        if self._mode != "off":
            self._frames.write(chunk, chunk.present or self._mode == "continuous")
        if self._sends_utterances:
            self._utterances.write(chunk, chunk.present)

    def notify(self, event: Event) -> None:
        self._frames.notify(event)
        self._utterances.notify(event)
        connection, prefix = self._connection, self._prefix
        match event:
            case VoiceStarted(direction_deg):
                self._send_voice_event(True, direction_deg)
            case VoiceEnded(direction_deg, seconds):
                self._send_voice_event(False, direction_deg, seconds=round(seconds, 2))
            case Woke(word, probability, direction_deg):
                details = {"probability": round(probability, 3), "direction": _whole(direction_deg)}
                connection.publish_timely(
                    prefix + "wake", self._encode("wake", word=word, **details).encode()
                )
            case ButtonPressed(kind):
                connection.publish(prefix + "button", self._encode(kind))
            case Recognised(intent):
                confidence = round(intent.confidence, 3)
                payload = self._encode(
                    intent.name,
                    text=intent.text,
                    request=intent.request,
                    slots=intent.slots,
                    confidence=confidence,
                )
                connection.publish_timely(prefix + "intent", payload.encode())
            case StatusReport(fields):
                connection.publish(prefix + "status", json.dumps(fields), retain=True)
            case LiveReadings(fields):
                connection.publish_timely(prefix + "live", json.dumps(fields).encode())

    def _encode(self, event_type: str, **details: Any) -> str:
        header = {"event_type": event_type, "device": self._connection.device, "time": round(time.time(), 3)}
        return json.dumps(header | details)

    def _send_voice_event(self, present: bool, direction_deg: float | None, **details: Any) -> None:
        direction = _whole(direction_deg)
        payload = self._encode("voice_start" if present else "voice_end", direction=direction, **details)
        self._connection.publish(self._prefix + "event", payload)
        self._present = present
        self._send_presence()

    def _send_presence(self) -> None:
        """ON is not retained: the only last will is `availability`, so a crash would leave it there."""
        payload = "ON" if self._present else "OFF"
        self._connection.publish(self._prefix + "presence", payload, retain=not self._present)

    def _send_frame(self, clip: Clip, age_s: float) -> None:
        self._connection.publish_timely(self._prefix + "voice", clip.to_wav(), age_s, clip.seconds)

    def _send_utterance(self, clip: Clip, _age_s: float) -> None:
        age_s = time.monotonic() - self._newest_s  # it is due when its end is known
        self._connection.publish_timely(self._prefix + "utterance", clip.to_wav(), age_s, clip.seconds)
