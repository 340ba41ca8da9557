"""The system files that run duomic, restarting what depends on them, and the health check."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

from duomic.errors import DuomicError
from installer import SOURCE, assistant
from installer.paths import (
    ASSISTANTS,
    BOOT,
    CURRENT,
    INSTALLER,
    RECORD,
    SETTINGS,
    STATUS,
    UNIT,
    UNITS,
    USER_UNITS,
)
from installer.progress import waiting
from installer.record import AUDIO_USER, Record
from installer.release import launcher
from installer.system import run, running, succeeds, uid

Files = dict[Path, bytes | Path]  # contents, or the target of a link

SETUP_UNIT = "duomic-setup.service"
PIPEWIRE = ["pipewire.service", "pipewire-pulse.service", "wireplumber.service"]
SOCKETS = ["pipewire.socket", "pipewire-pulse.socket"]
AUDIO_FOLDERS = ["/run/duomic-audio", "/run/pipewire", "/run/pulse"]
FOLLOW = UNITS / f"{UNIT}.d/assistant.conf"
LINGER = Path("/var/lib/systemd/linger")
JOURNAL = Path("/etc/systemd/journald.conf.d/90-duomic.conf")
WIFI = Path("/etc/NetworkManager/conf.d/duomic.conf")
START_TIMEOUT_S = 90  # for the assistant or the broker, which covers a Zero 2 W's start


def _text(name: str, **values: object) -> bytes:
    return Template((SOURCE / "deploy/systemd" / name).read_text()).safe_substitute(values).encode()


def _enabled(unit: str, **values: object) -> Files:
    return {UNITS / unit: _text(unit, **values), UNITS / "multi-user.target.wants" / unit: UNITS / unit}


def _tree(folder: str) -> Files:
    """The files of a folder that is laid out as under /."""
    paths = filter(Path.is_file, sorted((SOURCE / folder).rglob("*.*")))
    return {"/" / path.relative_to(SOURCE / folder): path.read_bytes() for path in paths}


def files(record: Record, release: Path) -> Files:
    wanted = _tree("firmware_config/system")
    if record.audio_user == AUDIO_USER:  # nobody logs in as this user, so its PipeWire serves every login
        wanted |= _tree("deploy/systemd/shared")
    wanted |= _enabled(UNIT)
    wanted[CURRENT] = release
    wanted[Path("/usr/local/bin/duomic")] = launcher(CURRENT)
    wanted[WIFI] = _text("wifi.conf")
    for unit in PIPEWIRE + SOCKETS:
        wanted[USER_UNITS / f"{unit}.d/duomic.conf"] = _text("one-user.conf", user=record.audio_user)
    for unit in ("pipewire.service", "pipewire-pulse.service"):
        wanted[USER_UNITS / f"{unit}.d/duomic-together.conf"] = _text("together.conf")
    wanted[USER_UNITS / "filter-chain.service.d/duomic.conf"] = _text("no-filter-chain.conf")
    linger = LINGER / record.audio_user
    if (
        not linger.exists() or str(linger) in record.files
    ):  # a linger file that the user made must survive removal
        wanted[linger] = b""
    if record.volatile_logs:
        wanted[JOURNAL] = _text("journal.conf")
    if record.assistant == "installed":
        folder = ASSISTANTS / record.assistant_release
        wanted |= _enabled(assistant.UNIT, user=record.audio_user, uid=uid(record.audio_user), folder=folder)
        wanted[FOLLOW] = _text("follow-installed.conf")
    elif record.assistant_unit:
        wanted[UNITS / f"{record.assistant_unit}.d/duomic.conf"] = _text("adopted.conf")
    if record.assistant == "adopted" and record.assistant_preferences:
        wanted[FOLLOW] = _text("follow-adopted.conf", preferences=record.assistant_preferences)
    return wanted


def recovery_files(release: Path) -> Files:
    """The files that recovery runs. They are updated only after a release passes its health check."""
    command = Path("/usr/local/sbin/duomic-install")
    return {INSTALLER: release / "source", command: INSTALLER / "deploy/install"} | _enabled(SETUP_UNIT)


@waiting("restarting services")
def restart(changed: list[Path], record: Record, *, booting: bool = False) -> None:
    """Restart the services that the `changed` files affect."""
    changed = [path for path in changed if path != RECORD and not path.is_relative_to(BOOT)]
    if not changed:
        return
    run("systemctl", "daemon-reload")
    audio = any(_is_audio(path) for path in changed)
    if audio:
        succeeds("systemd-tmpfiles", "--create", *(f"--prefix={folder}" for folder in AUDIO_FOLDERS))
    if JOURNAL in changed:
        run("systemctl", "restart", "systemd-journald")
    if booting:  # nothing has started yet
        return
    if WIFI in changed:
        succeeds("iw", "dev", "wlan0", "set", "power_save", "off")  # at once, without dropping the link
    if audio and record.release:
        _restart_pipewire(record)
    units = {_unit_of(path) for path in changed}
    if audio:
        units |= {UNIT, record.assistant_unit}
    for unit in sorted(units - {"", SETUP_UNIT}, key=lambda unit: unit != UNIT):
        if unit in (UNIT, assistant.UNIT) and not (UNITS / unit).exists():
            succeeds("systemctl", "stop", unit)
        else:
            _restart_unit(unit)


def _is_audio(path: Path) -> bool:
    return path.parent == LINGER or any(word in str(path) for word in ("pipewire", "wireplumber", "tmpfiles"))


def _unit_of(path: Path) -> str:
    """The service that a change to `path` concerns."""
    if not path.is_relative_to(UNITS):
        return UNIT
    return path.name if path.suffix == ".service" else path.parent.name.removesuffix(".d")


def _restart_unit(unit: str) -> None:
    succeeds("systemctl", "reset-failed", unit)
    try:
        run("timeout", "300", "systemctl", "restart", unit)
    except DuomicError:
        log = run("journalctl", f"_SYSTEMD_UNIT={unit}", "--lines=1", "--output=cat", "--quiet").strip()
        raise DuomicError(f"{unit} does not start: {log}") from None


def _restart_pipewire(record: Record) -> None:
    user = record.audio_user
    for session in Path("/run/user").glob("[0-9]*"):  # such as the login of whoever is installing
        if int(session.name) not in (0, uid(user)):
            succeeds(*session_of(session.owner()), "stop", *SOCKETS, *PIPEWIRE)
            succeeds(*session_of(session.owner()), "daemon-reload")
    if user != AUDIO_USER:
        succeeds("loginctl", "terminate-user", AUDIO_USER)
    run("systemctl", "start", f"user@{uid(user)}.service")
    run(*session_of(user), "daemon-reload")
    run(*session_of(user), "stop", *SOCKETS, *PIPEWIRE)  # a socket moves only while its service is down
    run(*session_of(user), "reset-failed")
    run(*session_of(user), "start", *SOCKETS, *PIPEWIRE)


def session_of(user: str) -> list[str]:
    """systemctl for a user's own services."""
    return [
        "runuser",
        "-u",
        user,
        "--",
        "env",
        f"XDG_RUNTIME_DIR=/run/user/{uid(user)}",
        "systemctl",
        "--user",
    ]


