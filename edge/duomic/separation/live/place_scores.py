"""Per-block statistics for the room memory: the sound's own signature, and its contrast with each template.

They are summed over an interval, at the end of which `PlaceTracker` reads and clears them.
"""

import numpy as np

from duomic.kernels.jit import f32, inlined, kernel
from duomic.kernels.simd import LANES, log
from duomic.separation.band_network import BAND_OF_CELL
from duomic.separation.layout import CELLS
from duomic.separation.live.buffers import SLOTS, TOTAL, State
from duomic.separation.live.em import Matrix, distance
from duomic.separation.live.features import COMPETING_TALKER
from duomic.separation.live.spatial_signature import FINE, QUIET_FRAME_SHARE, SMOOTH

_FIRST_BIN, _END_BIN = 48, 1024  # 190 Hz to 4 kHz: higher bins drift too much with the air's temperature


@inlined
def _half(s: State, slot: int, half: int, k: int) -> Matrix:
    c = s.templates
    return c[slot, half, 0, k], c[slot, half, 1, k], c[slot, half, 2, k], c[slot, half, 3, k]


@inlined
def _contrast(s: State, slot: int, mirrored: bool) -> f32:
    """The frame's contrast with one template, weighted by `bin_weight` and summed over bins."""
    total, (first, second), sign = f32(0), (1, 0) if mirrored else (0, 1), f32(-1 if mirrored else 1)
    for k in range(_FIRST_BIN, _END_BIN):
        frame = s.outer[first, k], s.outer[second, k], s.outer[2, k], sign * s.outer[3, k]
        smooth, fine = distance(frame, _half(s, slot, SMOOTH, k)), distance(frame, _half(s, slot, FINE, k))
        total += s.bin_weight[k] * log(smooth / fine)
    return total


@kernel
def score_places(s: State, scene_logits: np.ndarray) -> None:
    """Add the block in `s.outer` to the interval's sums. scene_logits: the source model's scalars."""
    for cell in range(CELLS):
        floor = f32(QUIET_FRAME_SHARE) * s.band_power[0, BAND_OF_CELL[cell]]
        for j in range(LANES):
            k = cell * LANES + j
            trace = s.outer[0, k] + s.outer[1, k]
            weight = s.bin_power[0, k] / (trace * s.bin_power[0, k] + floor)
            s.bin_weight[k] = trace * weight
            for row in range(4):
                s.interval_signature[row, k] += weight * s.outer[row, k]
    weight = f32(0)
    for k in range(_FIRST_BIN, _END_BIN):
        weight += s.bin_weight[k]
    s.totals[TOTAL.weight] += weight
    for slot in range(SLOTS):
        if s.slot_used[slot]:
            s.totals[TOTAL.contrast + slot] += _contrast(s, slot, False)
    s.totals[TOTAL.mirrored_contrast] += _contrast(s, s.mirrored_slot, True)
    s.competing = scene_logits[COMPETING_TALKER] > 0
    s.totals[TOTAL.competing] += f32(s.competing)
    s.totals[TOTAL.present] += f32(s.presence_hops > 0)
    s.interval_blocks += 1
