"""Files as 0.2.0 wrote them. They are never regenerated: later releases must open them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE, Cleaner
from duomic.echo.canceller import EchoCanceller
from duomic.recognition.commands import load_commands
from duomic.recognition.typed import weights
from duomic.separation.live.room import Room
from duomic.service import settings
from duomic.service.commands_file import CommandsFile
from duomic.service.store import Store
from rigs import scenes
from rigs.speech import sentences

FOLDER = Path(__file__).with_name("0.2.0")


def test_a_room_s_places_and_echo_path():
    room = Room.load(FOLDER / "room.npz")
    facts = [(place.name, place.speaks, place.named) for place in room.places]
    assert (facts, room.problem) == ([("background", False, False), ("Küche", True, True)], None)
    np.testing.assert_allclose(room.echo_path["responses"][0, 0, :3], [1, 0.5, 0], atol=1e-4)
    np.testing.assert_allclose(room.echo_path["alignment"], [800, 0], atol=0.1)


def test_a_stored_place_is_still_recognised():
    cleaner = Cleaner(room=FOLDER / "room.npz")
    cleaner.process(scenes.images([scenes.clip("third")[: 3 * RATE]] * 2)[0])
    assert cleaner.sounding == "Küche"


def test_a_stored_echo_path_still_cancels_at_once():
    """It was learnt from these two taps."""
    played = np.random.default_rng(1).normal(0, 0.1, (RATE, 1)).repeat(2, axis=1).astype(np.float32)
    echo = np.roll(played, 800, axis=0) + 0.5 * np.roll(played, 801, axis=0)
    echo[:801] = 0
    canceller = EchoCanceller()
    canceller.restore_path(Room.load(FOLDER / "echo-room.npz").echo_path)
    early = slice(RATE // 8, RATE // 4)
    assert canceller.cancel(echo, played)[early].std() < 0.1 * echo.std()
    assert EchoCanceller().cancel(echo, played)[early].std() > 0.3 * echo.std()


def test_the_typed_model():
    """It has the real one's shapes and 16 tokens. Only the first layer's codes are not zero."""
    loaded = weights.load(FOLDER / "moonshine-tiny.npz")
    first = loaded.linears["encoder.conv1"]
    assert loaded.tokens[:4] == ["<s>", "</s>", " a", "°"]
    assert (first.scale, first.zero, first.codes[1, 2, 3], first.bias[0]) == (0.25, -3, 19 % 7 - 2, 0.5)
    np.testing.assert_allclose(loaded.vectors["decoder.norm"], 2, atol=1e-3)


@pytest.fixture
def with_typed_model(model_directory):
    (model_directory / "typed").mkdir()
    shutil.copy(FOLDER / "moonshine-tiny.npz", weights.path())


def test_a_commands_file_and_its_sentence_file(with_typed_model):
    found = sentences(load_commands(FOLDER / "commands.toml").grammar)
    expected = {
        **{
            f"dim kitchen {lights} to {level}": ("Dim", {"source": "k", "level": level})
            for lights in ("light", "lights")
            for level in ("0", "10")
        },
        **dict.fromkeys(("lock door", "door lock"), ("Lock", {})),
        **dict.fromkeys(
            ("start the fan", "run the fan"), ("HassTurnOn", {"thing": "fan.hall", "domain": "fan"})
        ),
    }
    assert {text.removeprefix("alexa "): meaning[:2] for text, meaning in found.items()} == expected


def test_commands_applied_in_the_page_still_outrank_the_file(with_typed_model):
    loaded = settings.load(FOLDER / "duomic.toml")
    file = CommandsFile(replace(loaded, device=replace(loaded.device, state_dir=FOLDER)))
    assert (file.load().intents, file.problems) == (("Halt",), {})


def test_settings():
    loaded = settings.load(FOLDER / "duomic.toml")
    assert (loaded.wake.word, loaded.wake.threshold, loaded.commands.sounds) == ("hey_jarvis", 0.8, "off")
    assert loaded.lva.preferences == FOLDER / "preferences.json"


def test_saved_state_with_a_gain(tmp_path):
    shutil.copy(FOLDER / "state.json", tmp_path)
    store = Store(tmp_path, 1.0, 20.0)
    assert (store.saved.muted_by, store.saved.gain_db, store.problems) == ("mqtt", 26.5, {})
