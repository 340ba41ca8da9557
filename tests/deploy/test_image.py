"""The image builder, on Debian arm64 laid out as Raspberry Pi OS is, and its result booted under QEMU.

Building emulates for about half an hour. $DUOMIC_TEST_IMAGE names an image that is built already.
"""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from duomic.storage import audio
from rigs import assistant, evening, roots
from rigs.alsa import until
from rigs.roots import REPO, put, run

BUILD = REPO / "deploy/build-image"
BOOT_OFFSET, ROOT_OFFSET = 16384 * 512, 147456 * 512
PASSWORD = "hunter-" + "2" * 9


def emulated(test):
    return pytest.mark.slow(pytest.mark.timeout(7200)(test))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"), [("base.img", "not a Raspberry Pi OS image"), ("base.img.xz", "damaged")]
)
def test_a_wrong_file_is_refused_and_nothing_is_left(tmp_path, name, cause):
    base = put(tmp_path / name, "x" * 10000)
    done = subprocess.run([sys.executable, BUILD, base, tmp_path / "out.img"], capture_output=True, text=True)
    assert done.returncode == 1
    assert cause in done.stderr
    assert list(filter(Path.is_file, tmp_path.rglob("*"))) == [base]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.slow
def test_the_installer_has_the_kernel_s_file_systems_inside_the_image(tmp_path):
    from installer.image import CHROOT

    for name in ("root", "boot", "upper/boot/firmware", "work"):
        (tmp_path / name).mkdir(parents=True)
    put(tmp_path / "run/source/deploy/install", "#!/bin/sh\nstat -fc %T /proc /sys\n", 0o755)
    overlay = f"mount -t overlay -o lowerdir={roots.root('amd64')},upperdir=upper,workdir=work overlay root\n"
    assert run("unshare", "--mount", "sh", "-c", overlay + CHROOT, tmp_path, cwd=tmp_path) == "proc\nsysfs\n"


@pytest.fixture(scope="module")
def image(network):
    if built := os.environ.get("DUOMIC_TEST_IMAGE"):
        return Path(built)
    wheels = shutil.copytree(roots.compiled_wheelhouse("arm64"), network.folder / "wheels")
    shutil.copytree(roots.wheelhouse("arm64", assistant=assistant.CHECKOUT), wheels, dirs_exist_ok=True)
    options = ["--wheelhouse", wheels, "--typed-commands"]
    options += ["--assistant", assistant.CHECKOUT] if assistant.CHECKOUT else []
    run(BUILD, roots.base_image(), network.folder / "duomic.img", *options)
    return network.folder / "duomic.img"


class Guest:
    """One Cortex-A53 with the memory that a Zero 2 W leaves to Linux. It has a network, and no internet.

    Its clock counts instructions, one to the nanosecond, so the workstation's speed does not matter.
    """

    def __init__(self, network, card):
        self.network, self.card = network, card
        kernel, initrd = roots.kernel()
        words = run("mtype", "-i", f"{card}@@{BOOT_OFFSET}", "::cmdline.txt").strip()
        forwards = "hostfwd=tcp:127.0.0.1:22-:22,hostfwd=tcp:127.0.0.1:6053-:6053"
        options = f"""-M virt -cpu cortex-a53 -m 448 -icount shift=0 -display none -monitor none
            -serial file:{network.folder}/guest.log -kernel {kernel} -initrd {initrd}
            -drive file={card},format=raw,if=none,id=card,cache=unsafe -device virtio-blk-device,drive=card
            -netdev user,id=lan,{forwards} -device virtio-net-device,netdev=lan -device virtio-rng-device"""
        command = [*network.enter, "qemu-system-aarch64", *options.split()]
        self.process = subprocess.Popen(
            [*command, "-append", f"{words} console=ttyAMA0 cma=0"], stdin=subprocess.DEVNULL
        )
        ssh = f"""ssh -i {network.key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
            -o BatchMode=yes -o ControlMaster=auto -o ControlPersist=600
            -o ControlPath={network.folder}/ssh -o ConnectTimeout=60"""
        self.ssh = [*network.enter, *ssh.split(), "flasher@127.0.0.1"]

    def reachable(self):
        time.sleep(3)
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        return subprocess.run([*self.ssh, "true"], **quiet).returncode == 0

    def sh(self, script):
        return run(*self.ssh, "sudo sh -e", input=script)

    def play(self, samples):
        """Again and again, into the far side of the loopback card."""
        data = (samples * 32767).astype("<i2").tobytes()
        subprocess.run([*self.ssh, "sudo tee /var/tmp/sound >/dev/null"], input=data, check=True)
        loop = (
            "while cat /var/tmp/sound; do :; done | aplay -q -D plughw:Loopback,0,7 -f S16_LE -r 16000 -c 2"
        )
        self.sh(f"systemctl stop room || true; systemd-run --collect --unit=room sh -c '{loop}'")


