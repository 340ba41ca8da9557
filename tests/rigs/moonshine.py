"""The typed model, and its makers' package. Both are fetched once, into the rigs' cache."""

import zipfile

from duomic.recognition.typed import weights
from duomic.tools import typed_model
from rigs import roots


def _fetch(folder):
    folder.mkdir(exist_ok=True)
    wheel = typed_model.download(folder / typed_model.URL.rpartition("/")[2])
    typed_model.get(wheel, folder / weights.path().name)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "makers")


def folder():
    """Holds the exported model, the wheel, and the wheel unpacked as `makers`."""
    return roots.cached("moonshine-1", _fetch)


def install(model_directory):
    (model_directory / "typed").mkdir()
    (model_directory / "typed" / weights.path().name).symlink_to(folder() / weights.path().name)
