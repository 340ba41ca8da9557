"""Barker's fragment decoder: one exact search over the words and over every labelling of the fragments.

Each fragment holds a lane while it lasts, and each node in the graph has one token for every way to label
the lanes: bit k of a token's index says that the fragment in lane k is speech. A free lane's tokens come in
equal pairs. They split when a fragment starts and scores the two differently, and merge when it ends and the
better of each pair replaces both. So a frame costs the same however many fragments the scene has.
"""

from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.recognition.barker.fragments import BACKGROUND, Fragments
from duomic.recognition.barker.missing_data import Gaussians, Mask, add_cell, log_sum_rows
from duomic.recognition.model import CHANNELS
from duomic.recognition.search import LOG_ZERO, Graph


class Evidence(NamedTuple):
    """What each label would mean for a fragment. Cells in no fragment always have `as_background`."""

    fragments: Fragments
    as_speech: Mask
    as_background: Mask
    odds: np.ndarray  # (fragments,): log prior odds of speech

    def mask(self, labels: np.ndarray) -> Mask:
        """The mask when the `labels` that are true are speech."""
        speech = np.append(labels, False)[self.fragments.cells]
        return Mask(
            *(np.where(speech, a, b) for a, b in zip(self.as_speech, self.as_background, strict=True))
        )


def decode(
    model: Gaussians, graph: Graph, x: np.ndarray, bounds: np.ndarray, evidence: Evidence
) -> tuple[float, np.ndarray]:
    """The best score, and which fragments are speech on that path."""
    fragments, as_speech, as_background, odds = evidence
    spans, count = fragments.spans, len(fragments.spans)
    width = 2 << int(spans[:, 2].max(initial=0))
    lanes = np.append(spans[:, 2], np.int32(BACKGROUND))[fragments.cells]
    scores = np.full((graph.nodes, width), LOG_ZERO)
    links = np.zeros(scores.shape, np.int32)  # each token's labelling of the fragments that have ended
    scores[len(graph.state)] = 0
    _propagate(graph.edges, scores, links)

    done = 0
    merges: list[tuple[int, np.ndarray]] = []
    for fragment in [*np.argsort(spans[:, 1]), None]:
        end = len(x) if fragment is None else spans[fragment, 1]
        _advance(model, *graph, scores, links, x, bounds, lanes, as_speech, as_background, done, int(end))
        done = int(end)
        if fragment is not None:
            known = len(merges[-1][1]) if merges else 1
            merges.append(
                (fragment, _merge(scores, links, 1 << spans[fragment, 2], f32(odds[fragment]), known))
            )
    labels, link = np.zeros(count, bool), links[-1, 0]
    for fragment, origins in reversed(merges):
        link, labels[fragment] = divmod(origins[link], 2)
    return float(scores[-1, 0]), labels


@kernel
def _merge(scores: np.ndarray, links: np.ndarray, bit: int, odds: f32, known: int) -> np.ndarray:
    """Decide a lane for every token. Returns, for each new link, twice its old link plus the label."""
    renamed, origins, count = np.full(2 * known, -1, np.int32), np.empty(2 * known, np.int32), 0
    for node in range(len(scores)):
        score, link = scores[node], links[node]
        for i in range(len(score)):
            if not i & bit:
                speech = score[i + bit] + odds > score[i]
                origin = 2 * link[i + bit] + 1 if speech else 2 * link[i]
                if renamed[origin] < 0:
                    renamed[origin], origins[count] = count, origin
                    count += 1
                score[i] = score[i + bit] = max(score[i + bit] + odds, score[i])
                link[i] = link[i + bit] = renamed[origin]
    return origins[:count].copy()


@kernel
def _keep_better(scores: np.ndarray, links: np.ndarray, target: int, source: int) -> None:
    score, link, other, other_link = scores[target], links[target], scores[source], links[source]
    for i in range(len(score)):
        a, b, mine, theirs = score[i], other[i], link[i], other_link[i]
        score[i], link[i] = max(a, b), theirs if b > a else mine


@kernel
def _propagate(edges: np.ndarray, scores: np.ndarray, links: np.ndarray) -> None:
    for e in range(len(edges)):
        _keep_better(scores, links, edges[e, 1], edges[e, 0])


@kernel
def _advance(
    model: Gaussians,
    state: np.ndarray,
    predecessor: np.ndarray,
    edges: np.ndarray,
    scores: np.ndarray,
    links: np.ndarray,
    x: np.ndarray,
    bounds: np.ndarray,
    lanes: np.ndarray,
    as_speech: Mask,
    as_background: Mask,
    start: int,
    end: int,
) -> None:
    """Viterbi steps over the frames from `start` to `end`, in which no fragment ends."""
    (components, states), width = model.log_weights.shape, scores.shape[1]
    count, depth = components * states, int(np.log2(width) + 0.5)
    logs, emissions = np.empty((width, count), f32), np.empty((width, states), f32)
    speech, masked = np.empty((depth, count), f32), np.empty((depth + 1, count), f32)
    for t in range(start, end):
        speech[:], masked[:], used = 0, 0, 0  # the last row of `masked` is for cells in no fragment
        for c in range(CHANNELS):
            lane = lanes[t, c]
            w, delta_weight = as_background.speech[t, c], as_background.delta_weights[t, c]
            add_cell(model, x[t], c, bounds[t, c], w, delta_weight, masked[lane])
            if lane != BACKGROUND:
                w, delta_weight = as_speech.speech[t, c], as_speech.delta_weights[t, c]
                add_cell(model, x[t], c, bounds[t, c], w, delta_weight, speech[lane])
                used |= 1 << lane
        logs[0] = model.log_weights.reshape(-1) + masked.sum(axis=0)
        for lane in range(depth):  # each labelling differs in one lane from one already scored
            for i in range(1 << lane if used >> lane & 1 else 0):
                if not i & ~used:
                    old, new, gained, lost = logs[i], logs[i + (1 << lane)], speech[lane], masked[lane]
                    for g in range(count):
                        new[g] = old[g] + (gained[g] - lost[g])
        for i in range(width):
            if not i & ~used:
                log_sum_rows(logs[i].reshape(components, states), emissions[i])
        for s in range(len(state) - 1, -1, -1):
            _keep_better(scores, links, s, predecessor[s])
            for i in range(width):
                scores[s, i] += emissions[i & used, state[s]]
        scores[len(state) :] = LOG_ZERO
        _propagate(edges, scores, links)
