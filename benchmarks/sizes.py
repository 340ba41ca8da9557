"""Every command and public function, on inputs that grow tenfold. `run.py` prints these tables.

Commands run as a user runs them, each in a process of its own. The hour-long files take 4 GB of $TMPDIR.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import cache, partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import rooms

import duomic
from duomic import RATE
from duomic.dsp.samples import resample
from duomic.outputs.mqtt import broker
from duomic.outputs.mqtt.clips import Clip
from duomic.recognition.commands import load_commands
from duomic.recognition.spotter import Spotter
from duomic.storage import audio, modelfile
from duomic.tools.sandbox import Mosquitto

LENGTHS = (36, 360, 3600)  # s
WORDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
# A process that we start would inherit our own peak memory, so a small one starts it and reports.
_MEASURE = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Inputs:
    """Files in the current folder, each made when it is first named."""

    def __init__(self, corpus):
        self.corpus = corpus
        self.scene = cache(lambda n: rooms.room(corpus, ["speech", "music"], n, seed=11, seconds=LENGTHS[0]))

    def sound(self, seconds, channels=2, rate=RATE):
        mix = self.scene(max(channels, 2)).mix[:, :channels]
        return self._looped(f"{seconds}s-{channels}-{rate}.wav", mix, seconds, rate)

    def folder(self, count):
        (folder := Path(f"{count}-files")).mkdir(exist_ok=True)
        for i in range(count):
            shutil.copy(self.sound(LENGTHS[0]), folder / f"{i}.wav")
        return folder

    def sources(self, seconds):
        alone = self.scene(2).sources[:, :, None]
        return " ".join(self._looped(f"{seconds}s-source{i}.wav", x, seconds) for i, x in enumerate(alone))

    def noise(self, seconds):
        longest = max(rooms.files(self.corpus, "noise"), key=lambda path: path.stat().st_size)
        return self._looped(f"{seconds}s-noise.wav", audio.read_mono(longest)[:, None], seconds)

    def takes(self, count, word="hello", kind="takes"):
        """A folder of one second of speech, each time a little faster."""
        (folder := Path(f"{count}-{kind}", word)).mkdir(parents=True, exist_ok=True)
        spoken = rooms.excerpt(self.corpus, "speech", len(word) / 10, RATE, np.random.default_rng(0))
        for i in range(count):
            take = resample(spoken, RATE * (1 + 0.1 * i / count), RATE)
            audio.write(folder / f"{i}.wav", np.pad(take, RATE // 2), RATE)
        return folder

    def words(self, count):
        self.takes(count, "go", "words")
        return self.takes(count, "stop", "words").parent

    def phrases(self, count):
        spoken = [" ".join(words) for words in islice(product(WORDS, repeat=4), 0, 5 * count, 5)]
        lines = ['wake = "computer"', "[intents]", *(f'Do{i} = "{text}"' for i, text in enumerate(spoken))]
        (path := Path(f"{count}-phrases.toml")).write_text("\n".join(lines))
        return path

    def models(self, count):
        (folder := Path(f"{count}-models")).mkdir(exist_ok=True)
        for i in range(count):
            (folder / f"mine{i}.npz").write_bytes((modelfile.SHIPPED / "noise.npz").read_bytes())
        return folder

    def card(self):
        """An ALSA device that plays a file as fast as it is read. The file must outlast its reader."""
        Path("card.raw").write_bytes((self.scene(2).mix * 32767).astype("<i2").tobytes() * 50)
        Path("asound.conf").write_text(
            'pcm.card { type file; slave.pcm { type null }; file "/dev/null"; infile "card.raw"; format raw }'
        )
        return "card"

    def _looped(self, name, x, seconds, rate=RATE):
        if not Path(name).exists():
            x = resample(x, RATE, rate)
            with audio.writing(Path(name), rate, x.shape[1], subtype="PCM_16") as put:
                for start in range(0, seconds * rate, len(x)):
                    put(x[: seconds * rate - start])
        return name


@contextmanager
def workplace(corpus):
    inputs = Inputs(Path(corpus).resolve())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield inputs


def command(line, meanwhile=lambda: None):
    """CPU seconds and peak MB of `[NAME=value...] duomic ...`, with any processes that it starts."""
    before, _, arguments = line.partition("duomic ")
    own = {"DUOMIC_MODELS": "no-models", **dict(word.split("=") for word in before.split())}
    words = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "duomic", *arguments.split()]
    with subprocess.Popen(words, env=os.environ | own, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        meanwhile()
        report, complaint = run.communicate()
    status, seconds, megabytes = map(float, report.split())
    if status:
        raise RuntimeError(f"{line}: {complaint.decode()}")
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def _row(label, unit, sizes, measure):
    measure(sizes[0])  # compiles what it needs
    costs = [measure(size) for size in sizes] + [""] * (3 - len(sizes))
    sizes = f"{', '.join(map(str, sizes))} {unit}" if unit else ""
    return {"Call": label, "Sizes": sizes, **dict(zip(("Small", "Larger", "Largest"), costs, strict=True))}


def commands(corpus):
    with workplace(corpus) as make:
        said = "recognize --commands {} " + make.sound(LENGTHS[0], 1)
        alsa = "ALSA_CONFIG_PATH=asound.conf"
        lines = {
            "`--help`": ("", [1], lambda _: "duomic --help"),
            "`models`": ("of yours", (5, 50), lambda n: f"DUOMIC_MODELS={make.models(n)} duomic models"),
            "`clean`": ("s", LENGTHS, lambda n: f"duomic clean {make.sound(n)} out.wav"),
            "`clean`, 48 kHz": ("s", LENGTHS, lambda n: f"duomic clean {make.sound(n, 2, 48000)} out.wav"),
            "`clean --plot`": ("s", LENGTHS, lambda n: f"duomic clean {make.sound(n)} out.wav --plot a.png"),
            "`clean`, a folder": (
                "files of 36 s",
                (1, 10, 100),
                lambda n: f"duomic clean {make.folder(n)} out",
            ),
            "`separate`": ("s", LENGTHS, lambda n: f"duomic separate {make.sound(n)} sources.wav"),
            "`separate --sources 1`": (
                "s",
                LENGTHS,
                lambda n: f"duomic separate {make.sound(n)} sources.wav --sources 1",
            ),
            "`separate`, 8 channels": (
                "s",
                LENGTHS,
                lambda n: f"duomic separate {make.sound(n, 8)} sources.wav",
            ),
            "`separate --sources 2`, 8 channels": (
                "s",
                LENGTHS,
                lambda n: f"duomic separate {make.sound(n, 8)} sources.wav --sources 2",
            ),
            "`evaluate`": ("s", LENGTHS, lambda n: f"duomic evaluate {make.sound(n)} {make.sources(n)}"),
            "`recognize`": ("s", LENGTHS, lambda n: f"duomic recognize {make.sound(n)}"),
            "`recognize`, 36 s of mono": (
                "phrases",
                (20, 200, 2000),
                lambda n: "duomic " + said.format(make.phrases(n)),
            ),
            "`recognize --method fragments`, mono": (
                "s",
                (3, 36, 360),
                lambda n: f"duomic recognize {make.sound(n, 1)} --commands grid --method fragments",
            ),
            "`enroll`": ("takes", (3, 20), lambda n: f"DUOMIC_MODELS=mine duomic enroll hi {make.takes(n)}"),
            "`train`": ("s", LENGTHS, lambda n: f"duomic train {make.sound(n, 1)} --out a.npz"),
            "`train --kind hmm`": (
                "s",
                LENGTHS,
                lambda n: f"duomic train {make.sound(n, 1)} --kind hmm --out a.npz",
            ),
            "`train --kind commands`": (
                "takes of 2 words",
                (5, 50, 500),
                lambda n: f"duomic train {make.words(n)} --kind commands --out a.npz",
            ),
            "`learn`": (
                "s",
                (60, 600),
                lambda n: f"DUOMIC_MODELS=mine duomic learn fan {make.noise(n)} --replace",
            ),
            "`demo`": ("s", (6, 60, 600), lambda n: f"duomic demo {make.sound(n)}"),
            "`record`": (
                "s",
                (15, 150),
                lambda n: f"{alsa} duomic record {time.time()} --device {make.card()} --seconds {n}",
            ),
            "`doctor`": ("", [1], lambda _: f"{alsa} duomic doctor --device {make.card()}"),
        }
        for label, (unit, sizes, line) in lines.items():
            yield _row(label, unit, sizes, lambda size, line=line: command(line(size)))
        yield from _subscribers()


def _subscribers():
    with Mosquitto(Path.cwd(), "max_queued_messages 0") as server:
        client = broker.connect(broker.BrokerSettings(host="127.0.0.1", port=server.port))
        where = f"--host 127.0.0.1 --port {server.port}"

        def monitor(devices):
            for i in range(devices):
                client.publish(f"duomic/room{i}/availability", "online", retain=True)
                client.publish(f"duomic/room{i}/status", '{"health": "ok"}', retain=True)
            return command(f"duomic monitor --once {where}")

        def speak(seconds):
            time.sleep(1.5)
            for i in range(seconds * RATE // 4096):
                client.publish("duomic/room/voice", Clip(bytes(8192), i, 0, 0).to_wav())
                while client.want_write():
                    client.loop(0.1)

        def listen(seconds):
            return command(f"duomic listen room --out heard.wav --seconds 5 {where}", lambda: speak(seconds))

        yield _row("`monitor --once`", "devices", (20, 200, 2000), monitor)
        yield _row("`listen`", "s", LENGTHS, listen)


def first_runs(corpus):
    """With nothing compiled yet, as after an install."""
    with workplace(corpus) as make:
        sound = make.sound(LENGTHS[0])
        lines = (
            f"clean {sound} out.wav",
            f"separate {sound} sources.wav",
            f"recognize {sound}",
            "run --warm",
        )
        for number, line in enumerate(lines):
            cost = command(f"NUMBA_CACHE_DIR=cache{number} duomic {line}")
            yield {"First run of": f"`{line.split()[0] if sound in line else line}`", "CPU and memory": cost}


def functions(corpus):
    """CPU milliseconds, as the least of three calls."""

    def timed(call):
        def measure(size):
            costs, job = [], call(size)
            for _ in range(3):
                started = time.process_time()
                job()
                costs.append(time.process_time() - started)
            return f"{1000 * min(costs):.1f} ms"

        return measure

    def fed(consumer, x, chunk):
        return lambda: [consumer(x[at : at + chunk]) for at in range(0, len(x), chunk)]

    with workplace(corpus) as make:
        cleaner, recognizer, mix = duomic.Cleaner(), duomic.Recognizer(), make.scene(2).mix
        spotter, ten = Spotter(load_commands(make.phrases(200))), mix[: 10 * RATE]

        def on_sound(function, channels=2):
            return lambda seconds: partial(function, audio.read(make.sound(seconds, channels))[0], RATE)

        calls = {
            "`Cleaner()`": ("", [1], lambda _: duomic.Cleaner),
            "`Cleaner.process`, 10 s": ("a call", (16, 160, 160_000), lambda n: fed(cleaner.process, ten, n)),
            "`separate`": ("s", (3, 36, 360), on_sound(duomic.separate)),
            "`separate`, 8 channels": ("s", (3, 36, 360), on_sound(duomic.separate, 8)),
            "`recognize`": ("s", (3, 36, 360), on_sound(duomic.recognize)),
            "`Recognizer()`": (
                "phrases",
                (20, 200, 2000),
                lambda n: partial(duomic.Recognizer, make.phrases(n)),
            ),
            "`Recognizer.recognize`": ("s", (3, 36, 360), on_sound(recognizer.recognize)),
            "`Spotter.process`, 10 s, 200 phrases": (
                "a call",
                (16, 160, 160_000),
                lambda n: fed(spotter.process, ten[:, 0], n),
            ),
        }
        for label, (unit, sizes, call) in calls.items():
            yield _row(label, unit, sizes, timed(call))


TABLES = {table.__name__: table for table in (commands, functions, first_runs)}
