"""Waking an assistant once for each wake word, and keeping the words that it would miss.

An assistant may have a detector of its own, so it is given time to wake by itself. It then plays a chime,
and listens only after that. What is said meanwhile is held, and replayed when it listens.
"""

from collections import deque
from collections.abc import Callable
from itertools import takewhile

import numpy as np

from duomic import RATE
from duomic.outputs.base import WIDTH, Chunk

# In samples.
GRACE = 2 * RATE // 5  # an assistant gets the voice up to 0.3 s after duomic's detector does
MAX_WAIT = 4 * RATE  # for it to listen
_ASSISTANT_LAG = RATE // 5  # of its own detection, behind duomic's
_WORD = RATE  # kept from before a wake, for the speaker's level
_GAP = -RATE // 4, RATE // 10  # around a wake, where the word ends: the detector lags it by -0.05 to 0.2 s
_FRAME = 256
_LEAD_IN = 8 * _FRAME

_SPEECH_POWER = 0.01  # the least, as a share of the wake word's peak


class Handover:
    """Use it under the audio lock. It calls `wake_assistant` unless that wakes within `grace` samples."""

    def __init__(self, wake_assistant: Callable[[], None], grace: int = GRACE) -> None:
        self.holding = False  # the assistant is to get no live audio
        self._wake_assistant, self._grace = wake_assistant, grace
        self._chunks: deque[Chunk] = deque()
        self._woke_at: int | None = None  # as `Chunk.end_sample`
        self._assistant_awake = False

    @property
    def fed(self) -> bool:
        """Whether it gets the audio."""
        return bool(self._chunks)

    def woke(self, *, assistant: bool) -> None:
        """duomic, or the assistant, has heard the wake word in the chunks written so far."""
        if self._woke_at is None and self._chunks:
            self._woke_at = self._chunks[-1].end_sample - _ASSISTANT_LAG * assistant
            self._assistant_awake = assistant
            self._update()
        self._assistant_awake |= assistant

    def write(self, chunk: Chunk) -> None:
        if chunk.muted:
            self.cancel()
            self._chunks.clear()
        else:
            self._chunks.append(chunk)
            self._update()

    def release(self) -> list[Chunk]:
        """The assistant listens. Returns what was said since the wake word, less the leading silence."""
        woke_at = self._woke_at
        self.cancel()
        if woke_at is None:
            return []
        start = _request_start(list(self._chunks), woke_at)
        chunks = list(takewhile(lambda chunk: chunk.end_sample > start, reversed(self._chunks)))[::-1]
        return [_tail(chunk, chunk.end_sample - start) for chunk in chunks]

    def cancel(self) -> None:
        self._woke_at, self.holding = None, False

    def _update(self) -> None:
        now = self._chunks[-1].end_sample
        if self._woke_at is None:
            while self._chunks[0].end_sample < now - _WORD:
                self._chunks.popleft()
        elif now > self._woke_at + MAX_WAIT:
            self.cancel()
        elif now >= self._woke_at + self._grace and not self.holding:
            self.holding = True
            if not self._assistant_awake:
                self._wake_assistant()


def _request_start(chunks: list[Chunk], woke_at: int) -> int:
    """Just before the first speech after the quietest frame near the wake, which follows the word."""
    voice, end = np.concatenate([chunk.voice for chunk in chunks]), chunks[-1].end_sample
    power = np.square(voice[len(voice) % _FRAME :]).reshape(-1, _FRAME).mean(axis=1)
    starts = end - _FRAME * np.arange(len(power), 0, -1)
    near = np.flatnonzero((starts >= woke_at + _GAP[0]) & (starts < woke_at + _GAP[1]))
    if not len(near):
        return woke_at
    gap = near[power[near].argmin()]
    speech = starts[gap:][power[gap:] > _SPEECH_POWER * power[: gap + 1].max()]
    return int(max(starts[gap], speech.min(initial=end) - _LEAD_IN))


def _tail(chunk: Chunk, samples: int) -> Chunk:
    return chunk._replace(voice=chunk.voice[-samples:], pcm=chunk.pcm[-samples * WIDTH :])
