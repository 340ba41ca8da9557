"""The playbooks and example inventory, over SSH, on three devices and a broker. Tests run in order."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import numpy as np
import pytest

from rigs import evening, roots
from rigs.alsa import until
from rigs.hosts import SUDO_PASSWORD, Network
from rigs.roots import REPO, put, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

READER = "-u homeassistant -P 'listener #1'"
# It starts, captures and reports that all is well, but the assistant gets only silence.
SILENT = """
_write = VirtualMicrophone.write
VirtualMicrophone.write = lambda self, chunk: _write(self, chunk._replace(voice=chunk.voice * 0))
"""


@pytest.fixture(scope="module")
def tools():
    def build(path):
        run(roots.UV, "venv", "--relocatable", "--python", shutil.which("python3"), path)
        run(roots.UV, "pip", "install", "--python", path, "ansible-core", "ansible-lint")

    folder = roots.cached("ansible", build) / "bin"
    return {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": os.environ["HOME"], "LC_ALL": "C.UTF-8"}


def test_the_broker_role_installs_on_a_system_with_no_package_index(tools, tmp_path):
    with Network(tmp_path) as network:
        host = network.add("fresh")
        roots.download_debs("amd64", "trixie", host.share, "mosquitto")
        put(host.share / "Packages", run("dpkg-scanpackages", ".", cwd=host.share))
        host.sh("rm -r /var/lib/apt/lists/*")
        host.sh("echo 'deb [trusted=yes] file:/srv ./' >/etc/apt/sources.list")
        variables = {
            "ansible_become_password": SUDO_PASSWORD,
            "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
        }
        play = [{"hosts": "all", "become": True, "roles": [str(REPO / "ansible/roles/mosquitto")]}]
        command = ["ansible-playbook", put(tmp_path / "play.yml", json.dumps(play)), f"-i{host.address},"]
        command += ["-upi", f"--private-key={network.key}", "-e", json.dumps(variables)]
        plugins = {"ANSIBLE_FILTER_PLUGINS": str(REPO / "ansible/filter_plugins")}
        run(*network.enter, *command, env=tools | plugins, input="")
        host.sh("systemctl is-active mosquitto")


class Fleet:
    def __init__(self, network, tools, make_source):
        self.network, self.folder = network, network.folder
        self.environment = tools | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        suites = {"kitchen": "trixie", "lounge": "trixie", "bedroom": "bookworm"}
        self.devices = [network.add(name, suite) for name, suite in suites.items()]
        self.kitchen, self.lounge, self.bedroom = self.devices
        self.broker = network.add("broker")
        roots.download_debs("amd64", "trixie", self.broker.share, "mosquitto", "mosquitto-clients")
        self.broker.sh("cp /srv/*.deb /var/cache/apt/archives; apt-get --yes install mosquitto-clients")
        self.first = make_source(self.folder / "first")
        self.second = make_source(self.folder / "second", line="# A later release.\n")
        self.silent = make_source(self.folder / "silent", "edge/duomic/outputs/microphone.py", SILENT)

        self.ansible = shutil.copytree(REPO / "ansible", self.folder / "ansible")
        inventory = self.ansible / "inventory"
        text = (inventory / "hosts.yml").read_text()
        for host in network.hosts:
            text = text.replace(f"{host.name}.local", host.address)
        put(inventory / "hosts.yml", text)
        secrets = {"vault_become_password": SUDO_PASSWORD, "vault_mqtt_secret": "a fleet's secret"}
        vault = put(
            inventory / "group_vars/all/vault.yml",
            json.dumps(secrets | {"vault_homeassistant_password": "listener #1"}),
        )
        self.environment["ANSIBLE_VAULT_PASSWORD_FILE"] = str(put(self.folder / "vault-key", "open", 0o600))
        run("ansible-vault", "encrypt", vault, env=self.environment, input="")
        rig = {
            "ansible_ssh_private_key_file": str(network.key),
            "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
            "ansible_control_path_dir": str(self.folder / "ssh"),
            "duomic_settings_rig": {"capture": {"device": "card"}},
            "duomic_wheelhouse": str(roots.compiled_wheelhouse("amd64")),
            "duomic_models": [str(shutil.copy(REPO / "models/noise.npz", self.folder / "tap.npz"))],
        }
        put(inventory / "group_vars/all/rig.yml", json.dumps(rig))
        wheels = {"duomic_wheelhouse": str(roots.compiled_wheelhouse("amd64", "bookworm"))}
        put(inventory / "host_vars/bedroom.yml", json.dumps(wheels))

    def play(self, playbook, source, *arguments, succeeds=True, **variables):
        """Returns each host's count of changes, and the output."""
        extra = json.dumps({"duomic_source": str(source), **variables})
        command = [*self.network.enter, "ansible-playbook", playbook, "-e", extra, *arguments]
        done = subprocess.run(
            command, cwd=self.ansible, env=self.environment, input="", capture_output=True, text=True
        )
        output = done.stdout + done.stderr
        if (done.returncode == 0) != succeeds:
            pytest.fail(output[-5000:])
        return {
            name: int(count) for name, count in re.findall(r"^(\S+) +: ok=\d+ +changed=(\d+)", output, re.M)
        }, output

    def message(self, topic, login=READER):
        return self.broker.sh(f"mosquitto_sub {login} -t '{topic}' -C 1 -W 60 -F %x").strip()

    def status(self, host):
        return json.loads(bytes.fromhex(self.message(f"duomic/{state(host)['id']}/status")))


