import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from duomic import DuomicError
from duomic.hardware import capture, cards, pcm
from duomic.hardware.capture import Capture
from duomic.hardware.settings import CaptureSettings, word_or_path
from rigs.alsa import Card, encode
from rigs.broker import until

NOISE = (np.random.default_rng(0).integers(-3000, 3000, (16000, 2)) / 32768).astype(np.float32)
TONES = 0.3 * np.sin(2 * np.pi * np.arange(16000)[:, None] / 16000 * [440, 3000]).astype(np.float32)


@pytest.fixture
def card(tmp_path, monkeypatch):
    return lambda samples=NOISE, **options: Card(tmp_path, samples, **options).plug_in(monkeypatch)


def test_paced_capture_is_bit_exact_and_stamped(card, listen):
    card()
    before = time.time()
    heard = listen(device="card")
    heard.more(8192)
    assert np.array_equal(heard.samples[:8192], NOISE[:8192])
    assert before <= heard.blocks[0].time <= time.time() - 0.5
    assert not any(block.gap for block in heard.blocks)
    assert heard.capture.problems == {}


def test_the_stock_file_plugin_is_bit_exact(card, listen, tmp_path):
    (tmp_path / "in.raw").write_bytes(encode(NOISE))
    card().config.write_text(
        f'pcm.rig {{ type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{tmp_path}/in.raw" }}'
    )
    heard = listen(device="rig")
    heard.more(len(NOISE))
    heard.capture.stop()
    assert np.array_equal(heard.samples[:15360], NOISE[:15360])


@pytest.mark.parametrize(
    ("rate", "sample_format", "channels"),
    [
        (48000, "S32_LE", [0, 1]),
        (44100, "S16_LE", [0, 1]),
        (48000, "S24_LE", [0, 1]),
        (96000, "S24_3LE", [0, 1]),
        (16000, "FLOAT_LE", [0, 1, 1, 0]),
        (32000, "S16_LE", [0]),
    ],
)
def test_whatever_alsa_grants_becomes_16_khz_stereo(card, listen, rate, sample_format, channels):
    card(TONES[:, channels], rate=rate, format=sample_format)
    heard = listen(device="card")
    heard.more(4000)
    expected = TONES if len(channels) > 1 else TONES[:, [0, 0]]
    assert np.abs(heard.samples[500:4000] - expected[500:4000]).max() < 1e-3
    assert heard.samples.dtype == np.float32
    assert (heard.capture.status()["rate"], heard.capture.status()["format"]) == (rate, sample_format)
    assert max(len(block.samples) for block in heard.blocks) < 2048


def test_an_unusable_format_is_named(card, listen):
    card(format="U8")
    heard = listen(device="card")
    assert "U8" in heard.until(lambda: heard.capture.problems.get("format"))


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("busy", "busy"),
        ("unplugged", "unplugged"),
        ("errors", "errors"),
        ("overruns", "errors"),
        ("stall", "hung"),
        ("hang", "hung"),
    ],
)
def test_each_fault_is_reported_and_recovered_from(card, listen, monkeypatch, fault, code):
    monkeypatch.setattr(capture, "READ_TIMEOUT_S", 0.3)
    monkeypatch.setattr(capture, "HUNG_S", 0.6)
    hat = card(board="respeaker-v1")
    heard = listen()
    heard.more(1)
    hat.fault(fault)
    heard.until(lambda: code in heard.capture.problems)
    time.sleep(0.3)  # through several attempts to reopen
    assert list(heard.capture.problems) == [code]
    delivered = len(heard.blocks)
    hat.fault(None)
    heard.more(2048)
    assert heard.blocks[delivered].gap
    assert set(heard.capture.problems) <= {"overrun"}
    assert heard.capture.reopens >= 1


def test_a_slow_reader_overruns_once_and_goes_on(card):
    card()
    blocks = []
    reader = Capture(
        CaptureSettings("card", reference="off"),
        lambda block: (blocks.append(block), time.sleep(1.3 * (len(blocks) == 1))),
    )
    reader.start()
    until(lambda: len(blocks) > 2)
    reader.stop()
    assert [block.gap for block in blocks[:3]] == [False, True, False]
    assert (reader.overruns, reader.reopens, list(reader.problems)) == (1, 0, ["overrun"])
    assert blocks[1].time - blocks[0].time > 1.2


def test_a_card_that_is_absent_at_start_is_picked_up(card, listen):
    hat = card(board="respeaker-v2")
    hat.fault("unplugged")
    heard = listen()
    assert "config.txt" in heard.until(lambda: heard.capture.problems.get("missing"))
    hat.fault(None)
    heard.more(1)
    assert heard.capture.board.name == "respeaker-v2"


def test_the_holder_of_a_busy_card_is_named(card, listen, tmp_path, monkeypatch):
    hat = card(board="respeaker-v1")
    command = ["arecord", "-q", "-Dcard", "-c2", "-r48000", "-fS32_LE", "/dev/null"]
    with subprocess.Popen(command) as other:
        try:
            status = tmp_path / "proc/asound/duomicv1/pcm0c/sub0/status"
            status.parent.mkdir(parents=True)
            status.write_text(f"state: RUNNING\nowner_pid   : {other.pid}\n")
            (tmp_path / f"proc/{other.pid}").symlink_to(f"/proc/{other.pid}")
            monkeypatch.setattr(cards, "PROC", tmp_path / "proc")
            until(lambda: hat.position)
            heard = listen()
            assert f"arecord (process {other.pid})" in heard.until(lambda: heard.capture.problems.get("busy"))
        finally:
            other.kill()
    heard.more(1)


