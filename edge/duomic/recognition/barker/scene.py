"""One recording's ratemap, and the cues that say which of its cells are speech."""

from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from duomic.kernels.jit import f32
from duomic.recognition import ratemap
from duomic.recognition.barker import fragments
from duomic.recognition.barker.fragment_decoder import Evidence
from duomic.recognition.barker.missing_data import Mask, delta_usable
from duomic.recognition.model import CHANNELS, HOP

_SPECTRUM_SMOOTHING = 4  # channels: the standard deviation of a Gaussian window
_DELTA_WEIGHT = 0.5  # in a mixture, where a delta counts only if its cells have one source

# With one microphone, P(speech) for a cell:
_UNGROUPED_SPEECH = 0.25  # in no fragment
_UNRELIABLE_SPEECH = 0.4  # that does not belong with its background fragment

# After the separator:
_LEAKAGE = 0.02  # of the background's power stays in the voice
# On simulated rooms, these put `fragments` about 2 points ahead of `soft`.
_REMOVED = 0.3  # of the background's power may be speech, taken out of the voice
_SEPARATED_DELTA_WEIGHT = 1.5  # every delta counts, as deltas survive a room better than rates
_EVEN_RATIO = 0.03  # of voice to background power, at which a cell could be either
_CELL_LOG_ODDS = 2.0  # the most that one cell adds to its fragment's log odds


def spectral_envelope(spectrum: np.ndarray) -> np.ndarray:
    """A long-term spectrum, (..., CHANNELS), smoothed. Dividing by it removes a room's colouration."""
    logs = np.log(spectrum + f32(ratemap.SILENCE))
    return CHANNELS * np.exp(gaussian_filter1d(logs, _SPECTRUM_SMOOTHING, mode="nearest"))


class Scene:
    """`background` is the separator's other output, with two microphones. Cues are computed lazily."""

    def __init__(self, voice: np.ndarray, background: np.ndarray | None = None) -> None:
        self._voice, self._background = voice, background
        self.power = ratemap.ratemap(voice)
        self.level = ratemap.level(self.power)

    def cut(self, frames: slice) -> "Scene":
        """Those frames alone, with the noise floor that the whole recording shows."""
        if frames == slice(0, len(self.power)):
            return self
        samples = slice(frames.start * HOP, frames.stop * HOP)
        part = Scene(self._voice[samples], None if self._background is None else self._background[samples])
        part.floor = self.floor[frames]
        return part

    @cached_property
    def separated(self) -> np.ndarray | None:
        """The ratemap of the separator's background."""
        return None if self._background is None else ratemap.ratemap(self._background)

    @cached_property
    def floor(self) -> np.ndarray:
        return fragments.noise_floor(self.power)

    @cached_property
    def noise(self) -> np.ndarray:
        """Background power in each cell: the noise floor, or the separator's leakage if higher."""
        noise = self.floor + f32(ratemap.SILENCE)
        return noise if self.separated is None else np.maximum(noise, self.separated * f32(_LEAKAGE))

    @cached_property
    def ceiling(self) -> np.ndarray:
        """The most power that the speech can have in each cell."""
        return self.power if self.separated is None else self.power + self.separated * f32(_REMOVED)

    @cached_property
    def fragments(self) -> fragments.Fragments:
        waves = np.empty((len(self.power) * HOP, CHANNELS), f32)
        ratemap.Ratemap().process(self._voice, waves)
        return fragments.find(self.power, waves, self.floor)

    def above_noise(self, even_ratio: float) -> np.ndarray:
        """P(speech) for each cell, which is a half where its power is `even_ratio` times the noise."""
        return self.power / (self.power + f32(even_ratio) * self.noise)

    def mask(self, speech: np.ndarray, sources: np.ndarray) -> Mask:
        """The mask with these P(speech). `sources` labels the cells: a delta should not span two labels."""
        if self.separated is not None:
            return Mask(speech, np.full(speech.shape, _SEPARATED_DELTA_WEIGHT, f32))
        return Mask(speech, (delta_usable(sources) & (speech > 0.5)) * f32(_DELTA_WEIGHT))

    @cached_property
    def evidence(self) -> Evidence:
        cells, reliability = self.fragments.cells, self.fragments.reliability
        grouped, stray = cells != fragments.BACKGROUND, (1 - reliability) * f32(_UNRELIABLE_SPEECH)
        if self.separated is None:
            speech, background = reliability, np.where(grouped, stray, f32(_UNGROUPED_SPEECH))
        else:
            speech = self.above_noise(1.5)
            background = np.where(grouped, speech * stray, speech)
        return Evidence(self.fragments, self.mask(speech, cells), self.mask(background, cells), self.odds())

    def odds(self) -> np.ndarray:
        """Each fragment's log prior odds of being speech: zero with one microphone; with two, a vote of its
        cells on the ratio of the separator's outputs."""
        count = len(self.fragments.spans)
        if self.separated is None:
            return np.zeros(count)
        ratio = (self.power + ratemap.SILENCE) / (self.separated * _EVEN_RATIO + ratemap.SILENCE)
        votes = (ratio - 1) / (ratio + 1)
        return _CELL_LOG_ODDS * np.bincount(self.fragments.cells.ravel() + 1, votes.ravel(), count + 1)[1:]
