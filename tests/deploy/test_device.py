"""The installer on one running machine. The tests run in order."""

import json
import re
import shutil
import threading
import tomllib

import numpy as np
import pytest

from rigs import assistant, roots
from rigs.alsa import encode, until
from rigs.roots import REPO, put

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
needs_assistant = pytest.mark.skipif(not assistant.CHECKOUT, reason="set DUOMIC_TEST_ASSISTANT to a checkout")

INSTALL = "/srv/duomic/deploy/install --wheelhouse /srv/wheels"
OWN_ASSISTANT = """[Service]
User=pi
WorkingDirectory=/home/pi/assistant
Environment=XDG_RUNTIME_DIR=/run/user/1000
ExecStart=/home/pi/assistant/bin/python -m linux_voice_assistant
Restart=always
RestartSec=2
"""


@pytest.fixture(scope="module")
def pi(network, make_source):
    host = network.add("pi")
    make_source(host.share / "duomic")
    shutil.copytree(roots.wheelhouse("amd64", assistant=assistant.CHECKOUT), host.share / "wheels")
    put(host.share / "own.toml", "[capture]\ndevice = 'card'\n")
    return host


def settings(pi):
    return tomllib.loads(pi.sh("cat /etc/duomic/duomic.toml"))


def test_one_command_installs_and_the_first_start_compiles_nothing(pi):
    assert "Reboot to finish" in pi.sh(f"{INSTALL} --settings /srv/own.toml --board respeaker-v1")
    pi.reboot()
    pi.sh("duomic-install health")
    assert re.fullmatch("pi-[0-9a-f]{6}", settings(pi)["device"]["id"])
    assert pi.sh("cat /boot/firmware/config.txt").startswith(roots.CONFIG_TXT)
    assert pi.checksums("/var/cache/duomic/kernels/*") == pi.checksums("/opt/duomic/current/kernels") != ""
    assert pi.sh("systemctl --failed --no-legend") == ""
    assert pi.sh("stat -c '%U %G %a' /etc/duomic/duomic.toml") == "root duomic 640\n"
    assert pi.sh(INSTALL) == "nothing to change\n"


def test_a_login_starts_no_second_pipewire(pi):
    pi.sh("systemctl start user@1000")
    pi.sh("runuser -u pi -- env XDG_RUNTIME_DIR=/run/user/1000 systemctl --user is-system-running --wait")
    assert pi.sh("ps -o user:20= -C pipewire,pipewire-pulse,wireplumber").split() == ["duomic-audio"] * 3


def as_login(user, command):
    """Through PAM, so with a session and a runtime folder of the user's own."""
    return f"runuser --login {user} --command 'test -d \"$XDG_RUNTIME_DIR\" && timeout 30 {command}'"


def strongest_hz(samples):
    return np.abs(np.fft.rfft(samples[-16000:])).argmax()


RAW = "-q -t raw -f S16_LE -r 16000 -c 1"
TONE = 0.2 * np.sin(2 * np.pi * np.arange(16000) / 16000 * np.array([[700], [1100]]))


@pytest.mark.parametrize(
    "recorder", [f"arecord {RAW} -d 3", "parec --rate=16000 --channels=1 --latency-msec=64 | head -c 96000"]
)
def test_a_login_records_the_cleaned_voice(pi, recorder):
    put(pi.share / "bypass.toml", "[cleaner]\nstrength = 0")
    pi.sh("duomic-install --settings /srv/bypass.toml")
    pi.play(TONE.T)
    pi.sh(as_login("pi", recorder) + " >/srv/heard")
    heard = np.fromfile(pi.share / "heard", "<i2") / 32768
    assert (len(heard), strongest_hz(heard)) == (48000, 700)
    assert heard[-16000:].std() == pytest.approx(TONE[0].std(), rel=0.1)


