"""Listens for a wake phrase, finds where the request after it ends, and has that utterance recognised."""

from dataclasses import replace

import numpy as np

from duomic import RATE
from duomic.kernels.jit import f32
from duomic.recognition.commands import Commands, Intent, Miss, Reason, Word
from duomic.recognition.energy_vad import FRAME_SAMPLES, EnergyVad
from duomic.recognition.grammar import Arc, Grammar, meaning, tokens
from duomic.recognition.spotting.keywords import KeywordSpotter
from duomic.recognition.typed.matcher import Match, Matcher

# Lengths are in frames of 20 ms.
_FRAME_S = FRAME_SAMPLES / RATE
_MIN_SPEECH = 8
_MAX_UTTERANCE = 450
_LEAD, _TAIL = 10, 10  # heard before and after the speech
_AWAKE_LEAD = 25  # the first of those after a wake, as the cleaner is slow to pass a voice
_OPENING = 65  # of an utterance are searched for a typed wake phrase
_OPENING_REST = 750  # after a search finds nothing, if a cheaper detector hears every wake phrase anyway
_WAKE_PHRASE = 35  # its usual length
_MAX_WAKE = 55  # a shorter utterance that opens with it, and is no command, is that phrase alone
_WAKE_LAG = 15  # speech that ends this soon after a wake is still the wake phrase
_WAKE_WAIT = 175  # for the request to begin
_PAUSE = 15  # at which recognition starts
_HOLD, _LONG_HOLD = 30, 45  # the pause at which its result is given; and if the speaker may yet go on
_MAX_FAINT = 125  # of faint sound after a request, which may be more of it
_MAX_REMATCH = 300  # a longer utterance is decoded only once, or a Raspberry Pi would fall behind
_RING = _MAX_UTTERANCE + _AWAKE_LEAD + _MAX_FAINT + _TAIL
_SURE, _NEAR = 0.5, 1e-5  # confidences, between which a request is decoded again; any lower if it was woken
_QUIET_RATIO = 0.1  # of the voice's energy to the background's
_QUIET_ENERGY = 1e-7  # -70 dBFS

Result = Intent | Miss


