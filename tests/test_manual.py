"""The manual against the code: its links, references and examples.

Examples that need a rig run beside the tests of their feature.
"""

import argparse
import re
import shlex
import tomllib
from functools import cache, reduce
from importlib import import_module
from pathlib import Path

import pytest

from duomic import RATE
from duomic.cli import COMMANDS, main
from duomic.recognition.commands import load_commands
from duomic.service import schema, settings
from duomic.storage import audio
from rigs import moonshine

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "models/README.md"]
PRODUCT = ["ansible", "benchmarks", "blueprints", "deploy", "edge", "firmware_config"]
MAX_WORDS = 11_000

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def options(text):
    return set(re.findall(r"--[\w-]+", text))


def assert_exists(target, anchor):
    assert target.exists()
    if anchor:
        prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.MULTILINE | re.DOTALL)
        headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@cache
def parser_of(command):
    parser = argparse.ArgumentParser(prog=command)
    import_module(f"duomic.cli.{command}").add_arguments(parser)
    return parser


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) <= MAX_WORDS


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_exists(page.parent / name if name else page, anchor)


def test_the_readme_lists_every_page():
    assert {ROOT / name for name in re.findall(r"docs/[\w-]+\.md", MANUAL[0].read_text())} == set(MANUAL[1:])


def test_pages_that_the_product_names_exist():
    """In error messages, the web page, blueprints, deploy files and docstrings."""
    files = [path for folder in PRODUCT for path in (ROOT / folder).rglob("*") if path.is_file()]
    sources = b"\n".join(path.read_bytes() for path in files if "__pycache__" not in path.parts)
    named = set(re.findall(rb"\b(docs/[\w-]+\.md)#?([\w-]*)", sources))
    assert named
    for name, anchor in named:
        assert_exists(ROOT / name.decode(), anchor.decode())


def test_the_command_reference_is_the_help():
    listed = re.findall(r"^- `duomic ([\w-]+)`: (.*)\.$", (ROOT / "docs/cli.md").read_text(), re.MULTILINE)
    assert listed == list(COMMANDS.items())


@each_page
def test_each_command_is_understood(page):
    """A line of a code block must be complete. One in a sentence may name only some options."""
    text = page.read_text()
    for line in re.findall(r"^(?:sudo |\.venv/bin/)?duomic (.*)", "".join(blocks(text, "sh")), re.MULTILINE):
        command, *arguments = shlex.split(line, comments=True)
        parser_of(command).parse_args(arguments)
    for command, rest in re.findall(r"`(?:sudo )?duomic ([a-z-]+)([^`]*)`", text):
        assert options(rest) <= options(parser_of(command).format_help())


def test_the_settings_reference_has_every_key_and_its_default(tmp_path):
    keys = {key for key in schema.keys(settings.Settings) if "." in key and not key.endswith(".enabled")}
    (tmp_path / "duomic.toml").write_text(
        '[mqtt]\n[hermes]\n[wyoming]\n[lva]\n[wake]\n[commands]\nfile = "x"'
    )
    defaults, listed = settings.load(tmp_path / "duomic.toml"), []
    page = (ROOT / "docs/settings.md").read_text()
    for names, default in re.findall(r"^\| (`.*?`) \| (.*?) \|", page, re.MULTILINE):
        for key in re.findall(r"`(.*?)`", names):
            listed.append(key)
            if literal := re.fullmatch(r"`([^`]*)`", default):
                stated = tomllib.loads(f"value = {literal[1]}")["value"]
                assert reduce(getattr, key.split("."), defaults) == stated, key
    assert sorted(listed) == sorted(keys)


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if "```toml" in page.read_text()], ids=lambda p: p.name
)
def test_example_files_load_as_the_daemon_loads_them(page, tmp_path, model_directory):
    for text in blocks(page.read_text(), "toml"):
        (path := tmp_path / "example.toml").write_text(text)
        if "[intents]" in text:
            moonshine.install(model_directory)
            load_commands(path)
        else:
            settings.load(path).require_consent()


@pytest.fixture
def room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio.write(Path("room.wav"), audio.read(audio.DEMO)[0], RATE)


def test_the_readme_cleans_a_file(room):
    (line,) = re.findall(r"^\.venv/bin/duomic (.*)", MANUAL[0].read_text(), re.MULTILINE)
    assert main(shlex.split(line)) == 0
    assert audio.read(Path("cleaned.wav"))[0].shape == (30 * RATE, 1)


def test_the_python_example_runs_and_its_members_exist(room):
    (code,) = blocks(page := (ROOT / "docs/python.md").read_text(), "python")
    names = {}
    exec(code, names)
    assert -90 <= names["cleaner"].direction <= 90
    members = set(re.findall(r"`\.(\w+)", page))
    assert members and members <= set(dir(names["cleaner"]))
