"""Which of the separated sources is the voice, and what in it is not."""

from itertools import combinations

import numpy as np
from scipy.ndimage import uniform_filter1d

from duomic import RATE
from duomic.dsp import stft
from duomic.separation.mixtures.directory import Choice

BAND_BINS = 16  # 62.5 Hz
_FRAME_RATE = RATE / stft.HOP
_HERTZ = np.arange(stft.BINS) * RATE / stft.SIZE
_SPEECH = slice(*np.searchsorted(_HERTZ, (150, 1600)))
_ACTIVITY_BANDS = slice(2, 56)  # 125 Hz to 3.5 kHz
_BASS = int(np.sum(_HERTZ < 250))  # bins that may lie below a talker's pitch
_PERSISTS = 0.25  # of a bass bin's power going on through pauses, at which half of it is handed over
_SETTLED_SECONDS = 2.5  # after which a talker who is talked over is background
_TOGETHER_SECONDS = 0.75  # onsets that are closer are a tie
_LEAKAGE = 0.2  # of one source's activity that may show in another's
_ONSET, _ONGOING = 0.22, 0.08  # of a source's peak activity
_OVERLAP = 0.3  # of a newcomer's active frames; a talker who goes on for fewer has given way


def band_powers(power: np.ndarray, width: int = BAND_BINS) -> np.ndarray:
    """(..., K) to (..., K // width) sums."""
    bands = power[..., : power.shape[-1] // width * width]
    return bands.reshape(*power.shape[:-1], -1, width) @ np.ones(width, np.float32)


def activity(bands: np.ndarray) -> np.ndarray:
    """(N, M): how far each source of (N, M, B) band powers dominates each frame, from 0 to 1.

    Leakage and reverberation are weaker than their source in the same band, so they count for nothing.
    """
    bands = bands[:, :, _ACTIVITY_BANDS]
    mixture = bands.sum(axis=0)
    runner_up = np.max([np.minimum(*pair) for pair in combinations(bands, 2)], axis=0)
    return np.mean(np.maximum(bands - 2 * runner_up, 0) / (mixture + 0.3 * mixture.mean(axis=0)), axis=2)


def order(activity: np.ndarray, choices: list[Choice]) -> list[int]:
    """The sources, voice first.

    Talkers come before other sounds. One who starts over a talker who has gone on for a while is the voice.
    Otherwise whoever spoke first keeps the floor; of two who start together, the one who dominates more.
    """
    count, frames = activity.shape
    smooth = uniform_filter1d(activity, round(_FRAME_RATE / 2), mode="constant")
    own = np.maximum(smooth - _LEAKAGE * (smooth.sum(axis=0) - smooth), 0)
    peak = np.quantile(own, max(0.98, 1 - _FRAME_RATE / frames), axis=1)  # a rare voice fills a second
    active = own > _ONSET * peak[:, None]
    speech = [i for i in range(count) if choices[i].kind == "speech"]
    weakest = peak[speech].max(initial=0) * (0.05 if count == 2 else 0.2)  # less is reverberation
    talkers = [i for i in speech if peak[i] > weakest]
    onsets = {i: active[i].argmax() / _FRAME_RATE for i in talkers}

    def rank(i: int) -> tuple[float, ...]:
        if i not in onsets:  # a rare voice can be classed as what leaks in around it, but comes in bursts
            burstiness = -np.log(np.median(own[i]) / (peak[i] + 1e-9) + 0.02)
            return 2, -choices[i].speech - burstiness
        older = [j for j in talkers if onsets[i] - onsets[j] >= _SETTLED_SECONDS]
        if any(np.mean(smooth[j, active[i]] > _ONGOING * peak[j]) > _OVERLAP for j in older):
            return 0, -peak[i]
        return 1, (onsets[i] - min(onsets.values())) // _TOGETHER_SECONDS, -own[i].mean()

    return sorted(range(count), key=rank)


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
