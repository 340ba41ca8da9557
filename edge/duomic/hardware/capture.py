"""ALSA capture with recovery: locate the card, set its mixer, read, and reopen after any failure."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.hardware import cards, mixer, pipes
from duomic.hardware.boards import board_named, boards
from duomic.hardware.channels import ChannelMonitor
from duomic.hardware.pcm import Overrun, Stream, StreamError, alsa
from duomic.hardware.reference import Reference
from duomic.hardware.settings import CaptureSettings

CARD_RATE_HZ = 48000  # a HAT has one rate and sample width for both directions, and playback needs this one
READ_TIMEOUT_S = 1.5  # without audio, after which the stream is reopened
HUNG_S = 3.0  # blocked in libasound, after which the reader thread is abandoned
MAX_HUNG_THREADS = 4
RETRY_S = (0.1, 2.0)  # exponential back-off: the first wait and the longest
MAX_OVERRUNS = 10  # in a row: PipeWire's plugin reports nothing else once its server is gone
OVERRUN_REPORT_S = 10.0  # how long an overrun stays in `problems`
MIXER_CHECKS_S = (5.0, 60.0)  # the first after opening, as boot services may reset the mixer; the interval


class Block(NamedTuple):
    samples: np.ndarray  # (n, 2) float32 at 16 kHz
    playback: np.ndarray | None  # (n, 2): what the loudspeaker was given; None without a reference
    time: float  # Unix time of the first sample
    gap: bool  # audio was lost just before


@dataclass
class _Reader:
    """The state of one reader thread. A hung one is cancelled and replaced."""

    cancelled: threading.Event
    reading_since: float | None = None


class Capture:
    """Calls `on_block` on a thread of its own, once a period. ALSA's ring is the only queue."""

    def __init__(self, settings: CaptureSettings, on_block: Callable[[Block], None]) -> None:
        alsa()
        self.settings = settings
        self.board = boards()["generic"] if settings.board == "auto" else board_named(settings.board)
        with suppress(DuomicError):
            self.board = cards.locate(settings.device, settings.board).board
        self.frames = self.overruns = self.reopens = 0
        self._on_block, self._gain_db = on_block, settings.gain_db
        source = pipes.chosen(settings.reference, pipes.PLAYBACK)
        self._reference = Reference(source) if source else None
        self.has_reference = source is not None
        self._monitor = ChannelMonitor()
        self._unmuted_at = -math.inf  # monotonic time; infinite while muted
        self._location: cards.Location | None = None
        self._granted: dict[str, Any] = {"device": settings.device, "rate": None, "format": None}
        self.failure: dict[str, str] = {}  # why no audio is arriving
        self._mixer_problem: str | None = None
        self._next_mixer_check = self._overrun_until = 0.0
        self._mixer_thread = threading.Thread()
        self._error: Exception | None = None
        self._reader = _Reader(threading.Event())
        self._threads: list[threading.Thread] = []

    @property
    def problems(self) -> dict[str, str]:
        """Current faults: code -> a message with the fix."""
        if failure := self.failure:
            return dict(failure)
        found = dict(self._monitor.problems)
        if self._mixer_problem:
            found["mixer"] = self._mixer_problem
        if self._reference and self._reference.problem:
            found["reference"] = self._reference.problem
        if time.monotonic() < self._overrun_until:
            found["overrun"] = "audio was lost because it was not read in time: look for a CPU or memory hog"
        return found

    def status(self) -> dict[str, Any]:
        counts = {"overruns": self.overruns, "reopens": self.reopens, "levels_db": self._monitor.levels_db}
        return {"board": self.board.name, **self._granted, **counts}

    def mute(self, muted: bool) -> None:
        """From any thread. Blocks still arrive, but no level or channel fault is derived from muted audio."""
        if muted:
            self._unmuted_at, self._monitor = math.inf, ChannelMonitor()
        else:
            self._unmuted_at = min(self._unmuted_at, time.monotonic())

    @property
    def gain_db(self) -> float | None:
        """None if the board has no known gain control."""
        if gain := self.board.gain:
            return gain.default_db if self._gain_db is None else self._gain_db
        return None

    def set_gain(self, gain_db: float | None) -> None:
        """From any thread. The next `check` passes it to the mixer."""
        self._gain_db, self._next_mixer_check = gain_db, 0.0

    def start(self) -> None:
        self._reader = _Reader(threading.Event())
        self._threads.append(
            threading.Thread(target=self._run, args=[self._reader], name="capture", daemon=True)
        )
        self._threads[-1].start()

    def check(self) -> None:
        """Call once a second; it never blocks. Raises what `on_block` raised, and replaces a hung reader."""
        if self._error:
            raise self._error
        now, since = time.monotonic(), self._reader.reading_since
        if since is not None and now - since > HUNG_S:
            self.failure = self._hung_problem()
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) <= MAX_HUNG_THREADS:
                self._reader.cancelled.set()
                self.reopens += 1
                self.start()
        elif self._location and not self.failure and now > self._next_mixer_check:
            self._restore_mixer(self._location)

    def stop(self) -> None:
        self._reader.cancelled.set()
        for thread in self._threads[-1:]:
            thread.join(READ_TIMEOUT_S + 0.5)
            if self._reference and not thread.is_alive():
                self._reference.close()

    def _run(self, reader: _Reader) -> None:
        wait = RETRY_S[0]
        try:
            while not reader.cancelled.is_set():
                before = self.frames
                failure = self._open_and_read(reader)
                reader.reading_since = None
                if failure and not reader.cancelled.is_set():
                    self.failure = failure
                    self.reopens += self.frames > before
                    wait = RETRY_S[0] if self.frames > before + RATE else min(2 * wait, RETRY_S[1])
                    reader.cancelled.wait(wait)
        except Exception as error:
            self._error = error

    def _open_and_read(self, reader: _Reader) -> dict[str, str]:
        """Open the device and read it until it fails. Returns the failure."""
        settings = self.settings
        try:
            location = cards.locate(settings.device, settings.board)
        except DuomicError as error:
            return {"unplugged" if self.frames else "missing": str(error)}
        direct = location.card is not None
        rate = settings.rate or (CARD_RATE_HZ if direct else RATE)
        try:
            with closing(Stream(location.device, rate, wide=direct, period_ms=settings.block_ms)) as stream:
                self._granted = {"device": location.device, "rate": stream.rate, "format": stream.format}
                self._next_mixer_check = time.monotonic() + MIXER_CHECKS_S[0]
                self.board, self._location = location.board, location
                self._set_mixer(location, speaker=not self.frames)
                self._read_until_failure(stream, reader)
        except StreamError as error:
            if error.code == "busy" and sum(thread.is_alive() for thread in self._threads) > 1:
                return self._hung_problem()  # the abandoned reader thread still holds the device
            if error.code == "busy":
                holder = cards.holder(location.card)
                return {"busy": f"{error}, held by {holder}: stop it, or give it duomic's microphone instead"}
            return {error.code: str(error)}
        return {}

    def _read_until_failure(self, stream: Stream, reader: _Reader) -> None:
        gap, overruns = self.frames > 0, 0
        expected_at = math.inf  # capture time of the next block's first sample
        while True:
            reader.reading_since = read_at = time.monotonic()
            try:
                samples = stream.read(READ_TIMEOUT_S)
            except Overrun:
                if (overruns := overruns + 1) > MAX_OVERRUNS:
                    raise StreamError("errors", f"{stream.device} reports overruns and no audio") from None
                self.overruns += overruns == 1
                self._overrun_until = time.monotonic() + OVERRUN_REPORT_S
                gap, expected_at = True, math.inf
                continue
            reader.reading_since = None
            if reader.cancelled.is_set():
                return
            if not (count := len(samples)):  # the resampler is still filling
                continue
            # A read that blocked returns new audio. One that did not continues the previous block's time.
            now, seconds = time.monotonic(), count / RATE
            captured_at = now - seconds if now - read_at > seconds / 2 else min(now - seconds, expected_at)
            expected_at = captured_at + seconds
            playback = None
            if self._reference:
                if gap:
                    self._reference.restart()
                playback = self._reference.take(count)
            monitor = self._monitor  # read first: a mute that comes after the test replaces it
            if captured_at >= self._unmuted_at:
                monitor.update(samples)
            self.failure = {}
            self.frames += count
            self._on_block(Block(samples, playback, time.time() - (now - captured_at), gap))
            gap, overruns = False, 0

    def _hung_problem(self) -> dict[str, str]:
        return {"hung": f"a read from {self._granted['device']} hangs: `dmesg` may say why"}

    def _restore_mixer(self, location: cards.Location) -> None:
        if not self._mixer_thread.is_alive():
            self._next_mixer_check = time.monotonic() + MIXER_CHECKS_S[1]
            restore = partial(self._set_mixer, location, speaker=False)
            self._mixer_thread = threading.Thread(target=restore, name="mixer", daemon=True)
            self._mixer_thread.start()

    def _set_mixer(self, location: cards.Location, *, speaker: bool) -> None:
        try:
            if location.card:
                mixer.apply(location.card, location.board, self._gain_db, speaker=speaker)
            self._mixer_problem = None
        except DuomicError as error:
            self._mixer_problem = str(error)
