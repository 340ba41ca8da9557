"""Synthetic speech, for tests that need particular words, and the sentences of a grammar."""

import io
import subprocess
from functools import cache

import numpy as np
import soundfile

from duomic import RATE
from duomic.dsp.samples import resample
from duomic.recognition.grammar import meaning
from duomic.recognition.templates import Templates


@cache
def say(text, voice="en-us", speed=150, pitch=50):
    """espeak-ng's speech at 16 kHz, with no silence around it."""
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), text]
    x, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)), dtype="float32")
    sound = np.flatnonzero(np.abs(x) > 1e-3)
    return resample(x[sound[0] : sound[-1] + 1], rate, RATE) * 0.3


def timeline(*parts):
    """Sounds, and pauses in seconds, one after another over a faint hiss."""
    x = np.concatenate([np.zeros(int(part * RATE)) if np.isscalar(part) else part for part in parts])
    return (x + np.random.default_rng(0).normal(0, 1e-4, len(x))).astype(np.float32)


def parse(text, vocabulary):
    return Templates.parse(text).compile(vocabulary)


def paths(grammar, at=0):
    if at == grammar.end:
        yield []
    for arc in grammar.arcs:
        if arc.source == at:
            yield from ([arc, *rest] for rest in paths(grammar, arc.target))


def sentences(grammar):
    return {" ".join(arc.word for arc in path if arc.word): meaning(path) for path in paths(grammar)}
