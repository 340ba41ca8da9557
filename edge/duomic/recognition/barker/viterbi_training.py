"""Fitting HMMs to clean, transcribed speech by Viterbi training from a flat start."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32
from duomic.recognition import ratemap, search
from duomic.recognition.model import PAUSE, Lexicon, Mixtures, allocate_states

COMPONENTS = 3
_FRAMES_PER_STATE = 4
_MAX_FRAMES = 4000  # that one state is fitted to
_ONSET_FRAMES, _OFFSET_FRAMES = 5, 2  # by which a weak consonant may reach beyond the loud part
_VARIANCE_FLOOR = 0.02  # of each feature's overall variance


class Example(NamedTuple):
    features: np.ndarray  # (frames, features)
    words: Sequence[str]
    spoken: slice  # roughly
    loud: np.ndarray  # (frames,): surely no pause

    @classmethod
    def of(cls, features: np.ndarray, words: Sequence[str], power: np.ndarray) -> "Example":
        spoken, loud = ratemap.spoken(power), np.zeros(len(power), bool)
        loud[spoken] = power[spoken].sum(axis=1) > ratemap.level(power) / 15
        return cls(features, words, spoken, loud)


def gaussians(mixtures: Mixtures, x: np.ndarray) -> np.ndarray:
    """Log of each weighted Gaussian at each row of x: (frames, components, states)."""
    precision = mixtures.deviations**-2
    scaled_means = mixtures.means * precision
    spread = np.log(mixtures.deviations * f32(np.sqrt(2 * np.pi)))
    constant = mixtures.log_weights - (mixtures.means * scaled_means / 2 + spread).sum(axis=0)
    matrix = np.concatenate((precision / -2, scaled_means)).reshape(2 * len(scaled_means), -1)
    return (np.hstack((x * x, x)) @ matrix).reshape(len(x), *constant.shape) + constant


def log_sum(logs: np.ndarray) -> np.ndarray:
    """logsumexp along axis 1."""
    top = logs.max(axis=1)
    return top + np.log(np.exp(np.maximum(logs - top[:, None], -60)).sum(axis=1))


def fit_mixture(x: np.ndarray, components: int, floor: np.ndarray, rounds: int = 6) -> Mixtures:
    """One state, by EM, initialised from equal slices along the first principal axis."""
    centred, axis = x - x.mean(axis=0), np.ones(x.shape[1], f32)
    for _ in range(4):
        axis = (centred @ axis) @ centred
        axis /= np.linalg.norm(axis) + f32(1e-20)
    responsibilities = np.eye(components, dtype=f32)[
        np.argsort(np.argsort(centred @ axis)) * components // len(x)
    ]
    whole = x.var(axis=0)[:, None]
    for _ in range(rounds if components > 1 else 1):
        responsibilities = responsibilities + f32(1e-6)
        counts = responsibilities.sum(axis=0)
        means = x.T @ responsibilities / counts
        # Shrink towards the state's overall variance, with a prior weight of five frames.
        variances = ((x * x).T @ responsibilities - counts * means**2 + 5 * whole) / (counts + 5)
        deviations = np.sqrt(np.maximum(variances, floor[:, None]))
        mixture = Mixtures(means[..., None], deviations[..., None], np.log(counts / len(x))[:, None])
        logs = gaussians(mixture, x)
        responsibilities = np.exp(np.maximum(logs - log_sum(logs)[:, None], -30))[..., 0]
    return mixture


def estimate(x: np.ndarray, states: np.ndarray, count: int, components: int) -> Mixtures:
    """Mixtures for `count` states, from the rows of x that `states` aligns with each."""
    stored = max(components, COMPONENTS)
    floor = _VARIANCE_FLOOR * x[:: 1 + len(x) // 50_000].var(axis=0) + f32(1e-8)
    fitted = []
    for state in range(count):
        rows = np.flatnonzero(states == state)
        rows = rows if len(rows) else np.arange(len(x))
        own = stored if state == PAUSE else components  # from the start, a pause can hold a breath
        one = fit_mixture(x[rows[:: 1 + len(rows) // _MAX_FRAMES]], own, floor)
        parts = one.means, one.deviations, one.log_weights + f32(np.log(own / stored))
        fitted.append([part.repeat(stored // own, axis=-2) for part in parts])
    return Mixtures(*(np.concatenate(part, axis=-1) for part in zip(*fitted, strict=True)))


def align(example: Example, lexicon: Lexicon, mixtures: Mixtures) -> search.Path | None:
    """Forced alignment with the example's transcript."""
    graph = search.build(search.chain(example.words), lexicon)
    used, local = np.unique(graph.state, return_inverse=True)
    subset = Mixtures(
        mixtures.means[..., used], mixtures.deviations[..., used], mixtures.log_weights[:, used]
    )
    emissions = log_sum(gaussians(subset, example.features))
    emissions[: max(example.spoken.start - _ONSET_FRAMES, 0), 1:] -= 1000  # keeps room noise out of words
    emissions[example.spoken.stop + _OFFSET_FRAMES :, 1:] -= 1000
    emissions[example.loud, PAUSE] -= 30
    path = search.viterbi(graph._replace(state=local.astype(np.int32)), emissions)
    return path and path._replace(states=used[path.states])


