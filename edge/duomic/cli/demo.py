"""`duomic demo`: the real daemon, fed a recording through libasound, and heard through a private broker."""

import argparse
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware.pcm import alsa
from duomic.outputs.clips import WIDTH, Clip
from duomic.storage import audio
from duomic.tools import plots
from duomic.tools.sandbox import staged

MAX_SECONDS = 600
PERIOD = 1024  # samples
AHEAD = 3 * RATE  # samples that the feed may lead the subscriber by


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", nargs="?", type=Path, default=audio.DEMO, help="a stereo recording of your own"
    )
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="FOLDER", help="default: demo")


def run(args: argparse.Namespace) -> None:
    alsa()
    before, _ = audio.read(args.input, RATE, channels=(2, 2), max_seconds=MAX_SECONDS)
    args.out.mkdir(parents=True, exist_ok=True)
    print("Starting the daemon. The first run compiles its kernels.", flush=True)
    frames, utterances = _through_the_daemon(before)
    after = (
        np.frombuffer(b"".join(clip.pcm for clip in frames), "<i2")[-frames[0].sample :][: len(before)]
        / 32768
    )
    print(f"{len(before) / RATE:.1f} s went from ALSA through the daemon to MQTT, in {len(frames)} messages.")
    for clip in utterances:
        start = clip.sample / RATE
        print(
            f"  utterance from {max(start, 0):.1f} s to {min(start + clip.seconds, len(before) / RATE):.1f} s"
        )
    if args.input == audio.DEMO:
        print("The TV speaks alone at first, so it passes. Once a person talks over it, it is background.")
    for name, sound, meaning in (
        ("before", before, "the microphones"),
        ("after", after, "the subscriber's voice"),
    ):
        audio.write(args.out / f"{name}.wav", sound, RATE, inputs=[args.input], subtype="PCM_16")
        print(f"{args.out / name}.wav: {meaning}")
    try:
        plots.before_after(args.out / "spectrograms.png", before[:, 0], after, RATE)
        print(f"{args.out / 'spectrograms.png'}: both, as a picture")
    except DuomicError as error:
        print(f"No picture: {error}")


def _through_the_daemon(microphones: np.ndarray) -> tuple[list[Clip], list[Clip]]:
    """The `voice` and `utterance` messages that a subscriber receives."""
    padded = np.pad(microphones, ((0, 3 * RATE), (0, 0)))  # silence ends an utterance
    with staged({"mqtt.audio": "continuous", "capture.block_ms": 1000 * PERIOD // RATE}) as stage:
        fed = heard = 0  # samples
        while heard < len(padded) - RATE // 2:
            while fed + PERIOD <= min(len(padded), heard + AHEAD):
                stage.feed(padded[fed : fed + PERIOD])
                fed += PERIOD
            stage.receive(0.05)
            for message in stage.messages["voice"][-1:]:
                newest = Clip.from_wav(message.payload)
                heard = newest.sample + len(newest.pcm) // WIDTH
    frames, utterances = (
        [Clip.from_wav(m.payload) for m in stage.messages[name]] for name in ("voice", "utterance")
    )
    if frames[-1].sequence != len(frames) - 1:
        raise DuomicError("the machine is so busy that the daemon dropped late audio: try again")
    return frames, utterances
