"""Voice activity in each 20 ms frame, from the energies of the voice and the background.

The cleaner's own presence, which `utterances` follows, cannot serve for commands: a mono file has none, and
its hangover would add to the wait for every intent.
"""

from collections import deque

from duomic import RATE

FRAME_SAMPLES = RATE // 50
_SILENCE = 1e-11  # mean square, below 16-bit quantisation noise
_FLOOR_FRAMES = 100  # over which the least energy is the noise floor
_OVER_FLOOR = 4.0
_OVER_BACKGROUND = 0.1  # the cleaner leaves less than this share of the background in the voice
_PEAK_DECAY = 10 ** (-0.4 / 50)  # 4 dB a second
_ONSET_SHARE, _SUSTAIN_SHARE = 0.06, 0.015  # of the recent peak: to start speech, and to continue it
_FAINT_SHARE = 0.004  # and to be what the cleaner may have left of it
_SUSTAIN_FRAMES = 8


class EnergyVad:
    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        self._voice = self._background = self._peak = 0.0
        self._quiet = _SUSTAIN_FRAMES
        self.faint = False  # the last frame may have been speech

    def is_speech(self, voice: float, background: float) -> bool:
        """Takes the next frame's mean squares."""
        rate = 0.5 if self._recent else 1.0
        self._voice += rate * (voice - self._voice)
        self._background += rate * (background - self._background)
        self._recent.append(self._voice)
        self._peak = max(self._voice, self._peak * _PEAK_DECAY)
        share = _SUSTAIN_SHARE if self._quiet < _SUSTAIN_FRAMES else _ONSET_SHARE
        floor = _OVER_FLOOR * min(self._recent) + _SILENCE
        speech = self._voice > max(floor, _OVER_BACKGROUND * self._background, share * self._peak)
        self.faint = self._voice > max(floor, _FAINT_SHARE * self._peak)
        self._quiet = 0 if speech else self._quiet + 1
        return speech
