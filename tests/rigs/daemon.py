"""`duomic run` as a child process, and its MQTT side in this one."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from duomic import RATE
from duomic.hardware import recording
from duomic.outputs.base import Chunk
from duomic.outputs.group import OutputGroup
from duomic.service.controls import Controls
from duomic.service.settings import load
from duomic.service.store import SavedControls
from duomic.service.wiring import mqtt_outputs
from rigs.broker import until

DUOMIC = [sys.executable, "-m", "duomic"]
START_S = 240  # it may have to compile its kernels


def settings(port=None, **tables):
    """A settings file for device `test` on rigs.alsa's card, with `tables` merged in."""
    base = {"device": {"id": "test"}, "capture": {"device": "card", "reference": "off", "block_ms": 64}}
    base["outputs"] = {"microphone": "off"}
    if port:
        base["mqtt"] = {"host": "127.0.0.1", "port": port}
    lines = []
    for name in base | tables:
        pairs = base.get(name, {}) | tables.get(name, {})
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value, default=str)}" for key, value in pairs.items())]
    return "\n".join(lines) + "\n"


class Daemon:
    """Runs inside a `with` block, with its state, status file, tap and log in `folder`."""

    def __init__(self, folder, text, *, env=None, stdout=subprocess.DEVNULL, command=DUOMIC):
        self.config, self.log = folder / "duomic.toml", folder / "daemon.log"
        self.config.write_text(text)
        self.state, self.runtime = folder / "state", folder / "run"
        self.runtime.mkdir(exist_ok=True)
        folders = {
            "STATE_DIRECTORY": self.state,
            "RUNTIME_DIRECTORY": self.runtime,
            "DUOMIC_MODELS": folder / "models",
        }
        self.env = os.environ | {name: str(path) for name, path in folders.items()} | (env or {})
        self._stdout, self._command = stdout, command

    def start(self):
        (self.runtime / "status.json").unlink(missing_ok=True)
        with self.log.open("ab") as log:
            command = [*self._command, "run", "--config", self.config]
            self.process = subprocess.Popen(command, env=self.env, stdout=self._stdout, stderr=log)
        self.status(seconds=START_S)

    def status(self, predicate=lambda status: True, seconds=60):
        """Wait until its present status satisfies `predicate`."""
        path, latest = self.runtime / "status.json", {}

        def satisfied():
            assert self.process.poll() is None, self.log.read_text()
            if path.exists():
                with closing(recording.Daemon.find(str(self.runtime / "tap"))) as tap:
                    latest.update(tap.status)
                return predicate(latest)

        try:
            until(satisfied, seconds, pause=0.1)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{latest}\n{self.log.read_text()}") from None
        return latest

    def resident_mb(self, field="VmRSS"):
        return (
            int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])
            / 1024
        )

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        if self.process.stdout:
            self.process.stdout.close()


def chunk(voice, microphones=None, *, present=True, end_sample=0):
    """What outputs get when the pipeline gives `voice`."""
    pcm = np.rint(voice * 32768).clip(-32768, 32767).astype("<i2").tobytes()
    return Chunk(voice, pcm, 0 * voice, microphones, present, False, end_sample, time.monotonic())


class Device:
    """The daemon's MQTT side alone, in this process, driven by hand. `tables` are as for `settings`."""

    def __init__(self, folder, port, intents=(), **tables):
        (folder / "device.toml").write_text(settings(port, **tables))
        self.controls = Controls(SavedControls(None, 1.0, 1.0))
        self.outputs = OutputGroup(lambda: 30.0)
        for output in mqtt_outputs(load(folder / "device.toml"), self.controls, lambda: tuple(intents)):
            self.outputs.add(output)
        self.connection = next(iter(self.outputs))
        self.notify = self.outputs.notify
        self.samples = 0

    def until(self, condition):
        return until(lambda: self.outputs.poll() or condition())

    def connect(self):
        self.until(lambda: self.connection.connected)
        return self

    @property
    def problems(self):
        return {code: text for output in self.outputs for code, text in output.problems.items()}

    def problem(self, code):
        return self.until(lambda: self.problems.get(code))

    def hear(self, seconds, present, **fields):
        """Blocks whose samples count upwards, modulo 2**15."""
        for _ in range(round(seconds * RATE / 1024)):
            voice = np.arange(self.samples, self.samples + 1024) % 2**15 / 2**15
            self.samples += 1024
            self.outputs.poll_if_due()
            self.outputs.write(chunk(voice, present=present, end_sample=self.samples)._replace(**fields))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.outputs.close()


def can_mount():
    command = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"]
    return not subprocess.run(command, capture_output=True).returncode


def examples(page, language):
    """The code blocks in `language` on a page of the manual."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
