"""Finds commands in a stream of cleaned sound, and rejects all other speech. Does no I/O."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from duomic.errors import DuomicError
from duomic.kernels.jit import f32, kernel
from duomic.recognition import search
from duomic.recognition.commands import Commands, Intent, Word
from duomic.recognition.grammar import Arc, meaning
from duomic.recognition.model import CHANNELS, HOP, PAUSE
from duomic.recognition.ratemap import SILENCE, Ratemap
from duomic.recognition.spotting.acoustic_model import STEP, STRIDE, Network
from duomic.recognition.spotting.scorer import Scorer

# Lengths are in steps of 20 ms.
_SAMPLES = STRIDE * HOP
_MEMORY = 600  # the longest command
_PIECE = 50  # worked on at once
_WAIT, _LONG_WAIT = 3, 18  # the pause that ends a command; and one that a longer phrase begins with
_LEAD = 20  # before a command, in which its speaker must have been silent
_AWAKE = 150  # the network runs for this long after any change in the sound
_FREE, _MOST = 1, 6  # steps of the speaker's other speech that cost nothing, and that rule a phrase out
_OWN = 0.2  # speech with this share of a phrase's power is wholly its speaker's
_BANDS = 4
_STEP_NUMBER, _VOICE, _BACKGROUND = range(3)  # columns of the notes on each step


class Spotter:
    """The result does not depend on how the sound is cut into blocks."""

    def __init__(self, commands: Commands) -> None:
        if commands.model.network is None:
            raise DuomicError(f"model {commands.model.name} has no network, which spotting needs")
        self._weights, self._threshold = commands.model.network, commands.threshold
        self._arcs, self._continues = commands.grammar.arcs, lru_cache(64)(commands.grammar.continues)
        self._scorer = Scorer(commands)
        self._graph = search.build(self._arcs, self._scorer.lexicon)
        self.reset()
        self.process(np.ones(_SAMPLES, f32))  # compiles every kernel now, not in the first command
        search.viterbi(self._graph, np.zeros((_MEMORY, self._scorer.columns), f32))
        self.reset()

    def reset(self) -> None:
        """Forget everything heard."""
        self._ratemap, self._network = Ratemap(), Network(self._weights)
        self._trellis = search.Trellis.start(self._graph, _MEMORY)
        self._rows = _MEMORY + _PIECE + _LEAD + self._network.delay
        self._fits = np.zeros((self._rows, self._scorer.columns), f32)
        self._notes = np.zeros((self._rows, 3))
        self._usual = np.zeros(_BANDS + 1, f32)  # each band's recent power, then steps until sleep
        self._held = np.zeros((2, 0), f32)
        self._steps = 0  # heard
        self._done = 0  # of those, awake: this indexes the rings
        self._judged = 0  # the step at which the last phrase to be judged ended

    def process(self, voice: np.ndarray, background: np.ndarray | None = None) -> list[Intent]:
        """Take (n,) samples at 16 kHz and, if there is one, the cleaner's background for the same time."""
        held = self._held.shape[1]
        both = np.empty((2, held + len(voice)), f32)
        both[:, :held], both[0, held:], both[1, held:] = (
            self._held,
            voice,
            0 if background is None else background,
        )
        whole = both.shape[1] - both.shape[1] % _SAMPLES
        self._held = both[:, whole:].copy()
        found = []
        for start in range(0, whole, _PIECE * _SAMPLES):
            found += self._hear(both, start, min(start + _PIECE * _SAMPLES, whole))
        return found

    def flush(self) -> list[Intent]:
        """End the stream: give any command that was waiting for its pause, and reset."""
        found = self.process(np.zeros((self._network.delay + _LONG_WAIT + 10) * _SAMPLES, f32))
        self.reset()
        return found

    def _hear(self, both: np.ndarray, start: int, end: int) -> list[Intent]:
        power = self._ratemap.process(both[0, start:end])
        power = _keep_lively(power, both, start, self._usual, self._notes, self._steps, self._done)
        self._steps += (end - start) // _SAMPLES
        if not len(power):
            self._trellis.scores[:] = search.NEVER
            return []
        fits, found = self._scorer.fits(self._network.process(power)), []
        for t in range(len(fits)):
            search.advance(*self._graph, *self._trellis, fits[t : t + 1], self._done, f32(0))
            self._fits[self._done % self._rows] = fits[t]
            self._done += 1
            if self._trellis.scores[-1] > 0 and (intent := self._judge()):
                self._trellis.scores[:] = search.NEVER
                found.append(intent)
        return found

    def _judge(self) -> Intent | None:
        """The best phrase, if its closing pause is long enough and it is believable."""
        path = search.retrace(self._graph, self._trellis, self._done)
        if path is None or path.states[-_WAIT:].any():
            return None
        taken = [self._arcs[index] for index in path.arcs[:, 0]]
        words = path.words(self._arcs)
        end, wait = path.start + words[-1][2], self._continues(tuple(word for word, _, _ in words))
        if end == self._judged or (wait and self._done - end < _LONG_WAIT):
            return None
        self._judged = end
        # The sound that the network has looked ahead to counts too, as speech if the last step was.
        ahead = self._network.delay
        steps = np.arange(path.start - _LEAD, self._done + ahead)
        fits = self._fits[np.minimum(steps, self._done - 1) % self._rows]
        notes = self._notes[(steps - ahead) % self._rows]
        own = fits[_LEAD:]
        confidence = min(self._scorer.confidence(w, own[a:b], path.states[a:b]) for w, a, b in words)
        confidence *= _apartness(np.pad(path.states != PAUSE, (_LEAD, ahead)), fits[:, -1], notes)
        if confidence < self._threshold:
            return None
        ends = (notes[_LEAD:, _STEP_NUMBER] + 1) * STEP  # a word's first step may be from before a sleep
        timed = [Word(w, ends[b - 1] - (b - a) * STEP, ends[b - 1]) for w, a, b in words]
        return heard(taken, timed, confidence)


