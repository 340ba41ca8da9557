"""Synthesise the simulated home's speech, as tests/rigs/voices/make.py does the tests', and with its voices.

PYTHONPATH=tests python tests/web/make_sounds.py
"""

import shutil

import numpy as np
import soundfile

from duomic import RATE
from duomic.storage import audio
from duomic.tools.simulated_home import REQUEST_S, SOUNDS
from rigs.scenes import VOICES
from rigs.voices.make import load

REQUESTS = ["on", "go down", "sing a song", "off", "go up", "stop"]


def main():
    voice, clips = load("john"), []
    for words in REQUESTS:
        (sentence,) = voice.synthesize(f"Computer, {words}.")
        sound = 0.7 * audio.resample(sentence.audio_float_array, sentence.sample_rate, RATE)
        clips.append(np.pad(sound, (0, round(REQUEST_S * RATE) - len(sound))))
    soundfile.write(SOUNDS / "requests.ogg", np.concatenate(clips), RATE, "OPUS", compression_level=0.9)
    shutil.copyfile(VOICES / "tv.ogg", SOUNDS / "tv.ogg")


if __name__ == "__main__":
    main()
