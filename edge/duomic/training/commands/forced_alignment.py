"""Forced alignment of running speech with grapheme HMMs, so that no pronunciation dictionary is needed."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from duomic.recognition import ratemap, search
from duomic.recognition.barker import viterbi_training
from duomic.recognition.model import PAUSE, allocate_states

UNLABELLED = -1
_FIT_FRAMES = 400_000  # are fitted; the rest are only aligned
_MIN_COUNT = 40  # of a grapheme between the same two neighbours, for it to get senones of its own


class Alignment(NamedTuple):
    words: list[tuple[str, int, int]]
    senones: np.ndarray  # (frames,): 0 in a pause


def align(
    powers: Sequence[np.ndarray], transcripts: Sequence[Sequence[str]], map_: Callable
) -> list[Alignment | None]:
    """A senone is one of a grapheme's two states, in the context of its neighbours."""
    spelling = {
        word: [a for a, _ in groupby(word.replace("'", "") or word)] for t in transcripts for word in t
    }
    grapheme_states = allocate_states(
        {grapheme: 2 for graphemes in spelling.values() for grapheme in graphemes}
    )
    lexicon = {
        word: np.concatenate([grapheme_states[a] for a in graphemes]) for word, graphemes in spelling.items()
    }
    examples = list(map_(_example, powers, transcripts))
    subset = examples[:: 1 + sum(len(power) for power in powers) // _FIT_FRAMES]
    mixtures, _ = viterbi_training.fit(
        subset, lexicon, (1,) * 14 + (viterbi_training.COMPONENTS,) * 10, map_=map_
    )
    paths = map_(lambda example: viterbi_training.align(example, lexicon, mixtures), examples)

    def contexts(word: str) -> list[tuple[str, str, str]]:
        graphemes = spelling[word]
        return list(zip(["", *graphemes], graphemes, [*graphemes[1:], ""], strict=False))

    counts = Counter(context for words in transcripts for word in words for context in contexts(word))
    numbers: dict[tuple, int] = {(): PAUSE}
    senones = {}
    for word in spelling:
        names: list[tuple] = []
        for left, grapheme, right in contexts(word):
            common = counts[left, grapheme, right] >= _MIN_COUNT
            names += [
                (0, left, grapheme, right if common else None),
                (1, left if common else None, grapheme, right),
            ]
        senones[word] = np.array([numbers.setdefault(name, len(numbers)) for name in names])

    def label(path: search.Path, words: Sequence[str]) -> Alignment:
        found = Alignment(path.words(search.chain(words)), np.zeros(len(path.states), np.int16))
        for word, start, end in found.words:
            states = path.states[start:end]
            found.senones[start:end] = senones[word][np.cumsum(np.diff(states, prepend=states[0]) != 0)]
        return found

    return [path and label(path, words) for path, words in zip(paths, transcripts, strict=True)]


def _example(power: np.ndarray, words: Sequence[str]) -> viterbi_training.Example:
    """Mean-normalised cepstra generalise across speakers better than the ratemap does."""
    spoken = ratemap.spoken(power)
    cepstra = dct(np.log(power / ratemap.level(power) + 1e-6), norm="ortho")[:, :13]
    cepstra -= cepstra[spoken].mean(axis=0)
    slopes = ratemap.deltas(cepstra)
    return viterbi_training.Example.of(np.hstack((cepstra, slopes, ratemap.deltas(slopes))), words, power)
