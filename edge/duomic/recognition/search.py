"""Viterbi search through a grammar whose words are left-to-right HMMs.

A word has states in proportion to its length, so staying and moving on cost the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duomic.kernels.jit import f32, kernel
from duomic.recognition.grammar import Arc
from duomic.recognition.model import PAUSE, Lexicon

NEVER = f32(-1e30)  # the score of a place that no path has reached


class Graph(NamedTuple):
    """Places are the HMM states of every word in the grammar, then its junctions, first to last."""

    state: np.ndarray  # (states,): the model's state that scores each
    before: np.ndarray  # (states,): the place that each is entered from
    edges: np.ndarray  # (edges, 3): from a place, to a junction's place, and the arc that it ends or -1

    @property
    def places(self) -> int:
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
    state, before = np.full(count, PAUSE, np.int32), np.arange(-1, count - 1, dtype=np.int32)
    before[0] = count
    zero = count + 1  # the grammar's junction 0 comes after the first pause
    edges, at = [(count, zero, -1), (0, zero, -1)], 1
    for index, arc in enumerate(arcs):
        if arc.word:
            end = at + len(lexicon[arc.word])
            state[at:end], before[at] = lexicon[arc.word], zero + arc.source
            edges += [(end - 1, zero + arc.target, index), (end, zero + arc.target, index)]
            at = end + 1
        else:
            edges.append((zero + arc.source, zero + arc.target, index))
    return Graph(state, before, np.array(edges, np.int32))


def chain(words: Sequence[str]) -> list[Arc]:
    """The grammar of one sentence."""
    return [Arc(i, i + 1, word) for i, word in enumerate(words)]


class Trellis(NamedTuple):
    """The best score at each place, and rings that remember how each was reached."""

    scores: np.ndarray  # (places,)
    moved: np.ndarray  # (rows, states): entered in this frame, rather than stayed in
    winners: np.ndarray  # (rows, junctions): the edge taken

    @classmethod
    def start(cls, graph: Graph, frames: int) -> "Trellis":
        """Row 0 is the moment before the first frame."""
        states = len(graph.state)
        moved = np.empty((frames + 1, states), np.bool_)
        winners = np.empty((frames + 1, graph.places - states), np.int32)
        trellis = cls(np.full(graph.places, NEVER), moved, winners)
        _settle(graph.edges, trellis.scores, winners[0], f32(0))
        return trellis


@kernel
def _settle(edges: np.ndarray, scores: np.ndarray, winners: np.ndarray, entry: f32) -> None:
    """Carry the ends of words through the junctions. A path may begin here with the score `entry`."""
    first = len(scores) - len(winners)
    for place in range(first, len(scores)):
        scores[place], winners[place - first] = NEVER, -1
    scores[first] = entry
    for e in range(len(edges)):
        source, target = np.uint32(edges[e, 0]), np.uint32(edges[e, 1])
        if scores[source] > scores[target]:
            scores[target], winners[target - first] = scores[source], e


@kernel
def advance(
    state: np.ndarray,
    before: np.ndarray,
    edges: np.ndarray,
    scores: np.ndarray,
    moved: np.ndarray,
    winners: np.ndarray,
    fits: np.ndarray,
    done: int,
    entry: f32,
) -> None:
    """Take a graph and a trellis that has seen `done` frames through `fits`, (frames, model states)."""
    for t in range(len(fits)):
        row = (done + t + 1) % len(moved)
        fit, came = fits[t], moved[row]
        for back in range(len(state)):  # last first, so that each reads its neighbour's old score
            s = np.uint32(len(state) - 1 - back)
            stay, move = scores[s], scores[np.uint32(before[s])]
            came[s] = move > stay
            scores[s] = max(stay, move) + fit[np.uint32(state[s])]
        _settle(edges, scores, winners[row], entry)


@kernel
def _retrace(
    state: np.ndarray,
    before: np.ndarray,
    edges: np.ndarray,
    moved: np.ndarray,
    winners: np.ndarray,
    done: int,
) -> tuple[int, np.ndarray, np.ndarray]:
    rows, first = moved.shape
    states, arcs = np.empty(rows, np.int32), np.empty((winners.shape[1], 2), np.int32)
    place, back, count = first + winners.shape[1] - 1, 0, 0
    while place != first:
        row = (done - back) % rows
        if back == rows or (place > first and winners[row, place - first] < 0):
            return -1, states, arcs
        if place < first:
            back += 1
            states[rows - back] = state[place]
            place = before[place] if moved[row, place] else place
        else:
            edge = edges[winners[row, place - first]]
            place = edge[0]
            if edge[2] >= 0:
                count += 1
                arcs[-count, 0], arcs[-count, 1] = edge[2], -back
    for i in range(len(arcs) - count, len(arcs)):
        arcs[i, 1] += back
    return back, states[rows - back :], arcs[len(arcs) - count :]


def retrace(graph: Graph, trellis: Trellis, done: int) -> Path | None:
    """The best path that ends now, unless there is none or it began before the rings remember."""
    if trellis.scores[-1] < NEVER / 2:
        return None
    frames, states, arcs = _retrace(*graph, trellis.moved, trellis.winners, done)
    return Path(float(trellis.scores[-1]), done - frames, states, arcs) if frames >= 0 else None


def viterbi(graph: Graph, fits: np.ndarray) -> Path | None:
    """The best path over all of `fits`, (frames, model states) of log scores. None if they are too few."""
    trellis = Trellis.start(graph, len(fits))
    advance(*graph, *trellis, np.ascontiguousarray(fits, f32), 0, NEVER)
    return retrace(graph, trellis, len(fits))
