"""The wait for a typed command on a Pi Zero 2 W, from instructions counted on an emulated Cortex-A53.

    python benchmarks/typed_arm64.py COMMANDS.toml REQUEST.wav

REQUEST holds one command, without its wake word. Needs what emulation.py does.
The threads' shares run one after another, and only the longest of each step is counted.
"""

import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import emulation
import numpy as np
from emulation import report

from duomic import RATE
from duomic.recognition.commands import load_commands
from duomic.recognition.grammar import meaning
from duomic.recognition.typed import matcher, moonshine

PAUSE_S, INSTRUCTIONS_PER_S = 0.3, 0.5e9  # before work starts; at 1 GHz and two cycles each


def guest(commands, samples):
    def one_by_one(work, parts):
        report("serial")
        return [(work(part), report("share"))[0] for part in parts]

    moonshine._THREADS, moonshine._POOL = 4, SimpleNamespace(map=one_by_one)
    grammar, x = load_commands(Path(commands)).grammar, np.load(samples)
    matcher.Matcher(grammar).match(x[: RATE // 10])
    fresh = matcher.Matcher(grammar)
    report("start")
    match = fresh.match(x)
    report("serial")
    print(meaning(match.arcs).request, round(match.confidence, 3))


def host(commands, request):
    from duomic.storage import audio

    x = audio.read_mono(Path(request))
    with tempfile.NamedTemporaryFile(suffix=".npy") as samples:
        np.save(samples.name, x)
        heard, counts = emulation.run(__file__, commands, samples.name)
    longest = total = share = 0
    for kind, count, *_ in counts[[count.label for count in counts].index("start") + 1 :]:
        total += count
        if kind == "share":
            share = max(share, count)
        else:
            longest, share = longest + share + count, 0
    print(f"{len(x) / RATE:.1f} s, heard as: {heard.strip()}")
    print(f"{total / 1e6:.0f} million instructions, {longest / 1e6:.0f} on the longest path")
    print(f"estimated wait: {PAUSE_S + longest / INSTRUCTIONS_PER_S:.2f} s")


if __name__ == "__main__":
    (guest if sys.argv[2].endswith(".npy") else host)(*sys.argv[1:])
