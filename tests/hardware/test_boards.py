import errno
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from duomic import DuomicError
from duomic.hardware import boards, capture, cards, mixer
from rigs.alsa import Card

HISS = np.random.default_rng(0).normal(0, 0.01, (8000, 2)).astype(np.float32)


@pytest.fixture
def card(tmp_path, monkeypatch):
    return lambda **options: Card(tmp_path, HISS, **options).plug_in(monkeypatch)


@pytest.mark.parametrize(
    ("board", "card_id"),
    [
        ("respeaker-v1", "duomicv1"),
        ("respeaker-v2", "duomicv2"),
        ("respeaker-v1", "seeed2micvoicec"),
        ("respeaker-v2", "seeed2micvoicec"),
        ("wm8960", "wm8960soundcard"),
    ],
)
def test_each_hat_is_found_by_name_and_told_by_its_controls(card, board, card_id):
    card(board=board, id=card_id)
    found = cards.locate()
    assert (found.board.name, found.card, found.device) == (board, card_id, f"hw:CARD={card_id},DEV=0")


@pytest.mark.parametrize("device", ["Clone", "hw:0", "hw:Clone,0", "plughw:CARD=Clone,DEV=0"])
def test_a_clone_under_any_name_gets_its_codecs_profile(card, device):
    card(board="wm8960", id="Clone")
    found = cards.locate(device)
    assert (found.board.name, found.card) == ("wm8960", "Clone")


def test_with_no_hat_only_a_sole_microphone_is_taken(card, tmp_path, monkeypatch):
    card()
    monkeypatch.setattr(cards, "PROC", tmp_path)
    with pytest.raises(DuomicError, match="cards: USB"):
        cards.locate()
    (tmp_path / "asound/USB/pcm0c").mkdir(parents=True)
    assert (cards.locate().card, cards.locate().board.name) == ("USB", "generic")
    with pytest.raises(DuomicError, match="v2 was found"):
        cards.locate(board="respeaker-v2")


def test_the_wm8960_is_unmuted_with_equal_fixed_gains(card, listen):
    hat = card(board="respeaker-v1")
    hat.control("Capture Volume", [10, 60])
    hat.control("ALC Function", 3)
    heard = listen(gain_db=41)
    heard.more(1)
    assert hat.control("Capture Volume") == [51, 51]  # 20 dB of boost, and -17.25 + 51 * 0.75
    assert hat.control("Capture Switch") == [1, 1]
    assert hat.control("Left Input Mixer Boost Switch") == [1]
    assert hat.control("ALC Function") == [0]
    assert hat.control("Speaker Playback Volume") == [121, 121]
    assert heard.capture.problems == {}


def test_the_aic3104_loses_its_automatic_gain(card, listen):
    hat = card(board="respeaker-v2")
    hat.control("AGC Switch", 1)
    listen().more(1)
    assert (hat.control("AGC Switch"), hat.control("PGA Capture Volume")) == ([0, 0], [70, 70])


LEVELS = {
    "respeaker-v1": {
        "Playback Volume": 255,
        "Speaker Playback Volume": 121,
        "Headphone Playback Volume": 115,
    },
    "respeaker-v2": {
        "PCM Playback Volume": 127,
        "HP DAC Playback Volume": 118,
        "Line DAC Playback Volume": 118,
    },
}


def levels_after_start(hat, board, gain_db=None):
    mixer.apply(hat.id, boards.board_named(board), gain_db, speaker=True)
    assert all(len(set(hat.control(name))) == 1 for name in LEVELS[board])
    return {name: hat.control(name)[0] for name in LEVELS[board]}


@pytest.mark.parametrize("board", LEVELS)
@pytest.mark.parametrize("history", ["reset", "first boot", "set up for capture alone"])
def test_the_loudspeaker_starts_audible(card, board, history):
    hat = card(board=board)
    if history != "reset":
        hat.first_boot()
    if history == "set up for capture alone":  # as 0.1.1 left it
        mixer.apply(hat.id, boards.board_named(board), None, speaker=False)
    assert levels_after_start(hat, board) == LEVELS[board]


@pytest.mark.parametrize("board", LEVELS)
def test_a_level_chosen_before_the_first_start_stays(card, board):
    hat = card(board=board)
    hat.first_boot()
    name = list(LEVELS[board])[-1]
    hat.control(name, 90)
    assert levels_after_start(hat, board) == LEVELS[board] | {name: 90}


@pytest.mark.parametrize(
    ("board", "steps"),
    [("respeaker-v1", (255, 0, 0)), ("respeaker-v1", (215, 101, 115)), ("respeaker-v2", (80, 71, 0))],
)
def test_levels_chosen_later_stay_even_where_a_boot_would_leave_them(card, board, steps):
    hat = card(board=board)
    levels_after_start(hat, board)
    chosen = dict(zip(LEVELS[board], steps, strict=True))
    for name, step in chosen.items():
        hat.control(name, step)
    assert levels_after_start(hat, board, gain_db=41) == levels_after_start(hat, board) == chosen


