"""Synthetic speech, for tests that need particular words."""

import io
import subprocess
from functools import cache

import numpy as np
import soundfile

from duomic import RATE
from duomic.storage import audio


@cache
def say(text, voice="en-us", speed=150, pitch=50):
    """espeak-ng's speech at 16 kHz, with no silence around it."""
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), text]
    x, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)), dtype="float32")
    sound = np.flatnonzero(np.abs(x) > 1e-3)
    return audio.resample(x[sound[0] : sound[-1] + 1], rate, RATE) * 0.3


def timeline(*parts):
    """Sounds, and pauses in seconds, one after another over a faint hiss."""
    x = np.concatenate([np.zeros(int(part * RATE)) if np.isscalar(part) else part for part in parts])
    return (x + np.random.default_rng(0).normal(0, 1e-4, len(x))).astype(np.float32)
