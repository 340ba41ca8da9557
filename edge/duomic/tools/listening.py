"""Receiving a device's voice from MQTT, and saving or playing it."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.pcm import alsa
from duomic.outputs.mqtt import broker
from duomic.outputs.mqtt.clips import WIDTH, Clip
from duomic.service.settings import DeviceSettings
from duomic.storage import audio
from duomic.storage.files import making_folder, replacing
from duomic.tools.subscription import Subscription

Sink = Callable[[Clip], object]


class Listener:
    """The clips on one device's "voice" or "utterance" topic."""

    def __init__(
        self, settings: broker.BrokerSettings, device: str, kind: str, warn: Callable[[str], None]
    ) -> None:
        self.topic = f"{settings.base_topic}/{DeviceSettings(id=device).id}/{kind}"
        self.subscription, self._warn = Subscription(settings, [self.topic], warn), warn
        self.seconds, self.lost = 0.0, 0  # of sound received; messages

    def clips(self, seconds: float) -> Iterator[Clip]:
        """Those that arrive in this time. It is an error if none does."""
        expected = None
        for message in itertools.chain.from_iterable(self.subscription.batches(seconds)):
            try:
                clip = Clip.from_wav(message.payload)
            except DuomicError as error:
                self._warn(f"skipped one: {error}")
                continue
            self.lost += 0 if expected is None else max(clip.sequence - expected, 0)
            self.seconds, expected = self.seconds + clip.seconds, clip.sequence + 1
            yield clip
        if not self.seconds:
            raise DuomicError(
                f"nothing came on {self.topic}: speak to the device, and check `duomic monitor` and the ACL"
            )


@contextmanager
def to_file(path: Path, *, force: bool = False) -> Iterator[Sink]:
    subtype = "PCM_16" if path.suffix.lower() == ".wav" else None
    with audio.writing(path, RATE, 1, subtype=subtype, command="listen", force=force) as put:
        yield lambda clip: put(np.frombuffer(clip.pcm, "<i2") / np.float32(32768))


@contextmanager
def to_folder(folder: Path, on_saved: Callable[[Path], object]) -> Iterator[Sink]:
    """Each clip becomes a new WAV file, named by the time and its sequence number."""

    def save(clip: Clip) -> None:
        stem, copy = f"{time.strftime('%Y%m%d-%H%M%S')}-{clip.sequence}", 1
        path = folder / f"{stem}.wav"
        while path.exists():
            path = folder / f"{stem}-{(copy := copy + 1)}.wav"
        with replacing(path) as scratch:
            scratch.write_bytes(clip.to_wav())
        on_saved(path)

    with making_folder(folder):
        yield save


@contextmanager
def to_loudspeaker(device: str) -> Iterator[Sink]:
    library, period = alsa(), 1024
    try:
        with closing(library.PCM(device=device, rate=RATE, channels=1, periodsize=period, periods=16)) as pcm:
            if (pcm.info()["rate"], pcm.info()["channels"]) != (RATE, 1):
                raise DuomicError(f"{device} cannot play 16 kHz mono: name it as plughw:, not hw:")

            def play(clip: Clip) -> None:
                if pcm.write(clip.pcm) < 0:  # an underrun between utterances: refill the buffer with silence
                    pcm.write(bytes(4 * period * WIDTH) + clip.pcm)

            yield play
    except library.ALSAAudioError as error:
        raise DuomicError(f"cannot play on {device} ({error}): use --play or --out") from error
