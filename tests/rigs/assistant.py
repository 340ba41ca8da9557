"""Linux Voice Assistant, from the checkout in $DUOMIC_TEST_ASSISTANT, and Home Assistant's side of it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from duomic import RATE
from rigs import clients, roots
from rigs.roots import run
from rigs.speech import say

CHECKOUT = Path(folder) if (folder := os.environ.get("DUOMIC_TEST_ASSISTANT")) else None

_CLIENT = """
import asyncio, json, sys
from aioesphomeapi import APIClient

async def main():
    client, heard, words, enough = APIClient(sys.argv[1], 6053, None), bytearray(), [], asyncio.Event()
    async def start(conversation, flags, settings, phrase):
        words.append(phrase)
        return 0
    async def stop(aborted):
        pass
    async def audio(data, second=None):
        heard.extend(data)
        if len(heard) > 5 * 32000:
            enough.set()
    await client.connect(login=True)
    await client.list_entities_services()
    client.subscribe_voice_assistant(handle_start=start, handle_stop=stop, handle_audio=audio)
    print(flush=True)
    await asyncio.wait_for(enough.wait(), float(sys.argv[2]))
    print(json.dumps([words, heard.hex()]))

asyncio.run(main())
"""


def microphones(*parts):
    """(n, 2): sounds, and pauses in seconds, with no room. Each microphone has a faint hiss of its own."""
    voice = np.concatenate([np.zeros(int(part * RATE)) if np.isscalar(part) else part for part in parts])
    hiss = np.random.default_rng(0).normal(0, 1e-4, (len(voice), 2))
    return (np.stack([voice, np.roll(voice, 1)], axis=1) + hiss).astype(np.float32)


def wake_word():
    """Both microphones, (n, 2), while someone says it."""
    return microphones(2, say("okay naboo", "en-gb", 160), 1.5)


def python():
    """An environment that can run the checkout. It also needs Debian's libmpv2."""
    return clients.package("linux-voice-assistant", "-r", CHECKOUT / "pyproject.toml")


def converse(enter, address, seconds=120, *, python=None, on_ready=lambda: None):
    """Connect as Home Assistant does. Returns the phrase of each request made, and the first 5 s of audio."""

    def build(path):
        run(roots.UV, "venv", "--relocatable", "--python", shutil.which("python3"), path)
        run(roots.UV, "pip", "install", "--python", path, "aioesphomeapi==45.3.1")

    command = [
        *enter,
        python or roots.cached("esphome", build) / "bin/python",
        "-c",
        _CLIENT,
        address,
        seconds,
    ]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        on_ready()
        phrases, heard = json.loads(client.stdout.read())
    return phrases, np.frombuffer(bytes.fromhex(heard), "<i2") / 32768
