"""The `[capture]` settings. Light to import, so that checking a settings file loads no maths."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from duomic.errors import DuomicError
from duomic.hardware.boards import board_named

_KEYWORDS = {
    **dict.fromkeys(["auto", "on", "yes", "true", "default"], "auto"),
    **dict.fromkeys(["off", "no", "false", "none", "disabled", ""], "off"),
}


def word_or_path(text: str, folder: Path) -> str:
    """Normalise a setting to "auto", "off" or an absolute path. A relative path starts at `folder`."""
    return _keyword(text) or str(folder.absolute() / os.path.expanduser(text))  # noqa: PTH111 (Path raises)


def _keyword(text: str) -> str | None:
    return _KEYWORDS.get(text.strip().lower())


@dataclass(frozen=True)
class CaptureSettings:
    device: str = "auto"  # a card's id, or any ALSA PCM
    board: str = "auto"
    gain_db: float | None = None  # None: the board's default
    rate: int | None = None  # Hz to request. None: 48000 from a card, 16000 from a plugin
    block_ms: int = 64
    reference: str = "auto"  # "off", a FIFO's path, or an ALSA capture PCM that carries the playback

    def __post_init__(self) -> None:
        device, reference = self.device.strip(), self.reference.strip()
        if "\0" in device + reference or _keyword(device) == "off":
            raise DuomicError('[capture] device must be "auto", or a name that `arecord -L` lists')
        normalised = {
            "device": "auto" if device.lower() == "auto" else device,
            "board": self.board.strip().lower(),
            "reference": reference if reference == "default" else _keyword(reference) or reference,  # a PCM
        }
        for name, text in normalised.items():
            object.__setattr__(self, name, text)
        if self.board != "auto":
            board_named(self.board)
        for name, lowest, highest in (("gain_db", 0, 60), ("rate", 8000, 192000), ("block_ms", 8, 128)):
            value = getattr(self, name)
            if value is not None and not lowest <= value <= highest:
                raise DuomicError(f"[capture] {name} must be from {lowest} to {highest}, not {value}")

    def resolved(self, folder: Path) -> Self:
        """With a FIFO's path made absolute. A bare name is an ALSA PCM, unless `folder` has such a FIFO."""
        if _keyword(self.reference):
            return self
        path = word_or_path(self.reference, folder)
        is_path = "/" in self.reference.partition(":")[0]  # a PCM's arguments may hold slashes too
        with suppress(OSError):
            is_path = is_path or Path(path).is_fifo()
        return replace(self, reference=path) if is_path else self
