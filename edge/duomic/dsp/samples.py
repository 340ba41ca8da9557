"""Small operations on float32 samples shaped (n, channels)."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

RATES = (8000, 192000)  # Hz, least and most
LOUDEST = 2.0**31  # beyond any recording, even one whose floats hold raw integers
DEAD_MICROPHONE_DB = -30.0  # relative to the loudest channel: working microphones on one board differ less
DEAD_POWER_RATIO = 10 ** (DEAD_MICROPHONE_DB / 10)


def finite(x: np.ndarray) -> np.ndarray:
    """`x` with NaN, infinity and absurd values set to 0."""
    sound = np.abs(x) <= LOUDEST
    return x if sound.all() else np.where(sound, x, 0)


def first_live(power: np.ndarray) -> int:
    """The first channel that is not dead, given each one's power."""
    return int(np.argmax(power >= DEAD_POWER_RATIO * power.max()))


def mono(x: np.ndarray) -> np.ndarray:
    """The first live channel, (n,). Summing spaced microphones would colour the sound."""
    if x.shape[1] == 1 or not len(x):
        return x[:, 0]
    return np.ascontiguousarray(x[:, first_live(np.array([channel.var() for channel in x.T]))])


def resample(x: np.ndarray, source: float, target: float) -> np.ndarray:
    return x if source == target else soxr.resample(x, source, target)


def resampled(
    blocks: Iterable[np.ndarray], source: float, target: float, channels: int
) -> Iterator[np.ndarray]:
    """A stream of blocks at another rate, with no shift in time."""
    if source == target:
        yield from blocks
        return
    stream = soxr.ResampleStream(source, target, channels)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block))
    yield stream.resample_chunk(np.zeros((0, channels), np.float32), last=True)


def skipping(blocks: Iterable[np.ndarray], samples: int) -> Iterator[np.ndarray]:
    """A stream without its first `samples`."""
    for block in blocks:
        yield block[samples:]
        samples = max(samples - len(block), 0)


class SampleCounter:
    """Passes a stream on, and counts its samples."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._blocks, self.length = blocks, 0

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self._blocks:
            self.length += len(block)
            yield block

    def as_long(self, made: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A stream that is being made from this one, and so lags it, cut or padded to end with it."""
        given = 0
        for block in made:
            yield (block := block[: self.length - given])
            given += len(block)
        yield np.zeros((self.length - given, block.shape[1]), np.float32)
