"""Learning a background in the user's own room, and measuring whether that helps."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.signal import oaconvolve

from duomic import RATE
from duomic.dsp import stft
from duomic.dsp.samples import mono
from duomic.errors import DuomicError
from duomic.pipeline import Pipeline
from duomic.separation.live import spatial_signature
from duomic.separation.live.background_prior import prior_of
from duomic.separation.live.cleaner import Cleaner
from duomic.separation.live.room import Place, Room
from duomic.separation.mixtures import fitting
from duomic.separation.mixtures.classifier import QUIET_POWER
from duomic.separation.mixtures.directory import Library
from duomic.separation.mixtures.mixture import Mixture
from duomic.tools.replay import replay
from duomic.tools.scores import si_sdr
from duomic.training import rooms

SHORTEST_S, LONGEST_S = 20, 600
STATES = 16
HARM_DB = 0.1  # of SI-SDR: a smaller loss is the trial's own scatter
_TRIAL_SAMPLES = 20 * RATE  # at most
_LEAD_SAMPLES, _REQUEST_SAMPLES = 2 * RATE, 4 * RATE  # of the background alone, and then with a talker
_RATIOS_DB = (-5, 0, 5)  # of the talker to the background


@dataclass(frozen=True)
class Learnt:
    mixture: Mixture | None  # none of speech, as it would remove voices
    place: Place | None  # none from one microphone
    held_out: np.ndarray  # (n, channels): the end of the recording, which neither has heard

    def cleaner(self) -> Cleaner:
        cleaner = Cleaner()
        cleaner.use_background(prior_of(self.mixture))
        if self.place:
            cleaner.add_place(self.place)
        return cleaner

    def install(self, mixture_path: Path, place_path: Path, *, credit: str) -> list[Path]:
        """Replace both files; one that has no successor is removed. Returns those written."""
        written = []
        if self.mixture:
            self.mixture.save(mixture_path, credit)
            written.append(mixture_path)
        if self.place:
            place_path.parent.mkdir(exist_ok=True)
            place_path.parent.chmod(0o755)
            Room([self.place]).save(place_path)
            written.append(place_path)
        for path in (mixture_path, place_path):
            if path in written:
                path.chmod(0o644)  # the service runs as another user
            else:
                path.unlink(missing_ok=True)
        return written


@dataclass(frozen=True)
class Trial:
    """SI-SDR in dB of a first request over the held-out sound."""

    microphone: float
    before: float
    after: float

    @property
    def gain(self) -> float:
        return self.after - self.before


def learn(name: str, x: np.ndarray, shipped: Library, seed: int = 0) -> Learnt:
    """x: (n, channels) at 16 kHz."""
    if len(x) < SHORTEST_S * RATE:
        raise DuomicError(
            f"{len(x) / RATE:.0f} s is too little to learn from: give {SHORTEST_S} s, or better a minute"
        )
    split = len(x) - min(len(x) // 3, _TRIAL_SAMPLES)
    sound = mono(x)
    if min(sound[:split].var(), sound[split:].var()) < QUIET_POWER:
        raise DuomicError("the recording is almost silent: keep the sound on from start to end")
    speech = shipped.choose(stft.power(stft.spectra(sound[: 120 * RATE, None])[0])).kind == "speech"
    mixture = place = None
    if x.shape[1] == 2 and _two_microphones(x):
        place = Place(name, spatial_signature.of_sound(x[: min(split, 60 * RATE)]), speech, named=True)
    if not speech:
        frames = fitting.gather([[sound[:split, None]]], seed)
        mixture = fitting.converge(fitting.iterate(frames, fitting.start(frames, STATES, seed), hmm=True))
    elif not place:
        raise DuomicError(
            "that sounds like speech, which only its place tells from a person: record both microphones"
        )
    return Learnt(mixture, place, x[split:] if place else sound[split:, None])


def _two_microphones(x: np.ndarray) -> bool:
    (cleaner := Cleaner()).process(x[: SHORTEST_S * RATE])
    return cleaner.microphones == "both"


def does_harm(learnt: Learnt, speech: np.ndarray) -> bool:
    """Only the spectrum is judged: the room memory would learn the place by itself."""
    return learnt.mixture is not None and trial(replace(learnt, place=None), speech).gain < -HARM_DB


def trial(learnt: Learnt, speech: np.ndarray) -> Trial:
    """Put dry `speech` (n,) over the held-out sound from a few places, and clean it with a new cleaner."""
    rng, length, results = np.random.default_rng(0), _LEAD_SAMPLES + _REQUEST_SAMPLES, []
    room, background = rooms.Room(rng, typical_t60=0.3), learnt.held_out

    def from_somewhere(dry: np.ndarray) -> np.ndarray:
        return oaconvolve(dry[:, None], room.response(room.place(rng, 2)).T, axes=0)[: len(dry)]

    if background.shape[1] == 1:
        background = from_somewhere(background[:, 0])
    starts = np.linspace(0, len(background) - length, len(_RATIOS_DB)).astype(int)
    for number, (start, ratio_db) in enumerate(zip(starts, _RATIOS_DB, strict=True)):
        mix = (background[start : start + length] - background.mean(axis=0)).astype(np.float32)
        voice = from_somewhere(np.roll(speech, -number * len(speech) // len(starts))[:_REQUEST_SAMPLES])
        voice *= 10 ** (ratio_db / 20) * mix[:, 0].std() / voice[:, 0].std()
        mix[_LEAD_SAMPLES:] += voice
        outputs = [
            mix,
            *(np.concatenate(list(replay(Pipeline(c), [mix]))) for c in (Cleaner(), learnt.cleaner())),
        ]
        results.append([si_sdr(output[_LEAD_SAMPLES:, 0], voice[:, 0]) for output in outputs])
    return Trial(*np.mean(results, axis=0).tolist())
