"""From release 0.1.1 to this one and back, on a running machine. The tests run in order."""

import json
import shutil
import subprocess

import pytest

from duomic import RATE, __version__
from duomic.storage import audio
from rigs import evening, roots
from rigs.alsa import until
from rigs.roots import REPO, put, run
from rigs.speech import say, timeline

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

RELEASED = "1b866a6"  # the commit of 0.1.1
UPGRADE = "/srv/new/deploy/install --wheelhouse /srv/wheels"
PHRASE = "licht an"
SETTINGS = """[capture]
device = 'card'
[cleaner]
strength = 0.9
[mqtt]
host = '192.0.2.1'
audio = 'off'
[commands]
file = 'commands.toml'
"""


@pytest.fixture(scope="module")
def broker(network):
    """Runs mosquitto_pub or mosquitto_sub against it."""
    config = put(network.folder / "broker.conf", "listener 1883 192.0.2.1\nallow_anonymous true\n")
    command = [*network.enter, "/usr/sbin/mosquitto", "-c", config]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        yield lambda client, *options: run(*network.enter, f"mosquitto_{client}", "-h", "192.0.2.1", *options)
        process.kill()


@pytest.fixture(scope="module")
def pi(network, make_source, broker):
    """With 0.1.1: settings edited by hand, a model and a phrase of the user's own, and muted."""
    pi = network.add("pi")
    (pi.share / "old").mkdir()
    run("sh", "-c", f'git archive {RELEASED} | tar -x -C "$0"', pi.share / "old", cwd=REPO)
    make_source(pi.share / "new")
    shutil.copytree(roots.compiled_wheelhouse("amd64"), pi.share / "wheels")
    put(pi.share / "own.toml", SETTINGS)
    commands = put(pi.share / "commands.toml", f"[intents]\nLight = '{PHRASE}'\n")
    for speed in (135, 150, 165):
        audio.write(pi.share / f"take-{speed}.wav", timeline(0.4, say(PHRASE, "de", speed), 0.4), RATE)
    shutil.copy(REPO / "tests/formats/1/source.npz", pi.share / "tap.npz")
    put(pi.share / "card.toml", "[capture]\ndevice = 'card'\n")
    pi.sh("/srv/old/deploy/install --wheelhouse /srv/wheels --settings /srv/card.toml --model /srv/tap.npz")
    pi.reboot()
    pi.sh(f"duomic enroll '{PHRASE}' /srv/take-*.wav --commands /srv/{commands.name}")
    pi.sh("duomic-install --settings /srv/own.toml --file /srv/enrolled")
    pi.sh("echo '# A note of my own.' >>/etc/duomic/duomic.toml")
    mute(pi, broker, True)
    return pi


def status(pi):
    return json.loads(pi.sh("cat /run/duomic/status.json"))


def release(pi):
    return json.loads(pi.sh("duomic-install status"))["release"]


def mute(pi, broker, muted):
    topic = f"duomic/{json.loads(pi.sh('duomic-install status'))['id']}/set/mute"
    until(lambda: status(pi)["mqtt_connected"], pause=1)
    broker("pub", "-q", 1, "-t", topic, "-m", "ON" if muted else "OFF")
    until(lambda: status(pi)["muted"] == muted, pause=1)


def belongings(pi):
    return pi.sh("find /etc/duomic /var/lib/duomic/models/tap.npz -type f -exec md5sum {} + | sort")


def hears(pi, broker, sound):
    """The next intent, while `sound` plays over and over."""
    pi.play(sound)
    return json.loads(broker("sub", "-t", "duomic/+/intent", "-C", 1, "-W", 180))


def is_muted_and_then_hears_the_phrase(pi, broker):
    assert status(pi)["muted"] and status(pi)["strength"] == 0.9
    mute(pi, broker, False)
    sound = timeline(2, say(PHRASE, "de", 145), 2)
    assert hears(pi, broker, sound[:, None].repeat(2, axis=1))["text"] == PHRASE
    mute(pi, broker, True)


def with_available_memory(megabytes, command):
    """A container shows the workstation's memory, so the command is shown another figure."""
    figures = f"MemAvailable: {megabytes * 1024} kB\\nSwapFree: 0 kB\\n"
    return f"printf '{figures}' >/run/m; unshare -m sh -c 'mount --bind /run/m /proc/meminfo; exec {command}'"


def test_the_upgrade_keeps_everything_and_compiles_nothing(pi, broker):
    kept = belongings(pi)
    assert release(pi).startswith("0.1.1-") and "enrolled/licht-an" in kept
    assert "memory is short" not in pi.sh(with_available_memory(170, UPGRADE))
    assert release(pi).startswith(f"{__version__}-") and belongings(pi) == kept
    pi.sh("python3 -m zipfile --extract /srv/wheels/kernels-*.zip /run/carried; rm /run/carried/stamp")
    carried = set(pi.checksums("/run/carried").splitlines())
    in_use = set(pi.checksums("/var/cache/duomic/kernels/*").splitlines())
    assert [row.split()[1] for row in in_use ^ carried] == ["./stamp"]
    is_muted_and_then_hears_the_phrase(pi, broker)


def test_the_rollback_keeps_everything(pi, broker):
    kept = belongings(pi)
    pi.sh("duomic-install rollback")
    assert release(pi).startswith("0.1.1-") and belongings(pi) == kept
    is_muted_and_then_hears_the_phrase(pi, broker)
    pi.sh(UPGRADE)


def test_a_daemon_that_was_stopped_for_memory_returns_though_the_install_fails(pi):
    put(pi.share / "empty/note", "")
    command = "duomic-install --typed-commands --wheelhouse /srv/empty"
    done = pi.sh(with_available_memory(60, command), check=False)
    assert "memory is short, so duomic.service stops" in done.stdout
    assert done.returncode == 1 and "does not hold the model" in done.stderr.splitlines()[-1]
    pi.sh("duomic-install health")


def test_typed_commands_are_added_later(pi, broker):
    pi.sh(with_available_memory(60, f"{UPGRADE} --typed-commands"))
    assert pi.sh(f"{UPGRADE} --typed-commands") == "nothing to change\n"
    pi.sh("cat >/etc/duomic/commands.toml", input=evening.COMMANDS)
    mute(pi, broker, False)
    assert hears(pi, broker, evening.scene().mix)["text"] == evening.SENTENCE
    assert pi.checksums("/var/cache/duomic/kernels/*") == pi.checksums("/opt/duomic/current/kernels")
