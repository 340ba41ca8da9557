"""What the page costs: the browser and the server with a fleet of 200, and a device while it is watched.

PYTHONPATH=tests python benchmarks/web.py
"""

import json
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from duomic import RATE
from rigs.broker import Broker
from rigs.daemon import Device, chunk
from rigs.web import Server

DEVICES, SECONDS = 200, 15
BLOCK = 1024  # samples


def cpu_s(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def fleet(folder: Path, broker: Broker) -> None:
    """Each device that is asked sends readings 5 times a second. 20 others a second change their presence."""
    devices = broker.subscribe("duomic/+/set/live")
    for number in range(DEVICES):
        devices.publish(f"duomic/room-{number}/availability", "online", retain=True)
        devices.publish(f"duomic/room-{number}/status", '{"health": "ok"}', retain=True)
    with (
        Server(folder, "web", "--host", "127.0.0.1", "--port", broker.port) as server,
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def used_s() -> np.ndarray:
            metrics = {
                each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]
            }
            return np.array([metrics["TaskDuration"], cpu_s(server.process.pid)])

        page.goto(server.url)
        page.get_by_text(f"{DEVICES} of {DEVICES}").wait_for()
        devices.wait("set/live")
        before, started = used_s(), time.monotonic()
        for tick in range(5 * SECONDS):
            asked = {message.topic.removesuffix("set/live") for message in devices.on("set/live")}
            for prefix in asked:
                devices.client.publish(
                    prefix + "live", json.dumps({"levels_db": [random.uniform(-60, -20)] * 2})
                )
            for number in random.sample(range(DEVICES), 4):
                devices.client.publish(f"duomic/room-{number}/presence", random.choice(["ON", "OFF"]))
            time.sleep(max(started + (tick + 1) / 5 - time.monotonic(), 0))
        browser_load, server_load = (used_s() - before) / (time.monotonic() - started)
    print(
        f"{DEVICES} devices, {len(asked)} in view: main thread {browser_load:.1%}, server {server_load:.1%}"
    )


def device(folder: Path, broker: Broker) -> None:
    """The MQTT side alone, fed ten times as fast as real time."""
    page, noise = (
        broker.subscribe("nothing"),
        np.random.default_rng(0).normal(0, 0.03, (BLOCK, 2)).astype("f4"),
    )
    for stream in (None, "spectrogram", "sound"):
        with Device(folder, broker.port).connect() as side:
            if stream:
                page.publish(f"duomic/test/web/request/{stream}", '{"id": "", "seconds": 120}')
                side.until(lambda: side.controls.sharing)
            used_s = 0.0
            for index in range(1, SECONDS * RATE // BLOCK):
                block, started = (
                    chunk(noise[:, 0], noise, present=False, end_sample=index * BLOCK),
                    time.thread_time(),
                )
                side.outputs.poll_if_due()
                side.outputs.write(block)
                used_s += time.thread_time() - started
                time.sleep(BLOCK / RATE / 10)
        print(f"a device sending {stream or 'nothing'}: {1000 * used_s / SECONDS:.1f} ms of CPU a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch)) as running:
        fleet(Path(scratch), running)
        device(Path(scratch), running)
