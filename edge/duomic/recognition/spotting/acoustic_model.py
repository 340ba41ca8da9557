"""A small convolutional network that scores the HMMs' states from the ratemap, every 20 ms."""

from functools import lru_cache

import numpy as np

from duomic.kernels import simd
from duomic.kernels.jit import f32, kernel
from duomic.recognition.model import CHANNELS, FRAME_S, TAPS, NetworkWeights
from duomic.recognition.ratemap import SILENCE

STRIDE = 2  # ratemap frames in a step
STEP_S = STRIDE * FRAME_S
# The network sees log(power / peak + RANGE) / 4 + 2, so the recording's level does not matter.
RANGE = 1e-6
PEAK_DECAY = 10 ** (-1.2 * FRAME_S)  # 12 dB a second


class AcousticModel:
    """Streams ratemap frames into raw outputs, which describe the step `delay` steps earlier."""

    def __init__(self, weights: NetworkWeights) -> None:
        self._weights = _arranged(weights)
        blocks, _, width = weights.depthwise.shape
        self.delay = int(weights.timing[:, 1].sum())
        self._history = np.zeros((blocks, TAPS * weights.timing[:, 0].max(), width), f32)
        self._recent = np.zeros(STRIDE * CHANNELS + 1, f32)  # the last step's inputs, then the peak
        self._steps = 0

    def process(self, power: np.ndarray) -> np.ndarray:
        """(STRIDE steps, CHANNELS) in, (steps, outputs) out."""
        out = _forward(power, *self._weights, self._history, self._recent, self._steps)
        self._steps += len(out)
        return out


@lru_cache(maxsize=2)
def _arranged(weights: NetworkWeights) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    input_layer, pointwise, output_layer = map(
        simd.panels, (weights.input_layer, weights.pointwise, weights.output_layer)
    )
    return input_layer, weights.depthwise, pointwise, output_layer, weights.timing


def outputs(weights: NetworkWeights, power: np.ndarray) -> np.ndarray:
    """A whole recording's outputs, with the delay taken out."""
    network, steps = AcousticModel(weights), len(power) // STRIDE
    padded = np.pad(power[: steps * STRIDE], ((0, network.delay * STRIDE), (0, 0)))
    return network.process(padded)[network.delay :]


@kernel
def _forward(
    power: np.ndarray,
    input_layer: np.ndarray,
    depthwise: np.ndarray,
    pointwise: np.ndarray,
    output_layer: np.ndarray,
    timing: np.ndarray,
    history: np.ndarray,
    recent: np.ndarray,
    done: int,
) -> np.ndarray:
    steps, (blocks, ring, width) = len(power) // STRIDE, history.shape
    inputs = np.empty((steps + 1, STRIDE * CHANNELS), f32)
    flat = inputs.reshape(-1)
    for i in range(STRIDE * CHANNELS):
        flat[i] = recent[i]
    for t in range(steps * STRIDE):
        total = f32(SILENCE)
        for c in range(CHANNELS):
            total += power[t, c]
        recent[-1] = peak = max(total, recent[-1] * f32(PEAK_DECAY))
        for c in range(CHANNELS):
            flat[(t + STRIDE) * CHANNELS + c] = simd.log(power[t, c] / peak + f32(RANGE)) / f32(4) + f32(2)
    for i in range(STRIDE * CHANNELS):
        recent[i] = inputs[steps, i]

    h, x, y = np.empty((steps, width), f32), np.empty((steps, width), f32), np.empty((steps, width), f32)
    simd.dense(inputs, input_layer, h)
    for block in range(blocks):  # h = h, delayed, + relu(pointwise(depthwise(h)))
        dilation, ahead = timing[block, 0], timing[block, 1]
        for t in range(steps):
            now = history[block, (done + t) % ring]
            for i in range(width):
                now[i], x[t, i] = h[t, i], f32(0)
            for tap in range(TAPS):
                past, gains = (
                    history[block, (done + t - (TAPS - 1 - tap) * dilation) % ring],
                    depthwise[block, tap],
                )
                for i in range(width):
                    x[t, i] += gains[i] * past[i]
            delayed = history[block, (done + t - ahead) % ring]
            for i in range(width):
                h[t, i] = delayed[i]
        simd.dense(x, pointwise[block], y)
        for t in range(steps):
            for i in range(width):
                h[t, i] += max(y[t, i], f32(0))
    out = np.empty((steps, len(output_layer) * simd.LANES), f32)
    simd.dense(h, output_layer, out)
    return out
