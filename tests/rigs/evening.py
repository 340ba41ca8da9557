"""A scene for a device with everything on: a TV, a request over it, and the device's own reply."""

from typing import NamedTuple

import numpy as np

from duomic import RATE
from rigs import loudspeaker, scenes

COMMANDS = """wake = "alexa"
[intents]
Train = "what time does the (next | last) train leave"
Lights = "turn (on | off) the kitchen light"
"""
INTENT, SENTENCE = "Train", "alexa what time does the next train leave"
SECONDS, REQUEST_S, REPLY_S = 22, 10, 15


class Evening(NamedTuple):
    mix: np.ndarray  # (n, 2) float32, without the reply
    voice: np.ndarray  # (n,), at the first microphone
    request: slice
    playback: np.ndarray  # (n, 2), the reply
    echo: np.ndarray  # (n, 2), of the reply


def scene():
    """The request is as loud as the TV."""
    said = np.concatenate([scenes.clip("alexa"), np.zeros(RATE // 4), scenes.clip("command-3")])
    request = slice(REQUEST_S * RATE, REQUEST_S * RATE + len(said))
    voice, tv = scenes.images([loudspeaker.placed(SECONDS, (REQUEST_S, said)), scenes.clip("tv")], seed=3)
    voice *= scenes.LEVEL / voice[request, 0].std()
    hiss = np.random.default_rng(0).normal(0, scenes.LEVEL / 300, voice.shape).astype(np.float32)
    reply = loudspeaker.placed(SECONDS, (REPLY_S, scenes.clip("fourth")[: 3 * RATE]))
    echo = loudspeaker.echo(reply, delay=0.05).astype(np.float32)
    echo *= loudspeaker.LOUD / echo[REPLY_S * RATE :][: 3 * RATE].std()
    return Evening(voice + tv + hiss, voice[:, 0], request, np.c_[reply, reply], echo)
