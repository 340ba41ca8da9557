"""The figures in docs/figures.md#commands.

    python benchmarks/commands.py CORPUS [--parts words,rooms,...] [--scenes FOLDER...]

CORPUS has an index.tsv, `dev/` folders that no model was trained on, and `train/` folders, of which only
what `duomic train --hold-out` leaves out is used. Each FOLDER holds scenes: a mix.wav, and a scene.json
with the GRID sentence's "text" and the "ratio_db".

Scenes go through the cleaner and the spotter in 64 ms blocks, and the wake word and the command come from
different people. The threshold and a few decoder constants were chosen on this data.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, product
from pathlib import Path

import numpy as np
from scipy.signal import oaconvolve

import duomic
from duomic import RATE
from duomic.recognition import ratemap
from duomic.recognition.commands import METHODS, THRESHOLD, Commands, Intent
from duomic.recognition.model import HOP, load
from duomic.recognition.spotter import Spotter
from duomic.recognition.spotting import enrolment
from duomic.recognition.templates import Phrase, Templates
from duomic.storage import audio
from duomic.training.commands.transcripts import Entry, entries

WORDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
ANY = " | ".join(WORDS)
BLOCK = 1024  # samples, as the daemon hands them over

read = cache(audio.read_mono)


def unit(x: np.ndarray) -> np.ndarray:
    return x / x.std()


def speech(x: np.ndarray) -> np.ndarray:
    """At unit level, from 50 ms before the speech to 50 ms after it."""
    spoken = ratemap.spoken(ratemap.ratemap(x))
    x = np.pad(x, 5 * HOP)[spoken.start * HOP : (spoken.stop + 10) * HOP]
    return unit(x)


@cache
def response(path: Path) -> np.ndarray:
    """From just before the direct sound, so that it adds no delay, and with unit energy."""
    x = audio.read(path)[0]
    return x[max(np.argmax(np.abs(x[:, 0]) > np.abs(x).max() / 4) - 32, 0) :] / np.linalg.norm(x[:, 0])


def whole(spotter: Spotter, *outputs: np.ndarray) -> list[Intent]:
    return spotter.process(*outputs) + spotter.flush()


def texts(intents: Iterable[Intent]) -> list[str]:
    return [intent.text for intent in intents]


def percent(outcomes: list[bool]) -> str:
    return f"{100 * np.mean(outcomes):.1f}% of {len(outcomes)}"


class Bench:
    def __init__(self, corpus: Path, model: str, threshold: float) -> None:
        self.corpus, self.model, self.threshold = corpus, load(model), threshold
        self.room_folders = sorted((corpus / "dev/rooms").glob("home-*"))

    def clips(self, *folders: str) -> list[Entry]:
        """Those of these folders that training never saw."""
        return [e for f in folders for e in entries([self.corpus / f]) if f.startswith("dev") or e.held_out]

    def spotter(self, phrase: str, wake: str = "", takes: dict[str, list[Entry]] | None = None) -> Spotter:
        enrolled = {
            words: [enrolment.take(read(e.path)) for e in some] for words, some in (takes or {}).items()
        }
        grammar = Templates([Phrase("", phrase)], wake=wake).compile({*self.model.lexicon, *enrolled})
        return Spotter(Commands(self.model, grammar, enrolled, threshold=self.threshold, strict=not wake))

    def in_room(self, number: int, voice: np.ndarray, background: Entry | None) -> np.ndarray:
        """Two microphones. The voice starts after 5 s, at 0 dB to any background, 40 dB above hiss."""
        rng, room = np.random.default_rng(number), self.room_folders[number % len(self.room_folders)]
        places = sorted(room.glob("voice-*"))
        during = slice(5 * RATE, 5 * RATE + len(voice))
        sources = [(np.pad(voice, (5 * RATE, RATE)), places[number // len(self.room_folders) % len(places)])]
        if background:
            sound = np.roll(read(background.path), rng.integers(100 * RATE))
            sources.append((np.resize(sound, len(sources[0][0])), room / "background-1.flac"))
        images = [oaconvolve(x[:, None], response(place), axes=0)[: len(x)] for x, place in sources]
        mix = sum(image / image[during, 0].std() for image in images) + rng.normal(0, 0.01, images[0].shape)
        return (0.02 * mix).astype(np.float32)

    def pairs(self, wakes: list[Entry], count: int) -> Iterator[tuple[np.ndarray, str]]:
        """A wake word, up to 0.4 s of pause, and a command from another speaker."""
        rng = np.random.default_rng(0)
        known = [clip for clip in self.clips("dev/words") if clip.words[0] in WORDS]
        for number, pick in enumerate(rng.permutation(len(known))[:count]):
            wake, command = wakes[number % len(wakes)], known[pick]
            pause = np.zeros(rng.integers(0.3 * RATE), np.float32)
            voice = np.concatenate((speech(read(wake.path)), pause, speech(read(command.path))))
            yield voice, f"{wake.words[0]} {command.words[0]}"

    def words(self) -> None:
        spotter, clips = self.spotter(ANY), self.clips("dev/words")
        heard = [(clip.words, texts(whole(spotter, read(clip.path)))) for clip in clips]
        print("known words right:", percent([got == said for said, got in heard if said != ["unknown"]]))
        print("unknown words rejected:", percent([not got for said, got in heard if said == ["unknown"]]))

    def scenes_in_rooms(self, count: int = 100) -> Iterator[tuple[str, list[tuple[np.ndarray, str]]]]:
        for name, folder in (
            ("quiet", ""),
            ("music", "dev/music"),
            ("noise", "dev/noise"),
            ("TV", "dev/talk"),
        ):
            sounds = self.clips(folder) if folder else [None]
            pairs = enumerate(self.pairs(self.clips("train/words/computer"), count))
            yield name, [(self.in_room(n, x, sounds[n // 5 % len(sounds)]), text) for n, (x, text) in pairs]

    def rooms(self) -> None:
        """Through the cleaner, block by block. The delay is from the end of the dry speech."""
        spotter = self.spotter(ANY, "computer")
        for name, scenes in self.scenes_in_rooms():
            right, delays = [], []
            for mix, text in scenes:
                voice, background = duomic.Cleaner().split(mix)
                spotter.reset()
                blocks = [slice(at, at + BLOCK) for at in range(0, len(mix), BLOCK)]
                heard = [(i.text, b.stop) for b in blocks for i in spotter.process(voice[b], background[b])]
                right.append([got for got, _ in heard] == [text])
                delays += [(heard[0][1] - len(mix) + RATE + 5 * HOP) / RATE] if right[-1] else []
            middle, late = np.quantile(delays or np.nan, (0.5, 0.95))
            print(
                f"computer + command, {name}: {percent(right)}; delay {middle:.2f} s, 95% within {late:.2f} s"
            )

    def enrol(self) -> None:
        """No training data has the word. Its five takes, and its tests, come from different people."""
        clips, others = self.clips("dev/wake"), self.clips("dev/words")
        right, wrong, paired = [], [], []
        for fold in range(5):
            takes = {"alexa": clips[5 * fold : 5 * fold + 5]}
            rest = [clip for clip in clips if clip not in takes["alexa"]]
            spotter = self.spotter("alexa", takes=takes)
            right += [texts(whole(spotter, read(clip.path))) == ["alexa"] for clip in rest]
            wrong += [not whole(spotter, read(clip.path)) for clip in others[fold::5]]
            spotter = self.spotter(ANY, "alexa", takes)
            for number, (voice, text) in enumerate(self.pairs(rest[fold:], 20)):
                mix = self.in_room(number + fold, voice, None)
                paired.append(texts(whole(spotter, *duomic.Cleaner().split(mix))) == [text])
        print("enrolled word right:", percent(right), "; other words rejected:", percent(wrong))
        print("enrolled wake word + command, quiet room:", percent(paired))

    def false(self) -> None:
        folders = (
            "dev/talk",
            "dev/commands",
            "dev/grid",
            "dev/music",
            "dev/rock",
            "train/speech",
            "train/music",
        )
        takes = {"alexa": self.clips("dev/wake")[:5]}
        spotters = {
            "computer or jarvis required": self.spotter(ANY, "computer | jarvis"),
            "enrolled wake word required": self.spotter(ANY, "alexa", takes),
            "no wake word": self.spotter(ANY),
        }
        found, samples, cleaner = defaultdict(list), 0, duomic.Cleaner()
        for number, clip in enumerate(self.clips(*folders)):
            x = 0.02 * unit(audio.read_mono(clip.path))
            room = response(self.room_folders[number // 20 % len(self.room_folders)] / "background-1.flac")
            outputs = cleaner.split(oaconvolve(x[:, None], room, axes=0)[: len(x)])
            samples += len(x)
            for name, spotter in spotters.items():
                found[name] += spotter.process(*outputs)
        for name in spotters:
            print(f"false intents in {samples / RATE / 60:.0f} min, {name}:", len(found[name]))
            print("  surest:", sorted(((i.confidence, i.text) for i in found[name]), reverse=True)[:5])

    def cpu(self) -> None:
        """CPU seconds for each second of sound, in blocks as the daemon gives them."""
        talk = np.concatenate([0.02 * unit(read(clip.path)) for clip in self.clips("dev/talk")[:4]])
        still = np.random.default_rng(0).normal(0, 1e-3, len(talk)).astype(np.float32)
        many = " | ".join(" ".join(words) for words in islice(product(WORDS, repeat=3), 0, 1000, 5))
        for name, x in (("still room", still), ("speech", talk)):
            stereo = np.c_[x, np.roll(x, 1)] + np.c_[still, still[::-1]] / 10
            jobs = {
                "cleaner": (duomic.Cleaner().split, stereo),
                "spotter": (self.spotter(ANY, "computer").process, x),
                "200 phrases": (self.spotter(many, "computer").process, x),
            }
            costs = defaultdict(list)
            for _, (job, (process, sound)) in product(range(3), jobs.items()):
                began = time.process_time()
                for at in range(0, len(sound), BLOCK):
                    process(sound[at : at + BLOCK])
                costs[job].append((time.process_time() - began) * RATE / len(sound))
            print(f"CPU, {name}:", ", ".join(f"{job} {min(cost):.4f}" for job, cost in costs.items()))


def grid(folder: Path, model: str, every: int, methods: list[str]) -> None:
    """Letters and digits right, as a Markdown table."""
    scenes = [
        (path.with_name("mix.wav"), json.loads(path.read_text()))
        for path in sorted(folder.glob("*/scene.json"))
    ]
    ratios = list(dict.fromkeys(facts["ratio_db"] for _, facts in scenes))
    print(f"\n| {folder.name} | {' | '.join(map(str, ratios))} | Mean | CPU s a file |")
    print("|---" * (len(ratios) + 3) + "|")
    for method in methods:
        recognizer, hits = duomic.Recognizer(model, method=method), defaultdict(list)
        recognizer.recognize_file(scenes[0][0])
        began, some = time.process_time(), scenes[:: 1 if method == "network" else every]
        for path, facts in some:
            said, got = facts["text"].split(), recognizer.recognize_file(path).text.split() or [""] * 6
            hits[facts["ratio_db"]] += [said[3] == got[3], said[4] == got[4]]
        cells = [100 * np.mean(hits[ratio]) for ratio in ratios]
        cost = (time.process_time() - began) / len(some)
        print(
            f"| `{method}` | {' | '.join(f'{c:.0f}' for c in cells)} | {np.mean(cells):.1f} | {cost:.3f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--parts", default="words,rooms,enrol,false,cpu", help="default: %(default)s")
    parser.add_argument("--scenes", type=Path, nargs="+", default=[], metavar="FOLDER")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="scenes for the slower methods")
    parser.add_argument("--methods", default=",".join(METHODS), help="default: %(default)s")
    parser.add_argument("--home", default="home", metavar="MODEL")
    parser.add_argument("--grid", default="grid", metavar="MODEL")
    parser.add_argument("--threshold", type=float, default=THRESHOLD)
    args = parser.parse_args()
    bench = Bench(args.corpus, args.home, args.threshold)
    for part in filter(None, args.parts.split(",")):
        getattr(bench, part)()
    for folder in args.scenes:
        grid(folder, args.grid, args.every, args.methods.split(","))


if __name__ == "__main__":
    main()
