"""Viterbi search through a grammar whose words are left-to-right HMMs.

A word has states in proportion to its length, so staying and moving on cost the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.recognition.grammar import Arc
from duomic.recognition.model import PAUSE, Lexicon

LOG_ZERO = f32(-1e30)  # the score of a node that no path has reached


class Graph(NamedTuple):
    """Nodes are the HMM states of every word in the grammar, then its non-emitting junctions, in order."""

    state: np.ndarray  # (states,): the model's state that scores each
    predecessor: np.ndarray  # (states,): the node that each is entered from
    edges: np.ndarray  # (edges, 3): source node, target junction's node, and the arc that it ends or -1

    @property
    def nodes(self) -> int:
        return int(self.edges[-1, 1]) + 1


class Path(NamedTuple):
    score: float
    start: int  # first frame
    states: np.ndarray  # (frames,): the model's state in each frame
    arcs: np.ndarray  # (arcs, 2): each arc taken, and the frame after it and any pause that follows it

    def words(self, arcs: Sequence[Arc]) -> list[tuple[str, int, int]]:
        """Each word, its first frame and the frame after its last, counted from `start`."""
        found, first = [], 0
        for index, end in self.arcs.tolist():
            if arcs[index].word:
                frames = first + np.flatnonzero(self.states[first:end] != PAUSE)
                found.append((arcs[index].word, int(frames[0]), int(frames[-1]) + 1))
                first = end
        return found


def build(arcs: Sequence[Arc], lexicon: Lexicon) -> Graph:
    """A pause may come first, and after any word."""
    count = 1 + sum(len(lexicon[arc.word]) + 1 for arc in arcs if arc.word)
    state, predecessor = np.full(count, PAUSE, np.int32), np.arange(-1, count - 1, dtype=np.int32)
    predecessor[0] = count
    zero = count + 1  # the grammar's junction 0 comes after the first pause
    edges, at = [(count, zero, -1), (0, zero, -1)], 1
    for index, arc in enumerate(arcs):
        if arc.word:
            end = at + len(lexicon[arc.word])
            state[at:end], predecessor[at] = lexicon[arc.word], zero + arc.source
            edges += [(end - 1, zero + arc.target, index), (end, zero + arc.target, index)]
            at = end + 1
        else:
            edges.append((zero + arc.source, zero + arc.target, index))
    return Graph(state, predecessor, np.array(edges, np.int32))


def chain(words: Sequence[str]) -> list[Arc]:
    """The grammar of one sentence."""
    return [Arc(i, i + 1, word) for i, word in enumerate(words)]


class Trellis(NamedTuple):
    """The best score at each node, and ring buffers of back-pointers."""

    scores: np.ndarray  # (nodes,)
    moved: np.ndarray  # (rows, states): entered in this frame, rather than stayed in
    winners: np.ndarray  # (rows, junctions): the edge taken

    @classmethod
    def start(cls, graph: Graph, frames: int) -> "Trellis":
        """Row 0 is the moment before the first frame."""
        states = len(graph.state)
        moved = np.empty((frames + 1, states), np.bool_)
        winners = np.empty((frames + 1, graph.nodes - states), np.int32)
        trellis = cls(np.full(graph.nodes, LOG_ZERO), moved, winners)
        _propagate(graph.edges, trellis.scores, winners[0], f32(0))
        return trellis


@kernel
def _propagate(edges: np.ndarray, scores: np.ndarray, winners: np.ndarray, entry: f32) -> None:
    """Pass word-end scores through the junctions. A new path may start with the score `entry`."""
    first = len(scores) - len(winners)
    for node in range(first, len(scores)):
        scores[node], winners[node - first] = LOG_ZERO, -1
    scores[first] = entry
    for e in range(len(edges)):
        source, target = np.uint32(edges[e, 0]), np.uint32(edges[e, 1])
        if scores[source] > scores[target]:
            scores[target], winners[target - first] = scores[source], e


@kernel
def advance(
    state: np.ndarray,
    predecessor: np.ndarray,
    edges: np.ndarray,
    scores: np.ndarray,
    moved: np.ndarray,
    winners: np.ndarray,
    emissions: np.ndarray,
    done: int,
    entry: f32,
) -> None:
    """Viterbi steps over `emissions`, (frames, model states), after `done` earlier frames."""
    for t in range(len(emissions)):
        row = (done + t + 1) % len(moved)
        fit, came = emissions[t], moved[row]
        for back in range(len(state)):  # last first, so that each reads its neighbour's old score
            s = np.uint32(len(state) - 1 - back)
            stay, move = scores[s], scores[np.uint32(predecessor[s])]
            came[s] = move > stay
            scores[s] = max(stay, move) + fit[np.uint32(state[s])]
        _propagate(edges, scores, winners[row], entry)


@kernel
def _backtrace(
    state: np.ndarray,
    predecessor: np.ndarray,
    edges: np.ndarray,
    moved: np.ndarray,
    winners: np.ndarray,
    done: int,
) -> tuple[int, np.ndarray, np.ndarray]:
    rows, first = moved.shape
    states, arcs = np.empty(rows, np.int32), np.empty((winners.shape[1], 2), np.int32)
    node, back, count = first + winners.shape[1] - 1, 0, 0
    while node != first:
        row = (done - back) % rows
        if back == rows or (node > first and winners[row, node - first] < 0):
            return -1, states, arcs
        if node < first:
            back += 1
            states[rows - back] = state[node]
            node = predecessor[node] if moved[row, node] else node
        else:
            edge = edges[winners[row, node - first]]
            node = edge[0]
            if edge[2] >= 0:
                count += 1
                arcs[-count, 0], arcs[-count, 1] = edge[2], -back
    for i in range(len(arcs) - count, len(arcs)):
        arcs[i, 1] += back
    return back, states[rows - back :], arcs[len(arcs) - count :]


def backtrace(graph: Graph, trellis: Trellis, done: int) -> Path | None:
    """The best path that ends now, unless there is none or it is longer than the ring buffers."""
    if trellis.scores[-1] < LOG_ZERO / 2:
        return None
    frames, states, arcs = _backtrace(*graph, trellis.moved, trellis.winners, done)
    return Path(float(trellis.scores[-1]), done - frames, states, arcs) if frames >= 0 else None


def viterbi(graph: Graph, emissions: np.ndarray) -> Path | None:
    """The best path over `emissions`, (frames, model states) of log scores. None if they are too few."""
    trellis = Trellis.start(graph, len(emissions))
    advance(*graph, *trellis, np.ascontiguousarray(emissions, f32), 0, LOG_ZERO)
    return backtrace(graph, trellis, len(emissions))
