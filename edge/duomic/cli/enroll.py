"""`duomic enroll`: teach a new phrase from a few recordings."""

import argparse
import re
import sys
from pathlib import Path

from duomic.errors import DuomicError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("phrase", metavar="PHRASE", help="the words as you will write them, in any language")
    add("files", nargs="+", type=Path, metavar="FILE", help="about five recordings, the phrase once in each")
    add(
        "--commands",
        type=Path,
        metavar="FILE",
        help="keep it beside this commands or grammar file, for it alone",
    )


def run(args: argparse.Namespace) -> None:
    from duomic.recognition import grammar, model, phrases
    from duomic.recognition.spotting import enrolment
    from duomic.storage import audio

    words = " ".join(grammar.tokens(args.phrase))
    if not words or re.search(r"[()\[\]{}|=#]", words) or not words.isprintable():
        raise DuomicError("the phrase must be plain words, without any of ( ) [ ] { } | = #")
    if Path(args.phrase).is_file():
        raise DuomicError(f"{args.phrase} is a file: give the phrase first, then its recordings")
    if args.commands and not args.commands.is_file():
        raise DuomicError(f"{args.commands} is not a file: name your commands or grammar file")
    files, (least, most) = list(dict.fromkeys(audio.find(args.files))), phrases.TAKES
    if not least <= len(files) <= most:
        raise DuomicError(f"give {least} to {most} recordings, not {len(files)}; five is a good number")
    takes = []
    for path in files:
        x = audio.read_mono(path, max_seconds=30)
        try:
            takes.append(enrolment.take(x))
        except DuomicError as error:
            raise DuomicError(f"{path} {error}") from error

    odd = [str(files[index]) for index in enrolment.outliers(model.load("home"), takes)]
    if 2 * len(odd) >= len(files):
        raise DuomicError("the recordings do not sound like one phrase: say it the same way, once in each")
    if odd:
        print(f"duomic: left out, as unlike the rest: {', '.join(odd)}", file=sys.stderr)
        takes = [take for take, path in zip(takes, files, strict=True) if str(path) not in odd]
    path = phrases.path_for(words, phrases.folder(args.commands))
    verb = "replaced" if path.exists() else "enrolled"
    path.parent.mkdir(parents=True, exist_ok=True)
    phrases.save(path, words, takes)
    print(f"{verb} '{words}' from {len(takes)} recordings: {path}")
