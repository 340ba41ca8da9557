"""The SPI device is a file, and the kernel's side of the GPIO line is a pipe."""

import os
import struct
import threading
from types import SimpleNamespace

import gpiod
import pytest

from duomic.hardware import panel
from duomic.hardware.boards import boards
from duomic.hardware.panel import Panel
from rigs.broker import until

HAT = boards()["respeaker-v2"]
OFF, RED = bytes([0xE8, 0, 0, 0]), bytes([0xE8, 0, 0, 160])


class Header:
    """Stands in for gpiod's chips, and for the line that one of them grants."""

    def __init__(self):
        self.fd, self._edges = os.pipe()
        self.requested, self.busy, self.speeds = {}, False, []

    def __call__(self, path):
        self._label = "pinctrl-rp1" if path.endswith("4") else "gpio-brcmstb"
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def get_info(self):
        return SimpleNamespace(label=self._label)

    def request_lines(self, lines, consumer):
        if self.busy:
            raise OSError(16, "Device or resource busy")
        self.requested[self._label] = lines
        return self

    def read_edge_events(self):
        kinds = gpiod.EdgeEvent.Type
        edges = [kinds.RISING_EDGE if edge else kinds.FALLING_EDGE for edge in os.read(self.fd, 64)]
        return [gpiod.EdgeEvent(edge.value, 0, 17, 0, 0) for edge in edges]

    def move(self, *pressed):
        os.write(self._edges, bytes(pressed))


@pytest.fixture
def header(tmp_path, monkeypatch):
    for name in ("spidev0.0", "gpiochip0", "gpiochip4"):
        (tmp_path / name).touch()
    stand_in = Header()
    monkeypatch.setattr(panel, "DEV", tmp_path)
    monkeypatch.setattr(panel.fcntl, "ioctl", lambda _, __, speed: stand_in.speeds.append(speed))
    monkeypatch.setattr(gpiod, "Chip", stand_in)
    return stand_in


def test_mute_is_red_and_each_change_is_sent_once(header, tmp_path):
    lights = Panel(HAT, on_button=print)
    lights.show("muted")
    lights.show("muted")
    lights.close()
    frames = [bytes(4) + colour * 3 + bytes(8) for colour in (OFF, RED, OFF)]
    assert (tmp_path / "spidev0.0").read_bytes() == b"".join(frames)
    assert header.speeds == [struct.pack("I", 4_000_000)]


def test_an_apa102_takes_blue_then_green_then_red(header, tmp_path):
    lights = Panel(HAT, on_button=print)
    lights.show("listening")
    assert (tmp_path / "spidev0.0").read_bytes()[-12:-8] == bytes([0xE8, 160, 40, 0])
    lights.close()


def test_the_button_does_not_wait_for_the_leds(header, monkeypatch):
    events, writing, release = [], threading.Event(), threading.Event()
    both = Panel(HAT, on_button=events.append)
    monkeypatch.setattr(both, "_write_leds", lambda: (writing.set(), release.wait(60)))
    threading.Thread(target=both.show, args=["voice"]).start()
    writing.wait()
    header.move(1, 0)
    assert until(lambda: events) == ["press"]
    release.set()
    both.close()


def test_short_and_long_presses(header, monkeypatch):
    monkeypatch.setattr(panel, "LONG_PRESS_S", 0.2)
    events = []
    button = Panel(HAT, on_button=events.append)
    header.move(0, 1, 0)  # it was held at the start
    until(lambda: events)
    header.move(1)
    until(lambda: len(events) == 2)
    header.move(0, 1, 0)
    until(lambda: len(events) == 3)
    button.close()
    assert events == ["press", "long_press", "press"]
    assert list(header.requested) == ["pinctrl-rp1"]
    assert header.requested["pinctrl-rp1"][17].active_low
    assert header.requested["pinctrl-rp1"][17].bias == gpiod.line.Bias.PULL_UP


@pytest.mark.parametrize(
    "options", [{"board": HAT, "leds": False, "button": False}, {"board": boards()["generic"]}]
)
def test_they_can_be_left_to_another_program(header, tmp_path, options):
    unused = Panel(**options, on_button=print)
    unused.show("muted")
    unused.close()
    assert ((tmp_path / "spidev0.0").read_bytes(), header.requested, unused.problems) == (b"", {}, {})


def test_what_is_unavailable_is_reported_and_taken_later(header, tmp_path):
    header.busy = True
    (tmp_path / "spidev0.0").unlink()
    late = Panel(HAT, on_button=print)
    late.show("muted")
    assert "dtparam=spi=on" in late.problems["leds"]
    assert "button = false" in late.problems["button"]
    header.busy = False
    (tmp_path / "spidev0.0").touch()
    late.attach(HAT)
    assert late.problems == {}
    assert RED in (tmp_path / "spidev0.0").read_bytes()
    late.close()
