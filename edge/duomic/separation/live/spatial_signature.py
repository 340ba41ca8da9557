"""A place's spatial signature: one 2x2 correlation for each bin, stored as four rows (see `closed_form`).

Its fine structure over frequency comes from the room's reflections, and differs even between places that
share a direction. So a frame's contrast is its likelihood under the signature, less its likelihood under
the signature smoothed over frequency.
"""

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.separation.closed_form import unit_trace
from duomic.separation.layout import BINS, BLOCK, FRAME
from duomic.separation.live.features import SCORE_LOADING
from duomic.separation.live.framing import WINDOW

FINE, SMOOTH = range(2)  # the two halves of a template
QUIET_FRAME_SHARE = 0.3  # a frame is weighted by 1 / (its power + this share of the mean power)
_SMOOTHING_BINS = 51  # on each side: 400 Hz in all


def of_sound(x: np.ndarray) -> np.ndarray:
    """The signature (4, BINS) of two microphones (n, 2), n >= FRAME."""
    frames = np.lib.stride_tricks.sliding_window_view(x, FRAME, axis=0)[::BLOCK]  # (T, 2, FRAME)
    y1, y2 = np.fft.rfft(frames * WINDOW)[..., :BINS].swapaxes(0, 1)
    cross = y1 * y2.conj()
    outer = np.stack([np.abs(y1) ** 2, np.abs(y2) ** 2, cross.real, cross.imag])  # (4, T, BINS)
    total = outer[0] + outer[1]
    return normalised((outer / (total + QUIET_FRAME_SHARE * total.mean(axis=0) + 1e-20)).sum(axis=1))


def normalised(signature: np.ndarray) -> np.ndarray:
    """(4, BINS) at unit trace."""
    return (signature / (signature[0] + signature[1] + 1e-30)).astype(np.float32)


def mirrored(signature: np.ndarray) -> np.ndarray:
    """(..., 4, BINS) as it would be with the microphones swapped."""
    return signature[..., [1, 0, 2, 3], :] * np.array([[1], [1], [1], [-1]], np.float32)


def template(signature: np.ndarray) -> np.ndarray:
    out = np.empty((2, 4, BINS), np.float32)
    fill_template(np.ascontiguousarray(signature, np.float32), 0.0, out)
    return out


@inlined
def _to_unit_determinant(c: np.ndarray) -> None:
    for k in range(BINS):
        determinant = c[0, k] * c[1, k] - c[2, k] * c[2, k] - c[3, k] * c[3, k]
        scale = f32(1) / np.sqrt(max(determinant, f32(SCORE_LOADING**2)))
        for row in range(4):
            c[row, k] *= scale


@kernel
def fill_template(signature: np.ndarray, blur: float, out: np.ndarray) -> None:
    """out (2, 4, BINS): the signature (4, BINS) and its smoothed form, loaded and at unit determinant.

    The angular Gaussian log-likelihood of a frame F under such a matrix C is -2 log trace(F adj(C)).
    blur: the signature is first averaged over this share of each frequency, on either side.
    """
    fine, smooth = out[FINE], out[SMOOTH]
    for k in range(BINS):
        smooth[0, k], smooth[1, k], smooth[2, k], smooth[3, k] = unit_trace(signature, k, f32(SCORE_LOADING))
    for row in range(4):  # `smooth` is scratch until the next loop
        for k in range(BINS):
            reach, total = min(int(k * blur + 0.5), BINS - 1 - k), f32(0)
            for neighbour in range(k - reach, k + reach + 1):
                total += smooth[row, neighbour]
            fine[row, k] = total / f32(2 * reach + 1)
    for row in range(4):
        total = fine[row, 0] * f32(_SMOOTHING_BINS + 1)
        for k in range(_SMOOTHING_BINS):
            total += fine[row, k]
        for k in range(BINS):
            total += (
                fine[row, min(k + _SMOOTHING_BINS, BINS - 1)] - fine[row, max(k - _SMOOTHING_BINS - 1, 0)]
            )
            smooth[row, k] = total / f32(2 * _SMOOTHING_BINS + 1)
    _to_unit_determinant(fine)
    _to_unit_determinant(smooth)