@pytest.fixture(scope="module")
def broker(network):
    passwords = put(network.folder / "passwords", f"flashed:{PASSWORD}\n")
    run("mosquitto_passwd", "-U", passwords)
    config = put(
        network.folder / "broker.conf", f"user root\nlistener 1883 127.0.0.1\npassword_file {passwords}\n"
    )
    with subprocess.Popen(
        [*network.enter, "/usr/sbin/mosquitto", "-c", config], stderr=subprocess.DEVNULL
    ) as process:
        yield [
            *network.enter,
            "mosquitto_sub",
            "-h",
            "127.0.0.1",
            "-u",
            "flashed",
            "-P",
            PASSWORD,
            "-W",
            "900",
        ]
        process.kill()


@pytest.fixture(scope="module")
def guest(network, image, broker):
    """Flashed as Imager does it, with the form then filled in as Notepad saves it."""
    card = network.folder / "card.img"
    run("cp", "--sparse=always", image, card)
    fat = f"{card}@@{BOOT_OFFSET}"
    user = {"name": "flasher", "shell": "/bin/sh", "sudo": "ALL=(ALL) NOPASSWD:ALL"}
    user["ssh_authorized_keys"] = [network.key.with_suffix(".pub").read_text().strip()]
    imager = {"hostname": "pantry", "users": [user], "bootcmd": ["modprobe snd-aloop"]}
    imager |= {"manage_etc_hosts": True, "resize_rootfs": False}  # the base image has no resize2fs
    run("mcopy", "-o", "-i", fat, "-", "::user-data", input=f"#cloud-config\n{json.dumps(imager)}\n")
    form = run("mtype", "-i", fat, "::duomic.txt") + "device = 'hw:Loopback,1,7'\n"
    form += "[commands]\nfile = 'commands.toml'\n"
    run("mcopy", "-i", fat, "-", "::commands.toml", input=evening.COMMANDS)
    for name, value in {
        "host": "10.0.2.2",
        "username": "flashed",
        "password": PASSWORD,
        "audio": "continuous",
    }.items():
        form = form.replace(f"\n{name} = ''", f"\n{name} = '{value}'")
    run("mcopy", "-o", "-i", fat, "-", "::duomic.txt", input="\ufeff" + form.replace("\n", "\r\n"))
    guest = Guest(network, card)
    try:
        until(guest.reachable, 1800)
        guest.sh("systemctl is-system-running --wait || true")
        yield guest
    finally:
        guest.process.kill()
        guest.process.wait()


@emulated
def test_the_image_holds_no_identity_and_has_its_manifest(image):
    def ask(request):
        return run("debugfs", "-R", request, f"{image}?offset={ROOT_OFFSET}")

    assert ask("cat /etc/machine-id") == "uninitialized\n"
    assert "ssh_host" not in ask("ls /etc/ssh")
    assert "[device]" not in ask("cat /etc/duomic/duomic.toml")
    assert "wifi.powersave=2" in ask("cat /etc/NetworkManager/conf.d/duomic.conf")
    assert run("sfdisk", "--disk-id", image) == run("sfdisk", "--disk-id", roots.base_image())
    assert run("mtype", "-i", f"{image}@@{BOOT_OFFSET}", "::config.txt").startswith(roots.CONFIG_TXT)
    (entry,) = json.loads(image.with_suffix(".json").read_text())["os_list"]
    with image.open("rb") as file:
        assert entry["extract_sha256"] == hashlib.file_digest(file, "sha256").hexdigest()
    assert (entry["init_format"], entry["url"]) == ("cloudinit-rpi", image.as_uri())


