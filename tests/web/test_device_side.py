"""What a device sends to the page, and when it must not."""

import json
from dataclasses import replace
from unittest.mock import Mock, call

import numpy as np
import pytest

from duomic import RATE
from duomic.dsp.spectrogram import BANDS, FLOOR_DB, STEP_DB, spectrogram
from duomic.outputs.leds import LedOutput
from duomic.outputs.mqtt.preview import POSITION
from duomic.service.store import Store
from rigs.daemon import Device, chunk

DELAY = 1500  # samples


@pytest.fixture
def page(broker):
    return broker.subscribe("duomic/test/web/+")


def ask(device, page, action, **fields):
    since = page.publish(f"duomic/test/web/request/{action}", json.dumps({"id": "7", **fields}))
    return device.until(lambda: page.on("response", since))[0].json


def hear(device, blocks):
    """Each microphone sample is its own position, and the voice is the same, `DELAY` later."""
    for _ in range(blocks):
        at = np.arange(device.samples, device.samples + 1024, dtype=np.float32)
        device.samples += 1024
        device.outputs.poll()
        microphones = np.c_[at, -at] / 32768
        device.outputs.write(chunk((at - DELAY) / 32768, microphones, end_sample=device.samples - DELAY))


def flushed(device, page):
    """An answer follows all that the device sent before it."""
    ask(device, page, "nothing")
    return page.on("sound")


def test_sound_is_sent_aligned_and_only_while_it_is_asked_for(tmp_path, broker, page):
    with Device(tmp_path, broker.port).connect() as device:
        hear(device, 5)
        assert not flushed(device, page) and not device.controls.sharing
        assert ask(device, page, "sound", seconds=2) == {"id": "7", "status": "ok", "data": None}
        hear(device, 10)
        assert device.controls.sharing
        sent = [message.payload for message in flushed(device, page)]
        rows = np.frombuffer(b"".join(each[POSITION.size :] for each in sent), "<i2").reshape(-1, 3)
        at = np.arange(5 * 1024, 13 * 1024)
        assert np.array_equal(rows, np.c_[at, -at, at])
        assert [POSITION.unpack_from(each)[0] for each in sent] == list(at[::2048])
        assert not page.on("spectrogram")
        device.until(lambda: not device.controls.sharing)
        hear(device, 5)
        assert len(flushed(device, page)) == len(sent)


@pytest.mark.parametrize("stream", ["sound", "spectrogram"])
def test_a_mute_ends_a_stream_and_refuses_another(tmp_path, broker, page, stream):
    with Device(tmp_path, broker.port).connect() as device:
        ask(device, page, stream, seconds=60)
        hear(device, 4)
        device.controls.command("mute", "on", stale=False)
        device.outputs.interrupt(muted=True)
        assert "muted" in ask(device, page, stream, seconds=60)["error"]
        device.controls.command("mute", "off", stale=False)
        hear(device, 8)
        flushed(device, page)
        assert len(page.on(stream)) == 1


def test_nothing_is_sent_with_audio_off_or_for_a_retained_or_bad_request(tmp_path, broker, page):
    page.publish("duomic/test/web/request/sound", '{"id": "old", "seconds": 60}', retain=True)
    with Device(tmp_path, broker.port).connect() as device:
        for payload in (b"\xff", b"[" * 5000, b'{"id": 3}'):
            page.publish("duomic/test/web/request/sound", payload)
        for seconds in (1e9, -1, "5", None):
            assert ask(device, page, "sound", seconds=seconds)["status"] == "error"
        hear(device, 8)
        assert not flushed(device, page)
    with Device(tmp_path, broker.port, mqtt={"audio": "off"}).connect() as device:
        for stream in ("sound", "spectrogram"):
            assert "mqtt.audio" in ask(device, page, stream, seconds=5)["error"]
        assert not device.controls.sharing


def test_the_leds_show_that_the_microphones_are_sent(tmp_path, broker, page):
    panel = Mock(problems={})
    with Device(tmp_path, broker.port).connect() as device:
        device.outputs.add(LedOutput(panel, Mock(), device.controls))
        ask(device, page, "spectrogram", seconds=1)
        for state in ("sharing", "idle"):
            device.until(lambda state=state: panel.show.call_args == call(state))


def test_a_gain_outlasts_a_restart_until_the_settings_change(tmp_path):
    store = Store(tmp_path, 1.0, None)
    store.save(replace(store.saved, gain_db=18.0))
    assert Store(tmp_path, 1.0, None).saved.gain_db == 18
    assert Store(tmp_path, 1.0, 6.0).saved.gain_db == 6


def test_the_spectrogram_shows_a_level_and_a_pitch():
    noise = np.random.default_rng(0).normal(0, 0.01, RATE)
    tone = np.sin(2 * np.pi * 250 * np.arange(RATE) / RATE)
    levels_db = FLOOR_DB + STEP_DB * spectrogram(np.c_[noise, tone]).mean(axis=0)
    assert levels_db.shape == (2, BANDS)
    assert levels_db[0, 40:] == pytest.approx(-40, abs=2)
    assert levels_db[1].argmax() == 7  # bin 8, of 31.25 Hz each
