"""The two FIFOs between the daemon and PipeWire. Both are made at boot, so either side can restart."""

import os
import stat
from pathlib import Path

from duomic.errors import DuomicError

# `firmware_config/system/` creates them and configures PipeWire's side.
MICROPHONE = Path("/run/duomic-audio/microphone")  # mono float32
MICROPHONE_RATE = 48000  # PipeWire holds 8192 frames whatever their rate: 171 ms here, 512 ms at 16 kHz
PLAYBACK = Path("/run/duomic-audio/playback")  # 16 kHz stereo S16_LE
CAPACITY = 1 << 16  # bytes that a FIFO holds


def chosen(setting: str, default: Path) -> str | None:
    """The path or name that a setting selects. "auto" selects `default` if that exists."""
    if setting == "auto":
        return str(default) if os.path.exists(default) else None  # noqa: PTH110 (Path's raises if denied)
    return None if setting in ("off", "") else setting


class Pipe:
    """A FIFO opened O_RDWR, so that opening never blocks and a missing peer causes no EOF or EPIPE."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        try:
            if not stat.S_ISFIFO(self._path.stat().st_mode):
                raise DuomicError(f"{path} is not a FIFO: remove it and make one with mkfifo")
            self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            raise DuomicError(f"cannot open {path}: {error.strerror}") from error

    def drain(self) -> bytes:
        """Everything that is waiting."""
        try:
            return os.read(self.descriptor, CAPACITY)
        except BlockingIOError:
            return b""

    def replaced(self) -> bool:
        """Whether the path now names another FIFO, or none. PulseAudio makes its own afresh."""
        try:
            return not os.path.samestat(self._path.stat(), os.fstat(self.descriptor))
        except OSError:
            return True

    def close(self) -> None:
        os.close(self.descriptor)
