"""Cepstral peak prominence: how clearly a source has one pitch that changes, as a talker's does.

It is taken from the frames that the source dominates, so it holds for a voice that speaks only now and then.
The modulation features of such a voice mostly describe what leaks into its pauses.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from duomic.dsp import stft

_BINS = slice(16, 400)  # 62 Hz to 1.6 kHz
_ENVELOPE_BINS = 65
_CEPSTRUM_SIZE = 1024  # gives quefrencies in steps of 0.25 ms
_PITCH, _REFERENCE = slice(10, 58), slice(10, 200)  # quefrencies: 400 to 70 Hz, and 400 to 20 Hz
_ACTIVE = 0.3  # of the peak activity
_FRAMES = (6, 40)  # least and most that are used
# Fitted on simulated rooms, where the prominence is about 3 for speech, and 2 or less for music and noise.
_EVEN_ODDS, _SLOPE, _MAX_NATS = 2.3, 12, 5


def speech_nats(power: np.ndarray, activity: np.ndarray) -> float:
    """The log-odds that a source of (M, K) power and (M,) activity is speech."""
    power = power[::2, _BINS]
    prominence = _peak_prominence(power, activity[::2] * np.sqrt(power.mean(axis=1)))  # vowels are loudest
    return float(np.clip(_SLOPE * (prominence - _EVEN_ODDS), -_MAX_NATS, _MAX_NATS))


def _peak_prominence(power: np.ndarray, activity: np.ndarray) -> float:
    """The mean log ratio of each active frame's cepstral peak to its cepstrum's mean."""
    count = np.clip(np.sum(activity > _ACTIVE * np.sort(activity)[int(0.98 * len(activity))]), *_FRAMES)
    ripple = np.log(power[np.argsort(-activity)[:count]] + np.float32(1e-6 * power.mean() + 1e-20))
    ripple -= uniform_filter1d(ripple, _ENVELOPE_BINS)
    ripple -= ripple.mean(axis=0)  # removes the room's response and any steady tone
    window = np.sin(np.linspace(0, np.pi, ripple.shape[1] + 2, dtype=np.float32)[1:-1])
    cepstra = stft.power(np.fft.rfft(ripple * window, _CEPSTRUM_SIZE)[:, : _REFERENCE.stop]) + 1e-9
    return float(np.mean(np.log(cepstra[:, _PITCH].max(axis=1) / cepstra[:, _REFERENCE].mean(axis=1))))
