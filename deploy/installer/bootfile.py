"""duomic.txt on the boot partition: a form that the user fills in on any computer."""

import os
from pathlib import Path

from installer import SOURCE, settings
from installer.changes import put
from installer.paths import BOOT
from installer.settings import Table

FORM, ERROR = BOOT / "duomic.txt", BOOT / "duomic-error.txt"


def blank() -> bytes:
    return (SOURCE / "deploy/duomic.txt").read_bytes().replace(b"\n", b"\r\n")


def entries(form: Path) -> Table:
    """What has been filled in."""
    table = settings.read(form)
    for key, value in list(settings.leaves(table)):
        if value == "" or (key, value) == (["mqtt"], {}):  # or the heading alone would mean localhost
            settings.drop(table, key)
    return table


def clear(files: list[Path]) -> None:
    """Put the blank form back. FAT keeps what a deleted file held, so each is overwritten first."""
    for path in filter(Path.is_file, [FORM, *files]):
        with path.open("r+b") as file:
            file.write(b"\n" * path.stat().st_size)
            file.flush()
            os.fsync(file.fileno())
        path.unlink()
    put(FORM, blank(), mode=None)
    ERROR.unlink(missing_ok=True)


def write_error(error: Exception) -> None:
    text = f"{FORM.name} was not used, and any password is still in it.\r\n\r\n{error}\r\n"
    put(ERROR, text.encode(), mode=None)
