"""`duomic commands`: write a commands file for what a Home Assistant exposes to Assist."""

import argparse
import sys
from getpass import getpass
from pathlib import Path

from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError
from duomic.storage.files import read_text, replacing, require_replaceable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="of Home Assistant, such as http://homeassistant.local:8123")
    add("file", type=Path, metavar="FILE", help="to write, such as commands.toml")
    add(
        "--token-file",
        type=Path,
        metavar="FILE",
        help="holds an administrator's long-lived access token (default: ask, or read standard input)",
    )
    add("--wake", default="okay nabu", metavar="PHRASE", help="default: %(default)s")
    add("--force", action="store_true", help="replace FILE, and any edits in it")


def run(args: argparse.Namespace) -> None:
    with Progress("loading"):
        from duomic.recognition.typed import weights
        from duomic.tools import exposed_entities

    exposed_entities.endpoint(args.url)  # faults are named before the token is asked for
    if args.file.suffix.lower() != ".toml":
        raise DuomicError(f"a commands file's name ends in .toml, and {args.file} does not")
    require_replaceable(args.file, inputs=filter(None, [args.token_file]))
    if args.file.exists() and not args.force:
        raise DuomicError(f"{args.file} exists: choose another name, or add --force")
    token = _token(args.token_file)
    with Progress("asking Home Assistant"):
        text, left_out = exposed_entities.commands_file(exposed_entities.fetch(args.url, token), args.wake)
    with replacing(args.file) as scratch:
        scratch.write_text(text, encoding="utf-8")
    for name in left_out:
        say(f"'{name}' is left out, as it is not plain English words: give it an alias")
    print(f"wrote {args.file}")
    if not weights.path().exists():
        say("it needs the model for typed English: run `duomic models get typed`")


def _token(path: Path | None) -> str:
    try:
        token = read_text(path) if path else getpass("Token: ") if sys.stdin.isatty() else input()
    except (EOFError, UnicodeError):
        token = ""
    if not token.strip():
        raise DuomicError("there is no token: make a long-lived access token in your Home Assistant profile")
    return token.strip()
