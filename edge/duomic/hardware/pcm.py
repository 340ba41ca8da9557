"""One open ALSA capture stream: whatever ALSA granted, delivered as float32 stereo at 16 kHz."""

import ctypes
import errno
import os
import select
import time
from functools import cache
from typing import Any

import numpy as np
import soxr

from duomic import RATE
from duomic.errors import DuomicError, require_extra

BUFFER_S = 1.0  # ALSA's ring buffer: how late the reader may be before an overrun
_SCALE = {
    2: np.array(2.0**-15, np.float32),
    4: np.array(2.0**-31, np.float32),
}  # to a full scale of 1, by bytes per sample
_NULL_ERROR_HANDLER = ctypes.CFUNCTYPE(None)(lambda: None)


class StreamError(DuomicError):
    """`code` is one of: busy, unplugged, missing, format, errors, hung."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Overrun(Exception):
    """Audio was lost. The stream is ready to be read again."""


@cache
def alsa() -> Any:
    """The alsaaudio module, with libasound's own printing turned off: each retry would repeat it."""
    require_extra("alsa", "alsaaudio", "using a sound card")
    import alsaaudio

    ctypes.CDLL(alsaaudio.__file__).snd_lib_error_set_handler(_NULL_ERROR_HANDLER)
    return alsaaudio


def decode(data: bytes, sample_format: str) -> np.ndarray:
    """Interleaved float32, at a full scale of 1."""
    if sample_format == "FLOAT_LE":
        return np.nan_to_num(np.frombuffer(data, "<f4")).clip(-4, 4)
    if sample_format == "S24_3LE":  # overlapping 32-bit reads, with the extra low byte masked
        words = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=3) & -256
    elif sample_format == "S24_LE":
        words = np.frombuffer(data, "<i4") << 8
    else:
        words = np.frombuffer(data, np.int16 if sample_format == "S16_LE" else np.int32)
    samples = words.astype(np.float32)  # faster than a multiplication that also converts
    samples *= _SCALE[words.itemsize]
    return samples


class Stream:
    """Non-blocking, so that a card whose clock has stopped can be closed. Use it from one thread."""

    _pcm: Any

    def __init__(self, device: str, rate: int, *, wide: bool, period_ms: int) -> None:
        """Ask for stereo at `rate`, in 32-bit samples if `wide`. ALSA substitutes what it cannot give."""
        self.device = device
        granted = self._open(rate, wide, period_ms)
        if granted["rate"] != rate:  # the period was asked for in frames of the wrong rate
            self.close()
            granted = self._open(granted["rate"], wide, period_ms)
        self.rate: int = granted["rate"]
        self.format: str = granted["format_name"]
        self.channels: int = granted["channels"]
        if self.format not in ("S16_LE", "S24_LE", "S24_3LE", "S32_LE", "FLOAT_LE"):
            self.close()
            raise StreamError("format", f"{device} gives {self.format} samples: name it as plughw:, not hw:")
        self._resampler = soxr.ResampleStream(self.rate, RATE, 2) if self.rate != RATE else None
        self._descriptors = self._pcm.polldescriptors()
        self._poll = select.poll()
        for descriptor, mask in self._descriptors:
            self._poll.register(descriptor, mask)
        self._running = False  # only a read starts the stream

    def _open(self, rate: int, wide: bool, period_ms: int) -> dict[str, Any]:
        library = alsa()
        try:
            self._pcm = library.PCM(
                library.PCM_CAPTURE,
                library.PCM_NONBLOCK,
                device=self.device,
                rate=rate,
                channels=2,
                format=library.PCM_FORMAT_S32_LE if wide else library.PCM_FORMAT_S16_LE,
                periodsize=rate * period_ms // 1000,
                periods=round(BUFFER_S * 1000 / period_ms),
            )
            return self._pcm.info()
        except library.ALSAAudioError as error:
            raise self._stream_error(error) from error

    def read(self, timeout: float) -> np.ndarray:
        """Sleep until a period is ready, and return it as (n, 2)."""
        deadline = time.monotonic() + timeout
        while True:
            if self._running:
                ready = dict(self._poll.poll(timeout * 1000))
                try:  # plugins clear their wake-up here
                    self._pcm.polldescriptors_revents([(fd, ready.get(fd, 0)) for fd, _ in self._descriptors])
                except alsa().ALSAAudioError as error:
                    raise self._stream_error(error) from error
            if (samples := self.read_ready()) is not None:
                return samples
            if time.monotonic() > deadline:
                raise StreamError(
                    "hung",
                    f"{self.device} is open but gives no audio: its clock is not running. Check the overlay "
                    "in config.txt, and any privacy switch",
                )

    def read_ready(self) -> np.ndarray | None:
        """Up to a period as (n, 2), or None if nothing is waiting."""
        try:
            count, data = self._pcm.read()
        except alsa().ALSAAudioError as error:
            raise self._stream_error(error) from error
        self._running = count >= 0
        if count < 0:
            raise Overrun
        if count == 0:
            return None
        samples = decode(data, self.format).reshape(count, self.channels)
        if self.channels != 2:
            samples = samples.take([0, min(1, self.channels - 1)], axis=1)
        return self._resampler.resample_chunk(samples) if self._resampler else samples

    def close(self) -> None:
        self._pcm.close()

    def _stream_error(self, error: Exception) -> StreamError:
        reason = str(error).rpartition(" [")[0] or str(error)  # pyalsaaudio gives no errno
        if reason == os.strerror(errno.EBUSY):
            return StreamError("busy", f"{self.device} is busy")
        if reason == os.strerror(errno.ENODEV):
            return StreamError("unplugged", f"{self.device} was unplugged: check its cable or header")
        if reason == os.strerror(errno.ENOENT):
            return StreamError("missing", f"ALSA has no device {self.device}: `arecord -L` lists them")
        if reason == os.strerror(errno.EACCES):
            return StreamError(
                "missing", f"{self.device} may not be opened: add this user to the audio group"
            )
        return StreamError("errors", f"{self.device} fails with '{reason}': `dmesg` may say why")
