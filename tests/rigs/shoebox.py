"""Rooms for tests and benchmarks, by pyroomacoustics: the networks were trained on another simulator."""

import numpy as np
import pyroomacoustics

from duomic import RATE


def responses(size, t60, microphones, sources, max_order=1000):
    """Impulse responses [microphone][source]. Positions are rows, in metres."""
    absorption, order = pyroomacoustics.inverse_sabine(t60, size)
    material = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(size, RATE, materials=material, max_order=min(order, max_order))
    room.add_microphone_array(np.transpose(microphones))
    for source in sources:
        room.add_source(source)
    room.compute_rir()
    return room.rir
