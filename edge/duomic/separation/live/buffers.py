"""The live cleaner's signal state: one record of fixed size. With the GRUs' states, it is all there is.

Kernels see its shapes as constants, which lets the compiler vectorise them without overlap checks.
"""

from typing import Any, NamedTuple

import numpy as np

from duomic.kernels.simd import LANES, record
from duomic.separation.layout import BANDS, BINS, FRAME
from duomic.separation.live.features import CUE, SOURCE, indices
from duomic.separation.live.framing import HOP, SHORT, SHORT_BINS

State = Any  # the record that `new_state` makes

BOTH, FIRST, SECOND, IDENTICAL, NONE = range(5)  # which microphones are in use
SLOTS = 8  # templates that each block is scored against
INTERVAL_BLOCKS = 8  # between two updates of the room memory
SMOOTHING_HOPS = 32  # over which DC and `mean_power` are averaged: 1 s
LATE_BINS = 256  # of the short frame, in which late reverberation is predicted: up to 4 kHz
REGRESSORS = 6  # three frames of two microphones


class _MeanPowers(NamedTuple):
    first: int
    second: int
    difference: int  # of the two microphones
    input: int  # while no voice is present
    output: int  # likewise
    removed: int  # by the post-filter


class ShortRows(NamedTuple):
    """Per-bin statistics of the short frame, which are pooled into the post-filter's features."""

    first: Any  # powers
    voice: Any
    background: Any
    second: Any
    cross_re: Any
    cross_im: Any
    source_ratio: Any
    log_voice: Any
    log_first: Any


class _Totals(NamedTuple):
    """Sums over an interval, for the room memory."""

    input_power: int
    output_power: int
    overlap: int  # hops with a voice, and a talker who is being removed
    present: int  # blocks with a voice
    competing: int  # blocks with a talker in the background
    weight: int  # of the bins that were scored
    mirrored_contrast: int
    contrast: int  # the first of SLOTS


POWER, ROW, TOTAL = indices(_MeanPowers), indices(ShortRows), indices(_Totals)

# What is fed back from block to block, and the range of each. In fixed point, the rows of one bin can share
# an exponent.
RECURSIVE = [
    ("voice", "f4", (4, BINS)),  # C2: a sum of frames of trace under 6.7; trace under 14,000
    ("background", "f4", (4, BINS)),  # C1: likewise, with the recalled correlation; trace under 30,000
    ("cascade", "f4", (3, 4, BINS)),  # unweighted correlations, on the scale of an amplitude
    ("projector", "f4", (6, BINS)),  # the filter; about 1, and under 2,000 at the worst
    ("bin_power", "f4", (1, BINS)),  # running mean, under 2e7 for full-scale input
    ("band_power", "f4", (1, BANDS)),  # likewise
    ("voice_cross", "f4", (2, SHORT_BINS)),  # the voice's normalised cross-spectrum, in [-0.5, 0.5]
    ("normal", "c8", (REGRESSORS, REGRESSORS + 2, LATE_BINS)),  # the dereverberation's equations; under 1e7
    ("predictor", "c8", (2, REGRESSORS, LATE_BINS)),  # their solution; under 100
    ("dc", "f4", (LANES,)),  # [:2] for each microphone, in [-1, 1]
    ("mean_power", "f4", (LANES,)),  # indexed by POWER
]

_BUFFERS = [
    ("history", "f4", (2, FRAME)),
    ("reverberant", "f4", (2, SHORT)),  # the end of the history, before `late` was subtracted
    ("past", "c8", (REGRESSORS + 4, LATE_BINS)),  # the background's last frames at each microphone
    ("late", "f4", (2, SHORT)),  # its predicted reverberation in the next hop, then the overlap
    ("incoming", "f4", (2, HOP)),
    ("dry", "f4", (HOP,)),  # the reference microphone's previous hop
    ("cleaned", "f4", (HOP,)),
    ("overlap", "f4", (HOP,)),
    ("linear", "f4", (HOP,)),  # as `cleaned`, before the post-filter's mask
    ("linear_overlap", "f4", (HOP,)),
    ("outgoing", "f4", (3, HOP)),  # voice at the chosen strength, background, and `linear`
    ("hop_power", "f4", (2, BANDS)),  # of the first microphone, in this hop and the one before
    ("prior_odds", "f4", (BINS,)),  # log odds for the voice, from a user's background model
    ("place", "f4", (2, 4, BINS)),  # template of the recalled place
    ("templates", "f4", (SLOTS, 2, 4, BINS)),
    ("interval_signature", "f4", (4, BINS)),
    ("gains", "f4", (LANES,)),  # [:2] equalise the microphones
]