def uniform_alignment(states: np.ndarray, frames: int) -> np.ndarray:
    """The states in order, sharing `frames` evenly."""
    return states[np.arange(frames) * len(states) // max(frames, 1)]


def fit(
    examples: Sequence[Example],
    lexicon: Lexicon,
    schedule: Sequence[int],
    spans: Sequence[list[tuple[str, int, int]]] | None = None,
    map_: Callable = map,
) -> tuple[Mixtures, list[search.Path | None]]:
    """One round for each entry of `schedule`, its Gaussians: 1 or COMPONENTS. `spans` place the words."""
    labels = [np.full(len(example.features), PAUSE) for example in examples]
    for index, (example, states) in enumerate(zip(examples, labels, strict=True)):
        if spans:
            for word, start, end in spans[index]:
                states[start:end] = uniform_alignment(lexicon[word], end - start)
        else:
            run = np.concatenate([lexicon[word] for word in example.words])
            states[example.spoken] = uniform_alignment(run, len(states[example.spoken]))
    x = np.concatenate([example.features for example in examples])
    count = max(int(states.max()) for states in lexicon.values()) + 1
    for components in schedule:
        mixtures = estimate(x, np.concatenate(labels), count, components)
        paths = list(map_(align, examples, [lexicon] * len(examples), [mixtures] * len(examples)))
        labels = [path.states if path else old for path, old in zip(paths, labels, strict=True)]
    return mixtures, paths


def fit_words(
    powers: Sequence[np.ndarray], transcripts: Sequence[Sequence[str]]
) -> tuple[Lexicon, Mixtures, list[search.Path | None]]:
    """Whole-word HMMs from ratemaps. A first fit measures each word's length, which sets its states."""
    examples = [
        Example.of(ratemap.features(power, ratemap.level(power)), words, power)
        for power, words in zip(powers, transcripts, strict=True)
    ]
    if any(len(words) > 1 for words in transcripts):
        lexicon = allocate_states({word: 5 for words in transcripts for word in words})
        _, paths = fit(examples, lexicon, (1,) * 12)
        spans = [p.words(search.chain(e.words)) if p else [] for p, e in zip(paths, examples, strict=True)]
    else:
        spans = [[(example.words[0], example.spoken.start, example.spoken.stop)] for example in examples]
    lengths = defaultdict(list)
    for word, start, end in (span for sentence in spans for span in sentence):
        lengths[word].append(end - start)
    words = sorted({word for words in transcripts for word in words})
    sizes = {word: round(np.median(lengths[word] or 0) / _FRAMES_PER_STATE + 0.5) for word in words}
    lexicon = allocate_states({word: min(max(size, 3), 30) for word, size in sizes.items()})
    return lexicon, *fit(examples, lexicon, (1, 1, 1, COMPONENTS, COMPONENTS, COMPONENTS), spans)
