"""`duomic record`: the sound before and after cleaning, with the device's state, for a bug report."""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from duomic.cli.run import add_config_argument
from duomic.cli.terminal import Progress, say
from duomic.hardware.recording import Recording
from duomic.service import settings as settings_file
from duomic.service.settings import Settings
from duomic.tools import recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="where to save (default: a new one, by the time)")
    add("--seconds", type=float, default=15, help="how long (default: %(default)s)")
    add("--force", action="store_true", help="replace a recording that the folder holds")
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


def record_from(args: argparse.Namespace, seconds: float) -> Recording:
    """Record from where the arguments say."""
    with Progress("recording") as progress:
        return _checked(recording.record(settings_from(args), seconds, progress))


def run(args: argparse.Namespace) -> None:
    folder = args.folder or Path(time.strftime("duomic-%Y%m%d-%H%M%S"))
    with Progress("recording") as progress:
        _checked(recording.save(folder, settings_from(args), args.seconds, progress, force=args.force))
    print(f"saved {args.seconds:g} s in {folder}: it holds the room's sound, so listen before you share it")


def _checked(recorded: Recording) -> Recording:
    if recorded.gaps:
        say(f"audio was lost in {recorded.gaps} places: try `duomic doctor`")
    return recorded
