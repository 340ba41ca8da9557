"""`duomic enroll`: teach a new phrase from a few recordings, or from the microphone."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from duomic.cli.record import add_source_arguments, settings_from
from duomic.cli.terminal import Progress, say
from duomic.errors import DuomicError

if TYPE_CHECKING:
    import numpy as np

_TAKES, _RETRIES = 5, 3  # from the microphone


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("phrase", metavar="PHRASE", help="the words as you will write them, in any language")
    add("files", nargs="*", type=Path, metavar="FILE", help="about five recordings (default: the microphone)")
    add("--commands", type=Path, metavar="FILE", help="keep it beside this commands or grammar file")
    add("--seconds", type=float, default=4, help="of each take from the microphone (default: %(default)s)")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> None:
    with Progress("loading"):
        from duomic.recognition import phrases
        from duomic.recognition.spotting import enrolment
        from duomic.storage import audio

    words, folder = enrolment.plain_words(args.phrase), phrases.folder(args.commands)
    if Path(args.phrase).is_file():
        raise DuomicError(f"{args.phrase} is a file: give the phrase first, then its recordings")
    if args.commands and not args.commands.is_file():
        raise DuomicError(f"{args.commands} is not a file: name your commands or grammar file")
    if args.files:
        files = list(dict.fromkeys(audio.find(args.files)))
        phrases.check_count(len(files))
        with Progress("reading"):
            recordings = {str(path): audio.read_mono(path, max_seconds=30) for path in files}
    else:
        recordings = _prompted(args)
    path = phrases.path_for(words, folder)
    verb = "replaced" if path.exists() else "enrolled"
    with Progress("comparing the recordings"):
        _, left_out = enrolment.enrol(words, recordings, folder)
    if left_out:
        say(f"left out, as unlike the rest: {', '.join(left_out)}")
    print(f"{verb} '{words}' from {len(recordings) - len(left_out)} recordings: {path}")


def _prompted(args: argparse.Namespace) -> "dict[str, np.ndarray]":
    """Each prompt appears once the microphone is open. A take that cannot be used is asked for again."""
    from duomic.hardware.recording import record
    from duomic.recognition import ratemap
    from duomic.recognition.spotting import enrolment

    settings, failures = settings_from(args), 0
    takes: dict[str, np.ndarray] = {}
    prompts: list[str] = []

    def prompt(_: float) -> None:
        if prompts:
            print(prompts.pop(), flush=True)

    while len(takes) < _TAKES:
        label = f"take {len(takes) + 1}"
        prompts.append(f"Say '{args.phrase}' now, once ({label} of {_TAKES})")
        x = record(args.seconds, settings.capture, settings.outputs.tap, progress=prompt).microphones
        x = x[:, x.var(axis=0).argmax()]
        try:
            with Progress(f"checking {label}"):
                power = enrolment.take(x)
            if (spoken := ratemap.spoken(power)).start < 2 or spoken.stop > len(power) - 2:
                raise DuomicError("was cut off: start just after the prompt, or raise --seconds")
            takes[label] = x
        except DuomicError as error:
            if (failures := failures + 1) > _RETRIES:
                raise DuomicError(f"{label} {error}") from error
            say(f"{label} {error}")
    return takes
