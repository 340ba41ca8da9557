"""The live cleaner."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from duomic import RATE
from duomic.errors import DuomicError
from duomic.kernels.simd import clone
from duomic.separation.band_network import forget, load_network
from duomic.separation.layout import SOUND_SPEED
from duomic.separation.live import model as live_model
from duomic.separation.live.background_prior import BackgroundPrior, load_prior
from duomic.separation.live.buffers import BOTH, NONE, POWER, new_state
from duomic.separation.live.features import POST_FILTER, SOURCE_MODEL
from duomic.separation.live.framing import DELAY, HOP, SHORT
from duomic.separation.live.place_tracker import PlaceTracker
from duomic.separation.live.room import Place, Room
from duomic.separation.live.spatial_signature import fill_template, template
from duomic.separation.live.stream import stream
from duomic.separation.live.turn_taking import copy_arrays

# Wake-word detectors measure a voice against the steady floor before it, and do worse out of dead silence.
COMFORT_SHARE = 8e-4  # of the removed power: -31 dB
MAX_HINT_S = 7 * 24 * 3600
REQUEST_WAIT_S, MAX_REQUEST_S = 2.0, 15.0  # after a wake word: for a request to start, and for all of it
_MICROPHONES = ("both", "first", "second", "identical", "none")
_DEGREES = np.arange(-90, 91, 2)
_DIRECTION_BINS = slice(16, 400)  # 250 Hz to 6 kHz


class Outputs(NamedTuple):
    voice: np.ndarray
    background: np.ndarray
    linear: np.ndarray  # the voice before the post-filter: less distorted, with more background


class Cleaner:
    """Takes two microphones at 16 kHz, and gives the voice without the background, `delay` samples late.

    The output does not depend on how the input is cut into chunks. Use one Cleaner from one thread.

    strength: from 0, the plain first microphone, to 1. It can be changed at any time.
    post_filter: False leaves the closed form's linear filter alone, with no mask after it.
    model: a network made by `duomic train --kind network`, in place of the shipped one.
    background: a mixture model of a noise in the room, which joins the E-step.
    spacing: metres between the microphones. Only `direction` depends on it.
    room: a file for the room memory. It is read if it exists, and written by `save_room`.
    """

    delay = DELAY
    _followed: np.ndarray | None = None  # the signature that a twin takes for background

    def __init__(
        self,
        *,
        strength: float = 1.0,
        post_filter: bool = True,
        model: Path | str | None = None,
        background: Path | str | None = None,
        spacing: float = 0.058,
        room: Path | str | None = None,
    ) -> None:
        stored = live_model.load(Path(model or live_model.SHIPPED))
        self._uses_places, self._room_file = live_model.uses_places(stored), Path(room) if room else None
        self._stored_room = Room.load(self._room_file) if self._room_file else Room()
        self._source_model = load_network(stored, SOURCE_MODEL, "source.")
        self._post = load_network(stored, POST_FILTER, "post.")
        self._post_filter, self._spacing, self._state = post_filter, spacing, new_state()
        self.strength = strength
        self.use_background(background)
        self.reset()
        self.process(np.zeros((0, 2), np.float32))  # compiles the kernels, or loads them from the cache
        template(self._state["interval_signature"])

    def reset(self) -> None:
        """Forget everything heard since it was made, and both hints."""
        self._state = new_state()
        self._state["post_filter"] = self._post_filter
        self._state["comfort_share"] = COMFORT_SHARE * self._post_filter
        self._state["tracking"] = self._state["dereverberating"] = self._uses_places
        self._tracker = PlaceTracker(
            self._state, self._memory(), self._stored_room if self._uses_places else Room()
        )
        self.strength = self._strength
        forget(self._source_model)
        forget(self._post)

    def process(self, x: ArrayLike) -> np.ndarray:
        """float32 (n, 2) in, the voice (n,) out, for any n."""
        return self.split(x)[0]

    def split(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """As `process`, but gives the voice and the background. At full strength they add up to the input."""
        return self.outputs(x)[:2]

    def outputs(self, x: ArrayLike) -> Outputs:
        """As `split`, with the linear filter's output as well."""
        x = np.ascontiguousarray(x, np.float32)
        if x.ndim != 2 or x.shape[1] != 2:
            raise DuomicError(f"the cleaner takes two microphones, shaped (n, 2), not {x.shape}")
        if not x.flags.writeable:  # or numba would compile everything again for it
            x = x.copy()
        out = np.empty((3, len(x)), np.float32)
        done = 0
        while (done := -stream(self._state, self._source_model, self._post, self._prior, x, out, done)) > 0:
            self._tracker.update()
        return Outputs(out[0], out[1], out[2])

    def use_background(self, model: Path | str | BackgroundPrior | None) -> None:
        """Let a mixture model of the background join the E-step, or with None, leave it."""
        self._prior = model if isinstance(model, BackgroundPrior) else load_prior(model)
        self._state["prior_odds"] = 0

    def hint_tv(self, seconds: float) -> None:
        """The TV is playing: for this much more audio, long-running speech becomes background. 0 ends it."""
        self._state["tv_hint_hops"] = _hops(seconds)

    def hint_listening(self, seconds: float) -> None:
        """The assistant is listening: for this much more audio, the talker keeps the floor. 0 ends it."""
        self._state["listening_hint_hops"] = _hops(seconds)

    def give_floor(self) -> None:
        """The present talker has said the wake word: they keep the floor until their request ends."""
        self._state["floor_hops"], self._state["request_hops"] = _hops(REQUEST_WAIT_S), _hops(MAX_REQUEST_S)

    def twin(self) -> "Cleaner":
        """A second cleaner with the same networks and no room memory of its own, for `follow`."""
        twin = copy.copy(self)
        twin._source_model, twin._post = clone(self._source_model), clone(self._post)
        twin._state, twin._post_filter = new_state(), True
        twin._tracker = PlaceTracker(twin._state, twin._memory(), Room())
        return twin

    def follow(self, leader: "Cleaner", *, resume: bool) -> bool:
        """Take the sound that `leader` has been passing for some seconds to be background.

        Unless `resume`, start from the leader's state. Returns False if there is no such sound.
        """
        if not (ongoing := leader._tracker.ongoing):
            return False
        if not resume:
            self._state[...] = leader._state
            copy_arrays(leader._memory(), self._memory())
            self._state["tracking"] = self._state["dry_share"] = self._state["tv_hint_hops"] = 0
            self._state["post_filter"] = self._state["place_recalled"] = 1
        if not resume or ongoing.signature is not self._followed:
            self._followed = ongoing.signature
            fill_template(ongoing.signature, 0.0, self._state["place"])
        return True

    def adopt(self, twin: "Cleaner") -> None:
        """Carry on from the state of a twin that has been following."""
        copy_arrays(twin._memory(), self._memory())
        self._tracker.assume_ongoing_is_background()

    def _memory(self) -> list[np.ndarray]:
        """Views of the recursive state that says who is the voice."""
        networks = [
            net[name] for net in (self._source_model, self._post) for name in ("full", "band", "outputs")
        ]
        return [*networks, *(self._state[name] for name in ("voice", "background", "projector"))]

    def remember_tv(self) -> bool:
        """The sound that is going on is a TV: learn its place. False unless one has lasted about 3 s."""
        return self._tracker.remember_tv()

    def add_place(self, place: Place) -> None:
        """Know a place that was taught. It replaces one of the same name."""
        if self._uses_places:
            self._tracker.add(replace(place))

    def forget_room(self) -> None:
        self._tracker.forget()

    def save_room(self, path: Path | str | None = None) -> None:
        """Write the room memory, by default to the `room` file."""
        if not (path := path or self._room_file):
            raise DuomicError("name a file for the room memory")
        self.room.save(Path(path))

    @property
    def room(self) -> Room:
        return self._tracker.room

    @property
    def places(self) -> list[str]:
        """The names of the known places of background sound."""
        return sorted(place.name for place in self.room.places)

    @property
    def sounding(self) -> str | None:
        """The known place that was heard in the last 2 s, if any."""
        return place.name if (place := self._tracker.sounding) else None

    @property
    def strength(self) -> float:
        return self._strength

    @strength.setter
    def strength(self, strength: float) -> None:
        if not 0 <= strength <= 1:
            raise DuomicError(f"strength must be from 0 to 1, not {strength}")
        self._strength = strength
        self._state["dry_share"] = (1 - strength) ** 2  # so that 0.5 lowers the background by 12 dB at most

    @property
    def voice_present(self) -> bool:
        """Whether the newest input holds the voice, or did a moment ago."""
        return bool(self._state["presence_hops"])

    @property
    def floor_given(self) -> bool:
        """Whether the request after a wake word is still going on."""
        return bool(self._state["floor_hops"])

    @property
    def ongoing_dominates(self) -> bool:
        """Whether the last half second came mostly from the place that a twin takes for background."""
        return bool((ongoing := self._tracker.ongoing) and not ongoing.unheard_s)

    @property
    def removing(self) -> bool:
        """Whether a background is being removed, or a known one is sounding."""
        return bool(self._state["linear_bypass"] < 0.5 or self._tracker.sounding)

    @property
    def talker_in_background(self) -> bool:
        """Whether the source model is removing speech, such as a TV's."""
        return bool(self._state["competing"])

    @property
    def microphones(self) -> str:
        """Which are in use: "both"; "first" or "second", the other being dead; "identical"; or "none"."""
        return _MICROPHONES[self._state["microphones"]]

    @property
    def reduction_db(self) -> float:
        """How far the sound was lowered in the last second that had no voice."""
        mean = self._state["mean_power"]
        return min(10 * math.log10((mean[POWER.input] + 1e-12) / (mean[POWER.output] + 1e-12)), 60.0)

    @property
    def direction(self) -> float | None:
        """Degrees to the latest voice: -90 is the first microphone's side and 0 is ahead or behind.

        None until there has been a voice, and with only one microphone.
        """
        cross = self._state["voice_cross"][:, _DIRECTION_BINS]
        if self._state["microphones"] not in (BOTH, NONE) or not cross.any():
            return None
        return float(_DEGREES[np.argmax(self._steering @ cross.ravel())])

    @cached_property
    def _steering(self) -> np.ndarray:
        hertz = np.arange(SHORT)[_DIRECTION_BINS] * RATE / SHORT
        phase = np.outer(-np.sin(np.radians(_DEGREES)) * self._spacing / SOUND_SPEED, 2 * np.pi * hertz)
        return np.hstack([np.cos(phase), np.sin(phase)]).astype(np.float32)


def _hops(seconds: float) -> int:
    if not seconds >= 0:
        raise DuomicError(f"a hint lasts 0 seconds or more, not {seconds}")
    return math.ceil(min(seconds, MAX_HINT_S) * RATE / HOP)
