"""The inputs and outputs of the live cleaner's two networks, for the kernels and the trainer alike.

The kernels index by name, as in `SOURCE.flux`. The trainer fills the same tuples with tensors.
Ratios of powers are logarithmic.
"""

from typing import Any, NamedTuple

import numpy as np

from duomic.separation.layout import BINS, SOUND_SPEED, Shape


class SourceFeatures(NamedTuple):
    """What the source model sees of each band in each block.

    The frame is scored against four spatial correlations: the voice's, the background's, and those of all
    sound 0.6 s ago (recent) and 3 s ago (delayed).
    """

    level: Any  # power, over the long-term mean of all bands
    onset: Any  # power, over the band's own long-term mean
    voice_gain: Any  # each estimate's power, over the first microphone's
    background_gain: Any
    voice_residual: Any  # the power that is left when each correlation's direction is cancelled
    background_residual: Any
    recent_residual: Any
    delayed_residual: Any
    likelihood_ratio: Any  # voice against background, weighted by power
    flatness: Any  # geometric over arithmetic mean power
    voice_trace: Any  # log of the evidence that each correlation holds
    background_trace: Any
    voice_likelihood: Any  # angular Gaussian log-likelihood of the frame
    background_likelihood: Any
    recent_likelihood: Any
    delayed_likelihood: Any
    voice_diffuseness: Any  # log determinant at unit trace
    background_diffuseness: Any
    recent_diffuseness: Any
    delayed_diffuseness: Any
    level_difference: Any  # between the microphones
    coherence_re: Any
    coherence_im: Any
    source_ratio: Any  # voice estimate over background estimate
    flux: Any  # each bin's power over its recent mean
    absolute_flux: Any
    source_distance: Any  # between the voice's and the background's correlations
    spatial_change: Any  # between the recent and the delayed correlations
    previous_hop_onset: Any  # `onset` in the short frames, for finer timing
    hop_onset: Any
    tv_hint: Any
    listening_hint: Any
    place_recalled: Any  # whether the room memory supplies a background's signature; if not, the rest are 0
    place_residual: Any
    place_likelihood: Any
    place_contrast: Any  # that likelihood, less the one under the smoothed signature
    place_voice_distance: Any
    place_background_distance: Any


class PostFeatures(NamedTuple):
    """What the post-filter sees of each band in each hop, before the source model's embedding."""

    level: Any
    onset: Any
    voice_gain: Any
    background_gain: Any
    difference_gain: Any  # power of the microphones' difference, over their total
    level_difference: Any
    coherence_im: Any
    source_ratio: Any
    voice_flatness: Any
    flatness: Any
    tv_hint: Any
    listening_hint: Any


class Cues(NamedTuple):
    """Per-bin values. The source model gives each band a bias and a slope for each of them."""

    likelihood_ratio: Any
    source_ratio: Any
    flux: Any


def indices(kind: Any) -> Any:
    """An instance of the named tuple in which each field holds its own index."""
    return kind(*range(len(kind._fields)))


SOURCE, POST, CUE = indices(SourceFeatures), indices(PostFeatures), indices(Cues)

# Columns of the source model's output, as logits.
VOICE_WEIGHT, BACKGROUND_WEIGHT = 0, 4  # equation 11's weights: a bias, then a slope for each cue
VOICE_FORGET, BACKGROUND_FORGET = 8, 9  # forgetting factors
RECALL = 10  # how much of the delayed correlation is added to the background's
PRIOR = 11  # weight of the diffuse prior on the voice's correlation
SOFTNESS = 12  # see `closed_form`
SHARE = 13  # the voice's share of the band's power: an auxiliary training target
PLACE_RECALL = 14  # how much of the recalled place's signature is added to the background's correlation
EMBEDDING = 16  # this column and those after it are inputs of the post-filter

# Its full-band outputs, as logits: auxiliary targets that teach it to track the scene.
COMPETING_TALKER, ESTABLISHED_VOICE, VOICE_ACTIVE = SCENE_LABELS = range(3)

# Columns of the post-filter's output (a bias, then two slopes), and its full-band outputs.
VOICE_MASK, BACKGROUND_MASK = 0, 4
BYPASS, LINEAR_BYPASS, PRESENCE = 0, 1, 2

SOURCE_MODEL = Shape(len(SOURCE), 64, 192, 32)
POST_FILTER = Shape(len(POST) + SOURCE_MODEL.outputs - EMBEDDING, 48, 128, 16)

# Weights of the newest block in each running mean.
BIN_POWER_RATE = 0.15  # 0.4 s
BAND_POWER_RATE = 0.02  # 3 s
CASCADE_RATES = (0.1, 0.08, 0.04)  # three unweighted correlations in series: the last lags by 3 s
MIN_FORGETTING = 5e-4  # two minutes

MAX_RECALL_BLOCKS = 8
PLACE_GAIN = 6.0  # on the place features, whose weights fine-tuning must grow from 0
PLACE_RECALL_START = -3.0  # logit, before training
MIN_SOFTNESS = 0.02
SCORE_LOADING = 1e-4  # diagonal loading of a unit-trace correlation when a frame is scored against it

# Until a voice has been heard it could be anywhere: the coherence of a diffuse field at 6 cm.
DIFFUSE = (0.98 * np.sinc(np.arange(BINS) * 8000 / BINS * 2 * 0.06 / SOUND_SPEED)).astype(np.float32)
