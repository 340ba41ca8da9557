"""Learning a source model from clean sound (Attias, section 3.2). It needs no PyTorch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.fft
import scipy.sparse

from duomic import RATE
from duomic.dsp import stft
from duomic.errors import DuomicError
from duomic.separation.mixtures import temporal_features
from duomic.separation.mixtures.mixture import Mixture

RUN_FRAMES = temporal_features.FRAMES * stft.OVERLAP  # 4 s, kept or dropped together
MAX_ITERATIONS = 100
MAX_FRAMES = 1 << 15  # 35 minutes, 270 MB
MIN_FRAMES_PER_STATE = 16
CEPSTRA = 40  # the paper's N'
TOLERANCE_NATS = 1e-4  # for each bin and frame: a smaller rise in an iteration is convergence
FLOOR = 1e-6  # of a run's mean power, in every bin: no microphone hears a band as empty
_SILENT = 1e-9  # mean power of a frame, far below one step of 16-bit sound


@dataclass(frozen=True)
class Frames:
    power: np.ndarray  # (M, K) float32; each run has unit mean
    ends: np.ndarray  # (runs,) one past the last frame of each run
    density: temporal_features.FeatureDensity | None = None


def gather(sounds: Iterable[Iterable[np.ndarray]], seed: int = 0) -> Frames:
    """An even random sample, in bounded memory, of any number of streams of (n, 1) blocks at 16 kHz."""
    rng, limit, seen = np.random.default_rng(seed), MAX_FRAMES // RUN_FRAMES, 0
    kept: list[np.ndarray] = []
    for sound in sounds:
        for piece in stft.segments(sound, RUN_FRAMES, padded=False):
            if piece.var() * stft.SIZE < _SILENT:
                continue
            seen += 1
            if len(kept) < limit:
                kept.append(piece.copy())
            elif (slot := rng.integers(seen)) < limit:  # reservoir sampling
                kept[slot] = piece.copy()
    ends = np.cumsum([(len(piece) - stft.LEAD) // stft.HOP for piece in kept], dtype=int)
    if not kept or ends[-1] < MIN_FRAMES_PER_STATE:
        raise DuomicError("there is too little sound to learn from: give at least 2 s that is not silent")
    power = np.empty((ends[-1], stft.BINS), np.float32)
    for end, piece in zip(ends, kept, strict=True):
        run = stft.power(stft.spectra((piece - piece.mean()) / piece.std())[0])
        power[end - len(run) : end] = run / run.mean() + FLOOR
    augmented = (_augmented(piece[:, 0], rng) for piece in kept for _ in range(3))
    log_spectra = (
        temporal_features.log_spectrum(stft.power(stft.spectra(sound[:, None], stft.SIZE)[0]))
        for sound in augmented
    )
    features = [
        temporal_features.extract(each) for each in log_spectra if len(each) >= temporal_features.FRAMES // 2
    ]
    return Frames(
        power, ends, temporal_features.FeatureDensity.fit(np.array(features), rng) if features else None
    )


def _augmented(sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(n,) dry sound with random reverberation, and steady noise 2 to 44 dB below it."""
    time = np.arange(RATE // 2) / RATE
    response = rng.normal(size=len(time)) * 1e-3 ** (time / rng.uniform(0.1, 0.8))
    response *= 10 ** rng.uniform(-0.6, 0.4) / np.linalg.norm(response)
    response[0] = 1
    size = scipy.fft.next_fast_len(len(sound) + len(time), real=True)
    spectrum = scipy.fft.rfft(sound - sound.mean(), size) * scipy.fft.rfft(response.astype(np.float32), size)
    reverberant = scipy.fft.irfft(spectrum, size)[: len(sound)]
    white = scipy.fft.rfft(rng.standard_normal(size, np.float32))
    hiss = scipy.fft.irfft(
        white / (1 + np.linspace(0, 40, len(white), dtype=np.float32)) ** rng.random(), size
    )
    return reverberant / reverberant.std() + hiss[: len(sound)] * (10 ** rng.uniform(-2.2, -0.1) / hiss.std())


def start(frames: Frames, states: int, seed: int = 0, *, fixed_level: bool = False) -> Mixture:
    """Vector-quantise the low cepstra, and give each state its cluster's smooth spectrum."""
    states = min(states, len(frames.power) // MIN_FRAMES_PER_STATE)
    bins = frames.power.shape[1]
    cosines = np.cos(np.pi * np.outer(np.arange(CEPSTRA), np.arange(bins) + 0.5) / bins).astype(np.float32)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    cepstra = np.concatenate([np.log(run) @ cosines.T for run in np.split(frames.power, frames.ends[:-1])])
    if not fixed_level:
        cepstra[:, 0] = 0
    centres = cepstra[np.random.default_rng(seed).choice(len(cepstra), states, replace=False)]
    for _ in range(10):
        nearest = np.argmax(cepstra @ centres.T - 0.5 * np.sum(centres**2, axis=1), axis=1)
        members = scipy.sparse.coo_array(
            (np.ones(len(nearest)), (nearest, np.arange(len(nearest)))), (states, len(nearest))
        )
        centres = ((members @ cepstra + centres) / (members.sum(axis=1)[:, None] + 1)).astype(np.float32)
    spectra = centres @ cosines
    levels = spectra.mean(axis=1)
    return Mixture(spectra - levels[:, None], levels, np.full(states, -np.log(states), np.float32))


def iterate(
    frames: Frames, model: Mixture, *, hmm: bool = False, fixed_level: bool = False
) -> Iterator[tuple[Mixture, float]]:
    """EM without end. Yields each new model, and the objective per bin and frame of the one before it."""
    power, (count, bins) = frames.power, frames.power.shape
    while True:
        states = len(model.shapes)
        evidence, level = model.evidence(power, fixed_level=fixed_level)
        evidence *= bins
        counts = np.zeros((states, states))
        if model.log_transitions is None:
            posterior, objective = model.posterior(evidence)
            if hmm:
                counts += posterior[:-1].T @ posterior[1:]
        else:
            runs = [model.posterior(run, counts) for run in np.split(evidence, frames.ends[:-1])]
            posterior, objective = np.concatenate([run[0] for run in runs]), sum(run[1] for run in runs)

        # Thousands of bins leave a frame with one or two likely states, so the M-step's product is sparse.
        frame, state = np.divmod(np.flatnonzero(posterior > 1e-4), states)
        share, level = posterior[frame, state], level[frame, state]
        mass = np.bincount(state, share, states)
        used = mass >= min(2, mass.max())  # a state that holds one frame has only memorised it
        sums = scipy.sparse.csc_array((share / level, (state, frame)), (states, count)) @ power
        spectra = np.log(sums[used] / mass[used, None])
        shift = spectra.mean(axis=1)
        levels = np.bincount(state, share * np.log(level), states)[used] / mass[used] + shift
        prior = mass[used] / mass[used].sum()
        counts = counts[used][:, used] + prior + 1 / states  # no transition is impossible
        model = Mixture(
            (spectra - shift[:, None]).astype(np.float32),
            levels.astype(np.float32),
            np.log(prior, dtype=np.float32),
            np.log(counts / counts.sum(axis=1, keepdims=True), dtype=np.float32) if hmm else None,
            frames.density,
        )
        yield model, objective / (count * bins)


def converge(steps: Iterable[tuple[Mixture, float]]) -> Mixture:
    """Follow `steps` until the objective stops rising."""
    before = -np.inf
    for model, objective in islice(steps, MAX_ITERATIONS):  # noqa: B007
        if objective - before < TOLERANCE_NATS:
            break
        before = objective
    return model
