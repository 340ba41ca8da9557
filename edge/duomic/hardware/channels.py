"""Detecting a muted, dead, clipping, noisy or duplicated channel from the audio itself."""

import numpy as np

from duomic import RATE
from duomic.dsp.samples import DEAD_MICROPHONE_DB

CODES = {"muted", "dead", "noisy", "clipping", "duplicated"}
EXCERPT_SAMPLES = 256
EXCERPTS = 16  # for each diagnosis
INTERVAL_SAMPLES = RATE // 4  # from one excerpt to the next, so a diagnosis every 4 s
SILENT_DBFS = -96.0  # below any live microphone's own noise
OPEN_INPUT_DBFS = -85.0  # a converter with nothing connected
IMBALANCE_DB = 12.0  # microphones 6 cm apart hear the same sound within a few dB
_SIDES = ("left", "right")


def levels_db(samples: np.ndarray) -> np.ndarray:
    """RMS level in dBFS along the last axis, without DC."""
    return 10 * np.log10(samples.var(axis=-1) + 1e-12)


class ChannelMonitor:
    """Analyses a sixteenth of the audio. `problems` maps a code to a message, and is replaced whole."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._excerpts = np.zeros((EXCERPTS, 2, EXCERPT_SAMPLES), np.float32)
        self._newest: np.ndarray | None = None
        self._count = self._filled = self._skip = 0
        self._dead: tuple[int, float, str] | None = None  # the channel, its highest dBFS, and the message

    @property
    def levels_db(self) -> list[float | None]:
        """Both channels' levels in the newest excerpt, if there is one."""
        if self._newest is None:
            return [None, None]
        return [round(float(level), 1) for level in levels_db(self._newest)]

    def update(self, samples: np.ndarray) -> None:
        """samples: (n, 2)."""
        while self._skip < len(samples):
            taken = samples[self._skip : self._skip + EXCERPT_SAMPLES - self._filled]
            self._excerpts[self._count, :, self._filled : self._filled + len(taken)] = taken.T
            self._filled += len(taken)
            self._skip += len(taken)
            if self._filled == EXCERPT_SAMPLES:
                self._newest = self._excerpts[self._count]
                self._filled, self._count = 0, (self._count + 1) % EXCERPTS
                self._skip += INTERVAL_SAMPLES - EXCERPT_SAMPLES
                if self._count == 0:
                    self.problems = self._diagnose(self._excerpts)
        self._skip -= len(samples)

    def _diagnose(self, x: np.ndarray) -> dict[str, str]:
        levels = levels_db(x)  # (excerpts, 2)
        if levels.max() < SILENT_DBFS:
            return {"muted": "both microphones are digitally silent: check the mixer and any privacy switch"}
        problems = self._imbalance(levels)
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

    def _imbalance(self, levels: np.ndarray) -> dict[str, str]:
        """One side far above the other: either it carries static, or the other does not hear the room."""
        highest = levels.max(axis=0)
        level_range = highest - levels.min(axis=0)
        if self._dead and highest[self._dead[0]] > self._dead[1] + 6:  # silence alone does not clear it
            self._dead = None
        for loud, quiet in ((0, 1), (1, 0)):
            imbalanced = levels[:, loud] - levels[:, quiet] > IMBALANCE_DB
            if imbalanced.mean() < 0.25:
                continue
            quiet_db, loud_db = levels[imbalanced, quiet], levels[imbalanced, loud]
            constant = level_range[quiet] < 4 and level_range[loud] > 15
            covered = np.ptp(loud_db) > 10 and (loud_db - quiet_db).std() < 3  # a constant attenuation
            if quiet_db.max() < OPEN_INPUT_DBFS or constant or covered:
                self._dead = quiet, float(quiet_db.max()), _weak_channel(quiet, (quiet_db - loud_db).min())
            else:
                self._dead = None
                return {
                    "noisy": f"the {_SIDES[loud]} microphone carries noise that the {_SIDES[quiet]} does not "
                    "hear: reseat the board, and try another power supply"
                }
        return {"dead": self._dead[2]} if self._dead else {}


def _weak_channel(channel: int, relative_db: float) -> str:
    state = "is dead or covered, and one microphone cannot separate sounds"
    if relative_db > DEAD_MICROPHONE_DB:
        state = "is much quieter than the other"
    return f"the {_SIDES[channel]} microphone {state}: clear its port, or replace the board"