def test_a_control_that_does_not_take_is_reported_then_restored(card, listen, monkeypatch):
    monkeypatch.setattr(capture, "MIXER_CHECKS_S", (0.1, 0.1))
    hat = card(board="respeaker-v1")
    hat.control("ALC Function", 3, stuck=True)
    heard = listen()
    heard.more(1)
    assert "'ALC Function' is 3, not 0" in heard.capture.problems["mixer"]
    hat.control("ALC Function", 3)
    hat.control("Capture Switch", 0)
    heard.until(lambda: not heard.capture.problems and hat.control("Capture Switch") == [1, 1])


def test_the_wrong_board_is_reported(card, listen):
    card(board="respeaker-v1", id="seeed2micvoicec")
    heard = listen(board="respeaker-v2")
    assert "does not exist" in heard.until(lambda: heard.capture.problems.get("mixer"))


def test_a_hat_is_asked_for_what_its_loudspeaker_needs(card, listen):
    """The stock file plugin grants whatever is asked."""
    hat = card(board="respeaker-v1")
    hat.config.write_text(hat.config.read_text() + "pcm.shared { type null }")
    heard = listen(device="shared", board="respeaker-v1")
    heard.until(lambda: heard.capture.status()["rate"])
    heard.capture.stop()
    assert (heard.capture.status()["rate"], heard.capture.status()["format"]) == (48000, "S32_LE")


@pytest.mark.parametrize(
    ("chips", "bound", "expected"),
    [
        ({0x18}, set(), "respeaker-v2"),
        ({0x18}, {0x18}, "respeaker-v2"),
        ({0x1A}, set(), "respeaker-v1"),
        ({0x1A}, {0x1A}, "respeaker-v1"),
        ({0x1A}, {0x18}, "respeaker-v1"),  # under v2's overlay
        ({0x1A, 0x18}, set(), "respeaker-v1"),  # beside a sensor
        (set(), {0x18}, None),
        (set(), set(), None),
    ],
)
def test_the_i2c_probe_asks_the_chip(tmp_path, monkeypatch, chips, bound, expected):
    """As the kernel's i2c-dev: I2C_SLAVE refuses a bound address, and only a transfer reaches the chip."""
    addressed = []

    def ioctl(device, request, address):
        if {0x0703: address in bound, 0x0706: False}[request]:
            raise OSError(errno.EBUSY, "Device or resource busy")
        addressed.append(address)

    def write(descriptor, data):
        assert data == b""  # any byte would select or change a register
        if addressed[-1] not in chips:
            raise OSError(errno.EREMOTEIO, "Remote I/O error")

    monkeypatch.setattr(boards, "fcntl", SimpleNamespace(ioctl=ioctl))
    monkeypatch.setattr(boards, "os", SimpleNamespace(write=write))
    (tmp_path / "i2c").touch()
    assert boards.probe_i2c(tmp_path / "i2c") == expected
    assert boards.probe_i2c(tmp_path / "absent") is None


def test_the_tmpfiles_entry_makes_the_pipes_that_the_daemon_looks_for(tmp_path):
    from duomic.hardware import pipes

    entry = (boards.FIRMWARE / "system/etc/tmpfiles.d/duomic-audio.conf").read_text()
    script = entry.replace("root audio", "- -")  # so that any user can run this
    subprocess.run(
        ["systemd-tmpfiles", "--create", f"--root={tmp_path}", "-"], input=script, text=True, check=True
    )
    for pipe in (pipes.MICROPHONE, pipes.PLAYBACK):
        made = tmp_path / pipe.relative_to("/")
        assert made.is_fifo()
        assert made.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(("gain_db", "steps"), [(0, "0,0"), (None, "39,39"), (60, "63,63")])
def test_the_gain_is_kept_in_range_and_set_after_automatic_gain_is_off(gain_db, steps):
    assert boards.board_named("wm8960").controls(gain_db).popitem() == ("Capture Volume", steps)


def test_a_mixer_that_cannot_be_reached_is_an_error(card):
    card(board="respeaker-v1").fault("unplugged")
    with pytest.raises(DuomicError, match="No such device"):
        mixer.read("duomicv1")


@pytest.mark.parametrize("device", ["hw:3", "plughw:CARD=Gone,DEV=0"])
def test_an_absent_card_is_named_beside_those_present(card, device):
    card()
    with pytest.raises(DuomicError, match=r"no sound card (3|Gone) \(cards: USB\)"):
        cards.locate(device)


def test_no_guess_is_made_between_two_microphones(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "PROC", tmp_path)
    monkeypatch.setattr(cards, "_cards", lambda: {0: "Camera", 1: "Array"})
    for name in ("Camera", "Array"):
        (tmp_path / f"asound/{name}/pcm0c").mkdir(parents=True)
    with pytest.raises(DuomicError, match=r"set \[capture\] device"):
        cards.locate()
