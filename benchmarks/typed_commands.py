"""The figures for typed commands in docs/figures.md#commands.

    python benchmarks/typed_commands.py CORPUS [--parts synthetic,opposites,enrolled,cost,orders,evenings]

The first three use only synthetic speech and CORPUS/train: the limits were chosen on them, with --seed 0.
`orders` and `evenings` need --commands for the coffee orders, and the latter --scenes: folders of scenes,
each with a mix.wav and a scene.json that lists its "turns".
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import spoken
from scipy.signal import oaconvolve

from duomic import RATE, Recognizer
from duomic.recognition.commands import Intent, parse_commands
from duomic.recognition.spotter import Spotter
from duomic.recognition.spotting import enrolment
from duomic.storage import audio
from duomic.training.rooms import Room

HOME = Path(__file__).with_name("home.toml")
ENROLLED = {  # and their near misses
    "turn on the kitchen lights": ("turn off the kitchen lights", "turn on the bedroom lights"),
    "set the lights to sixty percent": (
        "set the lights to ninety percent",
        "set the lights to sixteen percent",
    ),
    "raise the blinds": ("lower the blinds", "close the blinds"),
    "bedroom fan off": ("bedroom fan on", "bathroom fan off"),
    "timer for forty minutes": ("timer for fourteen minutes", "timer for thirty minutes"),
    "lock the back door": ("unlock the back door", "lock the front door"),
    "move the blinds up": ("move the blinds down", "don't move the blinds up"),
}


def without_wake(path: Path) -> Spotter:
    return Spotter(parse_commands(re.sub(r"(?m)^wake.*", "", path.read_text()), path))


def tally(
    counts: Counter, results: list, turns: list[tuple[int, int, dict | None]], unscored: int = 0
) -> None:
    """Each turn is its first and last sample and its slots, or None if it should be declined."""
    counts["unasked"] += sum(isinstance(each, Intent) for each in results)
    for number, (start, end, slots) in enumerate(turns):
        during = [each for each in results if start < each.end * RATE < end + 2 * RATE]
        got = [each.slots for each in during if isinstance(each, Intent)]
        counts["unasked"] -= len(got)
        if slots is None:
            counts["near misses taken" if got else "near misses declined"] += 1
        elif number >= unscored:
            counts[
                "right" if got == [slots] else "wrong" if got else during[0].reason if during else "unheard"
            ] += 1


def synthetic(args: argparse.Namespace) -> None:
    recognizer, counts = Recognizer(HOME), Counter()
    for number in range(spoken.SCENES):
        mix, requests = spoken.scene(args.corpus, number)
        result = recognizer.recognize(mix)
        turns = [(each.start, each.end, each.slots if each.intent else None) for each in requests]
        tally(counts, [*result.commands, *result.misses], turns)
    print("synthetic:", dict(counts))


def opposites(args: argparse.Namespace) -> None:
    """Sentences with on or off, in a room and with white noise 10 to 30 dB down. One microphone."""
    spotter, counts, rng = without_wake(HOME), Counter(), np.random.default_rng(args.seed)
    forms = [template for intent, template in spoken.COMMANDS if intent == "Power"]
    places = [{"room": room, "device": "lights"} for room in spoken.WORDS["room"].split("|")[:7]]
    for form, slots, state in product(forms, places, ("on", "off")):
        for voice in spoken.VOICES:
            dry = np.pad(
                spoken.say(form.format(state=state, **slots), voice, rng.uniform(0.88, 1.12)), RATE // 2
            )
            for _ in range(6):
                room = Room(rng)
                x = oaconvolve(dry, room.response(room.place(rng))[0])[: len(dry)]
                x += rng.normal(0, 10 ** rng.uniform(-1.5, -0.5), len(x))
                got = [each.slots.get("state") for each in spotter.process(0.02 * x) + spotter.flush()]
                counts["right" if got == [state] else "opposite" if got else "missed"] += 1
    print("on and off:", dict(counts))


def enrolled(args: argparse.Namespace) -> None:
    """Five takes from 1.2 m, then the phrase and its near misses from up to 3 m, in faint noise."""
    rng, counts = np.random.default_rng(args.seed), {"with": Counter(), "without": Counter()}

    def heard(text: str, voice: str, response: np.ndarray, noise: float = 0.01) -> np.ndarray:
        dry = np.pad(spoken.say(text, voice, rng.uniform(0.96, 1.04)), (9000, 12000))
        return (0.03 * (oaconvolve(dry, response)[: len(dry)] + rng.normal(0, noise, len(dry)))).astype(
            np.float32
        )

    for voice, (phrase, others) in product(spoken.VOICES, ENROLLED.items()):
        room = Room(rng)
        near, *far = (room.response(room.place(rng, metres))[0] for metres in (1.2, 3, 3, 3, 3, 3))
        said = [("phrase", heard(phrase, voice, each, rng.choice([0.01, 0.05]))) for each in far]
        said += [("near miss", heard(other, voice, each)) for other, each in product(others, far[:3])]
        with tempfile.TemporaryDirectory() as name:
            enrolment.enrol(
                phrase, {str(n): heard(phrase, voice, near) for n in range(5)}, Path(name, "enrolled")
            )
            for model, environment in (("with", {}), ("without", {"DUOMIC_MODELS": name})):
                with patch.dict(os.environ, environment):
                    spotter = Spotter(parse_commands(f'[intents]\nSaid = "{phrase}"', Path(name, "c.toml")))
                for kind, x in said:
                    counts[model][kind, "taken" if spotter.process(x) + spotter.flush() else "declined"] += 1
    for model, count in counts.items():
        print(f"enrolled, {model} the typed model:", dict(count))


def resident_mb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(args: argparse.Namespace) -> None:
    """Run it first, and twice, as compiling takes memory. It is beside a spotter of trained words."""
    orders = [audio.read_mono(path) for path in sorted(args.corpus.glob("dev/commands/order-*"))]
    Spotter(parse_commands('[intents]\nOn = "on"', HOME))
    before, spotter, began = resident_mb(), without_wake(args.commands), time.process_time()
    for x in orders:
        spotter.process(x)
        spotter.flush()
    seconds = (time.process_time() - began) * RATE / sum(map(len, orders))
    print(f"CPU a second: {seconds:.3f} s; peak memory added: {resident_mb() - before:.0f} MB")


def orders(args: argparse.Namespace) -> None:
    spotter, counts = without_wake(args.commands), Counter()
    labels = json.loads((args.corpus / "orders.json").read_text())
    for path in sorted(args.corpus.glob("dev/commands/order-*")):
        x = audio.read_mono(path)
        tally(counts, spotter.listen(x) + spotter.finish(), [(0, len(x), labels[path.stem])])
    print("clean orders:", dict(counts))


def evenings(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        (plain := Path(name, "no wake.toml")).write_text(
            re.sub(r"(?m)^wake.*", "", args.commands.read_text())
        )
        recognizers = {"wake": Recognizer(args.commands), "no wake": Recognizer(plain)}
    for kind, folder in product(args.kinds.split(","), args.scenes):
        counts, hours = Counter(), 0.0
        for path in sorted(folder.glob("*/scene.json"))[:: args.every]:
            facts, (mix, _) = json.loads(path.read_text()), audio.read(path.with_name("mix.wav"))
            result, hours = recognizers[kind].recognize(mix), hours + len(mix) / RATE / 3600
            turns = [(turn["start"], turn["end"], turn["slots"]) for turn in facts["turns"]]
            unscored = sum(start < facts["scored_from"] for start, _, _ in turns)
            tally(counts, [*result.commands, *result.misses], turns, unscored)
        print(f"{folder.name}, {kind}, {hours:.2f} h:", dict(counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--parts", default="synthetic,opposites", help="default: %(default)s")
    parser.add_argument("--commands", type=Path, metavar="FILE")
    parser.add_argument("--scenes", type=Path, nargs="+", default=[], metavar="FOLDER")
    parser.add_argument("--kinds", default="wake,no wake", help="of evenings (default: %(default)s)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="scenes of each evening")
    parser.add_argument("--seed", type=int, default=0, help="of the rooms in opposites and enrolled")
    args = parser.parse_args()
    for part in args.parts.split(","):
        globals()[part](args)


if __name__ == "__main__":
    main()