def state(host):
    return json.loads(host.sh("duomic-install status"))


def settings(host):
    return tomllib.loads(host.sh("cat /etc/duomic/duomic.toml"))


def belongings(host):
    """What no upgrade may change."""
    return host.sh(
        "cat /etc/duomic/duomic.toml /var/lib/duomic/state.json || true; md5sum /var/lib/duomic/models/*.npz"
    )


def started(host):
    return host.boots, host.sh("systemctl show -p InvocationID duomic")


@pytest.fixture(scope="module")
def fleet(network, tools, make_source):
    fleet = Fleet(network, tools, make_source)
    fleet.play("broker.yml", fleet.first, mosquitto_page_users={"web": "page"})
    return fleet


def test_production_lint_passes(tools):
    run("ansible-lint", "--offline", "--profile=production", cwd=REPO / "ansible", env=tools, input="")


def test_check_on_bare_devices_changes_nothing(fleet):
    changed, output = fleet.play("provision.yml", fleet.first, "--check", "--diff")
    assert all(changed[host.name] for host in fleet.devices)
    assert "would build release" in output
    assert "password:" not in output
    for host in fleet.devices:
        assert (
            host.sh("ls /opt /var/tmp/duomic* 2>/dev/null || true; id duomic 2>/dev/null || true")
            == "/opt:\n"
        )
    assert "kitchen" not in fleet.broker.sh("cat /etc/mosquitto/passwd /etc/mosquitto/acl")


def test_provisioning_adopts_a_device_and_brings_every_voice_to_the_broker(fleet):
    lounge = fleet.lounge
    shutil.copytree(fleet.first, lounge.share / "source")
    shutil.copytree(roots.compiled_wheelhouse("amd64"), lounge.share / "wheels")
    put(lounge.share / "own.toml", "[capture]\ndevice = 'card'\n[cleaner]\nstrength = 0.7\n")
    lounge.sh("/srv/source/deploy/install --wheelhouse /srv/wheels --settings /srv/own.toml")
    lounge.sh("cp /srv/source/models/music.npz /var/lib/duomic/models/mine.npz")
    lounge.reboot()
    own_id = state(lounge)["id"]

    fleet.play("provision.yml", fleet.first)

    assert [state(host)["id"] for host in fleet.devices] == ["kitchen", own_id, "bedroom"]
    assert [host.boots for host in fleet.devices] == [2, 2, 2]  # the lounge's firmware was right already
    assert [settings(host).get("cleaner") for host in fleet.devices] == [
        {"strength": 0.9},
        {"strength": 0.7},
        None,
    ]
    assert [settings(host).get("panel") for host in fleet.devices] == [None, None, {"leds": False}]
    assert lounge.sh("ls /var/lib/duomic/models").split() == ["mine.npz", "tap.npz"]
    assert len({settings(host)["mqtt"]["password"] for host in fleet.devices}) == 3
    for host in fleet.devices:
        assert bytes.fromhex(fleet.message(f"duomic/{state(host)['id']}/voice")).startswith(b"RIFF")
        assert "denied" not in fleet.status(host)["problems"]


def test_a_device_s_account_reaches_only_its_own_topics(fleet):
    login = "-V 5 -u kitchen -P " + settings(fleet.kitchen)["mqtt"]["password"]
    refusal = fleet.broker.sh(f"mosquitto_pub {login} -q 1 -t duomic/bedroom/set/mute -m ON 2>&1 || true")
    assert "Not authorized" in refusal
    assert fleet.broker.sh(f"mosquitto_sub {login} -t 'duomic/bedroom/#' -W 2 2>/dev/null || true") == ""


def test_a_reader_cannot_use_the_page_s_topics_which_carry_the_raw_microphones(fleet):
    ask = "mosquitto_pub -V 5 -q 1 -t duomic/kitchen/web/request/x -m '{{}}' {} 2>&1 || true"
    assert "Not authorized" in fleet.broker.sh(ask.format(READER))
    assert "Not authorized" not in fleet.broker.sh(ask.format("-u web -P page"))


def test_a_device_cannot_take_another_account_by_its_id(fleet):
    accounts, claim = fleet.broker.sh("cat /etc/mosquitto/passwd"), {"device": {"id": "homeassistant"}}
    fleet.play("provision.yml", fleet.first, "--limit=kitchen", succeeds=False, duomic_settings_x=claim)
    assert fleet.broker.sh("cat /etc/mosquitto/passwd") == accounts


@pytest.mark.parametrize("arguments", [[], ["--check"]])
def test_a_second_run_changes_nothing(fleet, arguments):
    before = [started(host) for host in fleet.devices]
    assert fleet.play("provision.yml", fleet.first, *arguments)[0] == {
        "kitchen": 0,
        "lounge": 0,
        "bedroom": 0,
    }
    assert [started(host) for host in fleet.devices] == before


def test_a_setting_comes_and_goes_and_only_firmware_reboots(fleet):
    kitchen, limit = fleet.kitchen, "--limit=kitchen"
    before, boots = settings(kitchen), kitchen.boots
    fleet.play(
        "provision.yml", fleet.first, limit, duomic_settings_x={"device": {"name": "x"}, "wyoming": {}}
    )
    assert settings(kitchen) == before | {"wyoming": {}}
    assert kitchen.boots == boots
    _, output = fleet.play(
        "provision.yml", fleet.first, limit, succeeds=False, duomic_settings_x={"cleaner": {"strenght": 1}}
    )
    assert "strenght" in output
    fleet.play("provision.yml", fleet.first, limit, duomic_settings_x={"capture": {"board": "wm8960"}})
    assert kitchen.boots == boots + 1
    assert "dtoverlay=duomic" in kitchen.sh("cat /boot/firmware/config.txt")
    fleet.play("provision.yml", fleet.first, limit)
    assert settings(kitchen) == before


def test_typed_commands_are_added_to_a_device_that_runs(fleet):
    lounge = fleet.lounge
    variables = {
        "duomic_typed_commands": True,
        "duomic_files": [str(put(fleet.folder / "commands.toml", evening.COMMANDS))],
        "duomic_settings_x": {"commands": {"file": "commands.toml"}, "cleaner": {"strength": 1.0}},
    }
    fleet.play("provision.yml", fleet.first, "--limit=lounge", **variables)
    lounge.play(evening.scene().mix)
    intent = json.loads(bytes.fromhex(fleet.message(f"duomic/{state(lounge)['id']}/intent")))
    assert intent["text"] == evening.SENTENCE
    assert lounge.checksums("/var/cache/duomic/kernels/*") == lounge.checksums("/opt/duomic/current/kernels")
    fleet.play("provision.yml", fleet.first, "--limit=lounge")


def test_a_silently_broken_release_goes_back_and_stops_the_rollout(fleet):
    releases, kept = [state(host)["release"] for host in fleet.devices], belongings(fleet.kitchen)
    others = [started(host) for host in fleet.devices[1:]]
    _, output = fleet.play("upgrade.yml", fleet.silent, succeeds=False, duomic_mqtt_secret="a new secret")
    assert "Rolled back" in output
    assert [state(host)["release"] for host in fleet.devices] == releases
    assert [started(host) for host in fleet.devices[1:]] == others
    assert belongings(fleet.kitchen) == kept
    fleet.kitchen.sh("duomic-install health")
    assert fleet.message("duomic/kitchen/voice")  # its old password works again


@pytest.mark.parametrize("cause", ["installer killed", "power cut"])
def test_an_interrupted_upgrade_leaves_a_working_device(fleet, cause):
    kitchen = fleet.kitchen
    shutil.copytree(fleet.silent, kitchen.share / "silent", dirs_exist_ok=True)
    good, before = kitchen.sh("readlink /opt/duomic/current"), started(kitchen)
    kitchen.sh("systemd-run --collect --unit=upgrade /srv/silent/deploy/install")
    until(lambda: kitchen.sh("readlink /opt/duomic/current") != good and started(kitchen) != before, 120)
    if cause == "power cut":
        kitchen.cut_power()
        kitchen.power_on()
    else:
        kitchen.sh("systemctl kill --signal=KILL upgrade")
    until(lambda: kitchen.sh("readlink /opt/duomic/current") == good, 120)
    kitchen.sh("duomic-install health")


def test_upgrade_and_rollback_pass_when_muted_or_silent_and_keep_everything(fleet):
    fleet.broker.sh(f"mosquitto_pub {READER} -q 1 -t duomic/kitchen/set/mute -m ON")
    until(lambda: fleet.status(fleet.kitchen)["muted"])
    fleet.bedroom.play(np.random.default_rng(0).normal(0, 3e-5, (160000, 2)))
    kept, boots = [belongings(host) for host in fleet.devices], [host.boots for host in fleet.devices]
    old = [state(host)["release"] for host in fleet.devices]

    _, output = fleet.play("upgrade.yml", fleet.second)
    assert output.count("PLAY [Upgrade") == 3
    assert [state(host)["previous"] for host in fleet.devices] == old
    assert [belongings(host) for host in fleet.devices] == kept

    fleet.play("rollback.yml", fleet.second)
    assert [state(host)["release"] for host in fleet.devices] == old
    assert [belongings(host) for host in fleet.devices] == kept
    assert [host.boots for host in fleet.devices] == boots
    assert json.loads(fleet.kitchen.sh("cat /run/duomic/status.json"))["muted"]


def test_removal_restores_the_boot_files_and_closes_the_accounts(fleet):
    fleet.play("remove.yml", fleet.first)
    for host in fleet.devices:
        assert host.sh("cat /boot/firmware/*.txt") == roots.CMDLINE_TXT + roots.CONFIG_TXT
        assert host.sh("ls /opt; ps -o cmd= -u duomic,duomic-audio || true") == ""
        assert "tap.npz" in host.sh("ls /var/lib/duomic/models")
    assert re.findall(r"^(.+):", fleet.broker.sh("cat /etc/mosquitto/passwd"), re.M) == [
        "homeassistant",
        "web",
    ]
    assert set(fleet.play("remove.yml", fleet.first)[0].values()) == {0}
