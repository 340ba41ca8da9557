"""Hear one person over a TV, music or noise, with two microphones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duomic.errors import DuomicError

if TYPE_CHECKING:
    from duomic.separation.live.cleaner import Cleaner
    from duomic.separation.whole_file.batch import separate
    from duomic.tools.recognizer import Recognizer, recognize

__all__ = ["RATE", "Cleaner", "DuomicError", "Recognizer", "recognize", "separate"]
__version__ = "0.2.0"

RATE = 16000  # Hz: every model and live stage runs at this rate

# Imported on first use, so that commands which do no maths never load numba.
_HOMES = {
    "Cleaner": "duomic.separation.live.cleaner",
    "Recognizer": "duomic.tools.recognizer",
    "recognize": "duomic.tools.recognizer",
    "separate": "duomic.separation.whole_file.batch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'duomic' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
