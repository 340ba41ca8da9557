"""The page's commands beside `commands.file`."""

from pathlib import Path

import pytest

from duomic import DuomicError
from duomic.service.commands_file import CommandsFile
from duomic.service.settings import load
from rigs.daemon import settings


def commands(intent):
    return f'wake = "computer"\n[intents]\n{intent} = "on"\n'


def opened(name="commands.toml"):
    Path("duomic.toml").write_text(settings(1883, device={"state_dir": "state"}, commands={"file": name}))
    return CommandsFile(load(Path("duomic.toml")))


@pytest.fixture
def file():
    Path("commands.toml").write_text(commands("First"))
    return opened()


def test_the_pages_commands_outlast_a_restart_and_an_edit_of_the_file_is_not_silent(file):
    assert file.apply(commands("Page"), file.current().revision)
    assert opened().load().intents == ("Page",)
    assert Path("commands.toml").read_text() == commands("First")
    before = file.current().revision

    Path("commands.toml").write_text(commands("Edited"))
    assert file.load().intents == ("Edited",) and "applied in the page" in file.problems["page"]
    assert file.current().displaced == commands("Page")
    assert not file.apply(commands("Stale"), before)
    assert file.apply(commands("Edited"), file.current().revision)
    assert file.load().intents == ("Edited",) and not file.problems


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[intents",
        commands("A") + "\0",
        commands("A") + "#" * 300_000,
        "a." * 30_000 + "b = 1",
        "threshold = " + "9" * 5000,
        'sentences = "duomic.toml"',
        'model = "../other.npz"\n' + commands("A"),
    ],
    ids=range(8),
)
def test_bad_commands_never_replace_good_ones(file, text):
    file.apply(commands("Page"), file.current().revision)
    with pytest.raises(DuomicError):
        file.apply(text, file.current().revision)
    assert file.load().intents == ("Page",)


def test_damage_to_the_pages_commands_does_not_stop_the_daemon(file):
    file.apply(commands("Page"), file.current().revision)
    file.saved.write_text(file.saved.read_text()[:-3])
    assert file.load().intents == ("First",) and "not in use" in file.problems["page"]


def test_a_sentence_file_can_be_added_to():
    Path("home.yaml").write_text('language: en\nintents:\n  Stop:\n    data:\n      - sentences: ["stop"]\n')
    version = (file := opened("home.yaml")).current()
    assert file.apply(version.text + commands("Page"), version.revision)
    assert set(file.load().intents) == {"Stop", "Page"}