def heard(arcs: Sequence[Arc], words: Sequence[Word], confidence: float) -> Intent:
    timed = tuple(Word(text, round(float(start), 2), round(float(end), 2)) for text, start, end in words)
    text = " ".join(word.text for word in words)
    return Intent(*meaning(arcs), text, round(confidence, 3), timed[0].start, timed[-1].end, timed)


def _apartness(in_word: np.ndarray, speech: np.ndarray, notes: np.ndarray) -> float:
    """1 when a phrase stands alone, falling to 0 as its speaker also talks before, within or after it.

    Speech is the speaker's if it is about as loud as the phrase, and louder than the background explains.
    """
    voice, background = notes[in_word, _VOICE].mean() + SILENCE, notes[in_word, _BACKGROUND].mean()
    # Before a talker starts, the cleaner passes a lone TV whole; afterwards only a little of it is left.
    explained = background * np.where(np.arange(len(notes)) < _LEAD, 3, 0.3)
    loudness = np.clip((notes[:, _VOICE] - explained) / (_OWN * voice), 0, 1)
    loudness[:_LEAD] /= 2  # this is the longer stretch, and may hold the phrase's own first sound
    beside = np.convolve(in_word, np.ones(3), "same") > 0  # a word's edge is uncertain by a step
    intruding = (speech * loudness)[~beside].sum()
    return float(np.clip((_MOST - intruding) / (_MOST - _FREE), 0, 1))


@kernel
def _keep_lively(
    power: np.ndarray,
    both: np.ndarray,
    start: int,
    usual: np.ndarray,
    notes: np.ndarray,
    steps: int,
    done: int,
) -> np.ndarray:
    """Drop the steps in which nothing has changed for a while, and make notes on the rest."""
    kept = 0
    for step in range(len(power) // STRIDE):
        usual[-1] = max(usual[-1] - f32(1), f32(0))
        for band in range(_BANDS):
            now = f32(SILENCE)
            for t in range(step * STRIDE, (step + 1) * STRIDE):
                for c in range(band * CHANNELS // _BANDS, (band + 1) * CHANNELS // _BANDS):
                    now += power[t, c]
            if now > f32(2.5) * usual[band]:
                usual[-1] = _AWAKE
            usual[band] += f32(0.05) * (now - usual[band])
        if usual[-1] > 0:
            note = notes[(done + kept) % len(notes)]
            note[_STEP_NUMBER] = steps + step
            for output in range(2):
                x = both[output, start + step * _SAMPLES : start + (step + 1) * _SAMPLES]
                total, square = f32(0), f32(0)
                for n in range(_SAMPLES):
                    total += x[n]
                    square += x[n] * x[n]
                variance = square - total * total / f32(_SAMPLES)
                note[_VOICE + output] = variance if 0 < variance < f32(1e30) else f32(0)
            for t in range(STRIDE):
                for c in range(CHANNELS):
                    power[kept * STRIDE + t, c] = power[step * STRIDE + t, c]
            kept += 1
    return power[: kept * STRIDE]
