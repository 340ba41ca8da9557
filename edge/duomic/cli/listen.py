"""`duomic listen`: save or play a device's voice from MQTT."""

import argparse
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from duomic.cli.subscribing import add_broker_arguments, broker_from, stop_at_signals
from duomic.cli.terminal import Progress, say
from duomic.storage.audio import PIPE
from duomic.tools import listening


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", help="the device's id")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, metavar="FILE", help="save to a file; - is raw PCM on stdout")
    where.add_argument("--utterances", type=Path, metavar="FOLDER", help="save each utterance as its own WAV")
    where.add_argument(
        "--play", default="default", metavar="PCM", help="play on this ALSA device (the default)"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that `listen` did not write")
    add_broker_arguments(parser)


def run(args: argparse.Namespace) -> None:
    settings = broker_from(args)
    with Progress(f"connecting to {settings}"):
        listener = listening.Listener(settings, args.device, "utterance" if args.utterances else "voice", say)
    stop_at_signals(listener.subscription)
    with _sink(args) as put:
        print(f"Listening to {listener.topic}. Ctrl-C stops.", file=sys.stderr, flush=True)
        for clip in listener.clips(args.seconds):
            put(clip)
    print(f"{listener.seconds:.1f} s received, {listener.lost} messages lost.", file=sys.stderr)


def _sink(args: argparse.Namespace) -> AbstractContextManager[listening.Sink]:
    if args.utterances:
        return listening.to_folder(args.utterances, lambda path: print(path, flush=True))
    if args.out == PIPE:
        return nullcontext(lambda clip: (sys.stdout.buffer.write(clip.pcm), sys.stdout.buffer.flush()))
    return listening.to_file(args.out, force=args.force) if args.out else listening.to_loudspeaker(args.play)
