"""Whole-file separation beside pyroomacoustics and ssspy.

    python benchmarks/whole_file.py CORPUS [TABLE ...]

Each table is a function from a corpus folder (see rooms.py) to rows, which are dictionaries.
"""

import os
import sys
import time
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import rooms
from peers_whole_file import PEERS

import duomic
from duomic import RATE
from duomic.separation.mixtures import directory
from duomic.separation.mixtures.mixture import Mixture
from duomic.tools import scores

DEFAULT = partial(duomic.separate, rate=RATE)


def si_sdr(out, scene):
    pairs = zip(out.T[scores.match(out.T, scene.sources)], scene.sources, strict=False)
    return np.mean([scores.si_sdr(*pair) for pair in pairs])


def compare(label, systems, scenes):
    """One row for each system. They take turns on each scene, so that they share the machine's moods."""
    DEFAULT(scenes[0].mix)  # loads the kernels
    results = {name: [] for name in systems}
    for scene in scenes:
        for name, system in systems.items():
            started = time.process_time()
            out = system(scene.mix)
            spent = (time.process_time() - started) * RATE / len(out)
            sir = scores.bss_eval(out.T[scores.match(out.T, scene.sources)], scene.sources)[1].mean()
            results[name].append((sir, si_sdr(out, scene), 1000 * spent))
    headings = ("SIR dB", "SI-SDR dB", "CPU ms per s")
    return [
        {"Scenes": label, "System": name, **dict(zip(headings, np.mean(rows, axis=0).round(1), strict=True))}
        for name, rows in results.items()
    ]


def two_microphones(corpus, count=6):
    systems = {"duomic": DEFAULT, "duomic --method paper": partial(DEFAULT, method="paper"), **PEERS}
    return [
        row
        for label, other in (("2 talkers", "speech"), ("talker, music", "music"))
        for row in compare(
            label, systems, [rooms.room(corpus, ["speech", other], seed=i) for i in range(count)]
        )
    ]


def many_microphones(corpus, count=4):
    systems = {"duomic": DEFAULT} | {name: peer for name, peer in PEERS.items() if "pyroom" in name}
    return [
        row
        for n in (3, 4)
        for row in compare(
            f"{n} talkers", systems, [rooms.room(corpus, ["speech"] * n, n, seed=i) for i in range(count)]
        )
    ]


def noise_term(corpus, count=6):
    """SI-SDR with noise 5 dB below each talker. The noise-free model is given its best outputs."""
    rows = []
    for diffuse in (False, True):
        for talkers, microphones in ((1, 2), (2, 2), (2, 4)):
            results = []
            for seed in range(count):
                scene = rooms.room(
                    corpus, ["speech"] * talkers, microphones, seed=seed, noise_db=-5, diffuse=diffuse
                )
                outputs = scene.mix[:, [0] * talkers], DEFAULT(scene.mix), DEFAULT(scene.mix, sources=talkers)
                results.append([si_sdr(out, scene) for out in outputs])
            means = zip(
                ("Microphone", "Noise-free model", "--sources"),
                np.mean(results, axis=0).round(1),
                strict=True,
            )
            rows.append(
                {
                    "Noise": "diffuse" if diffuse else "sensor",
                    "Talkers": talkers,
                    "Microphones": microphones,
                    **dict(means),
                }
            )
    return rows


def state_dynamics(corpus, count=16):
    """SI-SDR of the shipped mixtures, and of hidden Markov models in the folder that $HMMS names.

    `KIND=hmm models/train.sh FOLDER $HMMS` makes them.
    """
    shipped, rows = directory.library().shipped, []
    kinds = {"Mixture": dict(shipped)}
    if folder := os.environ.get("HMMS"):
        kinds = {"HMM": {name: Mixture.load(f"{folder}/{name}.npz") for name in shipped}, **kinds}
    for label, other in (("2 talkers", "speech"), ("talker, music", "music")):
        scenes = [rooms.room(corpus, ["speech", other], seed=i) for i in range(count)]
        rows.append({"Scenes": label})
        for name, models in kinds.items():
            shipped.update(models)
            rows[-1][name] = np.mean([si_sdr(DEFAULT(scene.mix), scene) for scene in scenes]).round(2)
    return rows


def markdown(rows):
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


TABLES = {table.__name__: table for table in (two_microphones, many_microphones, noise_term, state_dynamics)}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        print(markdown(TABLES[name](sys.argv[1])), flush=True)
