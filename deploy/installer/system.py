"""The operating system: commands, packages and accounts."""

import grp
import os
import platform
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

from duomic.errors import DuomicError
from installer.changes import Changes
from installer.paths import AUDIO_HOME, MODELS, STATE
from installer.progress import waiting
from installer.record import AUDIO_USER

PACKAGES = [
    *("alsa-utils", "device-tree-compiler", "python3-pip"),
    *("pipewire", "pipewire-alsa", "pipewire-pulse", "wireplumber", "pulseaudio-utils", "dbus-user-session"),
    *("gcc", "libc6-dev", "python3-dev", "libasound2-dev"),  # pyalsaaudio has no wheels
]


def run(*command: object, env: dict[str, str] | None = None, stdin: str = "", lines: int = 8) -> str:
    """Return the output, or raise with its last `lines`. For one line, both streams are read in order."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if lines == 1 else subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
    )
    if done.returncode:
        output = (done.stdout + (done.stderr or "")).strip().splitlines()[-lines:]
        reason = "\n".join(output) or f"exit status {done.returncode}"
        if lines == 1:
            raise DuomicError(reason.removeprefix("duomic: "))
        raise DuomicError(f"{' '.join(words[:4])} failed:\n{reason}")
    return done.stdout


def succeeds(*command: object) -> bool:
    try:
        run(*command)
    except (DuomicError, FileNotFoundError):
        return False
    return True


def running(unit: str) -> bool:
    return succeeds("systemctl", "is-active", unit)


def booted() -> bool:
    """False inside an image that is being built."""
    return Path("/run/systemd/system").is_dir()


def require_supported() -> None:
    # uname is not enough: 32-bit Raspberry Pi OS boots a 64-bit kernel on a Pi 4 or 5.
    if sys.maxsize < 2**32:
        raise DuomicError(
            f"this system is 32-bit (its kernel is {platform.machine()}), and numba, which compiles duomic's "
            "maths, has no 32-bit build: flash Raspberry Pi OS Lite (64-bit), on a Zero 2 W, 3, 4 or 5"
        )
    if not (shutil.which("apt-get") and shutil.which("systemctl")):
        raise DuomicError("the installer needs apt and systemd, as on Raspberry Pi OS or Debian")
    require_root()


def require_root() -> None:
    if os.geteuid():
        raise DuomicError("this needs root: run it with sudo")


def require_tools(job: str, packages: dict[str, str]) -> None:
    """`packages` gives the Debian package of each command, or of each file by its absolute path."""
    missing = [name for tool, name in packages.items() if not shutil.which(tool, os.F_OK)]
    if missing:
        raise DuomicError(f"{job} needs more tools: sudo apt install {' '.join(missing)}")


def missing_packages(wanted: list[str]) -> list[str]:
    rows = run("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n").splitlines()
    if "installed pulseaudio" in rows:  # the two conflict, and it routes ALSA to pipewire-pulse itself
        wanted = [name for name in wanted if name != "pipewire-alsa"]
    return [name for name in wanted if f"installed {name}" not in rows]


@waiting("installing packages")
def install_packages(missing: list[str], wheelhouse: Path | None) -> None:
    quiet = {"DEBIAN_FRONTEND": "noninteractive"}
    apt = ["apt-get", "-oDPkg::Lock::Timeout=300", "--yes", "--no-install-recommends", "--no-remove"]
    succeeds("dpkg", "--configure", "--pending")  # what an interrupted run left
    debs = sorted(wheelhouse.glob("*.deb")) if wheelhouse else []
    try:
        if debs:  # or apt would wait minutes for its mirrors
            apt += ["-oDir::Etc::SourceList=/dev/null", "-oDir::Etc::SourceParts=/dev/null"]
        else:
            run(*apt, "update")
        run(*apt, "install", *debs, *missing, env=quiet)
    except DuomicError as error:
        raise DuomicError(f"{error}\nWith no internet, put their .deb files in the wheelhouse") from None


def create_accounts(changes: Changes, audio_user: str) -> None:
    _account(changes, "duomic", STATE, ["audio", "spi", "gpio"])
    if audio_user != AUDIO_USER and uid(audio_user) in (None, 0):
        raise DuomicError(f"PipeWire cannot run as {audio_user!r}: name an existing user other than root")
    _account(changes, audio_user, AUDIO_HOME, ["audio", "pipewire"])  # the second grants real-time priority
    if not MODELS.is_dir() and changes.step(f"create {MODELS}"):
        run("install", "--directory", "--owner=duomic", "--group=audio", "--mode=2775", MODELS)


def uid(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _account(changes: Changes, user: str, home: Path, groups: list[str]) -> None:
    if uid(user) is None and changes.step(f"add user {user}"):
        run("useradd", "--system", "--user-group", "--shell=/usr/sbin/nologin", f"--home-dir={home}", user)
        run("install", "--directory", f"--owner={user}", f"--group={user}", home)
    for group in grp.getgrall():
        joins = group.gr_name in groups and user not in group.gr_mem
        if joins and changes.step(f"add {user} to group {group.gr_name}"):
            run("usermod", "--append", "--groups", group.gr_name, user)
