"""The HMMs' mixtures for rooms, estimated from the dry alignments of recordings played in simulated rooms."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.signal import fftconvolve

from duomic.kernels.jit import f32
from duomic.recognition import ratemap
from duomic.recognition.barker import viterbi_training
from duomic.recognition.barker.scene import spectral_envelope
from duomic.recognition.model import HOP, Mixtures
from duomic.training.commands.augmentation import Clip, gap
from duomic.training.rooms import Room

_COMPONENTS = 6
_FRAMES_PER_STATE = 1500  # on average, for which few recordings are each played in several rooms
_MAX_ROOMS = 12  # for one recording
_LEAD_FRAMES, _TAIL_FRAMES = 20, 30  # around the speech, like the margins that the decoder keeps


def fit(clips: Sequence[Clip], states: int, map_: Callable = map) -> Mixtures:
    clips = [_with_margins(clip) for clip in clips]
    frames = sum(len(clip.labels) for clip in clips)
    clips *= min(-(-states * _FRAMES_PER_STATE // frames), _MAX_ROOMS)
    x = np.concatenate(list(map_(_features_in_a_room, clips, range(len(clips)))))
    labels = np.concatenate([clip.labels[:, 0] for clip in clips])
    return viterbi_training.estimate(x, labels, states, _COMPONENTS)


def _with_margins(clip: Clip) -> Clip:
    """The clip's own pauses, lengthened with silence where they are too short."""
    parts = zip(gap(_LEAD_FRAMES), clip, gap(_TAIL_FRAMES), strict=True)
    return Clip(*map(np.concatenate, parts)).trimmed(_LEAD_FRAMES, _TAIL_FRAMES)


def _features_in_a_room(clip: Clip, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    room = Room(rng)
    response = room.response(room.place(rng))[0].astype(f32)
    power = ratemap.ratemap(fftconvolve(clip.sound.ravel(), response)[: len(clip.sound) * HOP])
    return ratemap.features(power / spectral_envelope(power.mean(axis=0)), 1)
