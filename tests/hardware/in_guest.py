"""Runs as root in test_kernel.py's guest, with snd-aloop as the HAT. Leaves what it saw in /mnt.

Like a HAT, the loopback has one rate and one width for both directions, and hears what is played on it.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from duomic.hardware.capture import Capture
from duomic.hardware.settings import CaptureSettings

DRIVER = Path("/sys/bus/platform/drivers/snd_aloop")
seen, blocks, naps = {}, [], []


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, (seen, capture.problems)
        capture.check()
        time.sleep(0.2)
    return result


def flowing():
    count = len(blocks)
    until(lambda: len(blocks) > count + 2)


def on_block(block):
    blocks.append(block)
    while naps:
        time.sleep(naps.pop())


capture = Capture(CaptureSettings("hat"), on_block)
other = subprocess.Popen(["arecord", "-q", "-Dhw:hat,0", "-fS16_LE", "-c2", "-r44100", "/dev/null"])
until(lambda: "RUNNING" in Path("/proc/asound/hat/pcm0c/sub0/status").read_text())
capture.start()
seen["busy"] = until(lambda: capture.problems.get("busy"))
other.kill()
flowing()
seen["granted"] = capture.status()

naps.append(1.5)
seen["overrun"] = until(lambda: capture.problems.get("overrun"))
flowing()
subprocess.Popen(f"echo snd_aloop.0 >{DRIVER}/unbind", shell=True)
seen["unplugged"] = until(lambda: capture.problems.get("unplugged"))
until(lambda: not (DRIVER / "snd_aloop.0").exists())
(DRIVER / "bind").write_text("snd_aloop.0")
flowing()

shell("/usr/lib/systemd/systemd-udevd --daemon; udevadm trigger --subsystem-match=sound; udevadm settle")
os.environ |= {"XDG_RUNTIME_DIR": "/run", "HOME": "/run", "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/bus"}
subprocess.Popen("exec dbus-daemon --session --address=$DBUS_SESSION_BUS_ADDRESS", shell=True)
subprocess.Popen("pipewire")
until(Path("/run/pipewire-0").exists)
for server in ("wireplumber", "pipewire-pulse"):
    subprocess.Popen(server)
until(lambda: "echo-reference" in shell("pactl list source-outputs"))
seen["sources"] = shell("pactl list short sources")
seen["default"] = shell("pactl get-default-source").strip()
shell("pw-dump >/mnt/graph.json")
sink = next(name for name in shell("pactl list short sinks").split() if name.endswith(".1.0"))
shell(f"pactl set-default-sink {sink}; pactl set-sink-volume {sink} 70%")
until(lambda: "RUNNING" in Path("/proc/asound/hat/pcm1p/sub0/status").read_text())
seen["loudspeaker"] = Path("/proc/asound/hat/pcm1p/sub0/hw_params").read_text()
blocks.clear()
shell("paplay /mnt/reply.wav")
capture.stop()
np.save("/mnt/heard.npy", np.concatenate([np.hstack(block[:2]) for block in blocks]))
Path("/mnt/seen.json").write_text(json.dumps(seen))