def test_what_a_login_plays_reaches_the_loudspeaker_and_the_echo_reference(pi):
    (pi.share / "reply").write_bytes(encode(np.tile(TONE[1], 4)))
    pi.sh("systemctl stop duomic")  # which would read the reference itself
    play = as_login("pi", f"aplay {RAW} /srv/reply")
    pi.sh(f"timeout 40 cat /run/duomic-audio/playback >/srv/reference & {play}; kill $!")
    pi.sh("systemctl start duomic")
    played = np.trim_zeros(np.fromfile(pi.share / "reference", "<i2")[::2]) / 32768
    assert strongest_hz(played) == 1100
    assert played[-16000:].std() == pytest.approx(TONE[1].std(), rel=0.1)


def test_a_user_outside_the_audio_group_hears_nothing(pi):
    pi.sh("useradd -m guest")
    for command in (f"arecord {RAW} -d 1", "pactl info"):
        done = pi.sh(as_login("guest", command), check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert re.search("denied|refused", done.stderr)
    put(pi.share / "clean.toml", "[cleaner]\nstrength = 1")
    pi.sh("duomic-install --settings /srv/clean.toml")


def test_the_commands_in_the_manual_work(pi):
    manual = (REPO / "docs/pi.md").read_text()
    commands = re.findall(r"^sudo (duomic-install (?:health|status|--check))", manual, re.M)
    assert len(commands) == 3
    for command in commands:
        pi.sh(command)


@pytest.mark.parametrize("fault", ["bad value", "no audio"])
def test_settings_that_would_not_work_are_not_kept(pi, fault):
    before = pi.sh("cat /etc/duomic/duomic.toml")
    text = {"bad value": "[cleaner]\nstrength = 7", "no audio": "[capture]\ndevice = 'nothing'"}[fault]
    put(pi.share / "bad.toml", text)
    done = pi.sh("duomic-install --settings /srv/bad.toml", check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert pi.sh("cat /etc/duomic/duomic.toml") == before
    pi.sh("duomic-install health")


def test_the_form_on_the_boot_partition(pi):
    blank = pi.sh("md5sum </boot/firmware/duomic.txt")
    pi.sh(
        "cat >/boot/firmware/duomic.txt", input="[mqtt]\nhots = 'x'\nusername = 'u'\npassword = 'hunter2'\n"
    )
    pi.reboot()
    assert "hots" in pi.sh("cat /boot/firmware/duomic-error.txt")
    assert "mqtt" not in settings(pi)
    pi.sh("duomic-install health")

    mended = "[mqtt]\nhost = '192.0.2.1'\nusername = 'u'\npassword_file = 'pw'\n"
    pi.sh("cat >/boot/firmware/duomic.txt", input=mended)
    pi.sh("echo hunter2 >/boot/firmware/pw")
    pi.reboot()
    assert settings(pi)["mqtt"] == {
        "host": "192.0.2.1",
        "username": "u",
        "password_file": "pw",
        "audio": "off",
    }
    assert pi.sh("cat /etc/duomic/pw") == "hunter2\n"
    assert pi.sh("ls /boot/firmware").split() == ["cmdline.txt", "config.txt", "duomic.txt", "overlays"]
    assert pi.sh("md5sum </boot/firmware/duomic.txt") == blank
    pi.sh("duomic-install health")


def test_a_board_named_in_the_form_gets_its_overlay_and_one_reboot(pi):
    pi.sh("sed -i \"s/^board = ''/board = 'respeaker-v2'/\" /boot/firmware/duomic.txt")
    boots = pi.boots
    pi.sh("systemctl reboot", check=False)
    until(lambda: pi.boots == boots + 2, 300)
    pi.await_boot()
    pi.sh("duomic-install health")
    assert "dtoverlay=duomic-respeaker-v2" in pi.sh("cat /boot/firmware/config.txt")
    assert pi.boots == boots + 2


def test_a_damaged_and_unwritable_cache_is_not_fatal(pi):
    pi.sh("find /var/cache/duomic -type f -exec truncate --size=99 {} +; chmod -R a-w /var/cache/duomic/*")
    pi.sh("systemctl restart duomic; duomic-install health")
    pi.sh("rm -r /var/cache/duomic/*; systemctl restart duomic")


def wake(pi):
    pi.play(0 * (sound := assistant.wake_word()))
    until(lambda: ":6053" in pi.sh("ss -Hltn"), 120)
    threading.Timer(5, pi.play, [sound]).start()  # a word said while the client connects is never answered
    phrases, heard = assistant.converse(pi.network.enter, pi.address)
    pi.play(0 * sound)
    assert phrases == ["Okay Nabu"]
    assert np.abs(heard).max() > 0.01  # what is said next arrives too


def follows_its_word(pi):
    until(lambda: json.loads(pi.sh("cat /run/duomic/status.json"))["wake_word"] == "okay_nabu", pause=1)


@needs_assistant
def test_an_installed_assistant_wakes_through_duomic(pi):
    from installer.assistant import tree

    tree(assistant.CHECKOUT).copy(pi.share / "assistant")
    pi.sh(f"{INSTALL} --assistant /srv/assistant --typed-commands")
    assert pi.sh(f"{INSTALL} --assistant /srv/assistant") == "nothing to change\n"
    pi.reboot()
    wake(pi)
    assert pi.checksums("/var/cache/duomic/kernels/*") == pi.checksums("/opt/duomic/current/kernels")
    assert "panel" not in settings(pi)  # duomic keeps the LEDs and the button
    assert "127.0.0.1:6055" in pi.sh("ss -Hltn")
    until(lambda: "lva" not in json.loads(pi.sh("cat /run/duomic/status.json"))["problems"], 120)
    follows_its_word(pi)


@needs_assistant
@pytest.mark.parametrize("server", ["pipewire", "pipewire-pulse", "wireplumber"])
def test_the_assistant_hears_again_after_a_crash_of(pi, server):
    session = "runuser -u duomic-audio -- env XDG_RUNTIME_DIR=/run/user/$(id -u duomic-audio)"
    pi.sh(f"{session} systemctl --user kill --signal=KILL {server}.service; sleep 3; duomic-install health")
    wake(pi)


@needs_assistant
def test_a_running_assistant_is_adopted_and_outlives_duomic(pi):
    pi.sh("cp -r /opt/duomic/assistants/* /home/pi/assistant; chown -R pi: /home/pi/assistant")
    pi.sh("mv /opt/duomic/releases /srv; ln -s /srv/releases /opt/duomic; duomic-install remove")
    pi.sh("mkdir /opt/duomic; mv /srv/releases /opt/duomic")  # which saves compiling again
    pi.sh("touch /var/lib/systemd/linger/pi; cat >/etc/systemd/system/own.service", input=OWN_ASSISTANT)
    pi.reboot()
    pi.sh("systemctl start own")
    until(lambda: ":6055" in pi.sh("ss -Hltn"), 120)

    pi.sh(f"{INSTALL} --assistant adopt")
    assert pi.sh(f"{INSTALL} --assistant adopt").startswith("nothing to change")
    wake(pi)
    follows_its_word(pi)
    assert set(pi.sh("ps -o user= -C pipewire-pulse").split()) == {"pi"}

    pi.sh("duomic-install remove; systemctl is-active own; test -e /var/lib/systemd/linger/pi")


def test_purging_leaves_nothing(pi):
    pi.sh("rm /etc/systemd/system/duomic.service.d/card.conf; rmdir /etc/systemd/system/duomic.service.d")
    pi.sh(f"{INSTALL} remove --purge")
    assert (
        pi.sh("find /etc /opt /usr/local /usr/share/wireplumber /var/lib /var/cache /boot -iname '*duomic*'")
        == ""
    )
    assert pi.sh("cat /boot/firmware/*.txt") == roots.CMDLINE_TXT + roots.CONFIG_TXT
    assert "duomic" not in pi.sh("cat /etc/passwd /etc/group")
