import pytest

from duomic.cli import main
from rigs import moonshine


@pytest.fixture
def cli(capsys):
    """Runs `duomic ...` in this process, and returns its status, output and errors."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def typed_model(model_directory):
    moonshine.install(model_directory)
