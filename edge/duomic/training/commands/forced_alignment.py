"""Finds the words and speech sounds in running speech from its spelling alone, with letter HMMs."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from duomic.recognition import ratemap, search
from duomic.recognition.barker import viterbi_training
from duomic.recognition.model import PAUSE, numbered

UNLABELLED = -1
_FIT_FRAMES = 400_000  # are fitted; the rest are only aligned
_COMMON = 40  # times that a letter occurs between the same two neighbours to be a sound of its own


class Alignment(NamedTuple):
    words: list[tuple[str, int, int]]
    sounds: np.ndarray  # (frames,): 0 in a pause


def align(
    powers: Sequence[np.ndarray], transcripts: Sequence[Sequence[str]], each: Callable
) -> list[Alignment | None]:
    """A sound is half a letter in the company of its neighbours."""
    spelling = {
        word: [a for a, _ in groupby(word.replace("'", "") or word)] for t in transcripts for word in t
    }
    halves = numbered({letter: 2 for letters in spelling.values() for letter in letters})
    lexicon = {word: np.concatenate([halves[a] for a in letters]) for word, letters in spelling.items()}
    examples = list(each(_example, powers, transcripts))
    few = examples[:: 1 + sum(len(power) for power in powers) // _FIT_FRAMES]
    mixtures, _ = viterbi_training.fit(
        few, lexicon, (1,) * 14 + (viterbi_training.COMPONENTS,) * 10, each=each
    )
    paths = each(lambda example: viterbi_training.align(example, lexicon, mixtures), examples)

    def contexts(word: str) -> list[tuple[str, str, str]]:
        letters = spelling[word]
        return list(zip(["", *letters], letters, [*letters[1:], ""], strict=False))

    counts = Counter(context for words in transcripts for word in words for context in contexts(word))
    numbers: dict[tuple, int] = {(): PAUSE}
    sounds = {}
    for word in spelling:
        names: list[tuple] = []
        for left, letter, right in contexts(word):
            common = counts[left, letter, right] >= _COMMON
            names += [
                (0, left, letter, right if common else None),
                (1, left if common else None, letter, right),
            ]
        sounds[word] = np.array([numbers.setdefault(name, len(numbers)) for name in names])

    def label(path: search.Path, words: Sequence[str]) -> Alignment:
        found = Alignment(path.words(search.chain(words)), np.zeros(len(path.states), np.int16))
        for word, start, end in found.words:
            states = path.states[start:end]
            found.sounds[start:end] = sounds[word][np.cumsum(np.diff(states, prepend=states[0]) != 0)]
        return found

    return [path and label(path, words) for path, words in zip(paths, transcripts, strict=True)]


def _example(power: np.ndarray, words: Sequence[str]) -> viterbi_training.Example:
    """Cepstra less their mean serve many speakers better than the ratemap does."""
    spoken = ratemap.spoken(power)
    cepstra = dct(np.log(power / ratemap.level(power) + 1e-6), norm="ortho")[:, :13]
    cepstra -= cepstra[spoken].mean(axis=0)
    slopes = ratemap.deltas(cepstra)
    return viterbi_training.Example.of(np.hstack((cepstra, slopes, ratemap.deltas(slopes))), words, power)
