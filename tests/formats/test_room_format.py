"""A room file as 0.2.0 wrote it. It is never regenerated: later releases must open it."""

from pathlib import Path

import numpy as np

from duomic import RATE, Cleaner
from duomic.separation.live.room import Room
from rigs import scenes

PATH = Path(__file__).with_name("room-1") / "room.npz"


def test_its_places_and_echo_path_open_whole():
    room = Room.load(PATH)
    facts = [(place.name, place.speaks, place.named) for place in room.places]
    assert (facts, room.problem) == ([("background", False, False), ("Küche", True, True)], None)
    np.testing.assert_allclose(room.echo_path["responses"][0, 0, :3], [1, 0.5, 0], atol=1e-4)
    np.testing.assert_allclose(room.echo_path["alignment"], [800, 0], atol=0.1)


def test_its_place_is_still_recognised():
    cleaner = Cleaner(room=PATH)
    cleaner.process(scenes.images([scenes.clip("third")[: 3 * RATE]] * 2)[0])
    assert cleaner.sounding == "Küche"
