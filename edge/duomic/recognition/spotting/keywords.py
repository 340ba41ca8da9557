"""Keyword spotting: a Viterbi search that may start at any step, over trained and enrolled words."""

from functools import lru_cache

import numpy as np

from duomic.errors import DuomicError
from duomic.kernels.jit import f32, kernel
from duomic.recognition import search
from duomic.recognition.commands import Commands, Intent, Miss, Word
from duomic.recognition.model import CHANNELS, HOP, PAUSE
from duomic.recognition.ratemap import SILENCE, Ratemap
from duomic.recognition.spotting.acoustic_model import STEP_S, STRIDE, AcousticModel
from duomic.recognition.spotting.scorer import Scorer

# A step is 20 ms.
_STEP_SAMPLES = STRIDE * HOP
_MAX_STEPS = 600  # the longest command
_BATCH_STEPS = 50  # decoded at once
_PAUSE_STEPS, _PREFIX_PAUSE_STEPS = 3, 18  # end a command; the second if it may continue
_LEAD_STEPS = 20  # before a command, in which its speaker must have been silent
# With no wake word, any speech could be a command, so it needs longer silences and more confidence.
_STRICT_LEAD_STEPS, _STRICT_PAUSE_STEPS, _STRICT_POWER = 50, 25, 2
_HANGOVER_STEPS = 150  # the network runs for this long after any change in the sound
_FREE_STEPS, _VETO_STEPS = 1, 6  # of the speaker's other speech: tolerated, and rejecting
_SPEAKER_SHARE = 0.2  # speech with this share of a phrase's power is attributed to its speaker
_SURE = 0.5  # confidence in a wake word, for what follows it to count as a request
_BANDS = 4
_STEP_NUMBER, _VOICE, _BACKGROUND = range(3)  # columns of `energies`


class KeywordSpotter:
    """The result does not depend on how the sound is cut into blocks."""

    def __init__(self, commands: Commands) -> None:
        if commands.model.network is None:
            raise DuomicError(f"model {commands.model.name} has no network, which spotting needs")
        self._weights, self._threshold = commands.model.network, commands.threshold
        self._arcs, self._continues = commands.grammar.arcs, lru_cache(64)(commands.grammar.continues)
        self._start, self._strict = commands.grammar.start, commands.strict
        self._lead = _STRICT_LEAD_STEPS if self._strict else _LEAD_STEPS
        self._pause = _STRICT_PAUSE_STEPS if self._strict else _PAUSE_STEPS
        self._scorer = Scorer(commands)
        self._graph = search.build(self._arcs, self._scorer.lexicon)
        self.reset()
        self.listen(np.ones(_STEP_SAMPLES, f32))  # compiles every kernel now, not in the first command
        search.viterbi(self._graph, np.zeros((_MAX_STEPS, self._scorer.columns), f32))
        self.reset()

    def reset(self) -> None:
        """Forget everything heard."""
        self._ratemap, self._network = Ratemap(), AcousticModel(self._weights)
        self._trellis = search.Trellis.start(self._graph, _MAX_STEPS)
        self._rows = _MAX_STEPS + _BATCH_STEPS + self._lead + self._network.delay
        self._emissions = np.zeros((self._rows, self._scorer.columns), f32)
        self._energies = np.zeros((self._rows, 3))
        self._gate = np.zeros(_BANDS + 1, f32)  # each band's mean power, then the hangover left
        self._held = np.zeros((2, 0), f32)
        self._steps = 0  # received
        self._done = 0  # of those, decoded: indexes the ring buffers
        self._last_miss = -1  # the step at which it began
        self._last_end = 0  # of the last phrase that was accepted or rejected

    def listen(self, voice: np.ndarray, background: np.ndarray | None = None) -> list[Intent | Miss]:
        """Take (n,) samples at 16 kHz and, if there is one, the cleaner's background for the same time."""
        held = self._held.shape[1]
        both = np.empty((2, held + len(voice)), f32)
        both[:, :held], both[0, held:], both[1, held:] = (
            self._held,
            voice,
            0 if background is None else background,
        )
        whole = both.shape[1] - both.shape[1] % _STEP_SAMPLES
        self._held = both[:, whole:].copy()
        found = []
        for start in range(0, whole, _BATCH_STEPS * _STEP_SAMPLES):
            found += self._decode(both, start, min(start + _BATCH_STEPS * _STEP_SAMPLES, whole))
        return found

    def flush(self) -> list[Intent | Miss]:
        """End the stream: give any command that was waiting for its pause, and reset."""
        found = self.listen(
            np.zeros((self._network.delay + max(self._pause, _PREFIX_PAUSE_STEPS) + 10) * _STEP_SAMPLES, f32)
        )
        self.reset()
        return found

    def _decode(self, both: np.ndarray, start: int, end: int) -> list[Intent | Miss]:
        power = self._ratemap.process(both[0, start:end])
        power = _gate_steps(power, both, start, self._gate, self._energies, self._steps, self._done)
        self._steps += (end - start) // _STEP_SAMPLES
        if not len(power):
            self._trellis.scores[:] = search.LOG_ZERO
            return []
        emissions, found = self._scorer.emissions(self._network.process(power)), []
        for t in range(len(emissions)):
            search.advance(*self._graph, *self._trellis, emissions[t : t + 1], self._done, f32(0))
            self._emissions[self._done % self._rows] = emissions[t]
            self._done += 1
            if self._trellis.scores[-1] > 0 and (result := self._accept()):
                if isinstance(result, Intent):
                    self._trellis.scores[:] = search.LOG_ZERO
                found.append(result)
        return found

    def _accept(self) -> Intent | Miss | None:
        """The best phrase, if its closing pause is long enough and its confidence passes the threshold."""
        path = search.backtrace(self._graph, self._trellis, self._done)
        if path is None or path.states[-self._pause :].any():
            return None
        taken = [self._arcs[index] for index in path.arcs[:, 0]]
        words = path.words(self._arcs)
        end, wait = path.start + words[-1][2], self._continues(tuple(word for word, _, _ in words))
        if end == self._last_end or (wait and self._done - end < _PREFIX_PAUSE_STEPS):
            return None
        self._last_end = end
        # The network's look-ahead has no scores yet, so it repeats the last step's.
        ahead = self._network.delay
        steps = np.arange(path.start - self._lead, self._done + ahead)
        emissions = self._emissions[np.minimum(steps, self._done - 1) % self._rows]
        energies = self._energies[(steps - ahead) % self._rows]
        own = emissions[self._lead :]
        scores = [self._scorer.confidence(word, own[a:b], path.states[a:b]) for word, a, b in words]
        in_word = np.pad(path.states != PAUSE, (self._lead, ahead))
        confidence = min(scores) * _isolation(in_word, emissions[:, -1], energies, self._lead)
        confidence **= _STRICT_POWER if self._strict else 1
        # Times count back from each word's end, as its first step may precede a gated gap.
        ends = (energies[self._lead :, _STEP_NUMBER] + 1) * STEP_S
        intent = Intent.of(
            taken, [Word(w, ends[b - 1] - (b - a) * STEP_S, ends[b - 1]) for w, a, b in words], confidence
        )
        if confidence >= self._threshold:
            return intent
        addressed = bool(self._start) and scores[0] >= _SURE
        if self._last_miss == path.start + words[0][1] or not (
            addressed or confidence >= self._threshold / 2
        ):
            return None
        self._last_miss = path.start + words[0][1]
        return Miss("unsure", intent.start, intent.end, addressed, intent.request, "", intent.confidence)


