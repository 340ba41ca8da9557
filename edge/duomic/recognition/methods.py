"""The ways to decode one utterance as one sentence of the grammar."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32
from duomic.recognition import ratemap, search
from duomic.recognition.barker import fragment_decoder, localisation, missing_data
from duomic.recognition.barker.missing_data import Gaussians
from duomic.recognition.barker.scene import Scene, spectral_envelope
from duomic.recognition.barker.viterbi_training import fit_mixture, gaussians, log_sum
from duomic.recognition.grammar import Arc
from duomic.recognition.model import CHANNELS, FRAME_S, PAUSE, CommandModel, Mixtures
from duomic.recognition.spotting import acoustic_model
from duomic.recognition.two_talkers import Masker

# Dry speech may be this far below the whole mixture. Each level is decoded, and the best kept.
_LEVELS_DB = (0, -3, -6, -9)
_EVEN_SNR = 3  # the ratio of a cell's power to the noise at which `hard` and `soft` could call it either
_BACKGROUND_STATES = 16
_SCORE_FLOOR = -8.0  # of a state's network score, relative to the best in its step
_POSTERIOR_FLOOR = 1e-5  # of the network, in the hybrid
_SWAP_PROBABILITY = 0.02  # that the network has the target in its other output, in any one step
_FRAGMENTS_WEIGHT = 0.05  # against the network: the HMMs' scores are too sharp, as channels overlap


class Decoding(NamedTuple):
    score: float  # comparable between the hypotheses of one method
    emissions: np.ndarray  # (rows, states)
    path: search.Path | None
    foreground: np.ndarray | None = None  # (the scene's frames, CHANNELS): P(a cell is speech)
    frame: float = FRAME_S  # seconds in a row of `emissions`
    lead: float = 0  # seconds of the scene before the first row


class _Condition(NamedTuple):
    """One hypothesis about how the speech reached the microphone."""

    mixtures: Mixtures
    gaussians: Gaussians
    reference: np.ndarray  # (CHANNELS,): the power that the features are relative to


class Decoder:
    def __init__(self, model: CommandModel, arcs: list[Arc], background: np.ndarray | None = None) -> None:
        """`background` is the ratemap of a recording of it, for model combination."""
        self._model, self._arcs, self._background = model, arcs, background
        self._graph = search.build(arcs, model.lexicon)

    @cached_property
    def _masker(self) -> Masker:
        return Masker(self._model, self._arcs, self._graph)

    @cached_property
    def _dry(self) -> tuple[Mixtures, Gaussians]:
        return self._model.mixtures, Gaussians.of(self._model.mixtures)

    @cached_property
    def _room(self) -> tuple[Mixtures, Gaussians] | None:
        mixtures = self._model.room_mixtures
        return (mixtures, Gaussians.of(mixtures)) if mixtures else None

    def decode(self, scene: Scene, method: str) -> Decoding:
        if method in ("network", "hybrid"):
            heads = self._heads(scene)
            if quieter := self._under_masker(scene, heads):
                return quieter  # the fragment decoder would follow the masker
            if method == "network":
                return _best(self._network(_distinct(heads)))
            frames, decoding = self._hybrid(scene, _distinct(heads))
        else:
            frames = localisation.locate(self._model, self._graph, scene.power)
            decoding = self._generative(scene.cut(frames), method)
        if decoding.foreground is not None:
            outside = (frames.start, len(scene.power) - frames.stop), (0, 0)
            decoding = decoding._replace(foreground=np.pad(decoding.foreground, outside))
        return decoding._replace(lead=frames.start * FRAME_S)

    def _search(
        self, emissions: np.ndarray, extra: float = 0, foreground: np.ndarray | None = None
    ) -> Decoding:
        path = search.viterbi(self._graph, emissions)
        return Decoding(path.score + extra if path else -np.inf, emissions, path, foreground)

    def _heads(self, scene: Scene) -> list[np.ndarray]:
        """The network's logits, (steps, states): for the louder and the quieter talker, if it has both."""
        assert self._model.network
        out, states = acoustic_model.outputs(self._model.network, scene.power), self._model.states
        return [out[:, :states], out[:, states : 2 * states]][: 1 + self._model.network.two_talkers]

    def _under_masker(self, scene: Scene, heads: list[np.ndarray]) -> Decoding | None:
        """The quieter talker's sentence, if the louder is not the target. A separator removes maskers."""
        if len(heads) == 1 or scene.separated is not None or not self._masker.is_louder(_relative(heads[0])):
            return None
        louder, quieter = (np.log(_posteriors(head) + f32(_POSTERIOR_FLOOR)) for head in heads)
        return self._search(self._masker.explain_away(louder, quieter))._replace(frame=acoustic_model.STEP_S)

    def _network(self, heads: list[np.ndarray]) -> Iterator[Decoding]:
        """One hypothesis for each talker. The target is the one that best fits the grammar."""
        for head in heads:
            yield self._search(_relative(head))._replace(frame=acoustic_model.STEP_S)

    def _hybrid(self, scene: Scene, logits: list[np.ndarray]) -> tuple[slice, Decoding]:
        """The network finds the utterance, and adds its log posteriors to the fragment decoder's scores."""
        heads = np.array([_posteriors(head) for head in logits])
        steps = np.minimum(np.arange(len(scene.power)) // acoustic_model.STRIDE, heads.shape[1] - 1)
        posteriors = (1 - _SWAP_PROBABILITY) * heads + _SWAP_PROBABILITY * heads[::-1]
        talkers = np.log(posteriors + _POSTERIOR_FLOOR)[:, steps]
        first_pass = _best(self._search(scores) for scores in talkers)
        if not first_pass.path:
            return slice(0, len(steps)), first_pass
        spoken = np.flatnonzero(first_pass.path.states != PAUSE)
        frames = (
            localisation.with_margins(spoken[0], spoken[-1], len(steps))
            if len(spoken)
            else slice(0, len(steps))
        )
        fragments = self._generative(scene.cut(frames), "fragments")
        weighted = _FRAGMENTS_WEIGHT * fragments.emissions
        return frames, _best(
            self._search(weighted + each[frames], 0, fragments.foreground) for each in talkers
        )

    def _conditions(self, scene: Scene) -> Iterator[_Condition]:
        """The room mixtures need the separator: another talker would distort the long-term spectrum."""
        if self._room and scene.separated is not None:
            yield _Condition(*self._room, spectral_envelope(scene.power.mean(axis=0)))
        else:
            flat = np.full(CHANNELS, scene.level, f32)
            yield from (_Condition(*self._dry, flat * 10 ** (db / 10)) for db in _LEVELS_DB)

    def _generative(self, scene: Scene, method: str) -> Decoding:
        """By the HMMs' own mixtures, in the condition that best explains the scene."""
        return _best(self._in_condition(scene, method, condition) for condition in self._conditions(scene))

    def _in_condition(self, scene: Scene, method: str, condition: _Condition) -> Decoding:
        mixtures, model, reference = condition
        x = _features(scene.power, reference)
        # The Jacobian of the rates' scaling makes likelihoods comparable between conditions.
        log_jacobian = -len(x) * float(np.log(reference / scene.level).sum()) / 6
        if method == "plain":  # the deltas are scaled too
            return self._search(log_sum(gaussians(mixtures, x)), 2 * log_jacobian)
        if method == "combination":
            background = self._background_model(scene, reference)
            return self._search(missing_data.combined_emissions(model, background, x), log_jacobian)
        log_odds = 0.0
        if method == "fragments":
            bounds = _features(scene.ceiling, reference)
            _, labels = fragment_decoder.decode(model, self._graph, x, bounds, scene.evidence)
            mask, log_odds = scene.evidence.mask(labels), scene.evidence.odds[labels].sum()
        else:
            bounds, soft = x, scene.above_noise(_EVEN_SNR)
            mask = scene.mask(soft if method == "soft" else soft.round(), soft > 0.5)
        emissions = missing_data.masked_emissions(model, x, bounds, mask)
        return self._search(emissions, log_jacobian + log_odds, mask.speech)

    def _background_model(self, scene: Scene, reference: np.ndarray) -> Gaussians:
        """A mixture fitted to a recording of the background, to the separator's, or else to the scene."""
        if self._background is not None:
            power = self._background[:: 1 + len(self._background) // 3000]
        else:
            power = scene.power if scene.separated is None else scene.noise
        x = _features(power, reference)
        return Gaussians.of(fit_mixture(x, _BACKGROUND_STATES, np.full(x.shape[1], 1e-3, f32)))


def _distinct(heads: list[np.ndarray]) -> list[np.ndarray]:
    """Outputs that follow the same talker are averaged."""
    best = heads[0].argmax(axis=1), heads[-1].argmax(axis=1)
    speech = (best[0] != PAUSE) | (best[1] != PAUSE)
    same_talker = 2 * np.count_nonzero((best[0] == best[1]) & speech) > np.count_nonzero(speech)
    return [(heads[0] + heads[-1]) / 2] if same_talker else heads


def _relative(logits: np.ndarray) -> np.ndarray:
    return np.maximum(logits - logits.max(axis=1, keepdims=True), f32(_SCORE_FLOOR))


def _posteriors(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - log_sum(logits)[:, None])


def _features(power: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return ratemap.features(power / reference, 1)


def _best(hypotheses: Iterator[Decoding]) -> Decoding:
    return max(hypotheses, key=lambda decoding: decoding.score)
