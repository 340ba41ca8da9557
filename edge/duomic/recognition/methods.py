"""The ways to decode one utterance as one sentence of the grammar."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from duomic.kernels.jit import f32
from duomic.recognition import ratemap, search
from duomic.recognition.barker import fragment_decoder, fragments, missing_data, viterbi_training
from duomic.recognition.model import CHANNELS, FRAME_S, HOP, PAUSE, CommandModel
from duomic.recognition.spotting import acoustic_model

# The speech may be this far below the whole mixture. Each level is decoded, and the best kept.
_LEVELS_DB = (0, -3, -6, -9)
_LEAKAGE = 0.1  # of the background's power stays in the cleaner's voice
_EVEN_RATIO = 0.5  # the ratio of the separator's voice to its background at which a cell could be either
_CELL_LOG_ODDS = 0.5  # the most that one cell adds to its fragment's log odds
_BACKGROUND_STATES = 16
_NETWORK_WEIGHT = 3  # the HMMs' scores are sharper than they should be, as channels overlap
_SCORE_FLOOR = -8.0  # of a state's network score, relative to the best in its step


class Scene:
    """One utterance and its primitive grouping cues, computed lazily."""

    def __init__(self, voice: np.ndarray, background: np.ndarray | None = None) -> None:
        self._voice, self._background = voice, background
        self.power = ratemap.ratemap(voice)
        self.level = ratemap.level(self.power)

    @cached_property
    def separated(self) -> np.ndarray | None:
        """The ratemap of the separator's other output."""
        return None if self._background is None else ratemap.ratemap(self._background)

    @cached_property
    def floor(self) -> np.ndarray:
        return fragments.noise_floor(self.power)

    @cached_property
    def noise(self) -> np.ndarray:
        """Background power in each cell: the noise floor, or the separator's estimate if higher."""
        noise = self.floor + f32(ratemap.SILENCE)
        return noise if self.separated is None else np.maximum(noise, self.separated * f32(_LEAKAGE))

    @cached_property
    def fragments(self) -> fragments.Fragments:
        waves = np.empty((len(self.power) * HOP, CHANNELS), f32)
        ratemap.Ratemap().process(self._voice, waves)
        return fragments.find(self.power, waves, self.floor)

    def odds(self) -> np.ndarray:
        """Each fragment's log prior odds of being speech: zero with one microphone; with two, they rise
        with every cell in which the separator's voice is the stronger output."""
        count = len(self.fragments.spans)
        if self.separated is None:
            return np.zeros(count)
        votes = np.tanh(
            np.log((self.power + ratemap.SILENCE) / (self.separated * _EVEN_RATIO + ratemap.SILENCE)) / 2
        )
        return _CELL_LOG_ODDS * np.bincount(self.fragments.cells.ravel() + 1, votes.ravel(), count + 1)[1:]


class Decoding(NamedTuple):
    score: float  # comparable between the hypotheses of one method
    emissions: np.ndarray  # (frames, states)
    path: search.Path | None
    foreground: np.ndarray | None = None  # (ratemap frames, CHANNELS): P(a cell is speech)
    frame: float = FRAME_S  # seconds in a row of `emissions`


