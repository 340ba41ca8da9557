"""The room memory in the daemon: its file, its control and its status."""

import os

import numpy as np
import pytest

from duomic import RATE, DuomicError
from duomic.echo.canceller import EchoCanceller
from duomic.pipeline import Pipeline
from duomic.separation.live import spatial_signature
from duomic.separation.live.cleaner import Cleaner
from duomic.separation.live.room import Place, Room, taught_path
from duomic.service import room_keeper
from duomic.service.controls import Controls
from duomic.service.store import SavedControls
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import until
from rigs.daemon import Daemon, settings


class Kept:
    """A keeper of state/room.npz, with a clock that `after` moves."""

    def __init__(self, folder, monkeypatch, echo=None):
        self.now, self.path = 0.0, folder / "state/room.npz"
        monkeypatch.setattr(room_keeper, "time", self)
        self.cleaner, self.controls = Cleaner(room=self.path), Controls(SavedControls(None, 1.0, 1.0))
        self.keeper = room_keeper.RoomKeeper(self.path, Pipeline(self.cleaner, echo=echo), self.controls)

    def monotonic(self):
        return self.now

    def after(self, seconds):
        """Returns the names in the file."""
        self.now += seconds
        self.keeper.upkeep()
        return [place.name for place in Room.load(self.path).places]


@pytest.fixture
def place(talkers):
    return lambda name: Place(name, spatial_signature.of_sound(talkers[1]), speaks=True, named=True)


def test_this_is_the_tv_outlasts_a_restart_until_it_is_forgotten(tmp_path, broker, talkers):
    card, subscriber = Card(tmp_path, np.zeros((RATE, 2)), paced=False), broker.subscribe()

    def answer(topic, text):
        since = subscriber.publish(f"duomic/test/set/{topic}", text)
        return subscriber.wait("response", since=since).json.get("error", "ok")

    with Daemon(tmp_path, settings(broker.port, mqtt={"audio": "off"}), env=card.env) as daemon:
        subscriber.status(lambda status: status["places"] == [] and status["sounding"] is None)
        assert "nothing is sounding" in answer("room", "tv") and "tv or forget" in answer("room", "radio")
        card.play(talkers[1])
        until(lambda: answer("room", "TV") == "ok", pause=0.2)
        subscriber.status(lambda status: status["places"] == ["tv"])
        assert daemon.stop() == 0
        daemon.start()
        daemon.status(lambda status: status["sounding"] == "tv")
        answer("mute", "ON")
        status = daemon.status(lambda status: status["muted"])
        assert status["places"] is status["sounding"] is None and "muted" in answer("room", "tv")
        assert answer("room", "forget") == "ok"
        until(lambda: not Room.load(daemon.state / "room.npz").places)


def test_writes_are_prompt_and_seldom(tmp_path, monkeypatch, place):
    kept = Kept(tmp_path, monkeypatch)
    assert kept.after(4000) == [] and not kept.path.exists()
    kept.cleaner.add_place(place("tv"))
    assert kept.after(31) == ["tv"]
    kept.cleaner.add_place(place("radio"))
    assert kept.after(5) == ["tv"] and kept.after(30) == ["tv", "radio"]
    kept.path.unlink()
    assert kept.after(3000) == [] and kept.after(700) == ["tv", "radio"]


def test_the_file_is_written_outside_the_audio_lock_and_a_failure_is_retried(tmp_path, monkeypatch, place):
    kept, locked, save = Kept(tmp_path, monkeypatch), [], Room.save
    monkeypatch.setattr(Room, "save", lambda *a: locked.append(kept.controls.lock._is_owned()) or save(*a))
    kept.path.parent.write_text("a file, where the state folder should be")
    kept.cleaner.add_place(place("tv"))
    assert kept.after(3) == [] and "cannot write" in kept.keeper.problems["room"]
    kept.path.parent.unlink()
    assert kept.after(31) == ["tv"] and not kept.keeper.problems and locked == [False]


def test_a_damaged_file_costs_only_relearning(tmp_path, monkeypatch, place):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/room.npz").write_bytes(b"PK\3\4 torn")
    kept = Kept(tmp_path, monkeypatch)
    assert "learnt anew" in kept.keeper.problems["room"]
    kept.cleaner.add_place(place("tv"))
    assert kept.after(11) == ["tv"] and not kept.keeper.problems


def test_taught_places_are_taken_up_once(tmp_path, monkeypatch, place, model_directory):
    def teach(name):
        (path := taught_path(name, model_directory)).parent.mkdir(exist_ok=True)
        Room([place(name)]).save(path)
        return path

    os.utime(teach("radio"), (1, 1))
    kept = Kept(tmp_path, monkeypatch)
    assert kept.cleaner.places == ["radio"]
    (broken := teach("broken")).write_text("not a place")
    os.utime(teach("television"), (1, 1))
    assert kept.after(3) == ["radio", "television"] and "broken.npz" in kept.keeper.problems["room"]
    broken.unlink()
    kept.controls.command("room", "forget", stale=False)
    assert kept.after(31) == [] and not kept.keeper.problems
    os.utime(kept.path, (2, 2))
    teach("fan")  # while the daemon is stopped
    assert Kept(tmp_path, monkeypatch).cleaner.places == ["fan"]
    with pytest.raises(DuomicError, match="stale"):
        kept.controls.command("room", "forget", stale=True)


def test_the_echo_path_is_stored_and_restored(tmp_path, monkeypatch):
    played = np.repeat(scenes.clip("tv")[: 6 * RATE, None], 2, axis=1)
    heard = np.roll(scenes.images([played[:, 0]])[0], 800, axis=0)
    kept = Kept(tmp_path, monkeypatch, echo := EchoCanceller())
    for microphones, playback in zip(np.split(heard, 75), np.split(played, 75), strict=True):
        echo.cancel(microphones, playback)
    kept.after(3)
    Kept(tmp_path, monkeypatch).keeper.close()  # a run with no reference keeps it
    Kept(tmp_path, monkeypatch, restored := EchoCanceller())
    assert restored.export_path().keys() == echo.export_path().keys()
    for name, values in echo.export_path().items():
        np.testing.assert_allclose(restored.export_path()[name], values, atol=0.01 * np.abs(values).max())

    Room(echo_path={"weights": np.zeros(3, np.float32)}).save(kept.path)
    Kept(tmp_path, monkeypatch, fresh := EchoCanceller())
    assert fresh.export_path() is None
