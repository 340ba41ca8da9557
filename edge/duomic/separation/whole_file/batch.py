"""Whole-file separation (Attias, section 4): learn one unmixing for a recording, then apply it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.dsp import stft
from duomic.dsp.samples import RATES, SampleCounter, finite, resampled, skipping
from duomic.errors import DuomicError
from duomic.separation.mixtures.directory import Choice, Library, library
from duomic.separation.whole_file import excerpts, lone_source, voice, voicing
from duomic.separation.whole_file.alignment import align
from duomic.separation.whole_file.hum import HumCanceller
from duomic.separation.whole_file.lone_source import Scene
from duomic.separation.whole_file.neural_model import NeuralModel
from duomic.separation.whole_file.noise import NoisyMixing
from duomic.separation.whole_file.source_models import (
    BandVariance,
    FixedLevelMixture,
    FrameVariance,
    FreeLevelMixture,
    Given,
    SourceModel,
)
from duomic.separation.whole_file.unmixing import Unmixing, identity, product

CHANNELS = (2, 8)  # least and most
METHODS = ("default", "paper")
_BLOCK_SAMPLES = 1 << 16


@dataclass(frozen=True)
class Stage:
    model: SourceModel
    iterations: int
    align: bool = False  # afterwards, solve the permutation between bands
    gradient: bool = False  # equation 12 in place of the closed form


def schedule(method: str, models: Library, frames: np.ndarray) -> list[Stage]:
    """EM finds a local optimum, so the default goes from the simplest source model to the most detailed."""
    channels = len(frames)
    if method == "paper":
        # The paper gives no initial G, so one IVA step does. The second stage chooses the models again.
        papers = [
            Stage(FixedLevelMixture(models), iterations, gradient=channels > 2) for iterations in (10, 20)
        ]
        return [Stage(FrameVariance(0.5), 1), *papers]
    if channels == 2:  # what the network was trained for
        return [
            Stage(Given(_iva_precisions(frames)), 1, align=True),
            Stage(BandVariance(8), 3, align=True),
            Stage(FreeLevelMixture(models), 2),
            Stage(NeuralModel(), 2),
        ]
    return [
        Stage(FrameVariance(0.5), channels + 1),
        Stage(FrameVariance(1), min(2 * channels - 1, 8), align=True),
        Stage(BandVariance(8), 3, align=True),
        Stage(FreeLevelMixture(models), 5),
    ]


def _iva_precisions(frames: np.ndarray) -> np.ndarray:
    """(2, M, 1) precisions from IVA on every fourth bin. The closed form then gives G in all bins at once."""
    unmixing = Unmixing(frames[:, :, ::4].copy())
    power = np.empty(unmixing.frames.shape, np.float32)
    laplace, gaussian = (Stage(FrameVariance(exponent, band_bins=8), 1) for exponent in (0.5, 1))
    for stage in [laplace] * 3 + [gaussian] * 2:
        iterate(unmixing, stage, power)
    return gaussian.model.precisions(unmixing.powers(power), unmixing.gains())[:, :, :1]


def iterate(unmixing: Unmixing, stage: Stage, power: np.ndarray) -> None:
    """One EM iteration. `power` is (N, M, K) scratch; outputs past the first N are steady noise."""
    count, length, bins = unmixing.frames.shape
    if not isinstance(stage.model, Given):
        unmixing.powers(power)
    precisions = stage.model.precisions(power, unmixing.gains()[: len(power)])
    correlations = unmixing.correlations(precisions)
    # With few frames for each microphone, a row of G can cancel all of a source's quiet frames, and the
    # likelihood has no maximum. Diagonal loading bounds the condition number; it fades as frames are added.
    diagonal = np.einsum("iaak->iak", correlations)
    diagonal += diagonal.real.mean(axis=1, keepdims=True) * np.float32((count / length) ** 2)
    if len(power) < count:  # a constant weight on whitened frames gives the identity
        correlations = np.concatenate([correlations, [identity(count, bins)] * (count - len(power))])
    (unmixing.ascend_gradient if stage.gradient else unmixing.maximise)(correlations)


def fit(unmixing: Unmixing, stages: list[Stage], power: np.ndarray) -> np.ndarray:
    """Run EM, and return (N, M, K) `power`, filled with the sources' at the first microphone."""
    for stage in stages:
        for _ in range(stage.iterations):
            iterate(unmixing, stage, power)
        unmixing.stabilise()
        if stage.align:
            unmixing.reorder(align(unmixing.mixing, len(power)))
    return unmixing.image_powers(power)