@waiting("stopping services")
def stop_services(removed: list[Path], record: Record) -> None:
    """After removal: stop our services, and restart an adopted assistant without duomic."""
    for unit in (assistant.UNIT, UNIT, SETUP_UNIT):
        succeeds("systemctl", "stop", unit)
    if record.audio_user == AUDIO_USER:
        succeeds("systemctl", "stop", f"user@{uid(AUDIO_USER)}.service")
    else:
        succeeds(*session_of(record.audio_user), "daemon-reload")
        succeeds(*session_of(record.audio_user), "try-restart", *PIPEWIRE)
    run("systemctl", "daemon-reload")
    if record.assistant == "adopted" and record.assistant_unit:
        succeeds("systemctl", "try-restart", record.assistant_unit)
    for folder in {path.parent for path in removed if path.parent.name.endswith((".service.d", ".socket.d"))}:
        with suppress(OSError):  # it holds other files too
            folder.rmdir()
    for name in AUDIO_FOLDERS if record.audio_user == AUDIO_USER else AUDIO_FOLDERS[:1]:
        shutil.rmtree(name, ignore_errors=True)


@waiting("listening to the device")
def check_health(record: Record, release: Path = CURRENT) -> None:
    """Raise unless real audio reaches the assistant's microphone."""
    session = {"PULSE_SERVER": f"unix:/run/user/{uid(record.audio_user)}/pulse/native"}
    start = ["systemctl", "show", "--property=InvocationID", UNIT]
    started = run(*start)
    doctor = [launcher(release), "doctor", "--config", SETTINGS, "--health", "--wait", "30"]
    run("timeout", "120", *doctor, "--source", "duomic", env=session, lines=1)
    if record.assistant_unit:
        _wait(lambda: _is_recorded(session), "Linux Voice Assistant is not recording from duomic")
    if run(*start) != started or not running(UNIT):
        raise DuomicError(f"{UNIT} does not stay up: see journalctl -u duomic")


def _is_recorded(session: dict[str, str]) -> bool:
    def rows(kind: str) -> list[list[str]]:
        return [row.split("\t") for row in run("pactl", "list", "short", kind, env=session).splitlines()]

    ours = {row[0] for row in rows("sources") if row[1] == "duomic"}
    return any(row[1] in ours for row in rows("source-outputs"))


def status() -> dict[str, Any]:
    """The running daemon's status, or {}."""
    with suppress(OSError, ValueError):
        return json.loads(STATUS.read_bytes())
    return {}


@waiting("waiting for the broker")
def await_broker() -> None:
    _wait(lambda: status().get("mqtt_connected"), "duomic no longer reaches its broker")


def _wait(condition: Callable[[], object], message: str) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise DuomicError(message)
        time.sleep(1)
