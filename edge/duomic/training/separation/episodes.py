"""Things that happen in a home, labelled by the rules of who is the voice.

1. Sound from the place that the room memory has recalled is background.
2. A talker keeps the floor in their first 3 s, and while the assistant listens.
3. A talker who starts over a sound that is 3 s old and goes on regardless is the voice; that sound is
   background from then on. People in conversation overlap briefly, and all are the voice.
4. Anyone else who speaks or sings is the voice, however long they go on.
Music and noise are never the voice. With the TV hint, long-running speech becomes background.
"""

import numpy as np

from duomic import RATE
from duomic.separation.live import spatial_signature
from duomic.separation.live.features import COMPETING_TALKER
from duomic.separation.live.framing import HOP
from duomic.training.rooms import Place, pick
from duomic.training.separation.timeline import (
    BACKGROUND,
    PLACE_RECALLED,
    TV_HINT,
    VOICE,
    Timeline,
    heard,
    hops,
)
from duomic.training.sounds import gain, rms


def ambience(scene: Timeline, start: float, end: float, kind: str, level: float) -> None:
    """Music or noise, from one place or two."""
    make, length = getattr(scene.sounds, kind), scene.samples(start, end)
    dry = make(scene.rng, length) * level
    if kind == "music" and scene.chance(0.2):  # rap: only its place tells that it is no person
        dry = 0.6 * (dry + scene.sounds.talk(scene.rng, length) * level * gain(scene.rng.uniform(-4, 8)))
    image = scene.image(dry, scene.room.place(scene.rng), movement=0.5 * scene.chance(0.04))
    if scene.chance(0.2):
        other = make(scene.rng, length) * level * gain(scene.rng.uniform(-15, 0))
        image += scene.image(other + dry * (kind == "music"), scene.room.place(scene.rng)) * 0.7
    scene.add(image, start, dry, BACKGROUND)


def television(scene: Timeline, start: float, end: float, place: Place, voice_until: float) -> None:
    """Running speech from one place: plain talk, or a programme with music and maybe two loudspeakers."""
    length, level, programme = scene.samples(start, end), scene.loudness(), scene.chance(0.5)
    dry = scene.sounds.talk(scene.rng, length, programme=programme) * level
    image = scene.image(dry, place, movement=0.05 * (not programme and scene.chance(0.15)))
    twin = place.moved(scene.rng, 0.7) if programme and scene.chance(0.4) else place
    if twin is not place:
        image = 0.7 * (image + scene.image(dry, Place(twin.position, twin.directivity, twin.seed + 1)))
    scene.add(image, start, dry, voice_until)
    scene.labels[hops(min(max(start, voice_until), end), end), COMPETING_TALKER] = 1
    if programme and scene.chance(0.5):
        bed = scene.sounds.music(scene.rng, length) * level * gain(scene.rng.uniform(-22, -6))
        scene.add(scene.image(bed, twin), start, bed, BACKGROUND)
        if voice_until > start:
            scene.loss_weight[hops(start, min(voice_until, end))] = 0


def over_television(scene: Timeline, start: float, end: float) -> None:
    first = start + 3.2 + scene.rng.exponential(pick(scene.rng, [1.5, 4, 12], p=[0.45, 0.45, 0.1]))
    voice_until = first if first < end - 1 else VOICE
    if scene.chance(0.25):  # the hint: speech is spared for 6 s, and gone after 9
        told = start + pick(scene.rng, [0, scene.rng.uniform(0, 15)])
        scene.hints[hops(told, scene.rng.uniform(told + 12, end + 60)), TV_HINT] = 1
        if scene.chance(0.6):
            first = max(start + 9, told + 2) + scene.rng.uniform(1, 12)
            voice_until = first
        if (fading := max(start + 6, told)) < min(voice_until, end):
            scene.loss_weight[hops(fading, min(max(start + 9, told + 2), first))] = 0
            voice_until = fading
    scene.loss_weight[hops(first, min(first + 4, end))] *= 3  # the first request decides the rest
    place = scene.loudspeaker if scene.chance(0.6) else scene.room.place(scene.rng)
    television(scene, start, end, place, voice_until)
    if first < end - 8 and not scene.hints[hops(start, end), TV_HINT].any() and scene.chance(0.25):
        conversation(scene, first, end, opening=(2.5, 7))
    else:
        for span in scene.turns(first, end):
            scene.say(*span)


def switched_on(scene: Timeline, start: float, end: float) -> None:
    """One request in a quiet room, and a few seconds later a TV or music."""
    scene.say(start, stop := start + scene.rng.uniform(2, 6))
    if (on := stop + scene.rng.uniform(1.5, 6)) < end - 5:
        pick(scene.rng, [over_television, over_ambience], p=[0.8, 0.2])(scene, on, end)


def over_ambience(scene: Timeline, start: float, end: float) -> None:
    kind = pick(scene.rng, ["music", "noise"], p=[0.55, 0.45])
    ambience(scene, start, end, kind, scene.loudness() * gain(scene.rng.uniform(0, 5)))
    for span in scene.turns(start + scene.rng.uniform(0.5, 9), end):
        scene.say(*span)