def test_an_error_in_the_callback_reaches_check(card):
    card()
    reader = Capture(CaptureSettings("card", reference="off"), lambda block: 1 / 0)
    reader.start()
    with pytest.raises(ZeroDivisionError):
        until(reader.check)


def test_a_new_process_finds_the_hat_and_prints_nothing(tmp_path):
    hat = Card(tmp_path, NOISE, board="respeaker-v2")
    script = (
        "from duomic.hardware import cards, pcm\nprint(cards.locate().device)\n"
        "try: pcm.Stream('nonsense', 16000, wide=False, period_ms=64)\n"
        "except pcm.StreamError as error: print(error.code)"
    )
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | hat.env, capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"hw:CARD=duomicv2,DEV=0", b"missing"], b"")


@pytest.mark.parametrize(
    "settings",
    [
        {"board": "v3"},
        {"gain_db": float("nan")},
        {"rate": 1},
        {"block_ms": 0},
        {"device": " "},
        {"device": "Off"},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(DuomicError, match=next(iter(settings))):
        CaptureSettings(**settings)


def test_words_are_taken_in_any_case():
    typed = CaptureSettings(device="AUTO ", board=" ReSpeaker-V2", reference="OFF")
    assert typed == CaptureSettings(device="auto", board="respeaker-v2", reference="off")
    assert CaptureSettings(device="Array").device == "Array"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Auto", "auto"),
        ("on", "auto"),
        ("None", "off"),
        ("", "off"),
        ("played", "{folder}/played"),  # a FIFO that exists
        ("run/later", "{folder}/run/later"),
        ("./off", "{folder}/off"),
        ("~/played", "{home}/played"),
        ("/run/played", "/run/played"),
        ("default", "default"),
        ("loop", "loop"),
        ("plughw:Loopback,1", "plughw:Loopback,1"),
        ("tee:loop,'/tmp/copy',raw", "tee:loop,'/tmp/copy',raw"),
    ],
)
def test_the_reference_is_a_word_a_path_or_a_pcm(tmp_path, typed, meant):
    os.mkfifo(tmp_path / "played")
    found = CaptureSettings(reference=typed).resolved(tmp_path).reference
    assert found == meant.format(folder=tmp_path, home=Path.home())


def test_a_word_never_names_a_file():
    found = [word_or_path(text, Path("/etc/duomic")) for text in ("OFF", " false", "AUTO", "tap")]
    assert found == ["off", "off", "auto", "/etc/duomic/tap"]


def test_nothing_heard_while_muted_is_reported_then_or_later(card, listen):
    hat = card(np.sign(NOISE), paced=False)
    heard = listen(device="card")
    heard.until(lambda: "clipping" in heard.capture.problems)
    heard.capture.mute(True)
    heard.more(5 * 16000)
    assert (heard.capture.problems, heard.capture.status()["levels_db"]) == ({}, [None, None])
    hat.play(NOISE)
    heard.more(2048)
    heard.capture.mute(False)
    seen = set()
    heard.until(lambda: seen.update(heard.capture.problems) or heard.capture.status()["levels_db"][0])
    end = heard.capture.frames + 5 * 16000
    heard.until(lambda: seen.update(heard.capture.problems) or heard.capture.frames > end)
    assert seen == set()
    assert heard.capture.status()["levels_db"] == pytest.approx([-25.5, -25.5], abs=2)


def test_audio_that_waited_in_the_ring_while_muted_is_not_measured(card):
    card()
    levels = []

    def on_block(block):
        levels.append(reader.status()["levels_db"])
        if len(levels) == 1:
            time.sleep(0.4)
            reader.mute(False)

    reader = Capture(CaptureSettings("card", reference="off"), on_block)
    reader.mute(True)
    reader.start()
    until(lambda: levels and levels[-1][0])
    reader.stop()
    assert levels[:6] == [[None, None]] * 6


def test_check_never_waits_for_amixer(card, listen, monkeypatch):
    card(board="respeaker-v1")
    monkeypatch.setattr(capture, "MIXER_CHECKS_S", (0.0, 0.0))
    heard = listen()
    heard.more(1)
    callers, release = [], threading.Event()
    monkeypatch.setattr(
        capture.mixer, "apply", lambda *_, **__: (callers.append(threading.current_thread()), release.wait(5))
    )
    heard.until(lambda: callers)
    heard.more(2048)
    release.set()
    assert [thread.name for thread in callers] == ["mixer"]


def test_a_float_card_s_garbage_stays_finite():
    data = np.array([np.nan, np.inf, -1e30, 0.5], "<f4").tobytes()
    assert pcm.decode(data, "FLOAT_LE").tolist() == [0, 4, -4, 0.5]


def test_a_block_keeps_its_length_at_a_rate_that_was_not_asked_for(card):
    hat = card(rate=48000, paced=False)
    with closing(pcm.Stream("card", 16000, wide=False, period_ms=64)) as stream:
        stream.read(1)
    assert hat.position == 48 * 64
