"""Spotting a muted, dead, clipping, noisy or duplicated channel from the audio itself."""

import numpy as np

from duomic import RATE

EXCERPT = 256  # samples
EXCERPTS = 16  # for each verdict
INTERVAL = RATE // 4  # samples from one excerpt to the next, so a verdict every 4 s
FLAT_DB = -96.0  # dBFS: below any live microphone's own noise
FAINT_DB = -85.0  # dBFS: a converter with nothing connected
IMBALANCE_DB = 12.0  # microphones 6 cm apart hear the same sound within a few dB
_SIDES = ("left", "right")


def levels_db(samples: np.ndarray) -> np.ndarray:
    """RMS level in dBFS along the last axis, without DC."""
    return 10 * np.log10(samples.var(axis=-1) + 1e-12)


class ChannelWatch:
    """Looks at a sixteenth of the audio. `problems` maps a code to a message, and is replaced whole."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._excerpts = np.zeros((EXCERPTS, 2, EXCERPT), np.float32)
        self._newest: np.ndarray | None = None
        self._count = self._filled = self._skip = 0
        self._dead: tuple[int, float] | None = None  # the side, and the level it never rose above

    @property
    def levels_db(self) -> list[float | None]:
        """Both channels' levels in the newest excerpt, if there is one."""
        if self._newest is None:
            return [None, None]
        return [round(float(level), 1) for level in levels_db(self._newest)]

    def update(self, samples: np.ndarray) -> None:
        """samples: (n, 2)."""
        while self._skip < len(samples):
            taken = samples[self._skip : self._skip + EXCERPT - self._filled]
            self._excerpts[self._count, :, self._filled : self._filled + len(taken)] = taken.T
            self._filled += len(taken)
            self._skip += len(taken)
            if self._filled == EXCERPT:
                self._newest = self._excerpts[self._count]
                self._filled, self._count = 0, (self._count + 1) % EXCERPTS
                self._skip += INTERVAL - EXCERPT
                if self._count == 0:
                    self.problems = self._judge(self._excerpts)
        self._skip -= len(samples)

    def _judge(self, x: np.ndarray) -> dict[str, str]:
        levels = levels_db(x)  # (excerpts, 2)
        if levels.max() < FLAT_DB:
            return {"muted": "both microphones are digitally silent: check the mixer and any privacy switch"}
        problems = self._imbalance(x, levels)
        if (levels_db(x[:, 0] - x[:, 1]) < np.maximum(levels[:, 0] - 60, -119)).all():
            problems["duplicated"] = (
                "both channels carry the same microphone, so sounds cannot be separated: capture from the "
                "card itself, not through a mono device"
            )
        clipped = (np.abs(x).max(axis=2) > 0.98).mean(axis=0) > 0.1
        if clipped.any():
            which = "both microphones clip" if clipped.all() else f"the {_SIDES[clipped.argmax()]} one clips"
            problems["clipping"] = f"the sound is too loud, and {which}: lower [capture] gain_db"
        return problems

    def _imbalance(self, x: np.ndarray, levels: np.ndarray) -> dict[str, str]:
        """One side far above the other: either it carries static, or the other does not hear the room."""
        highest = levels.max(axis=0)
        swing = highest - levels.min(axis=0)
        if self._dead and highest[self._dead[0]] > self._dead[1] + 6:  # a quiet room is no sign of life
            self._dead = None
        for loud, quiet in ((0, 1), (1, 0)):
            apart = levels[:, loud] - levels[:, quiet] > IMBALANCE_DB
            if apart.mean() < 0.25:
                continue
            ours, theirs = levels[apart, quiet], levels[apart, loud]
            deaf = ours.max() < FAINT_DB or (swing[quiet] < 4 and swing[loud] > 15)
            covered = np.ptp(theirs) > 10 and (theirs - ours).std() < 3  # it follows the other, far below
            if deaf or covered:
                self._dead = quiet, float(ours.max())
            else:
                self._dead = None
                return {
                    "noisy": f"the {_SIDES[loud]} microphone carries noise that the {_SIDES[quiet]} does not "
                    "hear: reseat the board, and try another power supply"
                }
        if self._dead is None:
            return {}
        return {
            "dead": f"the {_SIDES[self._dead[0]]} microphone is dead or covered, and one microphone cannot "
            "separate sounds: clear its port, or replace the board"
        }