_SCRATCH = [
    ("centred", "f4", (2, HOP)),  # `incoming` less its mean
    ("bin_weight", "f4", (BINS,)),
    ("unmixed", "f4", (1, FRAME)),
    ("shorts", "f4", (4, SHORT)),  # microphones 1 and 2, the voice, and a spare that makes a whole vector
    ("outer", "f4", (4, BINS)),  # Y Y^H over `bin_power`
    ("delayed", "f4", (4, BINS)),  # the cascade's last stage, at unit trace
    ("recalled", "f4", (4, BINS)),  # the recalled place's signature, at unit trace
    ("voice_with_prior", "f4", (4, BINS)),
    ("cues", "f4", (len(CUE), BINS)),
    ("softness", "f4", (BINS,)),
    ("sums", "f4", (len(SOURCE), LANES)),  # of one band, for each feature
    ("features", "f4", (len(SOURCE), BANDS)),  # of either network, before they are transposed
    ("rows", "f4", (len(ROW), SHORT_BINS)),
    ("row_means", "f4", (len(ROW), BANDS)),
    ("voice_level", "f4", (BANDS,)),  # log of the voice estimate's mean power
    ("hop_bins", "f4", (2, SHORT_BINS)),  # `hop_power` before pooling
    ("mask_logits", "f4", (2, SHORT_BINS)),  # for the voice and the background estimates
    ("cleaned_power", "f4", (SHORT_BINS,)),
    ("removed_power", "f4", (SHORT_BINS,)),
    ("late_weights", "f4", (2, LATE_BINS)),  # the background's share of each bin, and the bin's weight
    ("elimination", "c8", (REGRESSORS, REGRESSORS + 2, LANES)),
    ("pair", "c8", (FRAME + LANES,)),  # the two microphones as one complex signal, then its spectrum
    ("spectra", "c8", (2, BINS + 1)),
    ("short_spectra", "c8", (4, SHORT_BINS + 1)),
    ("filtered", "c8", (1, BINS + 1)),
    ("masked", "c8", (1, SHORT_BINS + 1)),
]

_SCALARS = [
    ("totals", "f4", (TOTAL.contrast + SLOTS,)),
    ("slot_used", "i4", (SLOTS,)),
    ("mirrored_slot", "i4"),  # the template that is also tried with the channels swapped
    ("interval_blocks", "i4"),
    ("dereverberating", "i4"),
    ("solved_bin", "i4"),  # the first of those whose predictor was last updated
    ("tracking", "i4"),  # whether the room memory runs
    ("competing", "i4"),  # the source model reports a talker in the background
    ("place_recalled", "i4"),
    ("tv_known", "i4"),  # the TV hint then applies to the recalled place alone
    ("swapped", "i4"),  # the channels have changed places, and are put back
    ("imbalance", "f4"),  # mean log power ratio of the first microphone to the second
    ("equalised", "f4"),  # the part of it that `gains` removes
    ("balance_hops", "i4"),  # that `imbalance` has seen
    ("restart_hops", "i4"),  # until the history holds nothing from before a change of microphones
    ("one_dead", "i4"),  # sound has reached only one microphone since it last reached both
    ("static_hops", "i4"),  # for which a crackling microphone is still left out
    ("dry_share", "f4"),  # of the microphone that is left in the output
    ("comfort_share", "f4"),  # of the removed power, which is put back as comfort noise
    ("linear_bypass", "f4"),  # share of the microphone in `linear`
    ("comfort_amplitude", "f4"),
    ("noise_index", "u4"),  # samples of comfort noise so far; wraps around
    ("post_filter", "i4"),
    ("filled", "i4"),  # samples of `incoming`
    ("phase", "i4"),  # 0 in the first hop of a block
    ("dc_hops", "i4"),  # that the DC estimate has seen, up to SMOOTHING_HOPS
    ("silent_hops", "i4"),  # of digital silence: 0, 1, or 2 for more
    ("microphones", "i4"),
    ("presence_hops", "i4"),  # for which the voice still counts as present
    ("tv_hint_hops", "i4"),
    ("listening_hint_hops", "i4"),
    ("floor_hops", "i4"),  # for which whoever said the wake word keeps the floor, if they say no more
    ("request_hops", "i4"),  # for which their speech can still extend that
]


def new_state() -> np.ndarray:
    state = record([*RECURSIVE, *_BUFFERS, *_SCRATCH, *_SCALARS])
    state["silent_hops"], state["microphones"], state["gains"] = 2, NONE, 1
    return state