@emulated
def test_first_boot_takes_an_id_and_moves_the_password(guest):
    assert re.fullmatch("pantry-[0-9a-f]{6}", json.loads(guest.sh("duomic-install status"))["id"])
    assert guest.sh("systemctl --failed --no-legend") == ""
    assert PASSWORD in guest.sh("cat /etc/duomic/duomic.toml; sync")
    with guest.card.open("rb") as card:
        assert PASSWORD.encode() not in card.read(ROOT_OFFSET)  # not even in a free cluster


@emulated
def test_the_cleaned_voice_reaches_the_broker(guest, broker):
    room = soundfile.read(audio.DEMO, dtype="float32")[0]
    guest.play(room)
    guest.sh("duomic-install health")
    rows = run(*broker, "-t", "duomic/+/voice", "-C", 120, "-F", "%x").split()
    heard = np.concatenate([soundfile.read(io.BytesIO(bytes.fromhex(row)))[0] for row in rows])[-len(room) :]

    from duomic import Cleaner

    expected = Cleaner().process(np.tile(room, (3, 1)))[-len(room) :]

    def likeness(reference):  # at the best lag, as the recording goes round and round
        circular = np.fft.irfft(np.fft.rfft(heard) * np.fft.rfft(reference).conj())
        return circular.max() / np.linalg.norm(heard) / np.linalg.norm(reference)

    print(f"likeness: {likeness(expected):.3f} cleaned, {likeness(room[:, 0]):.3f} raw")
    assert likeness(expected) > max(0.8, likeness(room[:, 0]))


@emulated
def test_a_request_over_a_tv_ends_in_an_intent(guest, broker):
    guest.play(evening.scene().mix)
    intent = json.loads(run(*broker, "-t", "duomic/+/intent", "-C", 1))
    print(intent)
    assert (intent["event_type"], intent["text"]) == (evening.INTENT, evening.SENTENCE)


@emulated
def test_the_kernels_from_the_build_are_used(guest):
    listing = "find . -type f -exec md5sum {} + | sort"
    assert (
        guest.sh(f"cd /var/cache/duomic/kernels/*; {listing}")
        == guest.sh(f"cd /opt/duomic/current/kernels; {listing}")
        != ""
    )


@emulated
def test_it_fits_in_memory_with_the_assistant_and_leaves_the_card_alone(guest):
    if guest.sh("ls /etc/systemd/system").count("duomic-assistant"):
        guest.play(assistant.wake_word())
        assert assistant.converse(guest.network.enter, "127.0.0.1", 900)[0] == ["Okay Nabu"]
    report = guest.sh("""
        free -m; cat /sys/fs/cgroup/system.slice/duomic.service/memory.max /run/duomic/status.json; echo
        for pid in $(ps -o pid= -u duomic,duomic-audio); do
            echo $(grep -E '^(Rss|Pss|Anonymous):' /proc/$pid/smaps_rollup) $(ps -o comm= $pid)
        done
        systemd-analyze blame | grep duomic; grep oom_kill /proc/vmstat""")
    print(report)
    assert "oom_kill 0" in report and re.search(r"Swap: +0 ", report)
    assert f"\n{400 << 20}\n" in report
    assert int(re.search(r"Mem:.* (\d+)", report)[1]) > 50  # MB available
    written = guest.sh(
        "sync; sleep 6; sync; cat /sys/block/vda/stat; sleep 60; sync; cat /sys/block/vda/stat"
    )
    before, after = (int(row.split()[6]) for row in written.splitlines())
    assert after == before
