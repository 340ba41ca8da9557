"""Makes a command model from recordings: HMMs for dry speech and for rooms, then, if asked, the network."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from duomic import RATE
from duomic.errors import DuomicError
from duomic.recognition import ratemap
from duomic.recognition.barker import viterbi_training
from duomic.recognition.model import PAUSE, CommandModel
from duomic.recognition.templates import Templates
from duomic.storage import audio
from duomic.training.commands import augmentation, forced_alignment, room_models
from duomic.training.commands.augmentation import Clip
from duomic.training.commands.transcripts import UNKNOWN, Entry

MAX_WORDS = 300
_MAX_SECONDS = 60  # of one transcribed recording


@dataclass(frozen=True)
class NetworkPlan:
    talk: Sequence[Entry]
    noise: Sequence[Entry]
    two_talkers: bool
    minutes: float
    steps: int
    hours: float  # of simulated sound
    seed: int


def train(entries: Sequence[Entry], grammar: str | None, plan: NetworkPlan | None) -> CommandModel:
    """Without a grammar, the model's default is each transcript, or each word, as a phrase."""
    for entry in entries:
        if not entry.words or any(set(word) & set("()[]{}|=#") for word in entry.words):
            raise DuomicError(f"{entry.path} has no plain transcript: put its words in a .txt file beside it")
    known = [entry for entry in entries if entry.words != UNKNOWN]
    vocabulary = {word for entry in known for word in entry.words}
    if not 0 < len(vocabulary) <= MAX_WORDS:
        raise DuomicError(
            f"the transcripts have {len(vocabulary)} different words; a model holds 1 to {MAX_WORDS}"
        )
    grammar = grammar or "\n".join(sorted({" ".join(entry.words) for entry in known}))
    if unheard := [
        word for word in Templates.parse(grammar).compile(vocabulary).words if word not in vocabulary
    ]:
        raise DuomicError(f"the grammar has words that no transcript has: {', '.join(unheard[:10])}")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        sounds, powers = _read(known, pool.map, _MAX_SECONDS)
        for entry, power in zip(known, powers, strict=True):
            if len(power) < 10 * len(entry.words) or power.max() < 100 * ratemap.SILENCE:
                raise DuomicError(f"{entry.path} is silent, or too short for its transcript")
        lexicon, mixtures, paths = viterbi_training.fit_words(powers, [entry.words for entry in known])
        clips = [Clip.of(x, p, path.states) for x, p, path in zip(sounds, powers, paths, strict=True) if path]
        model = CommandModel(lexicon, mixtures, grammar)
        model = replace(model, room_mixtures=room_models.fit(clips, model.states, pool.map))
        if not plan:
            return model
        unknown = [entry for entry in entries if entry.words == UNKNOWN]
        banks = _render_banks(model, clips, unknown, plan, pool.map)
    from duomic.training.commands import acoustic_training

    settings = model.states, plan.two_talkers, plan.minutes, plan.steps, plan.seed
    return replace(model, network=acoustic_training.train(acoustic_training.Banks(*banks), *settings))


def _read(entries: Sequence[Entry], map_: Callable, limit: float | None = None) -> tuple[list, list]:
    sounds = list(map_(lambda entry: audio.read_mono(entry.path, max_seconds=limit), entries))
    return sounds, list(map_(ratemap.ratemap, sounds))


def _backgrounds(entries: Sequence[Entry], map_: Callable) -> list[Clip]:
    return [Clip.of(x, power) for x, power in zip(*_read(entries, map_), strict=True) if len(power)]


def _render_banks(
    model: CommandModel, clips: list[Clip], unknown: list[Entry], plan: NetworkPlan, map_: Callable
) -> list[augmentation.FeatureBank]:
    """Feature banks of the words, of other talk, of noise and of hiss."""
    if plan.two_talkers:
        words, speeds, rooms = augmentation.sentences(clips, model.lexicon), 0.035, 0.45
        talk = _backgrounds(plan.talk[:: 1 + len(plan.talk) // 1200], map_)
    else:
        garbage = model.states
        transcribed = [entry for entry in plan.talk if len(entry.words) > 1]
        if not transcribed:
            raise DuomicError(
                "--talk needs sentences with transcripts: put each in a .txt file beside its sound"
            )
        sounds, powers = _read(transcribed, map_, _MAX_SECONDS)
        found = forced_alignment.align(powers, [entry.words for entry in transcribed], map_)
        aligned = [
            (augmentation.talk_clip(x, power, alignment, model.lexicon, garbage), alignment)
            for x, power, alignment in zip(sounds, powers, found, strict=True)
            if alignment
        ]
        garbage_clips = []
        for x, power in zip(*_read(unknown, map_), strict=True):
            garbage_clips.append(Clip.of(x, power, PAUSE))
            garbage_clips[-1].labels[ratemap.spoken(power), 0] = garbage
        words, speeds, rooms = (
            augmentation.commands(clips, garbage_clips, aligned, model.lexicon, garbage),
            0.14,
            0.65,
        )
        talk = [clip for clip, _ in aligned for _ in range(1 + len(clip.labels) // 800)]
    white = np.random.default_rng(plan.seed).standard_normal(20 * RATE, np.float32)
    seconds = plan.hours * 3600
    jobs = (
        (words, 0.5 * seconds, speeds, rooms),
        (augmentation.stretches(talk), 0.38 * seconds, 0.14, rooms),
        (augmentation.stretches(_backgrounds(plan.noise, map_)), 0.12 * seconds, 0.3, rooms),
        (augmentation.stretches([Clip.of(white, ratemap.ratemap(white))]), 30, 0.0, 0.0),
    )
    return [augmentation.render(*job, 4 * plan.seed + index, map_) for index, job in enumerate(jobs)]
