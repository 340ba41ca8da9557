"""Capture from a real kernel driver, beside PipeWire with the shipped rules, in an arm64 guest."""

import json
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import soundfile

from duomic import RATE
from duomic.echo.canceller import EchoCanceller
from duomic.hardware.boards import FIRMWARE
from rigs import roots, scenes

SET_UP = """
export PATH=/usr/sbin:/usr/bin PYTHONPATH=/mnt/site
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t tmpfs run /run
modprobe -a 9pnet_virtio 9p; mount -t 9p -o trans=virtio,msize=512000 shared /mnt; cd /mnt
modprobe snd-aloop id=hat pcm_substreams=1
cp -r system/. /; sed -i 's/(duomic|/(Loopback|/' /etc/wireplumber/wireplumber.conf.d/duomic.conf
systemd-tmpfiles --create duomic-audio.conf
[ -e site/alsaaudio.so ] ||
    gcc -shared -fPIC -I/usr/include/python3.13 pyalsaaudio-*/alsaaudio.c -lasound -o site/alsaaudio.so
python3 in_guest.py </dev/null; sync; busybox poweroff -f
"""


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_faults_and_playback_on_a_real_driver(tmp_path):
    wheels, (kernel, initrd) = roots.wheelhouse("arm64"), roots.kernel()
    for wheel in [*wheels.glob("numpy-*"), *wheels.glob("soxr-*")]:
        shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    shutil.unpack_archive(next(wheels.glob("pyalsaaudio-*.tar.gz")), tmp_path)
    if (compiled := roots.CACHE / "alsaaudio-arm64.so").exists():
        shutil.copy(compiled, tmp_path / "site/alsaaudio.so")
    shutil.copytree(roots.REPO / "edge/duomic", tmp_path / "site/duomic")
    shutil.copytree(FIRMWARE, tmp_path / "site/duomic/firmware")
    shutil.copytree(FIRMWARE / "system", tmp_path / "system")
    shutil.copy(Path(__file__).with_name("in_guest.py"), tmp_path)
    soundfile.write(tmp_path / "reply.wav", scenes.clip("tv")[: 10 * RATE], RATE)
    # The guest's clock counts instructions, so that a busy workstation causes it no overruns.
    machine = "-M virt -cpu cortex-a53 -m 1024 -icount shift=0 -nographic -monitor none -nic none -no-reboot"
    command = ["qemu-system-aarch64", *machine.split(), "-kernel", kernel, "-initrd", initrd]
    command += ["-drive", f"file={roots.base_image()},format=raw,if=none,id=disk,snapshot=on"]
    command += ["-fsdev", f"local,id=shared,path={tmp_path},security_model=none"]
    command += [
        "-device",
        "virtio-blk-device,drive=disk",
        "-device",
        "virtio-9p-device,fsdev=shared,mount_tag=shared",
    ]
    command += ["-append", "console=ttyAMA0 quiet panic=-1 shell=/bin/sh"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, errors="replace") as guest:
        try:
            next(line for line in guest.stdout if "job control" in line)  # what is typed before this is lost
            console = guest.communicate(SET_UP)[0]
        finally:
            guest.kill()
    shutil.copy(tmp_path / "site/alsaaudio.so", compiled)
    assert (tmp_path / "seen.json").exists(), console

    seen = json.loads((tmp_path / "seen.json").read_text())
    assert "held by arecord (process" in seen["busy"]
    assert (seen["granted"]["rate"], seen["granted"]["format"]) == (48000, "S32_LE")
    assert "alsa_input" not in seen["sources"]
    assert seen["default"] == "duomic"
    assert "rate: 48000" in seen["loudspeaker"]
    assert "format: S32_LE" in seen["loudspeaker"]
    microphones, playback = map(np.ascontiguousarray, np.hsplit(np.load(tmp_path / "heard.npy"), 2))
    assert playback.std() == pytest.approx(microphones.std(), rel=0.1)  # the reference follows the volume
    left = EchoCanceller().cancel(microphones, playback)
    assert left[4 * RATE :].std() < microphones[4 * RATE :].std() / 10
