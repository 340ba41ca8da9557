import pytest

from duomic.cli import main


@pytest.fixture
def cli(capsys):
    """Runs `duomic ...` in this process, and returns its status, output and errors."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
