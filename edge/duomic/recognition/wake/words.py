"""Which wake words there are. It loads neither numba nor the detector."""

from importlib.util import find_spec
from pathlib import Path

from duomic.errors import DuomicError, require_extra

BUILT_IN = ("alexa", "hey_jarvis", "hey_mycroft", "okay_nabu")


def available() -> bool:
    return find_spec("pymicro_wakeword") is not None


def built_in(word: str) -> str | None:
    """The built-in word that `word` spells, as "Okay Nabu" does."""
    name = "_".join(word.lower().replace("-", " ").replace("_", " ").split()).replace("ok_", "okay_")
    return name if name in BUILT_IN else None


def manifest(word: str | Path) -> Path:
    """The JSON manifest of a built-in word, or of a microWakeWord model given by either of its files."""
    require_extra("wake", "pymicro_wakeword", "a wake word")
    if name := built_in(str(word)):
        spec = find_spec("pymicro_wakeword")
        assert spec and spec.origin
        return Path(spec.origin).with_name("models") / f"{name}.json"
    if Path(word).suffix.lower() not in (".json", ".tflite"):
        raise DuomicError(
            f"'{word}' is not a wake word: use {', '.join(BUILT_IN)}, or a microWakeWord model's .json file"
        )
    return Path(word).with_suffix(".json")
