"""Install duomic on this device, upgrade it or remove it. Options are remembered for later runs."""

import argparse
import fcntl
import json
import os
from pathlib import Path

from duomic.errors import DuomicError
from installer import assistant, firmware, paths, release, services, settings, steps, system
from installer.progress import waiting
from installer.record import Record

ACTIONS = {
    "install": "install or upgrade from this copy of duomic (the default)",
    "rollback": "return to the release before this one",
    "remove": "uninstall, keeping settings and models unless --purge is given",
    "health": "check that real audio reaches the assistant's microphone",
    "status": "print the device's id and release as JSON",
    "packages": "list the Debian packages that the installer needs",
    "pack": "archive this copy of duomic, or --assistant DIR, and print the archive's path",
    "boot": "what duomic-setup.service runs",
    "recover": "undo an interrupted run",
}


def add_device_options(parser: argparse.ArgumentParser) -> None:
    """Those that the image builder takes too."""
    add = parser.add_argument
    boards = sorted(path.parent.name for path in firmware.BOARDS.glob("*/board.toml"))
    add("--board", choices=["auto", *boards], help="default: auto, which finds either ReSpeaker")
    add(
        "--assistant",
        metavar="DIR|adopt|none",
        help="Linux Voice Assistant: install this checkout of it, or adopt a running one",
    )
    add("--typed-commands", action="store_true", help="also get the model for typed commands")
    add(
        "--wheelhouse",
        type=_folder,
        metavar="DIR",
        help="take wheels, and any .deb files, from here, not the internet",
    )


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    epilog = "actions:\n" + "\n".join(f"  {name:10}{text}" for name, text in ACTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("action", nargs="?", default="install", choices=ACTIONS, metavar="ACTION")
    add_device_options(parser)
    add("--settings", type=Path, metavar="FILE", help="merge this TOML file into the device's settings")
    add(
        "--managed",
        type=Path,
        metavar="FILE",
        help="the same, and drop what the last such file set and this one does not",
    )
    add(
        "--file",
        type=Path,
        action="append",
        default=[],
        help="put a certificate or commands file beside the settings",
    )
    add("--model", type=Path, action="append", default=[], metavar="FILE", help="install a model of your own")
    add("--audio-user", metavar="NAME", help="run PipeWire as this user, such as the desktop's")
    add("--volatile-logs", action=argparse.BooleanOptionalAction, help="keep the system's logs off the card")
    add("--purge", action="store_true", help="with remove: delete settings, state and models too")
    add("--check", action="store_true", help="say what would change, and change nothing")
    add("--json", action="store_true", help="end with the changes and the status on one line")
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.check and options.action not in ("install", "remove", "rollback"):
        parser.error(f"--check does not go with {options.action}")
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if options.action == "pack":
        tree = assistant.tree(Path(options.assistant)) if options.assistant else release.source()
        print(tree.pack(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "duomic/packs")))
    elif options.action == "packages":
        print(*system.PACKAGES, *(assistant.PACKAGES if options.assistant else ()))
    else:
        system.require_supported()
        with paths.LOCK.open("w") as lock:
            os.fchmod(lock.fileno(), 0o600)
            with waiting("waiting for another run of the installer"):
                fcntl.flock(lock, fcntl.LOCK_EX)
            _act(options)


def _act(options: argparse.Namespace) -> None:
    if not options.check:
        firmware.record_boot_digest()
    match options.action:
        case "install":
            _report(steps.install(options).done, options)
        case "remove":
            _report(steps.remove(options).done, options)
        case "rollback":
            _roll_back(options)
        case "health":
            services.check_health(_installed())
            problems = services.status().get("problems", {})
            print("audio reaches the assistant's microphone", *problems.values(), sep="\n")
        case "status":
            print(json.dumps(_status()))
        case "boot":
            steps.boot()
        case "recover":
            steps.recover()


def _installed() -> Record:
    record = Record.load()
    if not record.release:
        raise DuomicError("duomic is not installed")
    return record


def _roll_back(options: argparse.Namespace) -> None:
    """The earlier release installs itself again, so its own unit and firmware come back with it."""
    previous = _installed().previous
    if not previous or not release.is_built(paths.RELEASES / previous):
        raise DuomicError("there is no earlier release on this device")
    script = str(paths.RELEASES / previous / "source/deploy/install")
    os.execv(script, [script, *["--check"] * options.check, *["--json"] * options.json])


def _status() -> dict[str, object]:
    record = Record.load()
    named = paths.SETTINGS.exists() and not record.needs_id
    return {
        "id": settings.get(settings.current(), ["device", "id"], settings.host_id() if named else ""),
        "release": record.release,
        "previous": record.previous,
        "reboot": system.booted() and firmware.needs_reboot(),
    }


def _report(done: list[str], options: argparse.Namespace) -> None:
    status = _status()
    if not done:
        print("nothing to change")
    elif status["release"] and not options.check and system.booted():
        print(
            f"duomic {status['release']} is installed as {status['id']}; its settings are in {paths.SETTINGS}"
        )
        record = Record.load()
        if record.assistant == "adopted" and not record.assistant_unit:
            print("Restart Linux Voice Assistant, with its input device set to duomic or left at the default")
    if done and status["release"] and (unit := firmware.vendor_service()):
        print(
            f"{unit} may point ALSA's default device past duomic. To undo that: "
            f"sudo systemctl disable {unit}; sudo rm /etc/asound.conf; sudo duomic-install"
        )
    if status["reboot"]:
        print("Reboot to finish: sudo reboot")
    if options.json:
        print(json.dumps({"changes": done, **status}))
