"""Which of the separated sources is the voice, and what in it is not."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from duomic import RATE
from duomic.dsp import stft
from duomic.separation.mixtures.directory import Choice

_HERTZ = np.arange(stft.BINS) * RATE / stft.SIZE
_SPEECH = slice(*np.searchsorted(_HERTZ, (150, 1600)))
_BASS = int(np.sum(_HERTZ < 250))  # bins that may lie below a talker's pitch
_SETTLED = int(2.5 * RATE / stft.HOP)  # frames after which a sound counts as having gone on
_PERSISTS = 0.25  # of a bass bin's power going on through pauses, at which half of it is handed over
_MOMENT = 8  # frames: half a second


def order(power: np.ndarray, choices: list[Choice]) -> list[int]:
    """The sources of (N, M, K) `power`, voice first.

    Talkers come before other sounds. One who starts over a talker who has gone on for a while is the voice.
    Otherwise whoever spoke first keeps the floor; of two who start together, the louder.
    """
    level = power[:, :, _SPEECH].sum(axis=2)
    level = sliding_window_view(np.pad(level, ((0, 0), (_MOMENT - 1, 0))), _MOMENT, axis=1).mean(axis=2)
    peak = np.percentile(level, 95, axis=1)
    share = level / level.sum(axis=0)
    leading = (level > 0.15 * peak[:, None]) & (share > 0.6 / len(power))
    talkers = [i for i, row in enumerate(leading) if choices[i].kind == "speech" and row.any()]
    onsets = {i: int(leading[i].argmax()) for i in talkers}
    first = min(onsets.values(), default=0)

    def rank(i: int) -> tuple[float, ...]:
        if i not in onsets:  # a rare voice can be taken for what leaks in around it, but comes in bursts
            return 3, -choices[i].speech - np.log(peak[i] / np.median(level[i]))
        if share[i, level[i] >= 0.5 * peak[i]].mean() < 0.5 / len(power):  # an echo of another
            return 2, -peak[i]
        start = onsets[i]
        around = slice(max(start - _SETTLED, 0), start + _SETTLED // 2)
        older = [j for j, since in onsets.items() if start - since >= _SETTLED]
        if any(np.mean(level[j, around] > 0.03 * peak[j]) > 0.6 for j in older):
            return 0, -peak[i]
        return 1, (start - first) // (2 * _MOMENT), -peak[i]

    return sorted(range(len(power)), key=rank)


def bass_shares(power: np.ndarray, choices: list[Choice]) -> np.ndarray:
    """(N, N, K) shares that hand what lies below each talker's pitch to the source with the most bass.

    Where only one source sounds, EM still finds two, and gives the talker half of a bass line. It shows by
    carrying on through the talker's pauses.
    """
    count, _, bins = power.shape
    shares = np.repeat(np.eye(count, dtype=np.float32)[:, :, None], bins, axis=2)
    others = [i for i in range(count) if choices[i].kind != "speech" and choices[i].speech < -2]
    if not others:
        return shares
    keeper = max(others, key=lambda i: power[i, :, :_BASS].sum())
    for i in set(range(count)) - set(others):
        low = power[i, :, : _SPEECH.stop] / power[i, :, : _SPEECH.stop].mean(axis=0)
        level = low[:, _SPEECH].mean(axis=1)
        pauses = 1 / (np.maximum(level - np.percentile(level, 5), 0) + 0.05) ** 2
        persists = np.convolve(np.average(low, axis=0, weights=pauses), np.ones(3) / 3, "same")
        least = min(
            np.percentile(persists[_SPEECH], 5), 0.9
        )  # even pure speech persists, if it hardly pauses
        excess = np.maximum(persists[:_BASS] - least, 0) / (1 - least)
        kept = np.clip((_HERTZ[:_BASS] - 55) / 30, 0, 1) / (1 + (excess / _PERSISTS) ** 4)
        shares[i, i, :_BASS] = np.maximum.accumulate(kept)
        shares[keeper, i, :_BASS] = 1 - shares[i, i, :_BASS]
    return shares
