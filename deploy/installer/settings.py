"""Merging settings into the device's file, which keeps whatever else it holds, comments included."""

import json
import re
import secrets
import socket
import sys
import tomllib
from collections.abc import Iterator, MutableMapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from duomic.errors import DuomicError
from duomic.storage.files import read_text
from installer import memory
from installer.changes import Changes
from installer.paths import SETTINGS
from installer.progress import waiting
from installer.release import SITE, launcher
from installer.system import run

Table = MutableMapping[str, Any]
Key = list[str]  # such as ["mqtt", "host"]

OWNER = "root:duomic"
MAX_CHARACTERS = 100_000
HEADER = "# duomic's settings. After a change: sudo systemctl restart duomic\nversion = 1\n"


def read(path: Path) -> Table:
    text = read_text(path, MAX_CHARACTERS)
    try:
        return json.loads(text) if path.suffix == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise DuomicError(f"{path}: {error}: write each setting once, as key = 'text', 12 or true") from None


def current() -> Table:
    return read(SETTINGS) if SETTINGS.exists() else {"version": 1}


def leaves(table: Table) -> Iterator[tuple[Key, Any]]:
    """Every setting. An empty table is one too, as it switches a feature on."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from (([name, *key], leaf) for key, leaf in leaves(value))
        else:
            yield [name], value


def get(table: Table, key: Key, default: Any = None) -> Any:
    return next((value for found, value in leaves(table) if found == key), default)


def merge(table: Table, incoming: Table) -> None:
    for name, value in incoming.items():
        if isinstance(value, dict) and isinstance(table.get(name), dict):
            merge(table[name], value)
        elif value is None:
            raise DuomicError(f"the setting {name} has no value: give it one, or leave it out")
        elif _differs(table.get(name), value):
            table[name] = deepcopy(value)


def apply(table: Table, incoming: Table) -> None:
    """Merge a user's own settings. An unencrypted broker gets no audio unless they say so."""
    merge(table, incoming)
    broker = table.get("mqtt")
    if "mqtt" in incoming and isinstance(broker, dict) and "audio" not in broker:
        encrypted = broker.get("tls") or any(name in broker for name in ("ca_file", "cert_file"))
        local = re.fullmatch(r"localhost|127[.\d]+|::1", str(broker.get("host", "localhost")), re.IGNORECASE)
        if not (encrypted or local):  # or the daemon would refuse to start, for lack of consent
            broker["audio"] = "off"


def _differs(old: Any, new: Any) -> bool:
    return old != new or isinstance(old, bool) != isinstance(new, bool)


def drop(table: Table, key: Key) -> None:
    """Remove a setting, and its table if that leaves it empty."""
    name, *rest = key
    if rest and isinstance(table.get(name), dict):
        drop(table[name], rest)
    if name in table and not (isinstance(table[name], dict) and table[name]):
        del table[name]


def take_files(incoming: Table, folder: Path) -> list[Path]:
    """The files in `folder` that `incoming` names. It is changed to name their copies on the device."""
    files = []
    for table in (value for value in incoming.values() if isinstance(value, dict)):
        for name, value in table.items():
            if (name.endswith(("file", "model")) or name == "word") and isinstance(value, str):
                path = folder / value
                if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
                    files.append(path)
                    table[name] = path.name
                    if table is incoming.get("wake"):  # a model is a manifest and its weights
                        pair = {path.with_suffix(".json"), path.with_suffix(".tflite")} - {path}
                        files += filter(Path.is_file, pair)
                    if table is incoming.get("commands"):
                        files += path.parent.glob("enrolled")  # the phrases taught with `duomic enroll`
    return files


def copy_file(changes: Changes, path: Path) -> None:
    """Put a file, or a folder of them, beside the settings."""
    for source in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        changes.write(SETTINGS.parent / source.relative_to(path.parent), source.read_bytes(), 0o640, OWNER)


def host_id() -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0])


def assign_id(table: Table) -> None:
    """Cards flashed one after another often share a host name, so that alone would not do."""
    if get(table, ["device", "id"]) is None:
        merge(table, {"device": {"id": f"{host_id()[:57]}-{secrets.token_hex(3)}"}})


def save(changes: Changes, wanted: Table, release: Path) -> None:
    if SETTINGS.exists() and wanted == current():
        changes.write(SETTINGS, SETTINGS.read_bytes(), 0o640, OWNER)
    elif changes.preview:
        changes.write(SETTINGS, b"")
    else:
        sys.path.append(str(release / SITE))
        changes.write(
            SETTINGS,
            edited(read_text(SETTINGS) if SETTINGS.exists() else HEADER, wanted),
            0o640,
            OWNER,
        )


def edited(text: str, wanted: Table) -> bytes:
    import tomlkit  # from the release

    document = tomlkit.parse(text)
    kept = [key for key, _ in leaves(wanted)]
    for key, _ in list(leaves(tomllib.loads(text))):
        if key not in kept:
            drop(document, key)
    merge(document, wanted)
    return tomlkit.dumps(document).encode()


def validate(release: Path) -> None:
    if "commands" in current():  # checking them loads the recogniser
        memory.make_room(memory.CHECKING_MB)
    with waiting("checking the settings"):
        run(launcher(release), "run", "--config", SETTINGS, "--check", lines=1)
