"""Saving the sound before and after cleaning, with the device's state, for a bug report."""

import json
import time
from pathlib import Path

import numpy as np

from duomic import RATE, __version__
from duomic.errors import DuomicError
from duomic.hardware import recording as hardware
from duomic.hardware.boards import board_named
from duomic.hardware.recording import Recording
from duomic.service.settings import Settings
from duomic.storage import audio
from duomic.storage.files import making_folder, replacing
from duomic.tools.progress import Report, announce_compilation, unreported

FILES = ("before.wav", "after.wav", "playback.wav", "report.json")


def record(settings: Settings, seconds: float, report: Report = unreported) -> Recording:
    """Record through the running daemon, or else from the card."""
    recorded = 0.0

    def advance(block_seconds: float) -> None:
        nonlocal recorded
        recorded += block_seconds
        report("recording", recorded / seconds)

    return hardware.record(seconds, settings.capture, settings.outputs.tap, progress=advance)


def cleaned(recording: Recording, settings: Settings) -> tuple[np.ndarray, float]:
    """The voice that the daemon would give, aligned with the microphones, and the CPU seconds it took."""
    from duomic.echo.canceller import EchoCanceller
    from duomic.pipeline import Pipeline
    from duomic.separation.live.cleaner import Cleaner

    announce_compilation()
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


def save(
    folder: Path, settings: Settings, seconds: float, report: Report = unreported, *, force: bool = False
) -> Recording:
    """Record, and write `FILES` in `folder`. A recording is unrepeatable, so only `force` replaces one."""
    before, after, playback, facts = paths = [folder / name for name in FILES]
    if not force and any(path.exists() and path.stat().st_size for path in paths):
        raise DuomicError(f"{folder} holds a recording already: name another folder")

    def write(path: Path, sound: np.ndarray, subtype: str) -> None:
        audio.write(path, sound, RATE, subtype=subtype, command="record", force=force)

    with making_folder(folder), replacing(facts) as scratch:  # first, so that nobody speaks in vain
        recording = record(settings, seconds, report)
        write(before, recording.microphones, "PCM_24")
        for stale in (after, playback):
            stale.unlink(missing_ok=True)
        if recording.playback is not None and recording.playback.any():
            write(playback, recording.playback, "PCM_16")
        report("cleaning", None)
        if recording.voice is None:
            source, voice = "card", cleaned(recording, settings)[0]
        else:  # aligned, and so a little shorter
            source, voice = "daemon", recording.voice[recording.status["delay_samples"] :]
        write(after, voice, "PCM_24")
        known = {"format": 1, "duomic": __version__, "source": source, "gaps": recording.gaps}
        scratch.write_text(json.dumps(known | {"status": recording.status}, indent=2) + "\n")
    return recording
