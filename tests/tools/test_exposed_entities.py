"""`duomic commands`. tests/outputs/test_homeassistant.py runs it against a real Home Assistant."""

import socket
import tomllib
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from duomic import DuomicError
from duomic.recognition.commands import parse_commands
from duomic.recognition.typed import weights
from duomic.tools.exposed_entities import commands_file
from rigs.speech import sentences


@pytest.fixture(autouse=True)
def typed_model_is_there():
    weights.path().parent.mkdir()
    weights.path().touch()


def said(names):
    text, left_out = commands_file(names, "marvin")
    return sentences(parse_commands(text, Path("commands.toml")).grammar), left_out


def test_each_kind_gets_its_own_phrases():
    found, _ = said({"area": ["Living Room"], "light": ["Desk 2"], "lock": ["Door"], "sensor": ["Power"]})
    level = found["marvin set the living room lights to 40 percent"]
    assert (level.intent, level.slots) == ("Brightness", {"area": "Living Room", "brightness": "40"})
    assert found["marvin turn desk 2 off"].slots == {"name": "Desk 2", "state": "off"}
    assert {text for text in found if "door" in text} == {"marvin lock door", "marvin lock the door"}
    assert not any("power" in text for text in found)


def test_a_name_is_text_and_never_a_template():
    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.text("ab1 .;()[]{}|<>\\\"'#=\n\x7f-\u00e9\u0427\uff08", min_size=1, max_size=8))
    @example("a (b|c) [d] {area} <e>")
    def check(name):
        found, left_out = said({"lock": [name, "Door"]})
        values = [each.slots["name"] for each in found.values() if each.slots["name"] != "Door"]
        assert values == ([] if left_out else [" ".join(name.replace("\x7f", " ").split())] * 2)

    check()


def test_a_home_that_cannot_be_written_is_refused():
    with pytest.raises(DuomicError, match="is exposed"):
        commands_file({"area": ["Hall"], "sensor": ["Power"]}, "marvin")
    with pytest.raises(DuomicError, match="too large"):
        commands_file({"light": [f"ceiling lamp {n}" for n in range(3000)]}, "marvin")
    assert tomllib.loads(commands_file({"light": [f"ceiling lamp {n}" for n in range(500)]}, "marvin")[0])


def test_a_fault_loses_nothing(refused):
    Path("token").write_text("secret")
    Path("mine.toml").write_text("# mine")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url, token = f"http://127.0.0.1:{closed.getsockname()[1]}", ("--token-file", "token")
        assert "--force" in refused("commands", url, "mine.toml", *token)
        assert "cannot reach" in refused("commands", url, "mine.toml", "--force", *token)
        assert "as a browser shows" in refused("commands", url.removeprefix("http://"), "new.toml", *token)
    assert [path.read_text() for path in Path().glob("*.toml")] == ["# mine"]