def interrupted(scene: Timeline, start: float, end: float) -> None:
    """Someone cuts in on each turn, or a TV comes on and stays on."""
    intruder = scene.room.place(scene.rng)
    while start < end - 3:
        hold = scene.chance(0.35)
        stop = min(start + scene.rng.uniform(3, 12 if hold else 6.5), end)
        late = scene.rng.uniform(1.6, stop - start - 0.5) if hold else scene.rng.triangular(0.6, 1.4, 2.9)
        scene.say(start, stop, hold=hold or None)
        scene.loss_weight[hops(start + late, stop)] *= 3 if late > 3 else 1.5  # rare, and easily forgotten
        if scene.chance(0.12):
            television(scene, start + late, end, intruder, BACKGROUND)
            for span in scene.turns(stop + scene.rng.uniform(2, 9), end):
                scene.say(*span)
            return
        over = stop + scene.rng.uniform(-0.5, 2)
        if scene.chance(0.85):
            television(scene, start + late, over, intruder, BACKGROUND)
            scene.loss_weight[hops(stop + 0.3, over + 0.3)] *= 0.3
        start = max(stop, over) + scene.rng.uniform(3, 8)
        intruder = scene.room.place(scene.rng) if scene.chance(0.4) else intruder


def _long_turn(scene: Timeline, start: float, end: float, place: Place, kind: str = "talk") -> None:
    """At the start of a scene, it may have begun before the first sample."""
    lead = 2 * RATE * (start == 0 and scene.chance(0.5))
    dry = getattr(scene.sounds, kind)(scene.rng, lead + scene.samples(start, end))
    movement = pick(scene.rng, [0, 0.05, 1], p=[0.6, 0.25, 0.15])
    scene.add(scene.image(dry, place, movement=movement)[:, lead:], start, dry[lead:], VOICE)


def monologue(scene: Timeline, start: float, end: float) -> None:
    """One person talks at length, perhaps over music or noise, or with a listener who puts in a word."""
    _long_turn(scene, start, end, scene.seats[0])
    if scene.chance(0.5):
        switched_on = pick(
            scene.rng, [start, max(start - 2, 0), scene.rng.uniform(start, end)], p=[0.6, 0.2, 0.2]
        )
        ambience(scene, switched_on, end, pick(scene.rng, ["music", "noise"], p=[0.7, 0.3]), scene.loudness())
    if scene.chance(0.3):
        listener = scene.room.place(scene.rng)
        while (start := start + scene.rng.uniform(4, 14)) < end - 2:
            stop = start + scene.rng.uniform(0.5, 0.9)
            scene.say(start, stop, listener)
            scene.loss_weight[hops(start, stop + 1.3)] = 0  # it could be the start of a request


def singer(scene: Timeline, start: float, end: float) -> None:
    _long_turn(scene, start, min(end, start + 25), scene.seats[0], "singing")
    if scene.chance(0.2):
        ambience(scene, start, end, "noise", scene.loudness() * 0.4)


def together(scene: Timeline, start: float, end: float) -> None:
    """Two people start at once, so neither has the floor."""
    for place in (scene.seats[0], scene.room.place(scene.rng)):
        _long_turn(scene, start, min(end, start + 12), place)


def conversation(scene: Timeline, start: float, end: float, opening: tuple[float, float] = (1, 9)) -> None:
    """People take turns, and often start before the other has finished. `opening` bounds the first turn."""
    rng, places = scene.rng, [scene.seats[0], scene.room.place(scene.rng)]
    overlapping, first = pick(rng, [0.25, 0.5, 0.8]), True
    scene.loss_weight[hops(start, end)] *= 2  # an erased person is the worst failure
    while start < end - 1:
        stop = min(start + rng.uniform(*(opening if first else (1.5, 9))), end)
        scene.say(start, stop, places[0], hold=False)
        places.reverse()
        overlap = min(rng.uniform(0.2, 1.8), (stop - start) * 0.7)
        start = stop - overlap if scene.chance(overlapping) and stop < end else stop + rng.uniform(0, 1.2)
        if start < stop:  # nothing yet tells this from a TV that is talked over
            scene.loss_weight[hops(start, stop + 0.2)] = 0
        first = False


def conversation_over_ambience(scene: Timeline, start: float, end: float) -> None:
    ambience(scene, start, end, pick(scene.rng, ["music", "noise"]), scene.loudness() * 0.6)
    conversation(scene, start, end)


def over_residual_echo(scene: Timeline, start: float, end: float) -> None:
    """Someone interrupts what is left of the device's own reply, which is too faint to hold the floor."""
    while start < end - 4:
        at = start + scene.rng.uniform(0.3, 2.5)
        stop = at + scene.rng.uniform(2, 5)
        dry = scene.sounds.talk(scene.rng, scene.samples(start, stop)) * gain(scene.rng.uniform(-32, -16))
        scene.add(scene.image(dry, scene.loudspeaker), start, dry, BACKGROUND)
        scene.loss_weight[hops(start, at)] = 0
        scene.loss_weight[hops(at, stop)] *= 3
        scene.say(at, stop)
        start = stop + scene.rng.uniform(4, 9)


