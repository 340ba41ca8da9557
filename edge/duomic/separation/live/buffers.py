"""The live cleaner's signal state: one record of fixed size. With the networks' state, it is all there is.

Kernels see its shapes as constants, which lets the compiler vectorise them without overlap checks.
"""

import numpy as np

from duomic.kernels.simd import LANES, record
from duomic.separation.layout import BANDS, BINS, CUES, FRAME, HOP, SHORT, SHORT_BINS

BOTH, FIRST, SECOND, IDENTICAL, NONE = range(5)  # which microphones are in use
INPUT, OUTPUT, REMOVED = 3, 4, 5  # entries of `loudness`

# What is fed back from block to block, and the range of each. In fixed point, `bin` means that the rows
# of one bin share an exponent. The networks' states are in [-1, 1].
RECURSIVE = [
    ("voice", "f4", (4, BINS)),  # C2: a sum of frames of trace under 6.7; trace under 14,000
    ("background", "f4", (4, BINS)),  # C1: likewise, with recalled sound; trace under 30,000
    ("blind", "f4", (3, 4, BINS)),  # unweighted correlations, on the scale of an amplitude
    ("projector", "f4", (6, BINS)),  # the filter; about 1, and under 2,000 at the worst
    ("recent", "f4", (1, BINS)),  # mean power, under 2e7 for full-scale input
    ("slow", "f4", (1, BANDS)),  # likewise
    ("bearing", "f4", (2, SHORT_BINS)),  # the voice's normalised cross-spectrum, in [-0.5, 0.5]
    ("offset", "f4", (LANES,)),  # [:2] each microphone's DC, in [-1, 1]
    ("loudness", "f4", (LANES,)),  # mean powers: microphones 1 and 2, their difference, and the three above
]

_BUFFERS = [
    ("history", "f4", (2, FRAME)),
    ("incoming", "f4", (2, HOP)),
    ("plain", "f4", (HOP,)),  # the hop before, as the microphone gave it
    ("cleaned", "f4", (HOP,)),  # waiting to be played out
    ("overlap", "f4", (HOP,)),
    ("played", "f4", (2, HOP)),  # voice at the chosen strength, and background
    ("short_power", "f4", (2, BANDS)),  # of the first microphone, in this hop and the one before
    ("evidence", "f4", (BINS,)),  # log odds for the voice, from a user's background model
]

_SCRATCH = [
    ("unmixed", "f4", (1, FRAME)),
    ("shorts", "f4", (4, SHORT)),  # microphones 1 and 2, the voice, and a spare that makes a whole vector
    ("frame", "f4", (4, BINS)),
    ("old", "f4", (4, BINS)),
    ("primed", "f4", (4, BINS)),
    ("cues", "f4", (CUES, BINS)),
    ("softness", "f4", (BINS,)),
    ("sums", "f4", (32, LANES)),
    ("means", "f4", (32, BANDS)),
    ("rows", "f4", (9, SHORT_BINS)),
    ("pair", "c8", (FRAME + LANES,)),  # the two microphones as one complex signal, then its spectrum
    ("spectra", "c8", (2, BINS + 1)),
    ("short_spectra", "c8", (4, SHORT_BINS + 1)),
    ("filtered", "c8", (1, BINS + 1)),
    ("masked", "c8", (1, SHORT_BINS + 1)),
]

_SCALARS = [
    ("leak", "f4"),  # how much of the plain microphone is left in the output
    ("comfort_share", "f4"),  # of the removed power, which is put back as steady noise
    ("comfort", "f4"),  # that noise's amplitude
    ("clock", "u4"),  # samples of it so far; wraps around
    ("post_filter", "i4"),
    ("filled", "i4"),  # samples of `incoming`
    ("phase", "i4"),  # 0 in the first hop of a block
    ("settled", "i4"),  # hops that the DC estimate has seen, up to its memory
    ("silent", "i4"),  # hops of digital silence: 0, 1, or 2 for more
    ("microphones", "i4"),
    ("presence", "i4"),  # hops for which the voice still counts as present
    ("tv_hint", "i4"),  # hops left
    ("listening_hint", "i4"),
]


def new_state() -> np.ndarray:
    state = record([*RECURSIVE, *_BUFFERS, *_SCRATCH, *_SCALARS])
    state["silent"] = 2
    return state
