"""The doctor's checks, made on real audio: through the running daemon, or from the card."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware import cards, channels, devicetree, mixer
from duomic.hardware.boards import Board, boards, probe_i2c
from duomic.hardware.recording import Daemon, Recording, record
from duomic.outputs.mqtt import broker
from duomic.service.settings import Settings
from duomic.tools.recording import cleaned

DURATION_S = 4.0  # enough for one diagnosis of the channels
RATE_TOLERANCE = 0.03  # of the nominal rate; 44.1 kHz taken for 48 is 8%
MIN_PACE = 0.8  # of real time, for a source that has no clock of its own
AUDIBLE_PEAK = 1e-4  # three steps of 16 bits. What is left of a removed TV is above it
MAX_LOAD = 0.5  # of one core


class Finding(NamedTuple):
    verdict: str  # "ok", "skip" or "FAIL"
    topic: str
    text: str


def examine(settings: Settings, *, health_only: bool, source: str | None, wait_s: float) -> list[Finding]:
    """Run the checks, and repeat them for up to `wait_s` while any fails.

    `source` names a PulseAudio or PipeWire microphone to record as well.
    """
    deadline = time.monotonic() + wait_s
    while True:
        findings = list((_health if health_only else _everything)(settings, source))
        if all(finding.verdict != "FAIL" for finding in findings) or not time.monotonic() < deadline:
            return findings
        time.sleep(1)


def _health(settings: Settings, source: str | None) -> Iterator[Finding]:
    try:
        if (daemon := Daemon.find(settings.outputs.tap)) is None:
            raise DuomicError("the daemon is not running: `journalctl -u duomic` says why")
        daemon.close()
        recording, findings = _record(settings, source)
    except DuomicError as error:
        yield Finding("FAIL", "audio", str(error))
        return
    yield from findings
    if problem := recording.status["problems"].get("mixer"):
        yield Finding("FAIL", "mixer", problem)


def _everything(settings: Settings, source: str | None) -> Iterator[Finding]:
    try:
        location = cards.locate(settings.capture.device, settings.capture.board)
    except DuomicError as error:
        yield Finding("FAIL", "board", _missing_overlay() or str(error))
    else:
        yield _board(location)
        yield from _clock(location.board)
        try:
            recording, findings = _record(settings, source)
        except DuomicError as error:
            yield Finding("FAIL", "audio", str(error))
        else:
            yield _mixer(location, settings)
            yield from findings
            yield from _microphones(recording)
            yield _cpu(recording, settings)
            for code, problem in recording.status["problems"].items():
                if code not in channels.CODES | {"mixer", "overrun"}:
                    yield Finding("FAIL", code, problem)
    yield _broker(settings)


def _board(location: cards.Location) -> Finding:
    """A card may be listed under the other revision's overlay, as the AIC3104's driver needs no chip."""
    if location.board.codec and (problem := _missing_overlay(location.board)):
        return Finding("FAIL", "board", problem)
    return Finding("ok", "board", f"{location.board.title} at {location.device}")


def _missing_overlay(listed: Board | None = None) -> str | None:
    if (name := probe_i2c()) is None or (listed and listed.codec == boards()[name].codec):
        return None
    board = boards()[name]
    lines = " and ".join((board.folder / "config.txt").read_text().split())
    return (
        f"a {board.title} is fitted but is not the sound card: remove any other HAT's overlay from "
        f"/boot/firmware/config.txt, run the installer, which adds {lines}, then reboot"
    )


def _clock(board: Board) -> Iterator[Finding]:
    """When the Pi makes the frame clock, the sample rate is right even if the codec is misclocked."""
    if not (board.codec and board.mclk_hz and (clock := devicetree.codec_clock(board.codec))):
        return
    if clock.is_master:
        yield Finding("ok", "clock", "the codec makes the clocks, so the audio's speed tests them")
    elif clock.mclk_hz == board.mclk_hz or devicetree.has_vendor_driver():
        yield Finding("ok", "clock", f"the codec's driver counts on {board.mclk_hz / 1e6:g} MHz")
    else:
        declared = f"{clock.mclk_hz / 1e6:g} MHz" if clock.mclk_hz else "no clock"
        yield Finding(
            "FAIL",
            "clock",
            f"the overlay declares {declared}, but a {board.title} has a {board.mclk_hz / 1e6:g} MHz "
            "oscillator: remove that overlay from config.txt, and run the installer, which adds duomic's",
        )


def _mixer(location: cards.Location, settings: Settings) -> Finding:
    wanted, gain = location.board.controls(settings.capture.gain_db), location.board.gain
    if not (location.card and gain):
        return Finding("skip", "mixer", "no profile: give both channels one fixed gain in alsamixer")
    try:
        wrong = mixer.differences(mixer.read(location.card), wanted)
    except DuomicError as error:
        return Finding("FAIL", "mixer", str(error))
    if wrong:
        fix = "check [capture] board, stop any program that resets the mixer, and restart duomic"
        return Finding("FAIL", "mixer", f"{'; '.join(wrong[:3])}: {fix}")
    decibels = gain.lowest_db + gain.step_db * int(wanted[gain.control].partition(",")[0])
    return Finding("ok", "mixer", f"{len(wanted)} controls as set: a fixed gain of {decibels:g} dB on both")


def _record(settings: Settings, source: str | None) -> tuple[Recording, list[Finding]]:
    """Record the microphones, and meanwhile the source, as an assistant would."""
    with ExitStack() as stack:
        received = stack.enter_context(tempfile.TemporaryFile())
        if source:
            recorder = stack.enter_context(_start_recorder(source, received))
            stack.callback(recorder.kill)
        recording = record(DURATION_S, settings.capture, settings.outputs.tap, even_if_muted=True)
        findings = [_stream(recording)]
        if source:
            recorder.terminate()
            recorder.wait(10)
            received.seek(0)
            findings.append(_source(source, received.read(), recording))
    return recording, findings


def _start_recorder(source: str, output: IO[bytes]) -> "subprocess.Popen[bytes]":
    try:  # asked first, as parec would take another source in place of a missing one
        asked = subprocess.run(["pactl", "get-source-mute", source], capture_output=True, timeout=10)
    except FileNotFoundError as error:
        raise DuomicError("--source needs pactl and parec: install pulseaudio-utils") from error
    except subprocess.TimeoutExpired as error:
        raise DuomicError("the sound server does not answer: restart PipeWire") from error
    if asked.returncode:
        reason = " ".join(asked.stderr.decode(errors="replace").split())
        raise DuomicError(f"there is no microphone {source} ({reason}): restart PipeWire, and read its log")
    options = [f"--device={source}", f"--rate={RATE}", "--channels=1", "--format=s16le", "--latency-msec=64"]
    return subprocess.Popen(["parec", *options], stdout=output, stderr=subprocess.DEVNULL)


def _stream(recording: Recording) -> Finding:
    capture, pace = recording.status["capture"], recording.pace
    described = f"{capture['rate']} Hz {capture['format']}"
    if recording.gaps:
        return Finding("FAIL", "audio", f"it broke off {recording.gaps} times: look for a CPU or memory hog")
    if abs(pace - 1) > RATE_TOLERANCE if capture["board"] != "generic" else pace < MIN_PACE:
        fix = "the overlay's clock is not the board's, or the CPU cannot keep up"
        return Finding("FAIL", "audio", f"{described} arrives at {pace:.2f} times its proper speed: {fix}")
    return Finding("ok", "audio", f"{described}, from the {'card' if recording.voice is None else 'daemon'}")


def _source(name: str, data: bytes, recording: Recording) -> Finding:
    if recording.voice is None:
        return Finding("FAIL", "source", f"nothing feeds {name}: start the daemon")
    if problem := recording.status["problems"].get("microphone"):
        return Finding("FAIL", "source", problem)
    if len(data) < 2 * RATE * DURATION_S / 4:
        return Finding("FAIL", "source", f"{name} gives no audio: restart PipeWire")
    # The middle of the voice, which the source's start and delay cannot have cut off.
    if not any(data) and np.abs(recording.voice[3 * RATE // 2 : 3 * RATE]).max() > AUDIBLE_PEAK:
        fix = f"check [outputs] microphone, and `pactl set-source-mute {name} 0`"
        return Finding("FAIL", "source", f"the daemon hears sound but {name} gives only silence: {fix}")
    return Finding("ok", "source", f"{name} delivers {'sound' if any(data) else 'silence, as it should'}")


def _microphones(recording: Recording) -> Iterator[Finding]:
    if recording.voice is not None and recording.status["muted"]:
        yield Finding("skip", "microphones", "the device is muted")
        return
    monitor = channels.ChannelMonitor()
    monitor.update(recording.microphones)
    reported = {code: text for code, text in recording.status["problems"].items() if code in channels.CODES}
    problems = reported | monitor.problems
    for problem in problems.values():
        yield Finding("FAIL", "microphones", problem)
    if not problems:
        left, right = channels.levels_db(recording.microphones.T)
        yield Finding("ok", "microphones", f"left {left:.0f} dBFS, right {right:.0f} dBFS")


def _cpu(recording: Recording, settings: Settings) -> Finding:
    # The daemon measures itself. Loading a second copy of the maths could exhaust a small Pi's memory.
    if recording.voice is None:
        what, load = "cleaning", cleaned(recording, settings)[1] / DURATION_S
    else:
        what, load = "the daemon", recording.status["cpu"]
    text = f"{what} takes {load:.1%} of one core"
    if load > MAX_LOAD:
        return Finding(
            "FAIL", "cpu", f"{text}: check cooling and the power supply (`vcgencmd get_throttled`)"
        )
    return Finding("ok", "cpu", text)


def _broker(settings: Settings) -> Finding:
    if settings.mqtt is None:
        return Finding("skip", "broker", "the settings have no [mqtt] table")
    try:
        settings.require_consent()
        broker.check(settings.mqtt)
    except DuomicError as error:
        return Finding("FAIL", "broker", str(error))
    return Finding("ok", "broker", f"logged in at {settings.mqtt}")
