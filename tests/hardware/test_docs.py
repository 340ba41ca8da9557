"""The examples on the hardware page."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from duomic.outputs.microphone import VirtualMicrophone
from duomic.service import settings
from rigs.broker import until
from rigs.daemon import chunk

PAGE = (Path(__file__).parents[2] / "docs/hardware.md").read_text()


def test_the_settings_example_loads(tmp_path):
    (tmp_path / "duomic.toml").write_text(re.findall(r"```toml\n(.*?)```", PAGE, re.S)[0])
    assert settings.load(tmp_path / "duomic.toml").capture.gain_db == 38


@pytest.mark.slow
def test_pulseaudio_takes_the_virtual_microphone():
    tone = 0.3 * np.sin(np.arange(1024) * np.pi / 16).astype(np.float32)
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {
            "HOME": home,
            "XDG_RUNTIME_DIR": home,
            "PULSE_SERVER": f"unix:{home}/pulse/native",
        }
        microphone, heard = VirtualMicrophone(f"{home}/duomic"), Path(home, "heard")
        server = [
            "pulseaudio",
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            "-Lmodule-native-protocol-unix",
        ]
        started = [subprocess.Popen(server, env=env)]
        try:
            until(
                lambda: (
                    subprocess.run(re.findall("^pactl.*", PAGE, re.M)[0], shell=True, env=env).returncode == 0
                )
            )
            heard.touch()
            client = [
                "parec",
                "-dduomic",
                "--rate=16000",
                "--channels=1",
                "--format=float32le",
                "--raw",
                heard,
            ]
            started.append(subprocess.Popen([*client, "--latency-msec=64"], env=env))

            def arrived():
                microphone.write(chunk(tone))
                time.sleep(0.044)
                latest = np.fromfile(heard, "<f4")[-1024:]
                return len(latest) == 1024 and abs(np.fft.rfft(latest)[32]) > 0.28 * 512

            until(arrived)
        finally:
            for process in started:
                process.kill()
                process.wait()
