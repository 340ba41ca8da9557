"""The adaptive filter's sizes, and its state: one record that all its kernels share."""

import numpy as np

from duomic.kernels.jit import f32, inlined
from duomic.kernels.simd import record

BLOCK = 256  # samples
BINS = BLOCK + 1
PARTITIONS = 16  # 256 ms of echo
PEAK_TAP = 96  # where the echo's peak is put in the filter
TERMS = 4  # of the loudspeaker model: its gain, and three kinds of distortion
INDEPENDENCE = 0.4  # the share of a block's bins that count as independent evidence
LEAKAGE = 0.15  # of the error's mean power. Weaker bins hold the window's leakage, which is no evidence
JUMP = 20.0  # the squared z-score over which a sudden change of gain or of timing is believed
# Rows of `powers`: the error, the echo estimate, and the residual echo that is expected in the error.
ERROR, ECHO, RESIDUAL = range(3)
LAST_AXIS = np.array([1])

# The far end's two sources are its mid and its side.
_FILTER = [
    ("weights", "f4", (2, PARTITIONS, 4, BINS)),  # W: Re and Im for each microphone
    ("variances", "f4", (2, PARTITIONS, BINS)),  # U
    ("spectra", "f4", (2, PARTITIONS, 3, BINS)),  # X: Re, Im and power; a ring
    ("noise", "f4", (BINS,)),  # the error's power, held over a few blocks
    ("gradient", "f4", (6, BINS)),  # running sums of `kalman._detect_mismatch`
    ("powers", "f4", (3, BINS)),
    ("count", "i8"),  # blocks loaded
    ("until", "i8", (2,)),  # the count at which each source will have left the ring
]
_LOUDSPEAKER = [
    ("far", "f4", (2, 2 * BLOCK)),  # the latest two blocks, aligned
    ("driven", "f4", (2, 3 * BLOCK)),  # the latest three, as the loudspeaker plays them
    ("terms", "f4", (TERMS, 2 * BLOCK)),  # the derivative of the driven mid by each parameter
    ("distortion", "f8", (TERMS,)),  # coefficients; [0] is unused
    ("covariance", "f8", (TERMS, TERMS)),  # of the parameters' errors
    ("gain", "f4"),
    ("gain_variance", "f4"),  # of its relative change in a block
    ("fitted", "i8"),  # the count at the latest fit
    ("peak", "f4"),  # of the far end
]
_SCRATCH = [
    ("frames", "f4", (2 * TERMS, 2 * BLOCK)),
    ("bins", "c8", (2 * TERMS, BINS)),
    ("term_bins", "c8", (TERMS, BINS)),
    ("block", "c8", (4, BINS)),  # E for each microphone, then the echo estimate Y for each
    ("smeared", "f4", (BINS,)),  # the sum of U |X|^2, spread as the window spreads E
]


@inlined
def power(x: np.complex64) -> f32:
    return x.real * x.real + x.imag * x.imag


@inlined
def held(noise: f32, error: f32) -> f32:
    """The next value of `noise`: quick to rise, and falling by at most 0.7 dB a block."""
    return max(f32(0.5) * (noise + error), f32(0.85) * noise) + f32(1e-12)


def new_state() -> np.ndarray:
    return record([*_FILTER, *_LOUDSPEAKER, *_SCRATCH])
