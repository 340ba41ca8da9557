"""Recognising recordings: `Recognizer` and `recognize`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from duomic import RATE
from duomic.dsp import samples
from duomic.errors import DuomicError
from duomic.pipeline import Heard, Pipeline
from duomic.recognition import ratemap
from duomic.recognition.barker import viterbi_training
from duomic.recognition.barker.scene import Scene
from duomic.recognition.commands import (
    METHODS,
    SUFFIXES,
    Intent,
    Miss,
    Word,
    from_grammar,
    listed,
    load_commands,
)
from duomic.recognition.methods import Decoder
from duomic.recognition.model import HOP, PAUSE
from duomic.recognition.spotter import Spotter
from duomic.recognition.spotting.scorer import word_posterior
from duomic.recognition.wake.detector import WakeDetector
from duomic.recognition.wake.listener import WakeListener
from duomic.separation.layout import BLOCK
from duomic.separation.live.cleaner import Cleaner
from duomic.storage import audio
from duomic.tools import jobs
from duomic.tools.progress import Report, unreported
from duomic.tools.replay import replay

MAX_UTTERANCE_SAMPLES = 15 * RATE
_MIN_SAMPLES = RATE // 10
_PAUSE_MARGIN = 4.0  # nats a frame by which a sentence may score below silence and still be accepted
_GAP_FRAMES = 35  # of quiet between two utterances in a longer recording


class Block(NamedTuple):
    voice: np.ndarray
    background: np.ndarray | None  # the separator's, if there are two microphones
    wake: str = ""  # the phrase that a detector heard at the end of it


@dataclass(frozen=True)
class Recognition:
    """What one recording says."""

    commands: tuple[Intent, ...]  # none, if nothing in the grammar was heard
    method: str
    misses: tuple[Miss, ...] = ()  # requests that gave no command, and why
    # For the plot, when the recording is one utterance:
    scene: Scene | None = field(default=None, repr=False, compare=False)
    foreground: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        return " ".join(command.text for command in self.commands)

    @property
    def words(self) -> list[Word]:
        return [word for command in self.commands for word in command.words]

    def plot(self, path: str | Path, *, force: bool = False) -> None:
        """Draw the ratemap, the fragments, the chosen foreground and the words."""
        from duomic.tools.recognition_plot import draw

        if self.scene is None:
            raise DuomicError(f"a plot needs a recording of 0.1 to {MAX_UTTERANCE_SAMPLES // RATE} s")
        draw(Path(path), self.scene, self.foreground, self.words, self.method, force)


class Recognizer:
    """Loads a model once, for any number of recordings, one at a time.

    `commands` is "grid", "home", a model's path, or a commands or sentence file. `grammar` is a grammar file.
    `method` is one of `METHODS`; the default is "network" if the model has one, and else "fragments".
    `background` is a recording of the background alone, for the method "combination".
    """

    def __init__(
        self,
        commands: str | Path = "home",
        *,
        grammar: str | Path | None = None,
        method: str | None = None,
        background: str | Path | None = None,
    ) -> None:
        if Path(commands).suffix.lower() not in SUFFIXES:
            self._commands = from_grammar(commands, Path(grammar) if grammar else None)
        elif grammar:
            raise DuomicError(f"{commands} has its own phrases, so it takes no grammar file")
        else:
            self._commands = load_commands(Path(commands))
        model = self._commands.model
        self.method = method or ("combination" if background else "network" if model.network else "fragments")
        if self.method not in METHODS:
            raise DuomicError(f"there is no method '{method}': choose from {', '.join(METHODS)}")
        if self.method in ("network", "hybrid") and not model.network:
            raise DuomicError(f"model {commands} has no network: choose another method")
        if self.method != "network" and self._commands.enrolled:
            raise DuomicError("enrolled phrases work only with the method 'network'")
        if self.method != "network" and (
            typed := [word for word in self._commands.grammar.words if word not in model.lexicon]
        ):
            raise DuomicError(
                f"typed words, such as {listed(typed[:3])}, work only with the method 'network'"
            )
        self.warnings = self._commands.warnings
        if background and self.method != "combination":
            raise DuomicError("only the method 'combination' uses a recording of the background")
        self._spotter: Spotter | None = None
        self._spots = self.method == "network" and model.rejects
        if not self._spots:
            noise = (
                ratemap.ratemap(audio.read_mono(Path(background), max_seconds=600)) if background else None
            )
            if noise is not None and len(noise) < 50:
                raise DuomicError(
                    f"{background} is too short: record at least half a second of the background"
                )
            self._decoder = Decoder(model, self._commands.grammar.arcs, noise)

    def recognize(self, x: np.ndarray, rate: int = RATE) -> Recognition:
        """`x` is (n,) or (n, channels). Two or more channels are microphones: the first two are separated."""
        x = np.asarray(x)
        x = x[:, None] if x.ndim == 1 else x
        if x.ndim != 2 or x.dtype.kind not in "fi" or not audio.ANY[0] <= x.shape[1] <= audio.ANY[1]:
            raise DuomicError(
                f"the sound must be numbers shaped (samples,) or (samples, channels), not {x.shape}"
            )
        if not samples.RATES[0] <= rate <= samples.RATES[1]:
            raise DuomicError(f"the rate must be {samples.RATES[0]} to {samples.RATES[1]} Hz, not {rate}")
        scale = np.float32(1 / np.iinfo(x.dtype).max if x.dtype.kind == "i" else 1)
        blocks = (
            samples.finite(x[at : at + 65536, :2]).astype(np.float32) * scale
            for at in range(0, len(x), 65536)
        )
        return self._run(samples.resampled(blocks, rate, RATE, min(x.shape[1], 2)), x.shape[1])

    def recognize_file(self, path: str | Path, report: Report = unreported) -> Recognition:
        """A file of any length, in constant memory."""
        with audio.Recording(Path(path)) as recording:
            used = list(range(min(recording.channels, 2)))
            sound = jobs.blocks(recording, used, f"recognising {recording.name}", report)
            return self._run(samples.resampled(sound, recording.rate, RATE, len(used)), len(used))

    @cached_property
    def _cleaner(self) -> Cleaner:
        return Cleaner()

    def _blocks(self, sound: Iterable[np.ndarray], channels: int) -> Iterator[Block]:
        word = self._commands.detector_word
        if channels == 1:
            yield from _mono_blocks(sound, word)
            return
        self._cleaner.reset()
        pipeline = Pipeline(self._cleaner, wake=WakeListener(word, self._cleaner) if word else None)
        phrases: list[str] = []

        def note(heard: Heard) -> None:
            if heard.wake:
                phrases.append(heard.wake.phrase)

        for both in replay(pipeline, (np.ascontiguousarray(x[:, :2]) for x in sound), observe=note):
            yield Block(both[:, 0], both[:, 1], phrases.pop() if phrases else "")

    def _run(self, sound: Iterable[np.ndarray], channels: int) -> Recognition:
        blocks = self._blocks(sound, channels)
        first: list[Block] = []
        length = 0
        for block in blocks:
            first.append(block)
            if (length := length + len(block.voice)) > MAX_UTTERANCE_SAMPLES:
                rest = chain(first, blocks)
                found = self._spot(rest) if self.method == "network" else self._each_utterance(rest)
                return self._result(found)
        if length < _MIN_SAMPLES:
            return Recognition((), self.method)
        scene = Scene(*_joined(first))
        found, foreground = (self._spot(first), None) if self._spots else self._sentence(scene, 0)
        return self._result(found, scene, foreground)

    def _result(self, found: Sequence[Intent | Miss], *plotted: Any) -> Recognition:
        intents = tuple(each for each in found if isinstance(each, Intent))
        return Recognition(
            intents, self.method, tuple(each for each in found if isinstance(each, Miss)), *plotted
        )

    def _spot(self, blocks: Iterable[Block]) -> Sequence[Intent | Miss]:
        spotter = self._spotter = self._spotter or Spotter(self._commands)
        try:
            found = []
            for block in blocks:
                found += spotter.listen(block.voice, block.background)
                if block.wake:
                    spotter.wake(block.wake)
            return found + spotter.finish()
        except BaseException:  # a damaged file must not reach into the next
            spotter.reset()
            raise

    def _each_utterance(self, blocks: Iterable[Block]) -> list[Intent]:
        return [one for at, scene in _utterances(blocks) for one in self._sentence(scene, at / RATE)[0]]

    def _sentence(self, scene: Scene, offset: float) -> tuple[list[Intent], np.ndarray | None]:
        """The grammar's best sentence, unless a pause fits far better."""
        if ratemap.is_stationary(scene.power):
            return [], None
        _, emissions, path, foreground, frame, lead = self._decoder.decode(scene, self.method)
        offset += lead
        if path is None or emissions[:, PAUSE].sum() - path.score > _PAUSE_MARGIN * np.count_nonzero(
            path.states
        ):
            return [], foreground
        arcs, lexicon = self._commands.grammar.arcs, self._commands.model.lexicon
        spans, posteriors = path.words(arcs), emissions - viterbi_training.log_sum(emissions)[:, None]
        confidence = min(word_posterior(posteriors[start:end], lexicon[word]) for word, start, end in spans)
        words = [Word(word, offset + start * frame, offset + end * frame) for word, start, end in spans]
        return [Intent.of([arcs[index] for index in path.arcs[:, 0]], words, confidence)], foreground


