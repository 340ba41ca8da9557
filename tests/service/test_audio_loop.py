"""The audio loop and the status, in this process, driven block by block."""

import logging
import time
from types import SimpleNamespace

import numpy as np
import pytest

from duomic import RATE
from duomic.hardware.capture import Block
from duomic.outputs.base import Interrupted, Output, StatusReport, VoiceEnded, VoiceStarted
from duomic.pipeline import Pipeline
from duomic.separation.live.cleaner import Cleaner
from duomic.service import audio_loop, health, status, wiring
from duomic.service.controls import Controls
from duomic.service.settings import CleanerSettings, Settings
from duomic.service.store import SavedControls
from rigs import live


class Running(Output):
    """An audio loop, and what its outputs get."""

    def __init__(self):
        self.events, self.chunks = [], []
        self.cleaner, self.controls = Cleaner(), Controls(SavedControls(None, 1.0, 1.0))
        self.loop = audio_loop.AudioLoop(Pipeline(self.cleaner), self.controls)
        self.loop.outputs.add(self)
        self.loop.start()

    def write(self, chunk):
        self.chunks.append(chunk)

    def notify(self, event):
        self.events.append(event)

    def hear(self, sound, *, gap=False):
        for start in range(0, len(sound), 1024):
            self.loop.process(Block(sound[start : start + 1024], None, time.time(), gap and not start))

    @property
    def kinds(self):
        return [type(event) for event in self.events]


@pytest.fixture
def running():
    return Running()


@pytest.mark.parametrize("cause", ["gap", "stall"])
def test_lost_audio_ends_the_utterance(running, talkers, monkeypatch, cause):
    running.hear(talkers[0, : 2 * RATE])
    assert running.kinds == [VoiceStarted]
    if cause == "gap":
        running.hear(talkers[0, :1024], gap=True)
    else:
        monkeypatch.setattr(audio_loop, "INTERRUPTED_S", 0)
        running.loop.poll_if_paused()
    assert running.kinds[:3] == [VoiceStarted, Interrupted, VoiceEnded]


@pytest.mark.parametrize(("hint", "seconds"), [("tv", 3600), ("listening", 30)])
def test_a_hint_reaches_the_cleaner_and_lapses(running, hint, seconds):
    given = []
    setattr(running.cleaner, f"hint_{hint}", given.append)
    for text in ("ON", "OFF"):
        running.controls.command(hint, text, stale=False)
    assert given == [seconds, 0]


def test_the_raw_microphones_are_muted_too(running, room):
    running.controls.toggle_mute()
    running.hear(room[:4096])
    assert running.chunks and not any(chunk.microphones.any() for chunk in running.chunks)


def test_a_new_talker_is_a_new_utterance(running, talkers):
    running.hear(talkers[0, : 3 * RATE])
    process = running.loop.pipeline.process
    running.loop.pipeline.process = lambda *blocks: process(*blocks)._replace(new_talker_samples=RATE)
    running.hear(talkers[0, 3 * RATE :][:1024])
    assert running.kinds[-3:] == [VoiceStarted, VoiceEnded, VoiceStarted]


def test_the_post_filter_can_be_switched_off(room):
    chosen = wiring.cleaner(Settings(cleaner=CleanerSettings(post_filter=False)))
    assert np.array_equal(live.cleaned(room[:RATE], chosen), live.cleaned(room[:RATE], post_filter=False))


def test_status_is_published_every_30_s_and_sooner_for_a_sounding_place(running, monkeypatch):
    clock = SimpleNamespace(
        now=0, time=time.time, process_time=time.process_time, monotonic=lambda: clock.now
    )
    monkeypatch.setattr(status, "time", clock)
    monkeypatch.setattr(status, "FAILED_S", 1e9)
    monkeypatch.setattr(Cleaner, "sounding", property(lambda _: "tv" if clock.now >= 42 else None))
    readings = {"overruns": 0, "levels_db": [-40, -40]}
    capture = SimpleNamespace(problems={}, gain_db=None, status=lambda: readings)
    reporter = status.Reporter("test", running.loop, running.controls, capture, SimpleNamespace(kind="quiet"))
    published = []
    for clock.now in range(80):
        reporter.report(running.controls.saved)
        published += [clock.now] * (running.kinds.count(StatusReport) - len(published))
    assert published == [0, 30, 42, 72]


def test_a_problem_that_comes_and_goes_is_logged_and_remembered_once(caplog):
    device = health.Health()
    with caplog.at_level(logging.INFO, "duomic"):
        for problems in [{"overrun": "audio was lost"}, {}] * 5:
            device.update(problems, hearing=True)
    assert caplog.messages == ["overrun: audio was lost", "overrun: recovered"]
    assert [entry["code"] for entry in device.status(())["recent_problems"]] == ["overrun"]