def _probe(frames: np.ndarray) -> Scene:
    """What a quick separation of the two principal components finds.

    Two of the microphones would not tell mirror images apart, and would have no array gain over the noise.
    """
    by_bin = np.ascontiguousarray(frames[:, :, : lone_source.PROBE_BINS].transpose(2, 0, 1))  # (K, L, M)
    axes = np.linalg.eigh(by_bin @ by_bin.conj().mT)[1][:, :, [-1, -2]]
    pair = np.ascontiguousarray((axes.conj().mT @ by_bin).transpose(1, 2, 0))
    stages = [Stage(FrameVariance(0.5), 3), Stage(FrameVariance(1), 3), Stage(BandVariance(4), 2)]
    power = fit(Unmixing(pair), stages, np.empty(pair.shape, np.float32))
    return lone_source.classify(power, voice.band_powers(power), lone_source.PROBE_SHARE)


def _reunite(unmixing: Unmixing, bands: np.ndarray, talker: int, scene: Scene) -> np.ndarray:
    """Put a lone talker's strongest part of each band in its output. The (N, N, K) shares add the rest."""
    count, _, bins = unmixing.frames.shape
    band_of_bin = np.minimum(np.arange(bins) // voice.BAND_BINS, bands.shape[2] - 1)
    parts = lone_source.parts(bands, talker, scene)
    strongest = np.where(parts.any(axis=0), np.argmax(parts * bands.mean(axis=1), axis=0), talker)
    order = np.repeat(np.arange(count)[:, None], bins, axis=1)
    order[strongest[band_of_bin], np.arange(bins)] = talker
    order[talker] = strongest[band_of_bin]
    unmixing.reorder(order)
    joins = np.take_along_axis(parts[:, band_of_bin], order[: len(bands)], axis=0)
    joins[talker] = True
    shares = np.eye(len(bands), dtype=np.float32)[:, :, None] * ~joins
    shares[talker] = joins
    return shares


def outputs_for(sources: int | None, channels: int) -> int:
    if sources is not None and sources < 1:
        raise DuomicError(f"the number of sources must be at least 1, not {sources}")
    return min(sources or channels, channels)


class Separator:
    """The separation of one recording, learnt from a stream of (n, channels) blocks in bounded memory."""

    def __init__(
        self,
        blocks: Iterable[np.ndarray],
        rate: float,
        channels: int,
        *,
        sources: int | None = None,
        method: str = "default",
        models: Iterable[str | Path] = (),
    ) -> None:
        if method not in METHODS:
            raise DuomicError(f"there is no method '{method}': choose {' or '.join(METHODS)}")
        self.library = library(only=models)
        self.rate, self.channels, self.outputs = rate, channels, outputs_for(sources, channels)
        # Resampling straight to 16 kHz would lose what lies between 7.3 and 8 kHz.
        self._oversampling = density = 1 if rate <= RATE else 2
        sound = resampled(blocks, rate, density * RATE, channels)
        self._hum = HumCanceller(density * RATE)
        if method != "paper":
            sound = (rest for rest, _ in self._hum.split(sound))
        excerpt = self._excerpt = excerpts.select(sound, channels, density)
        self.microphones = excerpt.channels  # those that were neither dead nor copies
        self.names = ["unseparated", *["silent"] * (self.outputs - 1)]  # of each output's source model
        self._noisy: NoisyMixing | None = None
        self._filters = np.zeros((self.outputs, max(len(excerpt.channels), 1), stft.BINS), np.complex64)
        self._filters[0, 0] = 1  # whatever cannot be separated is passed through
        if excerpt.frames is not None:
            self._learn(excerpt.frames, sources, method)

    def _learn(self, frames: np.ndarray, sources: int | None, method: str) -> None:
        may_be_alone = method != "paper" and (sources or 1) == 1
        # With more microphones, EM on a lone talker overfits until the outputs look like separate sources.
        scene = _probe(frames) if may_be_alone and len(frames) > 2 else Scene.SEVERAL_SOURCES
        if scene is not Scene.SEVERAL_SOURCES and not sources:
            frames = frames[:2]
        count, length, bins = frames.shape
        modelled = min(max(sources or count, 2), count)  # even a lone voice has to be picked from two
        self._hum_output = modelled - 1
        unmixing, power = Unmixing(frames), np.empty((modelled, length, bins), np.float32)
        bands = voice.band_powers(fit(unmixing, schedule(method, self.library, frames), power))
        if may_be_alone and count == 2:
            scene = lone_source.classify(power, bands)
        activity = voice.activity(bands)
        choices = [self._choose(*source) for source in zip(power, activity, strict=True)]
        order = voice.order(activity, choices)[: self.outputs]
        names = [choice.name for choice in choices]
        if method == "paper":
            shares = identity(modelled, bins)
        elif scene is not Scene.SEVERAL_SOURCES:
            shares = _reunite(unmixing, bands, order[0], scene)
            unmixing.image_powers(power)
            kept = np.einsum("iik,ik->i", shares, power.mean(axis=1)) / power.sum(axis=2).mean(axis=1)
            names = [
                name if share > 0.5 and name != "speech" else "noise"
                for name, share in zip(names, kept, strict=True)
            ]
            names[order[0]] = self._choose(
                np.einsum("ik,imk->mk", shares[order[0]], power), activity[order[0]]
            ).name
        else:
            shares = voice.bass_shares(power, choices)
        self.names[: len(order)] = [names[i] for i in order]
        del power
        if sources:
            rest = [i for i in range(count) if i not in order]
            unmixing.reorder(np.repeat(np.array(order + rest)[:, None], bins, axis=1))
            self._noisy = NoisyMixing(unmixing, len(order), FreeLevelMixture(self.library))
            self._shares = shares[order][:, order].astype(np.complex64)
        else:
            rows = unmixing.unmixing() * unmixing.mixing[0, :, None]  # projection back
            self._filters[: len(order), :count, :bins] = product(shares[order].astype(np.complex64), rows)

    def _choose(self, power: np.ndarray, activity: np.ndarray) -> Choice:
        return self.library.choose(power, activity, voicing.speech_nats(power, activity))

    def apply(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The same stream again in, and (n, outputs) blocks out: aligned, as long, and at the same rate."""
        offset = self._excerpt.offset[:, None]  # numpy is slow along an axis as short as the channels
        source = SampleCounter(np.subtract(block.T, offset, order="C").T for block in blocks)
        density = self._oversampling
        sound = resampled(source, self.rate, density * RATE, self.channels)
        if self._hum.found and self._excerpt.frames is not None:
            sound = self._with_hum_apart(sound)
        pieces = stft.segments(sound, excerpts.SEGMENT_FRAMES, density=density)
        sound = skipping(stft.overlap_add(map(self._sources, pieces), density=density), density * stft.LEAD)
        return source.as_long(resampled(sound, density * RATE, self.rate, self.outputs))

    def _with_hum_apart(self, sound: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The microphones without their hum, and the first one's hum as one more channel."""
        for rest, hum in self._hum.split(sound):
            yield np.c_[rest, np.zeros_like(rest[:, 0]) if hum is None else hum[:, self.microphones[0]]]

    def _sources(self, piece: np.ndarray) -> np.ndarray:
        frames = stft.spectra(piece.T[self.microphones or [0]].T, density=self._oversampling)
        out = product(self._filters, frames)
        if self._noisy:
            count, _, bins = self._shares.shape
            sources = self._noisy.sources(frames[:, :, :bins] / self._excerpt.scale)
            out[:count, :, :bins] = product(self._shares * self._excerpt.scale, sources)
        elif piece.shape[1] > self.channels:  # the hum joins the last source
            out[self._hum_output] += stft.spectra(piece[:, -1:], density=self._oversampling)[0]
        return out


def separate(
    x: np.ndarray,
    rate: float,
    *,
    sources: int | None = None,
    method: str = "default",
    models: Iterable[str | Path] = (),
) -> np.ndarray:
    """Split (n, L) microphones into (n, L) float32 sources, voice first, as the first microphone hears them.

    sources: how many there are. Everything else is then taken for noise and removed, and the result has
        that many columns, or L if that is fewer.
    method: "paper" runs Attias's algorithm as printed.
    models: names or files of the source models to choose from, in place of all that are installed.
    """
    x = np.asarray(x)
    if x.ndim != 2 or not CHANNELS[0] <= x.shape[1] <= CHANNELS[1] or x.dtype.kind not in "fiu":
        raise DuomicError(
            f"separate needs real (samples, channels), 2 to 8 channels, not {x.dtype} {x.shape}"
        )
    if not RATES[0] <= rate <= RATES[1]:
        raise DuomicError(f"the rate must be {RATES[0]} to {RATES[1]} Hz, not {rate}")

    def blocks() -> Iterator[np.ndarray]:
        return (
            finite(x[at : at + _BLOCK_SAMPLES]).astype(np.float32, copy=False)
            for at in range(0, len(x) + 1, _BLOCK_SAMPLES)
        )

    separator = Separator(blocks(), rate, x.shape[1], sources=sources, method=method, models=models)
    out, at = np.empty((len(x), separator.outputs), np.float32), 0
    for block in separator.apply(blocks()):
        out[at : at + len(block)] = block
        at += len(block)
    return out
