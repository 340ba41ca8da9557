"""Finds the sentence in a longer recording, which may also hold other talk, by keyword spotting."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from duomic.kernels.jit import f32
from duomic.recognition import ratemap, search
from duomic.recognition.barker.scene import spectral_envelope
from duomic.recognition.barker.viterbi_training import gaussians, log_sum
from duomic.recognition.model import PAUSE, CommandModel

_WHOLE_FRAMES = 300  # a recording no longer than this is all utterance
_MARGIN_FRAMES = 25  # kept on either side of the words
_STRIDE = 2  # frames in a step of the search
_TEMPERATURE = 10  # flattens the posteriors, which are too sharp as channels overlap
_POSTERIOR_FLOOR = 1e-4
_WORD_COST, _PAUSE_COST = 1.25, 0.2  # nats a step, so that the sentence does not spread
_QUIET_COST = 0.03  # nats a step of silence or steady noise between words


def locate(model: CommandModel, graph: search.Graph, power: np.ndarray) -> slice:
    """The frames of the ratemap `power` that best match a sentence of the grammar, with a margin.

    A state scores its posterior over its mean posterior in this recording, so a steady background scores
    nothing, whichever states it resembles. Talk outside the grammar has its states in the wrong order.
    """
    whole = slice(0, len(power))
    if len(power) <= _WHOLE_FRAMES:
        return whole
    reference = _running_spectrum(power) if model.room_mixtures else _running_level(power)[:, None]
    x = ratemap.features(power / reference, 1)[::_STRIDE]
    logs = log_sum(gaussians(model.room_mixtures or model.mixtures, x)) / _TEMPERATURE
    posteriors = np.exp(logs - log_sum(logs)[:, None]) + _POSTERIOR_FLOOR
    scores = (np.log(posteriors / posteriors.mean(axis=0)) - _WORD_COST).astype(f32)
    total = power.sum(axis=1)[::_STRIDE]
    quiet = total <= max(total.max() / 3000, 2 * np.quantile(total, 0.1))
    scores[:, PAUSE] = np.where(quiet, -_QUIET_COST, np.minimum(scores[:, PAUSE], -_PAUSE_COST))
    trellis, endings = search.Trellis.start(graph, len(scores)), []
    for step in range(len(scores)):  # a path may start and end at any step
        search.advance(*graph, *trellis, scores[step : step + 1], step, f32(0))
        endings.append(trellis.scores[-1])
    end = int(np.argmax(endings)) + 1
    path = search.backtrace(graph, trellis, end)
    return with_margins(path.start * _STRIDE, end * _STRIDE, len(power)) if path else whole


def with_margins(start: int, end: int, frames: int) -> slice:
    """The utterance whose words run from `start` to `end`, in a recording of `frames`."""
    if frames <= _WHOLE_FRAMES:
        return slice(0, frames)
    return slice(max(int(start) - _MARGIN_FRAMES, 0), min(int(end) + _MARGIN_FRAMES, frames))


def _running_spectrum(power: np.ndarray) -> np.ndarray:
    """The long-term spectrum of the 2 s around each frame: (frames, CHANNELS)."""
    mean = np.maximum(uniform_filter1d(power, 200, axis=0), 0)
    return spectral_envelope(mean + mean.max(axis=0) / 1000)


def _running_level(power: np.ndarray) -> np.ndarray:
    """The speech level near each frame, (frames,), from the loudest 0.5 s within 0.5 s of it."""
    level = 0.7 * maximum_filter1d(uniform_filter1d(power.sum(axis=1), 50), 101)
    return np.maximum(level, level.max() / 1000) + f32(ratemap.SILENCE)