def recognize(
    x: np.ndarray | str | Path,
    rate: int = RATE,
    commands: str | Path = "home",
    *,
    grammar: str | Path | None = None,
    method: str | None = None,
    background: str | Path | None = None,
) -> Recognition:
    """Recognise one array or file. See `Recognizer`."""
    recognizer = Recognizer(commands, grammar=grammar, method=method, background=background)
    return recognizer.recognize_file(x) if isinstance(x, str | Path) else recognizer.recognize(x, rate)


def _mono_blocks(sound: Iterable[np.ndarray], word: str | None) -> Iterator[Block]:
    """One microphone needs no pipeline: the detector hears it as it is."""
    detector = WakeDetector(word) if word else None
    for x in sound:
        for voice in np.split(x[:, 0], range(BLOCK, len(x), BLOCK)) if word else [x[:, 0]]:
            phrase = ""
            if detector and detector.process(voice) > detector.threshold:
                phrase, detector = detector.phrase, WakeDetector(detector.name)
            yield Block(voice, None, phrase)


def _joined(blocks: list[Block]) -> tuple[np.ndarray, np.ndarray | None]:
    voices, backgrounds, _ = zip(*blocks, strict=True)
    return np.concatenate(voices), None if backgrounds[0] is None else np.concatenate(backgrounds)


