"""The live cleaner beside live suppressors and whole-file separators. `run.py` prints these tables."""

import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import daemon
import numpy as np
import rooms
from peers_live import GTCRN, RNNoise, webrtc
from peers_whole_file import PEERS
from scipy.signal import correlate

from duomic import RATE, Cleaner
from duomic.tools import scores

TURNS = ((5, 9), (15, 19))  # seconds in which the talker speaks, in a scene of 20
BACKGROUNDS = {"TV": "speech", "Music": "music", "Noise": "noise"}


def turn_score(out, scene):
    """Mean SI-SDR over the turns. A delay is forgiven, and of several outputs the best counts."""
    voice, results = scene.sources[0], []
    for column in out.reshape(len(out), -1).T:
        column = np.pad(column, (0, len(voice) + 2048 - len(column)))
        column = column[np.argmax(correlate(column, voice, "valid")) :]
        spans = [slice(start * RATE, end * RATE) for start, end in TURNS]
        results.append(np.mean([scores.si_sdr(column[span], voice[span]) for span in spans]))
    return max(results)


def quality(corpus, gtcrn=None, count=4):
    """SI-SDR in dB over each background, and CPU. The systems take turns on each scene."""
    cleaner = Cleaner()
    systems = {
        "Bare microphone": lambda x: x[:, 0],
        "duomic": lambda x: cleaner.reset() or cleaner.process(x),
        "WebRTC suppression, level 2": webrtc,
        "RNNoise": lambda x: RNNoise()(x),
        **({"GTCRN": GTCRN(gtcrn)} if gtcrn else {}),
        **{f"{name} (whole file)": peer for name, peer in PEERS.items()},
    }
    RNNoise()  # its import is not its cost
    rows, spent = {name: {"System": name} for name in systems}, {name: [] for name in systems}
    for label, kind in BACKGROUNDS.items():
        results = {name: [] for name in systems}
        for seed in range(count):
            scene = rooms.room(corpus, ["speech", kind], seed=seed, seconds=20, turns=TURNS)
            for name, system in systems.items():
                started = time.process_time()
                out = system(scene.mix)
                spent[name].append((time.process_time() - started) / 20)
                results[name].append(turn_score(out, scene))
        for name, row in rows.items():
            row[label] = round(np.mean(results[name]), 1)
    return [row | {"CPU ms per s": round(1000 * np.median(spent[name]), 1)} for name, row in rows.items()]


def blocks(corpus):
    """The cost of each chunk. Of five runs the least counts, which leaves the cleaner's own spikes."""
    mix, cleaner, rows = rooms.room(corpus, ["speech", "music"], seconds=20, turns=TURNS).mix, Cleaner(), []
    for size in (16, 512, 1024, 160_000):
        costs = np.empty((5, len(mix) // size))
        for run in costs:
            cleaner.reset()
            for i in range(len(run)):
                started = time.thread_time()
                cleaner.process(mix[i * size : (i + 1) * size])
                run[i] = time.thread_time() - started
        least = costs.min(axis=0)
        rows.append(
            {
                "Samples a call": size,
                "CPU ms per s": round(least.sum() / 20 * 1000, 1),
                "Slowest call, µs": round(least.max() * 1e6),
                "Slowest / mean": round(least.max() / least.mean(), 1),
            }
        )
    return rows


def paced_rnnoise(block_ms, seconds):
    """RNNoise alone, woken as often as the daemon is: it too then finds its caches cold."""
    denoiser, count = RNNoise(), round(block_ms / 10)
    noise = np.random.default_rng(0).normal(0, 1000, (round(seconds * 100 / count), count, RNNoise.FRAME))
    sound, started = noise.astype(np.float32), time.process_time()
    for frames in sound:
        time.sleep(count / 100)
        denoiser.frames(frames)
    return (time.process_time() - started) / seconds


def paced(seconds=15, rounds=3):
    """The whole daemon in real time. Waking costs vary from minute to minute, so these are medians."""
    rows = []
    for setup, description in daemon.SETUPS.items():
        runs = []
        for _ in range(rounds):
            runs.append(daemon.measure(setup, seconds=seconds))
            runs[-1]["peer"] = paced_rnnoise(runs[-1]["block_ms"], seconds / 3)
        figures = {name: np.median([run[name] for run in runs]) for name in runs[0]}
        ratios = sorted(run["peer"] / run["cpu"] for run in runs)
        rows.append(
            {
                "Daemon": description,
                "Block, ms": round(figures["block_ms"]),
                "CPU ms per s": round(1000 * figures["cpu"], 1),
                "RNNoise alone": round(1000 * figures["peer"], 1),
                "Times less, each round": ", ".join(f"{ratio:.1f}" for ratio in ratios),
                "Resident MB": round(figures["memory_mb"]),
                "First audio, s": round(figures["start_s"], 2) if "start_s" in figures else "",
            }
        )
    return rows