class Decoder:
    def __init__(
        self, model: CommandModel, graph: search.Graph, background: np.ndarray | None = None
    ) -> None:
        """`background` is the ratemap of a recording of it, for model combination."""
        self._model, self._graph, self._background = model, graph, background

    @cached_property
    def _gaussians(self) -> missing_data.Gaussians:
        return missing_data.Gaussians.of(self._model.mixtures)

    def decode(self, scene: Scene, method: str) -> Decoding:
        own = {"network": self._network, "hybrid": self._hybrid}
        hypotheses = own[method](scene) if method in own else self._levels(scene, method)
        return max(hypotheses, key=lambda decoding: decoding.score)

    def _search(
        self, emissions: np.ndarray, extra: float = 0, foreground: np.ndarray | None = None
    ) -> Decoding:
        path = search.viterbi(self._graph, emissions)
        return Decoding(path.score + extra if path else -np.inf, emissions, path, foreground)

    def _network(self, scene: Scene) -> Iterator[Decoding]:
        """One hypothesis for each talker's output. The target is the one that best fits the grammar."""
        assert self._model.network
        out, states = acoustic_model.outputs(self._model.network, scene.power), self._model.states
        heads = [out[:, :states], out[:, states : 2 * states]]
        best = [head.argmax(axis=1) for head in heads]
        speech = (best[0] != PAUSE) | (best[1] != PAUSE)
        if 2 * np.count_nonzero((best[0] == best[1]) & speech) > np.count_nonzero(speech):
            heads = [(heads[0] + heads[1]) / 2]  # both follow the same talker
        for head in heads:
            emissions = np.maximum(head - head.max(axis=1, keepdims=True), f32(_SCORE_FLOOR))
            yield self._search(emissions)._replace(frame=acoustic_model.STEP_S)

    def _hybrid(self, scene: Scene) -> Iterator[Decoding]:
        """The fragment decoder's scores, plus the network's log posterior of each state for either talker."""
        assert self._model.network
        out, states = acoustic_model.outputs(self._model.network, scene.power), self._model.states
        heads = out[:, : states * (1 + self._model.network.two_talkers)].reshape(len(out), -1, states)
        either = viterbi_training.log_sum(heads - viterbi_training.log_sum(heads.swapaxes(1, 2))[..., None])
        steps = np.minimum(np.arange(len(scene.power)) // acoustic_model.STRIDE, len(out) - 1)
        network_scores = _NETWORK_WEIGHT * np.maximum(either, 1.5 * _SCORE_FLOOR)[steps]
        for score, emissions, path, foreground, _ in self._levels(scene, "fragments"):
            yield self._search(emissions + network_scores, score - path.score if path else 0, foreground)

    def _levels(self, scene: Scene, method: str) -> Iterator[Decoding]:
        for decibels in _LEVELS_DB:
            reference = scene.level * 10 ** (decibels / 10)
            x = ratemap.features(scene.power, reference)
            # The Jacobian of the feature scaling makes likelihoods comparable between levels.
            log_jacobian = -len(x) * CHANNELS * np.log(10) * decibels / 60
            if method == "plain":
                yield self._search(
                    viterbi_training.log_sum(viterbi_training.gaussians(self._model.mixtures, x)),
                    2 * log_jacobian,
                )
            elif method == "combination":
                emissions = missing_data.combined_emissions(
                    self._gaussians, self._background_model(scene, reference), x
                )
                yield self._search(emissions, log_jacobian)
            elif method == "fragments":
                odds = scene.odds()
                _, labels = fragment_decoder.decode(self._gaussians, self._graph, x, scene.fragments, odds)
                mask, slopes = fragment_decoder.mask(scene.fragments, labels)
                emissions = missing_data.masked_emissions(self._gaussians, x, mask, slopes)
                yield self._search(emissions, log_jacobian + odds[labels].sum(), mask)
            else:
                soft = expit(np.log((scene.power + f32(ratemap.SILENCE)) / (3 * scene.noise)))
                mask = soft if method == "soft" else (soft > 0.5).astype(f32)
                emissions = missing_data.masked_emissions(
                    self._gaussians, x, mask, missing_data.slope_usable(soft > 0.5)
                )
                yield self._search(emissions, log_jacobian, mask)

    def _background_model(self, scene: Scene, reference: float) -> missing_data.Gaussians:
        """A mixture fitted to a recording of the background, to the separator's, or else to the scene."""
        if self._background is not None:
            power = self._background[:: 1 + len(self._background) // 3000]
        else:
            power = scene.power if scene.separated is None else scene.noise
        x = ratemap.features(power, reference)
        return missing_data.Gaussians.of(
            viterbi_training.fit_mixture(x, _BACKGROUND_STATES, np.full(x.shape[1], 1e-3, f32))
        )
