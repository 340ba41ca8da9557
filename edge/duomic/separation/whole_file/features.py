"""The inputs of the whole-file network, defined once for its kernel and its trainer."""

from typing import Any, NamedTuple

LOOKAHEAD_FRAMES = (1, 3)  # of the `_next` and `_later` features
MEAN_POWER_FLOOR = 0.03  # share of a bin's mean power that is added to the power a weight is divided by


class Features(NamedTuple):
    """One band of one frame, in the network's input order: scalars in the kernel, tensors in training.

    Each is a log power ratio. "Source" is the source being modelled and "others" is the sum of the rest.
    A "rise" is over the same band's mean in the recording. A "bin_" feature is a band's mean of a bin's cue.
    """

    level: Any  # source, over its mean in all bands and frames
    rise: Any
    others_rise: Any
    sir: Any  # source over others
    bin_sir: Any
    bin_smoothed_sir: Any  # of powers summed over three frames
    bin_mixture_rise: Any
    flatness: Any  # the source's geometric over its arithmetic mean in the band
    rise_next: Any
    rise_later: Any
    others_rise_next: Any
    others_rise_later: Any
