"""Learning and recalling the places of background sound, once for each interval of half a second.

Two candidates follow sounds whose place is not known: the one being removed, which becomes a known place
if it goes on, and the one being passed as a voice, which a wake word or the user may show to be a TV.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duomic.separation.live.buffers import BOTH, INTERVAL_BLOCKS, State
from duomic.separation.live.candidates import INTERVAL_S, Candidate, Interval
from duomic.separation.live.room import MAX_PLACES, Place, Room
from duomic.separation.live.spatial_signature import fill_template, normalised
from duomic.separation.live.turn_taking import REGARDLESS_S, TurnTaking, Verdict
from duomic.separation.mixtures.classifier import QUIET_POWER

_PASSED, _REMOVED, _FIRST_PLACE = range(3)  # slots of the state's templates
_BLUR = 0.004  # of each frequency, in a scored template: the speed of sound changes this much in 2.4 K

# Contrasts. In simulated rooms, people's stay below 0, and nine in ten of a TV's are above 0.1.
_MATCH = 0.04  # the sound comes from that place
_CLEAR_MATCH = 0.08  # enough to adapt its signature, or to tell that the channels have been swapped

_LEARN_S = 6.0  # of removed sound that went on regardless of a voice, after which its place is known
_LEARN_ALONE_S = 15.0  # the same for sound that nobody has talked over
_ONGOING_S = 3.0  # after which passed sound may be a TV
_PROOF_S = 2.0  # of speech from an assumed background, or of its absence, while there is no voice
_PATIENCE_S = {_PASSED: 16.0, _REMOVED: 30.0}  # unheard, after which a candidate is dropped
_PERSON_TURNS = 4  # a place that gives way to a voice this often in a row holds a person, and is forgotten
_SOUNDING_S = 2.0
_RECALL_S = 600.0  # unheard, after which a place is no longer given to the source model
_ADAPTATION_S = 60.0


@dataclass
class _Track:
    """What has been observed of a known place since the start."""

    unheard_s: float = np.inf
    speech_s: float = 0.0
    gave_way: int = 0  # times in a row


class PlaceTracker:
    """Reads each interval's statistics from the cleaner's state, and sets the place that it recalls."""

    def __init__(self, state: State, memory: Sequence[np.ndarray], room: Room) -> None:
        self._state = state
        self.room = replace(room, places=[replace(place) for place in room.places])
        self._candidates = {_PASSED: Candidate(), _REMOVED: Candidate()}
        self._turns = TurnTaking(memory)
        self._tracks: dict[Place, _Track] = {}  # in the order of their templates
        self._assuming = False  # that the removed candidate is background, before it is known to be
        self._absent_s = 0.0  # with neither a voice nor speech from that candidate
        self._recalled: np.ndarray | None = None  # the signature that the source model has been given
        self._reload()

    @property
    def sounding(self) -> Place | None:
        return max(self._heard_within(_SOUNDING_S), key=lambda place: place.speaks, default=None)

    @property
    def ongoing(self) -> Candidate | None:
        """Sound from one unknown place that has been passed as a voice for some seconds."""
        passed = self._candidates[_PASSED]
        return passed if passed.seconds >= _ONGOING_S else None

    def update(self) -> None:
        interval = Interval.take(self._state)
        self._age(interval)
        if self._state["microphones"] == BOTH:
            if interval.mirrored_contrast > _CLEAR_MATCH and max(interval.contrast) <= 0:
                self._state["swapped"] ^= 1
                self._state["background"] = 0  # this correlation has taken in the mirrored sound
            else:
                self._observe(interval)
                self._check_turns(interval)
        self._recall()

    def assume_ongoing_is_background(self) -> None:
        """Recall its place for as long as it goes on. It becomes known if it stays removed."""
        if passed := self.ongoing:
            self._set(_REMOVED, replace(passed, seconds=_ONGOING_S, speech_s=_ONGOING_S, unheard_s=0))
            self._set(_PASSED, Candidate())
            self._assuming, self._absent_s = True, 0.0
            self._recall()

    def remember_tv(self) -> bool:
        """Make the sound that is going on a known TV. False if there is no such sound."""
        for candidate in self._candidates.values():
            if candidate.seconds >= _ONGOING_S and candidate.unheard_s < _SOUNDING_S:
                self._learn(candidate, speaks=True, named=True)
                return True
        if (place := self.sounding) and not place.speaks:
            self._mark_as_speaking(place)
        return place is not None

    def add(self, place: Place) -> None:
        self.room.add(place)
        self._reload()

    def forget(self) -> None:
        self.room.clear()
        self._set(_REMOVED, Candidate())
        self._reload()

    def _heard_within(self, seconds: float) -> list[Place]:
        """The last heard first."""
        return [place for place in reversed(self.room.places) if self._tracks[place].unheard_s < seconds]

    def _slot(self, place: Place) -> int:
        return _FIRST_PLACE + list(self._tracks).index(place)

    def _age(self, interval: Interval) -> None:
        for track in self._tracks.values():
            track.unheard_s += INTERVAL_S
        for slot, candidate in self._candidates.items():
            candidate.unheard_s += INTERVAL_S
            if candidate.seconds and candidate.unheard_s > _PATIENCE_S[slot]:
                self._set(slot, Candidate())

    def _observe(self, interval: Interval) -> None:
        contrasts = zip(interval.contrast[_FIRST_PLACE:], self._tracks, strict=False)
        matches = {place: contrast for contrast, place in contrasts if contrast > _MATCH}
        for place in matches:
            self._tracks[place].unheard_s = 0
        if best := max(matches, key=matches.__getitem__, default=None):
            self._state["mirrored_slot"] = self._slot(best)
            self.room.places.sort(key=lambda place: place is best)
            if matches[best] > _CLEAR_MATCH and interval.background_only:
                self._adapt(best, interval)
        elif interval.background_only and interval.power > QUIET_POWER:  # self-noise has no place
            self._follow_removed(interval)
        if best and best.speaks:  # what is passed while a known TV talks is a person
            self._set(_PASSED, Candidate())
        elif interval.voice and not interval.competing:
            self._set(_PASSED, self._candidates[_PASSED].follow(interval, interval.contrast[_PASSED]))

    def _check_turns(self, interval: Interval) -> None:
        if self.ongoing and self.ongoing.is_kept(interval, interval.contrast[_PASSED]):
            interval.overlap_s = 0  # nobody is talking over it
        verdict, state = self._turns.update(interval), self._state
        listening = state["listening_hint_hops"] or state["floor_hops"]
        tv = next((place for place in self._heard_within(2 * REGARDLESS_S) if place.speaks), None)
        if verdict is Verdict.GOES_ON:
            if tv:
                self._tracks[tv].gave_way = 0
            elif not (listening or self._assuming) and self._candidates[_PASSED].unheard_s < 2 * REGARDLESS_S:
                self.assume_ongoing_is_background()
        elif verdict is Verdict.GAVE_WAY and not listening:
            self._give_way(tv)
        if self._assuming and not (listening or interval.voice):
            self._check_assumption(interval)
        if not (self.sounding or listening or self._assuming or state["tv_hint_hops"]):
            self._turns.release(earlier_talker=interval.contrast[_PASSED] > 0)

    def _give_way(self, tv: Place | None) -> None:
        """The voice has had no competing talker for a while. Music and noise may still be under it."""
        if (removed := self._candidates[_REMOVED]).speaks:
            self._set(_REMOVED, Candidate())
        else:
            removed.talked_over = True
        if tv and not tv.named:
            self._tracks[tv].gave_way += 1
            if self._tracks[tv].gave_way == _PERSON_TURNS:
                self.room.remove(tv)
                self._reload()

    def _check_assumption(self, interval: Interval) -> None:
        """A TV talks on when the voice has stopped. Overlap is no proof: the assumption itself causes it."""
        assumed = self._candidates[_REMOVED]
        self._absent_s += INTERVAL_S * bool(assumed.unheard_s or not interval.competing)
        proven = assumed.speech_s >= _ONGOING_S + _PROOF_S
        if not proven and self._absent_s > _PROOF_S * self._turns.confirmed:
            self._set(_REMOVED, Candidate())
            self._turns.confirmed = False

    def _follow_removed(self, interval: Interval) -> None:
        removed = self._candidates[_REMOVED].follow(interval, interval.contrast[_REMOVED])
        self._set(_REMOVED, removed)
        if removed.speaks:
            regardless_s = removed.speech_s * bool(self._turns.confirmed or self._state["tv_hint_hops"])
        else:
            regardless_s = removed.seconds * removed.talked_over
        if regardless_s >= _LEARN_S or removed.seconds >= _LEARN_ALONE_S:
            self._learn(removed, speaks=removed.speaks)

    def _adapt(self, place: Place, interval: Interval) -> None:
        rate = INTERVAL_S / _ADAPTATION_S * 2 / INTERVAL_BLOCKS  # a frame's mean weight is about a half
        place.signature = normalised(place.signature + rate * interval.signature)
        fill_template(place.signature, _BLUR, self._state["templates"][self._slot(place)])
        self._tracks[place].speech_s += INTERVAL_S * interval.competing
        if self._tracks[place].speech_s >= _LEARN_S and not place.speaks:
            self._mark_as_speaking(place)

    def _set(self, slot: int, candidate: Candidate) -> None:
        """Have the kernel score frames against the candidate."""
        self._candidates[slot] = candidate
        self._state["slot_used"][slot] = candidate.seconds > 0
        self._assuming &= slot != _REMOVED or candidate.seconds >= _ONGOING_S
        if candidate.seconds and not candidate.unheard_s:
            fill_template(candidate.signature, _BLUR, self._state["templates"][slot])
            if candidate.seconds >= _ONGOING_S / 2:
                self._state["mirrored_slot"] = slot

    def _learn(self, candidate: Candidate, *, speaks: bool, named: bool = False) -> None:
        name = self.room.free_name("tv" if speaks else "background")
        place = Place(name, normalised(candidate.signature), speaks, named)
        self._tracks[place] = _Track(unheard_s=0)
        for slot in self._candidates:
            self._set(slot, Candidate())
        self.add(place)

    def _mark_as_speaking(self, place: Place) -> None:
        place.name = place.name if place.named else self.room.free_name("tv")
        place.speaks = True
        self.room.revision += 1
        self._reload()

    def _reload(self) -> None:
        """Take up a change to `room.places`."""
        self._tracks = {place: self._tracks.get(place, _Track()) for place in self.room.places}
        self._state["slot_used"][_FIRST_PLACE:] = np.arange(MAX_PLACES) < len(self._tracks)
        for slot, place in enumerate(self._tracks, _FIRST_PLACE):
            fill_template(place.signature, _BLUR, self._state["templates"][slot])
        self._state["tv_known"] = any(place.speaks for place in self._tracks)
        self._recall()

    def _recall(self) -> None:
        """Give the source model one place: a TV that is on, or else the last heard.

        A TV that has not been heard is not recalled, or a person who sits beside it could be removed.
        """
        hinted, lately = self._state["tv_hint_hops"], self._heard_within(_PATIENCE_S[_REMOVED])
        tvs = [place for place in reversed(self.room.places) if place.speaks]
        places = [tv for tv in tvs if hinted or tv in lately] + self._heard_within(_RECALL_S)
        source = self._candidates[_REMOVED] if self._assuming else next(iter(places), None)
        if source and source.signature is not self._recalled:
            self._recalled = source.signature
            fill_template(source.signature, 0.0, self._state["place"])
        self._state["place_recalled"] = source is not None
