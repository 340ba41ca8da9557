"""Count the signal path's instructions on an emulated Cortex-A53, and compare its output with this machine's.

    sudo .venv/bin/python benchmarks/arm64.py

A TV talks throughout, and nobody else does. Echo cancelling, the wake word and typed commands are on.
"""

import platform
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import emulation
import numpy as np

from duomic import RATE, Cleaner
from duomic.echo.canceller import EchoCanceller
from duomic.pipeline import Pipeline
from duomic.recognition.commands import load_commands
from duomic.recognition.spotter import Spotter
from duomic.recognition.wake.detector import WakeDetector
from duomic.recognition.wake.listener import WakeListener

HERE = Path(__file__).resolve().parent
BLOCK = 1024  # samples
SETTLING, COUNTED = 96, 128  # blocks
# Each case: whether the TV's place is remembered, and whether the device itself plays music.
CASES = {"New TV": (False, False), "Remembered TV": (True, False), "Remembered TV, playing": (True, True)}


def everything_on(room):
    cleaner, commands = Cleaner(room=room), load_commands(HERE / "home.toml")
    echo, wake = EchoCanceller(lag=cleaner.delay), WakeListener(commands.detector_word, cleaner)
    pipeline = Pipeline(cleaner, echo=echo, wake=wake, recogniser=Spotter(commands))
    pipeline.warm_up()
    return pipeline


def guest(folder):
    stack = []

    def meter(owner, method, stage):
        """Report the method's own instructions, without those of the metered methods that it calls."""
        inner = getattr(owner, method)

        def metered(*arguments, **options):
            if not stack:
                return inner(*arguments, **options)
            emulation.report(stack[-1])
            stack.append("Wake word: second cleaner" if stage == "Cleaner" and stack[1:] else stage)
            result = inner(*arguments, **options)
            emulation.report(stack.pop())
            return result

        setattr(owner, method, metered)

    guard = type(EchoCanceller().guard)
    meter(EchoCanceller, "cancel", "Echo: canceller")
    meter(guard, "admit", "Echo: guard")
    meter(guard, "suppress", "Echo: guard")
    meter(Cleaner, "outputs", "Cleaner")
    meter(WakeListener, "process", "Wake word: the rest")
    meter(WakeDetector, "process", "Wake word: detectors")
    meter(Spotter, "process", "Commands waiting")
    for known, playing in CASES.values():
        pipeline, voice = everything_on(folder / "room.npz" if known else None), []
        for number, block in enumerate(np.load(folder / f"{playing}.npy")):
            if number == SETTLING:
                stack.append("Pipeline")
                emulation.report("start")
            voice.append(pipeline.process(*block).voice)
        emulation.report(stack.pop())
    np.save(folder / "voice.npy", Cleaner().process(np.load(folder / "demo.npy")))


def write_scenes(folder):
    """Blocks of the microphones and the playback, with and without music, and a room file with the TV."""
    from rigs import scenes

    length = (SETTLING + COUNTED) * BLOCK
    music = scenes.music(length / RATE)
    tv, echo = scenes.images([scenes.clip("tv"), np.pad(music, (BLOCK // 2, 20 * RATE))])
    tv += np.random.default_rng(0).normal(0, scenes.LEVEL / 300, tv.shape)
    for playing in (False, True):
        both = np.array([(tv + playing * echo)[:length], playing * np.c_[music, music]], np.float32)
        np.save(folder / f"{playing}.npy", both.reshape(2, -1, BLOCK, 2).swapaxes(0, 1).copy())
    cleaner = Cleaner()
    cleaner.process(tv[length:][: 8 * RATE])
    assert cleaner.remember_tv()
    cleaner.save_room(folder / "room.npz")


def host():
    sys.path.append(str(HERE.parent / "tests"))
    from whole_file import markdown

    from duomic.storage import audio
    from duomic.tools import scores

    demo = audio.read(audio.DEMO)[0][: 8 * RATE]
    with tempfile.TemporaryDirectory() as name:
        write_scenes(folder := Path(name))
        np.save(folder / "demo.npy", demo)
        _, counts = emulation.run(__file__, folder)
        agreement = scores.si_sdr(np.load(folder / "voice.npy"), Cleaner().process(demo))
    millions, cases = defaultdict(lambda: dict.fromkeys(CASES, 0.0)), iter(CASES)
    for count in counts:
        if count.label == "start":
            case = next(cases)
        else:
            for stage in (count.label, "Total"):
                millions[stage][case] += count.instructions / 1e6 * RATE / (COUNTED * BLOCK)
    rows = [
        {"Million instructions a second": stage} | {case: round(value, 1) for case, value in row.items()}
        for stage, row in sorted(millions.items())
    ]
    print(markdown(rows))
    vector, scalar = np.sum([count[2:] for count in counts if count.label == "Cleaner"], axis=0)
    print(f"NEON does {vector / (vector + scalar):.0%} of the cleaner's arithmetic.")
    print(f"Its outputs on arm64 and {platform.machine()} agree to {agreement:.0f} dB.")


if __name__ == "__main__":
    guest(Path(sys.argv[1])) if sys.argv[1:] else host()
