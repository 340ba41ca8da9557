"""A phrase's HMM from a few recordings: each state is a mean of the network's phonetic embeddings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.recognition import grammar, phrases, ratemap, search
from duomic.recognition.barker import viterbi_training
from duomic.recognition.model import EMBEDDING, PAUSE, CommandModel, allocate_states, load
from duomic.recognition.phrases import FRAMES
from duomic.recognition.spotting import acoustic_model

_MARGIN_FRAMES = 30  # kept on each side of the speech
_STEPS_PER_STATE = 2
_OUTLIER_COSINE = 0.5


def plain_words(phrase: str) -> str:
    """The phrase as a grammar will hold it."""
    words = " ".join(grammar.tokens(phrase))
    if not words or re.search(r"[()\[\]{}|=#]", words) or not words.isprintable():
        raise DuomicError("the phrase must be plain words, without any of ( ) [ ] { } | = #")
    return words


def enrol(phrase: str, recordings: Mapping[str, np.ndarray], folder: Path) -> tuple[str, list[str]]:
    """Save a phrase from labelled recordings, (n,) at 16 kHz. Returns its words, and the labels left out."""
    words, takes = plain_words(phrase), {}
    phrases.check_count(len(recordings))
    for label, x in recordings.items():
        try:
            takes[label] = take(x)
        except DuomicError as error:
            raise DuomicError(f"{label} {error}") from error
    left_out = [list(takes)[index] for index in outliers(load("home"), list(takes.values()))]
    if 2 * len(left_out) >= len(takes):
        raise DuomicError("the recordings do not sound like one phrase: say it the same way, once in each")
    folder.mkdir(parents=True, exist_ok=True)
    phrases.save(phrases.path_for(words, folder), words, [takes[key] for key in takes if key not in left_out])
    return words, left_out


def take(x: np.ndarray) -> np.ndarray:
    """The ratemap to store for one recording, (n,). The error completes a sentence about the file."""
    power = ratemap.ratemap(np.pad(x, (0, RATE // 100)))
    total = power.sum(axis=1)
    if total.max() < 1e4 * ratemap.SILENCE or total.max() < 10 * np.quantile(total, 0.05):
        raise DuomicError("holds no speech that stands out: record the phrase in a quiet room")
    spoken = ratemap.spoken(power)
    if not FRAMES[0] <= spoken.stop - spoken.start <= FRAMES[1] - 2 * _MARGIN_FRAMES:
        seconds = (spoken.stop - spoken.start) / 100
        raise DuomicError(f"has {seconds:.1f} s of speech: say the phrase once, in 0.1 to 4 s")
    return power[max(spoken.start - _MARGIN_FRAMES, 0) : spoken.stop + _MARGIN_FRAMES]


def embeddings(model: CommandModel, power: np.ndarray) -> np.ndarray:
    """Unit vectors, (steps, EMBEDDING), for the speech in a take."""
    assert model.network
    out = acoustic_model.outputs(model.network, power)
    classes, vectors = out[:, : model.states + 1], out[:, model.states + 1 :][:, :EMBEDDING]
    spoken = ratemap.spoken(power)
    steps = np.arange(
        spoken.start // acoustic_model.STRIDE, min(-(-spoken.stop // acoustic_model.STRIDE), len(out))
    )
    pause = classes[:, PAUSE] - viterbi_training.log_sum(classes)
    speech = steps[pause[steps] < np.log(0.5)]  # trims the reverberation
    steps = np.arange(speech[0], speech[-1] + 1) if len(speech) > len(steps) / 3 else steps
    return _unit(vectors[steps])


def states(takes: Sequence[np.ndarray]) -> np.ndarray:
    """Viterbi training on the takes' embeddings. Returns unit vectors, (states, EMBEDDING)."""
    lengths = [len(vectors) for vectors in takes]
    count = max(min(round(np.median(lengths) / _STEPS_PER_STATE), min(lengths)), 1)
    lexicon = allocate_states({"phrase": count})
    graph, stacked = search.build(search.chain(["phrase"]), lexicon), np.concatenate(takes)
    labels = [viterbi_training.uniform_alignment(lexicon["phrase"], length) for length in lengths]
    for _ in range(5):
        means = _unit(np.eye(count + 1, dtype=np.float32)[np.concatenate(labels)].T @ stacked)
        emissions = (np.c_[np.full(len(vectors), -1e3), vectors @ means[1:].T] for vectors in takes)
        labels = [path.states for fit in emissions if (path := search.viterbi(graph, fit))]
    return means[1:]


def similarity(vectors: np.ndarray, means: np.ndarray) -> float:
    """The mean cosine between a take's embeddings and a phrase's states, at their best alignment."""
    vectors = vectors.repeat(-(-len(means) // len(vectors)), axis=0)
    graph = search.build(search.chain(["phrase"]), allocate_states({"phrase": len(means)}))
    path = search.viterbi(graph, np.c_[np.full(len(vectors), -1e3), vectors @ means.T])
    return path.score / len(vectors) if path else 0.0


def agreement(takes: Sequence[np.ndarray]) -> list[float]:
    """Leave-one-out similarity of each take's embeddings to the rest."""
    return [similarity(one, states([*takes[:i], *takes[i + 1 :]])) for i, one in enumerate(takes)]


def outliers(model: CommandModel, takes: Sequence[np.ndarray]) -> list[int]:
    """Indices of the takes that do not match the others."""
    embedded = [embeddings(model, power) for power in takes]
    return [i for i, cosine in enumerate(agreement(embedded)) if cosine < _OUTLIER_COSINE]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-12))