def requests(scene: Timeline, start: float, end: float) -> None:
    for span in scene.turns(start + scene.rng.uniform(0, 6), end):
        scene.say(*span)


def quiet(scene: Timeline, start: float, end: float) -> None:
    hinted = scene.chance(0.25)  # the TV is on but silent
    scene.hints[hops(start, end), TV_HINT] = hinted
    for begin, stop in scene.turns(start + scene.rng.uniform(0, 7), end):
        scene.say(begin, min(stop, begin + 6) if hinted else stop)
        scene.hints[hops(stop, stop + 3.5), TV_HINT] = 0  # a hinted run of turns would be one long speech


def remembered_sound(scene: Timeline) -> tuple[np.ndarray, float]:
    """A TV, a radio or an appliance whose place the room memory recalls.

    Returns its signature, as learnt on another day, and the time from which people may speak.
    """
    rng, sounds, place = scene.rng, scene.sounds, scene.room.place(scene.rng)
    kind = pick(rng, ["programme", "talk", "music", "noise"], p=[0.45, 0.25, 0.22, 0.08])
    twin = pick(rng, [place, place.moved(rng, 0.8), scene.room.place(rng)], p=[0.55, 0.3, 0.15])
    left = scene.room.response(place)
    right = (
        left if twin is place else scene.room.response(Place(twin.position, twin.directivity, place.seed + 1))
    )
    if scene.chance(0.2):  # someone sits beside it
        beside = place.moved(rng, rng.uniform(0.4, 0.9))
        scene.seats[0] = Place(beside.position, beside.directivity, place.seed + 2)

    def play(length: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        if kind == "programme":
            dry, side = sounds.programme(rng, length)
        else:
            dry = getattr(sounds, kind)(rng, length)
            side = np.roll(dry, 4001) * 0.4 * (kind == "music" and twin is not place)
        image = heard(dry, left + right) + heard(side, 2 * right)
        return dry, image / rms(image[0, :length])

    length = int(rng.uniform(3, 20) * RATE)
    learnt = play(length, kind if scene.chance(0.75) else pick(rng, ["talk", "music"]))[1][:, :length]
    learnt += rng.standard_normal(learnt.shape, np.float32) * gain(rng.uniform(-50, -25))
    if scene.chance(0.3):
        other = getattr(sounds, pick(rng, ["noise", "talk"]))(rng, length) * gain(rng.uniform(-20, -3))
        learnt += scene.image(other, scene.room.place(rng))[:, :length]
    bins = np.arange(len((signature := spatial_signature.of_sound(learnt.T))[0]))
    warp = 1 + 0.0017 * rng.normal(0, 2) * scene.chance(0.6)  # the speed of sound, for each kelvin
    signature = np.array([np.interp(bins * warp, bins, row) for row in signature])

    case = pick(rng, ["known", "recalled late", "talked over", "off"], p=[0.5, 0.22, 0.13, 0.15])
    start, voice_until = 0.0, BACKGROUND
    if case in ("known", "off"):
        start = pick(rng, [0, rng.uniform(0, 25)])
        recalled, people = pick(rng, [0, start + rng.uniform(0.3, 2)]), rng.uniform(0, 8)
        scene.loss_weight[hops(start, recalled + 0.3)] = 0
    else:
        voice_until = rng.uniform(3.2, 14)
        recalled = voice_until + (rng.uniform(1, 12) if case == "talked over" else 0)
        people = voice_until + rng.uniform(0.5, 8)
        if case == "talked over":
            scene.say(voice_until, people := voice_until + rng.uniform(2.5, 6))
            people += rng.uniform(1, 8)
        else:
            scene.loss_weight[hops(recalled, recalled + 0.4)] = 0
        if kind in ("music", "noise"):
            voice_until = BACKGROUND
        elif kind == "programme":  # its score is not the voice, but cannot be told apart here
            scene.loss_weight[hops(0, voice_until)] *= 0.1
    scene.hints[hops(recalled, np.inf), PLACE_RECALLED] = 1
    if case != "off":
        dry, image = play(scene.samples(start, np.inf), kind)
        on = np.ones(image.shape[1] // HOP + 1, np.float32)
        pause = max(recalled - start, 0) + rng.uniform(3, 20) + scene.seconds * scene.chance(0.25)
        while pause < scene.seconds:
            on[hops(pause, resume := pause + rng.uniform(3, 15))] = 0
            pause = resume + rng.uniform(6, 20)
        image *= np.repeat(on, HOP)[: image.shape[1]] * scene.loudness() * gain(4 * (kind == "music"))
        scene.add(image, start, dry, voice_until)
        if kind in ("programme", "talk"):
            onsets = start + np.flatnonzero(np.diff(on) > 0) * HOP / RATE
            for onset in (max(start, recalled), *onsets):  # only the place tells that this is no person
                scene.loss_weight[hops(onset, onset + 5)] *= 4
            competing = scene.labels[int(start * RATE) // HOP :, COMPETING_TALKER]
            competing[: len(on)] = on[: len(competing)]
            competing[hops(0, max(voice_until, 0))] = 0
    return signature, people
