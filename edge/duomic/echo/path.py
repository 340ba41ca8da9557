"""A learnt echo path, and its form as plain arrays. That form is stored by users, so it must not change."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from duomic.echo.delay import MAX_DELAY
from duomic.echo.state import BLOCK, PARTITIONS
from duomic.errors import DuomicError

_SHAPES = {
    "responses": (2, 2, PARTITIONS * BLOCK),  # from the far end's mid and side, to each microphone
    "alignment": (2,),  # `shift` and `peak`
}
_MAX_ENERGY = 1e5  # of the responses: an echo 50 dB over the playback


class EchoPath(NamedTuple):
    weights: np.ndarray  # the filter's W
    shift: float  # samples by which the far end is delayed for the filter
    peak: float  # the tap on which the echo's peak lies

    def to_arrays(self) -> dict[str, np.ndarray]:
        taps = np.fft.irfft(self.weights[:, :, 0::2] + 1j * self.weights[:, :, 1::2])[..., :BLOCK]
        responses = taps.swapaxes(1, 2).reshape(_SHAPES["responses"]).astype(np.float32)
        return {"responses": responses, "alignment": np.array([self.shift, self.peak])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "EchoPath":
        for name, shape in _SHAPES.items():
            array = np.asarray(arrays.get(name))
            if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
                raise DuomicError(f"the echo path needs `{name}`: finite floats, shaped {shape}")
        responses, (shift, peak) = np.asarray(arrays["responses"], float), map(float, arrays["alignment"])
        energy = np.square(responses.clip(-_MAX_ENERGY, _MAX_ENERGY)).sum()
        if not (0 < energy < _MAX_ENERGY and 0 <= shift <= MAX_DELAY and 0 <= peak < BLOCK):
            raise DuomicError("the echo path's level or delay is out of range")
        spectra = np.fft.rfft(responses.reshape(2, 2, PARTITIONS, BLOCK).swapaxes(1, 2), 2 * BLOCK)
        weights = np.stack([spectra.real, spectra.imag], axis=3).reshape(2, PARTITIONS, 4, -1)
        return cls(weights.astype(np.float32), shift, peak)