def _isolation(in_word: np.ndarray, speech: np.ndarray, energies: np.ndarray, lead: int) -> float:
    """1 when a phrase stands alone, falling to 0 as its speaker also talks before, within or after it.

    Speech is the speaker's if it is about as loud as the phrase, and louder than the background explains.
    """
    voice, background = energies[in_word, _VOICE].mean() + SILENCE, energies[in_word, _BACKGROUND].mean()
    # Before a talker starts, the cleaner passes a lone TV whole; afterwards only a little of it is left.
    explained = background * np.where(np.arange(len(energies)) < lead, 3, 0.3)
    loudness = np.clip((energies[:, _VOICE] - explained) / (_SPEAKER_SHARE * voice), 0, 1)
    loudness[:lead] /= 2  # this is the longer stretch, and may hold the phrase's own first sound
    beside = np.convolve(in_word, np.ones(3), "same") > 0  # a word's edge is uncertain by a step
    intruding = (speech * loudness)[~beside].sum()
    return float(np.clip((_VETO_STEPS - intruding) / (_VETO_STEPS - _FREE_STEPS), 0, 1))


@kernel
def _gate_steps(
    power: np.ndarray,
    both: np.ndarray,
    start: int,
    gate: np.ndarray,
    energies: np.ndarray,
    steps: int,
    done: int,
) -> np.ndarray:
    """Energy gate: drop the steps long after any onset, and record both outputs' energies for the rest."""
    kept = 0
    for step in range(len(power) // STRIDE):
        gate[-1] = max(gate[-1] - f32(1), f32(0))
        for band in range(_BANDS):
            now = f32(SILENCE)
            for t in range(step * STRIDE, (step + 1) * STRIDE):
                for c in range(band * CHANNELS // _BANDS, (band + 1) * CHANNELS // _BANDS):
                    now += power[t, c]
            if now > f32(2.5) * gate[band]:
                gate[-1] = _HANGOVER_STEPS
            gate[band] += f32(0.05) * (now - gate[band])
        if gate[-1] > 0:
            energy = energies[(done + kept) % len(energies)]
            energy[_STEP_NUMBER] = steps + step
            for output in range(2):
                x = both[output, start + step * _STEP_SAMPLES : start + (step + 1) * _STEP_SAMPLES]
                total, square = f32(0), f32(0)
                for n in range(_STEP_SAMPLES):
                    total += x[n]
                    square += x[n] * x[n]
                variance = square - total * total / f32(_STEP_SAMPLES)
                energy[_VOICE + output] = variance if 0 < variance < f32(1e30) else f32(0)
            for t in range(STRIDE):
                for c in range(CHANNELS):
                    power[kept * STRIDE + t, c] = power[step * STRIDE + t, c]
            kept += 1
    return power[: kept * STRIDE]