def _utterances(blocks: Iterable[Block]) -> Iterator[tuple[int, Scene]]:
    """Cut a long recording at its pauses. Yields each piece's first sample, and the piece."""
    held: list[Block] = []
    at = 0
    for block in chain(blocks, [None]):
        held += [block] if block else []
        while sum(len(each.voice) for each in held) > (MAX_UTTERANCE_SAMPLES if block else _MIN_SAMPLES):
            voice, background = _joined(held)
            cut = _first_pause(voice[:MAX_UTTERANCE_SAMPLES])
            yield at, Scene(voice[:cut], None if background is None else background[:cut])
            held, at = [Block(voice[cut:], None if background is None else background[cut:])], at + cut


def _first_pause(x: np.ndarray) -> int:
    """The sample half a gap after the first utterance ends, or len(x) if it never does."""
    power = x[: len(x) // HOP * HOP].reshape(-1, HOP).var(axis=1)
    floor = min(max(4 * np.quantile(power, 0.1), power.max() / 1000), power.max() / 30)
    near = maximum_filter1d(power > floor, _GAP_FRAMES)
    ends = np.flatnonzero(near[:-1] & ~near[1:]) + 1
    return max(int(ends[0]) * HOP, _MIN_SAMPLES) if len(ends) else len(x)
