"""The whole daemon, paced in real time: CPU, memory and start-up. Run with --help.

Caches go cold between blocks, so everything costs more than it does flat out. In `live.py`, RNNoise is paced
alike, with no capture or output, in alternating rounds.
"""

import argparse
import json
import os
import re
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.storage import audio
from duomic.tools.sandbox import free_port, sandboxed_daemon

SETTLE_S = 3.0
SETUPS = {
    "default": "MQTT while someone speaks, and a Wyoming client",
    "continuous": "MQTT all the time, and a Wyoming client",
    "hat": "48 kHz capture, MQTT while someone speaks, and the virtual microphone",
    "wake": "the same, and a wake word",
    "everything": "the same, the echo canceller, and typed commands (`duomic models get typed`)",
}


def fifo(stack: ExitStack) -> tuple[str, int]:
    """A new one's path and descriptor."""
    os.mkfifo(path := os.fspath(Path(stack.enter_context(tempfile.TemporaryDirectory()), "fifo")))
    stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_NONBLOCK))
    return path, descriptor


def memory_mb(pid: int, name: str) -> float:
    return int(re.findall(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure(
    setup: str = "default", recording: Path = audio.DEMO, seconds: float = 30.0, block_ms: int | None = None
) -> dict[str, float]:
    """Loop `recording` through the daemon. Needs a warm kernel cache.

    cpu: CPU seconds, user and system, of all its threads, for each second of audio.
    memory_mb, peak_mb: its largest resident set once it has settled, and ever, which is while it starts.
    start_s, start_cpu_s: from starting the process to a subscriber's first audio; in "continuous" only.
    """
    hat = setup in ("hat", "wake", "everything")
    rate = 48000 if hat else RATE
    sound = audio.read(recording, rate, channels=(2, 2))[0]
    settings: dict[str, object] = {"capture.rate": rate} | (
        {"capture.block_ms": block_ms} if block_ms else {}
    )
    settings["mqtt.audio"] = "continuous" if setup == "continuous" else "voice"
    if setup in ("wake", "everything"):
        settings["wake.word"] = "okay_nabu"
    with ExitStack() as stack:
        if setup == "everything":
            settings["capture.reference"], playback = fifo(stack)
            settings["commands.file"] = str(Path(__file__).resolve().with_name("home.toml"))
        if hat:
            settings["outputs.microphone"], output = fifo(stack)
            daemon = stack.enter_context(sandboxed_daemon(settings))
        else:
            daemon = stack.enter_context(sandboxed_daemon(settings | {"wyoming.port": (port := free_port())}))
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.setblocking(False)
            output = client.fileno()
        block_s, period = daemon.block_ms / 1000, rate * daemon.block_ms // 1000
        clock = ~daemon.process.pid << 3 | 2  # what clock_getcpuclockid returns for that process
        start_cpu, began = time.clock_gettime(clock), time.monotonic()
        first, count = round(SETTLE_S / block_s), round(seconds / block_s)
        delivered = used = resident = 0.0
        noise = np.random.default_rng(0)
        for block in range(first + count):
            while (wait := began + (block + 1) * block_s - time.monotonic()) > 0:
                daemon.receive(wait)
            if block == first:
                used = time.clock_gettime(clock)
            if block >= first and block % 8 == 0:
                resident = max(resident, memory_mb(daemon.process.pid, "VmRSS"))
            if setup == "everything" and block < first:  # so that the canceller has run
                os.write(playback, noise.integers(-999, 999, 2 * period * RATE // rate, "<i2").tobytes())
            with suppress(BlockingIOError):
                delivered += len(os.read(output, 1 << 20))
            daemon.feed(sound.take(np.arange(block * period, (block + 1) * period), axis=0, mode="wrap"))
        time.sleep(block_s)
        cpu = (time.clock_gettime(clock) - used) / (count * block_s)
        if not daemon.messages["voice"] or delivered < 2 * rate * seconds:
            raise RuntimeError("the daemon did not deliver the audio, so there is nothing to measure")
        figures = {
            "block_ms": daemon.block_ms,
            "cpu": cpu,
            "memory_mb": resident,
            "peak_mb": memory_mb(daemon.process.pid, "VmHWM"),
        }
        if setup == "continuous":
            figures |= {
                "start_s": daemon.messages["voice"][0].timestamp - daemon.started,
                "start_cpu_s": start_cpu,
            }
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setup", choices=SETUPS, action="append", help=json.dumps(SETUPS))
    parser.add_argument("--recording", type=Path, default=audio.DEMO, help="stereo; default: the demo's")
    parser.add_argument("--seconds", type=float, default=30.0)
    parser.add_argument("--block-ms", type=int, help="default: as the daemon chooses")
    args = parser.parse_args()
    for setup in args.setup or SETUPS:
        figures = measure(setup, args.recording, args.seconds, args.block_ms)
        print(
            f"{setup:<11}", *(f"{name} {value:.4g}" for name, value in figures.items()), sep="  ", flush=True
        )


if __name__ == "__main__":
    main()
