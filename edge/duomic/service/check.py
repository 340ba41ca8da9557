"""`duomic run --check`: refusing all that the daemon would refuse at its start, with no card or broker."""

import os
from pathlib import Path

from duomic.errors import DuomicError, require_extra
from duomic.outputs.mqtt import broker
from duomic.recognition.wake import words
from duomic.service.settings import Settings

MAX_SOCKET_PATH_BYTES = 107  # sun_path in unix(7)


def check_quickly(settings: Settings) -> None:
    """What needs no maths. The daemon runs this too, before it compiles anything."""
    settings.require_consent()
    if settings.mqtt:
        broker.configure(settings.mqtt, "")  # reads the password and certificates
    if settings.outputs.tap not in ("auto", "off"):
        _check_tap(Path(settings.outputs.tap))
    if settings.wake:
        _check_wake_word(settings.wake.word)
    require_extra("alsa", "alsaaudio", "the daemon")


def check(settings: Settings) -> list[str]:
    """The user's model and commands go through the daemon's own wiring. Returns warnings."""
    check_quickly(settings)
    if settings.wake and settings.wake.word:
        from duomic.recognition.wake.detector import WakeDetector

        WakeDetector(settings.wake.word)
    if settings.cleaner.model:
        from duomic.service import wiring

        wiring.cleaner(settings)
    if settings.commands and settings.commands.file:
        from duomic.recognition.commands import load_commands
        from duomic.recognition.spotter import Spotter

        Spotter(commands := load_commands(settings.commands.file))
        return list(commands.warnings)
    return []


def _check_wake_word(word: str) -> None:
    try:
        words.manifest(word or words.BUILT_IN[0])
    except DuomicError as error:
        raise DuomicError(f"wake.word: {error}") from None


def _check_tap(path: Path) -> None:
    if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
        fault = f"is longer than a socket's {MAX_SOCKET_PATH_BYTES} bytes"
    elif path.exists() and not path.is_socket():
        fault = "exists, and is not a socket"
    elif not path.parent.is_dir() and not path.is_relative_to("/run"):  # systemd makes those at the start
        fault = "is in a folder that does not exist"
    else:
        return
    raise DuomicError(f"outputs.tap: {path} {fault}: choose another path")
