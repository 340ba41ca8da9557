"""Linux Voice Assistant: installed from the user's checkout of it, or adopted where it already runs."""

import os
import pwd
import re
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

from duomic.errors import DuomicError
from installer import memory, release, settings
from installer.changes import Changes
from installer.paths import ASSISTANTS
from installer.progress import waiting
from installer.record import Record

UNIT = "duomic-assistant.service"
PACKAGES = ["libmpv2"]
PARTS = ["pyproject.toml", "version.txt", "LICENSE.md", "linux_voice_assistant", "wakewords", "sounds"]

_COMMAND = re.compile(
    rb"^[^\0]*python[^\0/]*\0(-\w\0)*(-m\0linux_voice_assistant|[^\0]*/linux-voice-assistant)\0"
)
# The assistant itself never drives the LEDs or the button. This example of its own does, if the user runs it.
_HAT_SCRIPT = re.compile(rb"^[^\0]*python[^\0/]*\0(-\w\0)*([^\0]*/)?respeaker_2mic_hat\.py\0")


def tree(checkout: Path) -> release.Tree:
    if not (checkout / "linux_voice_assistant/__main__.py").is_file():
        raise DuomicError(f"{checkout} is not a checkout of Linux Voice Assistant: name one, adopt or none")
    return release.Tree(checkout, PARTS)


def requirements(checkout: Path) -> list[str]:
    return tomllib.loads((tree(checkout).root / "pyproject.toml").read_text())["project"]["dependencies"]


def choose(record: Record, choice: str | None) -> None:
    """Note `choice`: none, adopt or a folder. With no choice, things stay as they are."""
    if record.assistant == "none" or record.cedes_panel:
        record.cedes_panel = bool(_processes(_HAT_SCRIPT))
    if choice == "none":
        record.assistant, record.assistant_unit, record.assistant_release = "none", "", ""
    elif choice == "adopt":
        if record.assistant == "installed":
            raise DuomicError("the assistant here is duomic's own: remove it with --assistant none first")
        if record.assistant == "none":
            record.audio_user, record.assistant_unit = find_running()
            record.assistant = "adopted"
    elif choice:
        if record.assistant != "installed" and _processes(_COMMAND):
            raise DuomicError("Linux Voice Assistant is running already: use --assistant adopt, or stop it")
        record.assistant, record.assistant_unit = "installed", UNIT
        record.assistant_release = tree(Path(choice)).digest(salt=str(release.SITE))
    adopted = record.assistant == "adopted"
    record.assistant_preferences = (find_preferences() or record.assistant_preferences) if adopted else ""


def build(changes: Changes, record: Record, choice: str | None, wheelhouse: Path | None) -> None:
    folder = ASSISTANTS / record.assistant_release
    if record.assistant != "installed" or not choice or release.is_built(folder):
        return
    if changes.step("build Linux Voice Assistant"):
        memory.make_room(memory.PACKAGES_MB)
        with waiting("installing the assistant's Python packages"):
            shutil.rmtree(folder, ignore_errors=True)
            tree(Path(choice)).copy(folder)
            release.make_environment(folder, wheelhouse, *requirements(folder))
            release.finish(folder)


def adjust_settings(table: settings.Table, before: Record, after: Record) -> None:
    """Only on a change, so that the user can overrule these settings."""
    had, has = before.assistant != "none", after.assistant != "none"
    if has and not had:
        settings.merge(table, {"lva": {}})
    elif had and not has:
        settings.drop(table, ["lva"])
    ceded, cedes = had and before.cedes_panel, has and after.cedes_panel
    if cedes and not ceded:
        settings.merge(table, {"panel": {"leds": False, "button": False}})
    elif ceded and not cedes:
        settings.drop(table, ["panel", "leds"])
        settings.drop(table, ["panel", "button"])


def find_running() -> tuple[str, str]:
    """Its user, and its system service if it has one of its own."""
    for process in _processes(_COMMAND):
        try:
            user = pwd.getpwuid(process.stat().st_uid).pw_name
        except KeyError:
            raise DuomicError("Linux Voice Assistant runs under an id that no user here has") from None
        unit = re.search(r"/system\.slice/([^/\n]+\.service)$", (process / "cgroup").read_text(), re.M)
        shared = ("cron.service", "ssh.service", "rc-local.service", "docker.service")
        return user, unit[1] if unit and unit[1] not in shared else ""
    raise DuomicError("Linux Voice Assistant is not running: start it, so that its user can be found")


def find_preferences() -> str:
    """The running assistant's preferences file, by its path outside any container; or ""."""
    for process in _processes(_COMMAND):
        with suppress(OSError, ValueError):  # it has just ended
            arguments = os.fsdecode((process / "cmdline").read_bytes())
            named = re.findall(r"\0--preferences-file[\0=]([^\0]+)", arguments)
            inside = (process / "cwd").readlink() / (named[-1] if named else "preferences.json")
            mounts = [line.split()[3:5] for line in (process / "mountinfo").read_text().splitlines()]
            for source, target in [["/", "/"], *mounts]:
                if inside.is_relative_to(target):
                    path = Path(source, inside.relative_to(target)).resolve()
                    fits_a_unit = re.fullmatch(r"[\w/.@+-]+", str(path))
                    if fits_a_unit and path.is_file() and path.samefile(f"{process}/root{inside}"):
                        return str(path)
    return ""


def _processes(command: re.Pattern[bytes]) -> list[Path]:
    found = []
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):  # it has just ended
            if command.match(cmdline.read_bytes()):
                found.append(cmdline.parent)
    return found
