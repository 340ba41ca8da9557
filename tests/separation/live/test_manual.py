"""The README and the live cleaner's page."""

import re
import shlex
from pathlib import Path

import pytest

from duomic import RATE
from duomic.cli import main
from duomic.storage import audio

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio.write(Path("room.wav"), audio.read(audio.DEMO)[0], RATE)


def test_the_readme_cleans_a_file(room):
    (line,) = re.findall(r"^\.venv/bin/duomic (.*)", PAGES[0].read_text(), re.MULTILINE)
    assert main(shlex.split(line)) == 0
    assert audio.read(Path("cleaned.wav"))[0].shape == (30 * RATE, 1)


def test_the_python_example_runs(room):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-it-works.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert -90 <= names["cleaner"].direction <= 90


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor
