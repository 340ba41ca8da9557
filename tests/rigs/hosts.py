"""Debian machines under systemd-nspawn, on a private network with no way out, each with a stand-in HAT."""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import soundfile

from rigs import roots
from rigs.alsa import Card, until
from rigs.roots import REPO, put, run

SUDO_PASSWORD = "raspberry's $ecret"
CGROUPS = Path("/sys/fs/cgroup", "unified" * Path("/sys/fs/cgroup/unified").exists())
REBOOTED = 133  # nspawn's exit status


class Network:
    """A network namespace with a bridge. `run` runs a command in it, as the Ansible controller."""

    def __init__(self, folder):
        self.folder, self.hosts = folder, []
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep inf"], stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        steps = (
            "link set lo up\nlink add lan type bridge\naddress add 192.0.2.1/24 dev lan\nlink set lan up\n"
        )
        run(*self.enter, "ip", "-batch", "-", input=steps)
        self.key = folder / "key"
        if not self.key.exists():
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)

    def add(self, name, suite="trixie"):
        self.hosts.append(Host(self, name, suite, f"192.0.2.{10 + len(self.hosts)}"))
        return self.hosts[-1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for host in self.hosts:
            host.cut_power()
        self._holder.kill()
        self._holder.communicate()


class Host:
    """Its user is pi, whose sudo needs a password. `share` is a folder that it sees as /srv."""

    def __init__(self, network, name, suite, address):
        self.network, self.name, self.suite, self.address = network, name, suite, address
        self.folder = network.folder / name
        self.share = self.folder / "share"
        self.boots = 0
        fresh = not self.folder.exists()
        run("rm", "-rf", self.share / "card")
        self.card = Card(
            self.share, soundfile.read(REPO / "edge/duomic/demo.flac", dtype="float32")[0][:, :2]
        )
        run("cp", self.card.env["LD_PRELOAD"], self.share / "card/card.so")
        run("chmod", "-R", "a+rwX", self.share)
        if fresh:
            self._prepare(self.folder / "upper")
        self.power_on()
        if fresh:
            self.sh("useradd -m -s /bin/bash -G sudo,audio pi && chpasswd", input=f"pi:{SUDO_PASSWORD}")

    def _prepare(self, upper):
        for name in ("work", "root"):
            (self.folder / name).mkdir()
        put(upper / "etc/hostname", f"{self.name}\n")
        put(upper / "etc/hosts", f"127.0.0.1 localhost {self.name}\n")
        put(upper / "etc/machine-id", f"{os.urandom(16).hex()}\n")
        put(upper / "boot/firmware/config.txt", roots.CONFIG_TXT)
        put(upper / "boot/firmware/cmdline.txt", roots.CMDLINE_TXT)
        put(upper / "etc/ssh/keys", self.network.key.with_suffix(".pub").read_text())
        put(upper / "etc/ssh/sshd_config.d/rig.conf", "AuthorizedKeysFile /etc/ssh/keys\n")
        put(
            upper / "etc/systemd/system/ssh.service.d/address.conf",
            f"[Service]\nExecStartPre=ip address replace {self.address}/24 dev host0\n"
            "ExecStartPre=ip link set host0 up\nExecStartPre=ip route replace default via 192.0.2.1\n",
        )
        put(upper / "etc/asound.conf", 'pcm_type.card.lib "/srv/card/card.so"\npcm.card.type card\n')
        put(
            upper / "etc/systemd/system/duomic.service.d/card.conf",
            "[Service]\nEnvironment=DUOMIC_CARD=/srv/card\nReadWritePaths=/srv/card\n",
        )

    def power_on(self):
        self._powered, self._process = True, None
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._thread.start()
        self.await_boot()

    def await_boot(self):
        until(
            lambda: (
                self._init()
                and self.sh("systemctl is-active multi-user.target ssh", check=False).stdout == "active\n" * 2
            ),
            300,
        )

    def _supervise(self):
        cgroup = CGROUPS / f"duomic-rig-{os.getpid()}-{self.name}"  # two machines cannot share one
        layers = f"lowerdir={roots.root('amd64', self.suite)},upperdir=upper,workdir=work"
        script = f"""echo $$ >{cgroup}/cgroup.procs; mount -t overlay -o {layers} overlay root
            exec systemd-nspawn --quiet --boot --directory=root --machine={self.name} \
            --register=no --keep-unit --network-bridge=lan --link-journal=no --console=read-only \
            --bind={self.share}:/srv"""
        environment = {
            "PATH": os.environ["PATH"],
            "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
            "SYSTEMD_NSPAWN_LOCK": "0",
        }
        while self._powered:
            cgroup.mkdir(exist_ok=True)
            self.boots += 1
            with (self.folder / "console.log").open("a") as log:
                private = "mount -t tmpfs run /run; " + script
                command = [*self.network.enter, "unshare", "--mount", "sh", "-ec", private]
                options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._process = subprocess.Popen(command, cwd=self.folder, env=environment, **options)
                self._powered &= self._process.wait() == REBOOTED
            subprocess.run(
                [*self.network.enter, "ip", "link", "delete", f"vb-{self.name}"], capture_output=True
            )
            subprocess.run(["find", cgroup, "-depth", "-type", "d", "-delete"], capture_output=True)

    def _init(self):
        with suppress(OSError, AttributeError):
            pid = self._process.pid
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return int(child)
        return None

    def cut_power(self):
        self._powered = False
        if init := self._init():
            os.kill(init, signal.SIGKILL)
        self._thread.join()

    def command(self, script):
        environment = ["env", "-i", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
        return ["nsenter", f"--target={self._init()}", "--all", *environment, "sh", "-ec", script]

    def sh(self, script, check=True, input=""):
        """Run as root. Returns the output, or with `check=False` the whole result."""
        if check:
            return run(*self.command(script), input=input)
        return subprocess.run(self.command(script), input=input, capture_output=True, text=True)

    def checksums(self, folder):
        return self.sh(f"cd {folder} && find . -type f -exec md5sum {{}} + | sort")

    def play(self, samples):
        mask = os.umask(0)  # the card maps its sound for writing, and runs as the service's user
        try:
            self.card.play(samples)
        finally:
            os.umask(mask)

    def reboot(self):
        boots = self.boots
        self.sh("systemctl reboot", check=False)
        until(lambda: self.boots > boots, 120)
        self.await_boot()