class RequestListener:
    """The result does not depend on how the sound is cut into blocks, if wakes come at the same samples."""

    def __init__(self, commands: Commands) -> None:
        grammar, self._threshold, self._strict = commands.grammar, commands.threshold, commands.strict
        self._grammar = grammar.split(commands.enrolled)
        self._matcher = Matcher(self._grammar) if commands.uses_typed_model else None
        self._rest = 0 if commands.wake_is_typed else _OPENING_REST
        wake = grammar.part(0, grammar.start, commands.vocabulary)
        own = grammar.part(grammar.start, grammar.end, commands.vocabulary)
        self._wakes = (
            KeywordSpotter(replace(commands, grammar=Grammar(wake.arcs, wake.end))) if wake.arcs else None
        )
        needed = own.arcs and (not self._matcher or commands.enrolled.keys() & own.words)
        self._keywords = KeywordSpotter(replace(commands, grammar=own)) if needed else None
        if self._matcher:  # compiles every kernel now, not in the first command
            self._matcher.match(np.sin(np.arange(RATE // 4, dtype=f32)))
        self.reset()

    def reset(self) -> None:
        self._vad = EnergyVad()
        self._sound, self._held = np.zeros((_RING, 2, FRAME_SAMPLES), f32), np.zeros((2, 0), f32)
        self._now = 0  # frames received
        self._first: int | None = None  # of the utterance under way
        self._last = self._speech = 0  # the frame after its latest speech, and its frames of speech
        self._ignored = self._opened = False  # it cannot be a request; its opening has been searched
        self._result: Result | None = None  # that waits for the pause to be long enough
        self._hold, self._doubtful = 0, False  # frames; the result deserves a second decoding
        self._faint = self._last_faint = 0  # frames of faint sound in that pause; the frame after the latest
        self._next_opening = 0  # the frame from which an opening may be searched
        self._woke: int | None = None  # the frame at which the wake phrase was heard
        self._wake_words: tuple[Word, ...] = ()
        if self._wakes:
            self._wakes.reset()

    def wake(self, phrase: str) -> None:
        """The wake phrase has just ended."""
        if self._first is not None and self._now - self._first > _OPENING + _WAKE_LAG:
            self._first = self._now - _WAKE_LAG // 3 + _LEAD  # it came over other speech, which is dropped
        elif self._first is not None and self._last <= self._now - _PAUSE:
            self._first = None
        self._woke, self._ignored, self._result = self._now, False, None
        said = [Arc(0, 0, word) for word in tokens(phrase)]
        self._wake_words = _timed(said, max(self._now - _WAKE_PHRASE, 0), self._now)

    def listen(self, voice: np.ndarray, background: np.ndarray | None = None) -> list[Result]:
        both = np.array([voice, np.zeros_like(voice) if background is None else background], f32)
        both = np.hstack((self._held, np.where(np.abs(both) < 1e6, both, f32(0))))
        count = both.shape[1] // FRAME_SAMPLES
        frames = both[:, : count * FRAME_SAMPLES].reshape(2, count, FRAME_SAMPLES).swapaxes(0, 1)
        self._held, found = both[:, count * FRAME_SAMPLES :].copy(), []
        for frame, energies in zip(frames, frames.var(axis=2).tolist(), strict=True):
            self._sound[self._now % _RING] = frame
            self._now += 1
            for wake in self._wakes.listen(*frame) if self._wakes else ():
                if isinstance(wake, Intent):
                    self.wake(wake.text)
            if result := self._step(self._vad.is_speech(*energies)):
                found.append(result)
        return found

    def flush(self) -> list[Result]:
        found = self.listen(np.zeros((_WAKE_WAIT + _LONG_HOLD) * FRAME_SAMPLES, f32))
        self.reset()
        return found

    @property
    def _asleep(self) -> bool:
        return bool(self._grammar.start) and self._woke is None

    def _step(self, speech: bool) -> Result | None:
        if speech:
            if self._first is None:
                self._first, self._speech, self._ignored, self._opened = self._now - 1, 0, False, False
            self._last, self._speech, self._result = self._now, self._speech + 1, None
            self._faint = 0
        elif self._vad.faint and self._now - self._last > _TAIL:
            self._faint, self._last_faint = self._faint + 1, self._now
        if self._first is None:
            if self._woke is not None and self._now - self._woke > _WAKE_WAIT:
                return self._finish(self._miss("no command", self._woke, self._now))
            return None
        pause, length = self._now - self._last, self._last - self._first
        if self._asleep and not self._opened and (self._now - self._first >= _OPENING or pause == _PAUSE):
            self._search_opening(self._first)
        if length > _MAX_UTTERANCE and not self._ignored:
            self._ignored, woke, self._woke = True, self._woke, None
            return (
                self._miss("too long", self._first, self._last, addressed=True) if woke is not None else None
            )
        if pause == (_PAUSE if self._grammar.start else _HOLD):
            wake_alone = self._woke is not None and self._last <= self._woke + _WAKE_LAG
            if self._ignored or wake_alone or self._speech < _MIN_SPEECH:
                self._first = None
                return None
            self._recognise(self._first)
        if self._result and self._doubtful and pause >= _HOLD:
            self._recognise(self._first, again=True)
        if self._first is None or not self._result or pause < self._hold:
            return None
        if self._hold == _LONG_HOLD and self._matcher and self._faint >= _MIN_SPEECH:
            if self._now - self._last_faint < _PAUSE and pause < _MAX_FAINT:
                return None
            return self._finish(self._with_faint_ending(self._first, self._result))
        return self._finish(self._result)

    def _with_faint_ending(self, first: int, short: Result) -> Result:
        """Hear the utterance again with the faint sound after it. It counts if it makes another phrase."""
        self._last = self._last_faint
        self._recognise(first)
        longer = self._result or short
        if isinstance(short, Miss):
            return longer if isinstance(longer, Intent) else short
        nearest = longer.request if isinstance(longer, Intent) else longer.nearest
        return short if nearest in ("", short.request) else longer

    def _finish(self, result: Result) -> Result:
        self._first = self._woke = self._result = None
        self._wake_words = ()
        return result

    def _audio(self, first: int, end: int) -> np.ndarray:
        """The voice and the background, (2, n)."""
        frames = np.arange(max(first, 0, self._now - _RING), min(end, self._now))
        return self._sound[frames % _RING].swapaxes(0, 1).reshape(2, -1)

    def _search_opening(self, first: int) -> None:
        """Wake on a typed phrase. A command without one is followed up, so that its miss has a reason."""
        self._opened, match = True, None
        if self._matcher and self._speech >= _MIN_SPEECH and self._now >= self._next_opening:
            match = self._matcher.opening(self._audio(first - _LEAD, self._last + _TAIL)[0])
            self._next_opening = 0 if match else self._now + self._rest
        self._ignored = match is None
        if match and match.arcs:
            self._woke, self._wake_words = (
                first,
                _timed(match.arcs, first, min(self._last, first + _WAKE_PHRASE)),
            )

    def _recognise(self, first: int, again: bool = False) -> None:
        """Set the result and its hold, or close an utterance that was only the wake phrase."""
        woke = first if self._woke is None else self._woke + _TAIL // 2
        voice, background = self._audio(
            min(first - _LEAD, max(first - _AWAKE_LEAD, woke)), self._last + _TAIL
        )
        match, strict = None, self._strict or self._asleep
        if self._matcher:
            match = (
                self._matcher.rematch(voice, background, strict)
                if again
                else self._matcher.match(voice, strict)
            )
            confidence = match.confidence if match else 0
            doubtful = (_NEAR if strict else 0) <= confidence < max(_SURE, self._threshold)
            self._doubtful = doubtful and not (again or self._asleep) and self._last - first <= _MAX_REMATCH
        intent = self._typed_intent(match, first) if match and match.confidence >= self._threshold else None
        if not intent and not (match and match.contradicted):
            intent = self._keyword_intent(first)
            self._doubtful &= not intent
        may_go_on = not intent or self._continues(intent)
        self._hold = _LONG_HOLD if may_go_on and not self._asleep else _HOLD
        if intent and not self._asleep:
            self._result = intent
        elif intent:
            self._result = self._miss("no wake word", first, self._last, nearest=intent.request)
        elif self._woke == first and self._last - first < _MAX_WAKE:
            self._first, self._woke, self._result = None, self._last, None
        elif self._asleep or (self._woke is None and not match):
            self._first = self._result = None  # talk in the room
        else:
            quiet = voice.var() < max(_QUIET_RATIO * background.var(), _QUIET_ENERGY)
            reason: Reason = "too quiet" if quiet else "not a command"
            self._result = self._miss(reason, first, self._last)
            if match:
                reason = reason if quiet else "unsure slot" if match.slot else "unsure"
                nearest, confidence = meaning(match.arcs).request, round(match.confidence, 3)
                self._result = replace(
                    self._result, reason=reason, nearest=nearest, slot=match.slot, confidence=confidence
                )

    def _continues(self, intent: Intent) -> bool:
        """A number may be one word of the grammar, and an enrolled phrase is several."""
        return self._grammar.continues(word.text for word in intent.words) or self._grammar.continues(
            intent.text.split()
        )

    def _typed_intent(self, match: Match, first: int) -> Intent:
        words = _timed(match.arcs, first, self._last)
        earlier = self._wake_words if match.arcs[0].source == self._grammar.start else ()
        return Intent.of(match.arcs, [*earlier, *words], match.confidence)

    def _keyword_intent(self, first: int) -> Intent | None:
        """An enrolled or trained phrase that is all of the utterance."""
        if not self._keywords:
            return None
        begin = max(first - _LEAD, 0, (self._woke or 0) - _WAKE_LAG // 3)
        found = self._keywords.listen(*self._audio(begin, self._now)) + self._keywords.flush()
        if len(intents := [each for each in found if isinstance(each, Intent)]) != 1:
            return None
        (intent,) = intents
        offset = begin * _FRAME_S
        words = (
            *self._wake_words,
            *(Word(w, round(a + offset, 2), round(b + offset, 2)) for w, a, b in intent.words),
        )
        text = " ".join(word.text for word in words)
        return replace(intent, text=text, start=words[0].start, end=words[-1].end, words=words)

    def _miss(self, reason: Reason, first: int, end: int, nearest: str = "", addressed: bool = False) -> Miss:
        times = round(first * _FRAME_S, 2), round(end * _FRAME_S, 2)
        return Miss(reason, *times, addressed or self._woke is not None, nearest)


def _timed(arcs: list[Arc], first: int, end: int) -> tuple[Word, ...]:
    """Moonshine gives no times, so the words share the utterance by their lengths."""
    texts = [arc.word for arc in arcs if arc.word]
    edges = np.cumsum([0, *map(len, texts)])
    edges = (first + (end - first) * edges / edges[-1]) * _FRAME_S
    return tuple(map(Word, texts, edges.round(2).tolist(), edges[1:].round(2).tolist()))
