"""What the room memory observes in each interval, and the evidence that it gathers on unknown places."""

from dataclasses import dataclass, field

import numpy as np

from duomic import RATE
from duomic.separation.layout import BINS, BLOCK
from duomic.separation.live.buffers import INTERVAL_BLOCKS, TOTAL, State
from duomic.separation.live.framing import HOP

INTERVAL_S = INTERVAL_BLOCKS * BLOCK / RATE
_AUDIBLE = 0.03  # power, over a candidate's own
_REPLACE_S = 2.0  # of other sound, after which that replaces a candidate
_MEMORY_S = 60.0
_CONTRAST_RATE = 0.2
_KEPT_GAIN, _KEPT_CONTRAST = 0.6, 0.8  # shares of the power, and of the usual contrast


@dataclass
class Interval:
    signature: np.ndarray  # (4, BINS), not normalised
    contrast: list[float]  # with each slot's template: the mean over bins, in nats
    mirrored_contrast: float
    power: float  # mean square of the input
    gain: float  # output over input power
    overlap_s: float  # with a voice, and a talker who is being removed
    competing: bool  # the source model reports a talker in the background
    voice: bool

    @classmethod
    def take(cls, state: State) -> "Interval":
        """Read the kernels' sums, and clear them."""
        totals, signature = state["totals"].tolist(), state["interval_signature"].copy()
        state["totals"] = state["interval_signature"] = state["interval_blocks"] = 0
        weight, power = totals[TOTAL.weight] + 1e-9, totals[TOTAL.input_power] + 1e-20
        return cls(
            signature,
            [total / weight for total in totals[TOTAL.contrast :]],
            totals[TOTAL.mirrored_contrast] / weight,
            power * HOP / (INTERVAL_BLOCKS * BLOCK),
            totals[TOTAL.output_power] / power,
            totals[TOTAL.overlap] * HOP / RATE,
            totals[TOTAL.competing] > INTERVAL_BLOCKS / 2,
            totals[TOTAL.present] > 0,
        )

    @property
    def background_only(self) -> bool:
        return self.gain < 0.1 and not self.voice


@dataclass
class Candidate:
    """Sound from one place that is not known."""

    signature: np.ndarray = field(default_factory=lambda: np.zeros((4, BINS), np.float32))
    seconds: float = 0.0  # for which it has been heard
    speech_s: float = 0.0  # of those, as a competing talker
    power: float = 0.0
    contrast: float = 0.0  # usual, of its own intervals
    unheard_s: float = 0.0
    rival: "Candidate | None" = None  # other sound since it was last heard
    talked_over: bool = False

    @property
    def speaks(self) -> bool:
        return self.speech_s > self.seconds / 3

    def is_kept(self, interval: Interval, contrast: float) -> bool:
        """Whether the output is mostly this sound."""
        return interval.gain > _KEPT_GAIN and contrast > _KEPT_CONTRAST * self.contrast > 0

    def follow(self, interval: Interval, contrast: float) -> "Candidate":
        """Itself, with the interval added if that is from the same place; or the rival that replaces it."""
        if self.seconds and contrast <= 0:
            if interval.power > _AUDIBLE * self.power:
                self.rival = (self.rival or Candidate())._add(interval)
            return self.rival if self.rival and self.rival.seconds >= min(_REPLACE_S, self.seconds) else self
        if self.seconds:
            self.contrast += (_CONTRAST_RATE if self.contrast else 1) * (contrast - self.contrast)
        return self._add(interval)

    def _add(self, interval: Interval) -> "Candidate":
        self.seconds += INTERVAL_S
        self.speech_s += INTERVAL_S * interval.competing
        rate = INTERVAL_S / min(self.seconds, _MEMORY_S)
        self.signature = self.signature + rate * (interval.signature - self.signature)
        self.power += rate * (interval.power - self.power)
        self.unheard_s, self.rival = 0, None
        return self
