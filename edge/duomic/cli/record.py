"""`duomic record`: the sound before and after cleaning, with the device's state, for a bug report."""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from duomic import RATE, __version__
from duomic.cli.run import add_config_argument
from duomic.errors import DuomicError
from duomic.service import settings as settings_file
from duomic.service.settings import Settings
from duomic.storage.files import replacing

if TYPE_CHECKING:
    import numpy as np

    from duomic.hardware.recording import Recording

FILES = ("before.wav", "after.wav", "playback.wav", "report.json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, help="where to save (default: a new one, by the time)"
    )
    parser.add_argument("--seconds", type=float, default=15, help="how long (default: %(default)s)")
    add_source_arguments(parser)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--device", help="read this ALSA device, not the daemon or the settings' device")


def settings_from(args: argparse.Namespace) -> Settings:
    settings = settings_file.load(args.config)
    if args.device is None:
        return settings
    capture, outputs = replace(settings.capture, device=args.device), replace(settings.outputs, tap="off")
    return replace(settings, capture=capture, outputs=outputs)


def record_from(args: argparse.Namespace, seconds: float) -> "Recording":
    """Record from where the arguments say, with a progress bar on a terminal."""
    from tqdm import tqdm

    from duomic.hardware.recording import record

    settings = settings_from(args)
    layout = "recording {bar} {n:.0f} of {total:.0f} s"
    with tqdm(total=seconds, bar_format=layout, disable=None, leave=False, delay=0.1) as bar:
        recording = record(seconds, settings.capture, settings.outputs.tap, progress=bar.update)
    if recording.gaps:
        print(f"duomic: audio was lost in {recording.gaps} places: try `duomic doctor`", file=sys.stderr)
    return recording


def cleaned(recording: "Recording", settings: Settings) -> tuple["np.ndarray", float]:
    """The voice that the daemon would give, aligned with the microphones, and the CPU seconds it took."""
    import numpy as np

    from duomic.echo.canceller import EchoCanceller
    from duomic.hardware.boards import board_named
    from duomic.pipeline import Pipeline
    from duomic.separation.live.cleaner import Cleaner

    chosen, spacing = settings.cleaner, board_named(recording.status["capture"]["board"]).spacing
    cleaner = Cleaner(
        strength=chosen.strength, post_filter=chosen.post_filter, model=chosen.model, spacing=spacing
    )
    pipeline = Pipeline(
        cleaner, echo=None if recording.playback is None else EchoCanceller(lag=cleaner.delay)
    )
    pipeline.warm_up()
    sounds = [sound for sound in (recording.microphones, recording.playback) if sound is not None]
    sounds = [np.pad(sound, ((0, pipeline.delay), (0, 0))) for sound in sounds]
    block, started = RATE * settings.capture.block_ms // 1000, time.process_time()
    starts = range(0, len(sounds[0]), block)
    voice = [pipeline.process(*(sound[at : at + block] for sound in sounds)).voice for at in starts]
    return np.concatenate(voice)[pipeline.delay :], time.process_time() - started


def run(args: argparse.Namespace) -> None:
    from duomic.storage import audio

    folder = args.folder or Path(time.strftime("duomic-%Y%m%d-%H%M%S"))
    if any((folder / name).exists() for name in FILES):
        raise DuomicError(f"{folder} holds a recording already: name another folder")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)  # first, so that nobody speaks in vain
    try:
        recording = record_from(args, args.seconds)
    except BaseException:
        if is_new:
            folder.rmdir()
        raise
    before, after, playback, report = (folder / name for name in FILES)
    audio.write(before, recording.microphones, RATE, subtype="PCM_24")
    if recording.playback is not None and recording.playback.any():
        audio.write(playback, recording.playback, RATE, subtype="PCM_16")
    if recording.voice is None:
        voice = cleaned(recording, settings_from(args))[0]
    else:  # aligned, and so a little shorter
        voice = recording.voice[recording.status["delay_samples"] :]
    audio.write(after, voice, RATE, subtype="PCM_24")
    source = "card" if recording.voice is None else "daemon"
    facts = {"format": 1, "duomic": __version__, "source": source, "gaps": recording.gaps}
    with replacing(report) as scratch:
        scratch.write_text(json.dumps(facts | {"status": recording.status}, indent=2) + "\n")
    print(f"saved {args.seconds:g} s in {folder}: it holds the room's sound, so listen before you share it")
