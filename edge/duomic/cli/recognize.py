"""`duomic recognize`: print the command spoken in each file."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="sound from one microphone or two")
    add(
        "--commands", default="home", metavar="MODEL", help="home (default), grid, a model or a commands file"
    )
    add("--grammar", type=Path, metavar="FILE", help="the phrases to listen for (default: the model's own)")
    add(
        "--method",
        help="network (default, if the model has one), hybrid, fragments, combination, soft, hard or plain",
    )
    add("--background", type=Path, metavar="FILE", help="the background alone, for the method combination")
    add("--json", action="store_true", help="one object for each file, with intents, times and confidence")
    add("--plot", type=Path, metavar="PNG", help="draw the ratemap, fragments, chosen foreground and words")
    add("--force", action="store_true", help="replace a picture that duomic did not draw")


def run(args: argparse.Namespace) -> int:
    """A file that cannot be read gets an empty line, so that lines and files stay in step."""
    if args.plot and len(args.files) > 1:
        raise DuomicError("--plot draws one file: name only one")
    with Progress("loading the commands"):
        from duomic.tools import plots
        from duomic.tools.recognizer import Recognizer

        if args.plot:
            plots.require(args.plot, force=args.force)
        recognizer = Recognizer(
            args.commands, grammar=args.grammar, method=args.method, background=args.background
        )
    for warning in recognizer.warnings:
        say(warning)
    failed = False
    for path in args.files:
        try:
            with Progress(f"recognising {path}") as report:
                result = recognizer.recognize_file(path, report)
        except DuomicError as error:
            say(error)
            print(json.dumps({"file": str(path), "error": str(error)}) if args.json else "", flush=True)
            failed = True
            continue
        commands = [
            {**asdict(one), "words": [word._asdict() for word in one.words]} for one in result.commands
        ]
        facts = {"file": str(path), "text": result.text, "method": result.method, "commands": commands}
        facts["misses"] = [asdict(miss) for miss in result.misses]
        print(json.dumps(facts) if args.json else result.text, flush=True)
        for miss in () if args.json else result.misses:
            say(f"{path} at {miss.start:.1f} s: {miss}")
        if args.plot:
            with Progress("drawing"):
                result.plot(args.plot, force=args.force)
    return int(failed)
