"""Synthesise the tests' dry voices and the demo recording.

    pip install piper-tts huggingface_hub
    PYTHONPATH=tests python tests/rigs/voices/make.py

The voices are en_US-ljspeech-medium and en_US-john-medium, of rhasspy/piper-voices. They were trained
on public-domain readings: Keith Ito and Linda Johnson's LJ Speech, and LibriVox. The words are ours.
"""

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from duomic import RATE
from duomic.storage import audio
from rigs import scenes

# Name: voice, speed (which also moves the pitch and the formants, making another talker), words.
CLIPS = {
    "tv": (
        "ljspeech",
        1,
        "A band of rain will cross the western hills this evening, and should reach the coast before dawn, "
        "bringing gusts of forty miles an hour to exposed places. Tomorrow starts grey and rather cold, "
        "although brighter spells are likely by the middle of the afternoon. Drivers heading north should "
        "allow extra time, as the old bridge remains closed for repairs. Later in the programme we visit a "
        "village where the harvest is still brought in by horses.",
    ),
    "talk": (
        "john",
        1,
        "I walked down to the harbour early this morning, just as the boats were coming in. The market was "
        "already busy, so I bought some fish, a loaf of bread and a bag of oranges. On the way home it began "
        "to rain, and of course I had left my coat behind.",
    ),
    "third": (
        "ljspeech",
        1.15,
        "First chop the onions and fry them gently in butter until they are soft. Then add the rice, stir it "
        "for a minute, and pour in the stock a little at a time. Finish with cheese, black pepper and plenty "
        "of fresh parsley, and serve it straight away.",
    ),
    "fourth": (
        "john",
        1.13,
        "The visitors scored twice in the first half, but the home side never gave up. A header from a "
        "corner brought them back into the game, and with only seconds left, their youngest player found "
        "the net from thirty yards. The replay is on Tuesday night.",
    ),
    "alexa": ("john", 1, "Alexa."),
    "command-1": ("john", 1, "Turn on the kitchen light, and set a timer for ten minutes."),
    "command-2": ("john", 1, "Please add milk and coffee to my shopping list."),
    "command-3": ("john", 1, "What time does the next train leave?"),
    "command-4": ("john", 1, "Make the bedroom a little warmer."),
}


def load(name):
    stem = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json")))


def main():
    voices = {name: load(name) for name in ("ljspeech", "john")}
    for name, (voice, speed, words) in CLIPS.items():
        sentences = list(voices[voice].synthesize(words))
        sound = np.concatenate([sentence.audio_float_array for sentence in sentences])
        sound = 0.7 * audio.resample(sound, sentences[0].sample_rate * speed, RATE)
        soundfile.write(scenes.VOICES / f"{name}.ogg", sound, RATE, "OPUS", compression_level=0.92)
    phrases = np.concatenate([scenes.clip(f"command-{number}") for number in range(1, 5)])
    soundfile.write(audio.PHRASES, phrases, RATE, "OPUS", compression_level=0.92)
    audio.write(audio.DEMO, scenes.demo().mix, RATE, subtype="PCM_16")


if __name__ == "__main__":
    main()
