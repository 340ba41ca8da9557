"""`duomic listen`: save or play a device's voice from MQTT."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.cli.subscribing import Subscription, add_broker_arguments, broker_from
from duomic.errors import DuomicError
from duomic.hardware.pcm import alsa
from duomic.outputs.clips import WIDTH, Clip
from duomic.service.settings import DeviceSettings
from duomic.storage import audio
from duomic.storage.files import replacing

Sink = Callable[[Clip], object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", help="the device's id")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, metavar="FILE", help="save to a file; - is raw PCM on stdout")
    where.add_argument("--utterances", type=Path, metavar="FOLDER", help="save each utterance as its own WAV")
    where.add_argument(
        "--play", default="default", metavar="PCM", help="play on this ALSA device (the default)"
    )
    add_broker_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = broker_from(args)
    kind = "utterance" if args.utterances else "voice"
    topic = f"{settings.base_topic}/{DeviceSettings(id=args.device).id}/{kind}"
    subscription = Subscription(settings, [topic])
    seconds, lost, expected = 0.0, 0, None
    with _sink(args) as put:
        print(f"Listening to {topic}. Ctrl-C stops.", file=sys.stderr, flush=True)
        for arrived in subscription.turns(args.seconds):
            for message in arrived:
                try:
                    clip = Clip.from_wav(message.payload)
                except DuomicError as error:
                    print(f"duomic: skipped one: {error}", file=sys.stderr)
                    continue
                lost += 0 if expected is None else max(clip.sequence - expected, 0)
                seconds, expected = seconds + clip.seconds, clip.sequence + 1
                put(clip)
        if not seconds:
            raise DuomicError(
                f"nothing came on {topic}: speak to the device, and check `duomic monitor` and the ACL"
            )
    print(f"{seconds:.1f} s received, {lost} messages lost.", file=sys.stderr)


@contextmanager
def _sink(args: argparse.Namespace) -> Iterator[Sink]:
    if args.utterances:
        args.utterances.mkdir(parents=True, exist_ok=True)
        yield lambda clip: _save_utterance(args.utterances, clip)
    elif args.out == Path("-"):
        yield lambda clip: (sys.stdout.buffer.write(clip.pcm), sys.stdout.buffer.flush())
    elif args.out:
        with audio.writing(args.out, RATE, 1, subtype="PCM_16" if args.out.suffix == ".wav" else None) as put:
            yield lambda clip: put(np.frombuffer(clip.pcm, "<i2") / np.float32(32768))
    else:
        with _player(args.play) as play:
            yield play


def _save_utterance(folder: Path, clip: Clip) -> None:
    path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{clip.sequence}.wav"
    with replacing(path) as scratch:
        scratch.write_bytes(clip.to_wav())
    print(path, flush=True)


@contextmanager
def _player(device: str) -> Iterator[Sink]:
    library, period = alsa(), 1024
    try:
        with closing(library.PCM(device=device, rate=RATE, channels=1, periodsize=period, periods=16)) as pcm:
            if (pcm.info()["rate"], pcm.info()["channels"]) != (RATE, 1):
                raise DuomicError(f"{device} cannot play 16 kHz mono: name it as plughw:, not hw:")

            def play(clip: Clip) -> None:
                if pcm.write(clip.pcm) < 0:  # it ran dry between two utterances. Silence keeps it ahead
                    pcm.write(bytes(4 * period * WIDTH) + clip.pcm)

            yield play
    except library.ALSAAudioError as error:
        raise DuomicError(f"cannot play on {device} ({error}): use --play or --out") from error
