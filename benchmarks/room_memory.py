"""What a wrong or unlucky room memory costs, in simulated rooms: python benchmarks/room_memory.py CORPUS

CORPUS holds the folders speech, music and noise. Each scene first teaches a TV's place by talking over it.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from duomic import RATE, Cleaner
from duomic.pipeline import Pipeline
from duomic.recognition.wake.detector import WakeDetector
from duomic.recognition.wake.listener import WakeListener
from duomic.storage import audio
from duomic.tools.replay import replay
from duomic.training.rooms import Place, Room
from duomic.training.separation.timeline import heard
from duomic.training.sounds import Sounds, gain, rms

SCENES, LEVEL = 20, 0.02
WAKE_WORD = Path(__file__).parents[1] / "tests/rigs/voices/alexa.ogg"


class Home:
    def __init__(self, sounds, number):
        self.sounds, self.rng = sounds, np.random.default_rng([14, number])
        self.room, self.tv_gain = Room(self.rng), gain((-5, 0, 5)[number % 3])
        self.tv, self.seat = self.room.place(self.rng), self.room.place(self.rng)

    def image(self, dry, place, start_s, seconds):
        image = heard(dry, self.room.response(place))
        image = np.pad(image * LEVEL / rms(image[0, : len(dry)]), ((0, 0), (start_s * RATE, seconds * RATE)))
        return image[:, : seconds * RATE].T

    def programme(self, seconds):
        return sum(self.sounds.programme(self.rng, seconds * RATE))

    def evening(self, seconds, turns, programme, tv_from_s=0):
        """Returns the microphones, the person and the TV."""
        tv = self.image(programme, self.tv, tv_from_s, seconds) * self.tv_gain
        person = 0 * tv
        for start, length in turns:
            person += self.image(self.sounds.talk(self.rng, length * RATE), self.seat, start, seconds)
        hiss = self.rng.normal(0, LEVEL / 100, tv.shape)
        return (person + tv + hiss).astype(np.float32), person[:, 0], tv[:, 0]

    def teach(self, path):
        cleaner = Cleaner()
        cleaner.process(self.evening(50, [(10, 5), (30, 5)], self.programme(50))[0])
        cleaner.save_room(path)
        return bool(cleaner.places)

    def turn_device(self):
        axis = self.room.microphones[1] - self.room.centre
        turned = (axis[0] + 1j * axis[1]) * np.exp(1j * self.rng.uniform(0.3, 2.8))
        self.room.microphones = self.room.centre + np.outer([-1, 1], [turned.real, turned.imag, 0])

    def sit_beside_tv(self):
        step = 0.5 * np.exp(2j * np.pi * self.rng.random())
        self.seat = Place(self.tv.position + np.array([step.real, step.imag, 0]), self.seat.directivity, 1)


def run(mix, room=None, wake=False):
    cleaner, wakes = Cleaner(room=room), []
    pipeline = Pipeline(cleaner, wake=WakeListener("alexa", cleaner) if wake else None)
    voice = np.concatenate(list(replay(pipeline, [mix], observe=lambda heard: wakes.append(heard.wake))))
    return voice[:, 0], cleaner, sum(map(bool, wakes))


def lost_seconds(output, person):
    """For each second in which the person speaks, whether they were lowered by more than 10 dB."""
    output, person = output.reshape(-1, RATE), person.reshape(-1, RATE)
    power = (person**2).mean(axis=1)
    return ((output * person).mean(axis=1) < power / 3)[power > LEVEL**2 / 4].tolist()


def main(sounds):
    folder, homes = Path(tempfile.mkdtemp()), [Home(sounds, number) for number in range(SCENES)]
    files = [folder / f"{number}.npz" for number in range(SCENES)]
    taught = [home.teach(path) for home, path in zip(homes, files, strict=True)]
    print(f"The TV's place was learnt in {sum(taught)} of {SCENES} rooms.\n")

    word, wakes = audio.read_mono(WAKE_WORD), np.zeros(3, int)
    for home, path in zip(homes, files, strict=True):
        programme = np.r_[
            home.programme(6), np.zeros(RATE // 2), word / rms(word), np.zeros(RATE), home.programme(3)
        ]
        mix = home.evening(12, [], programme)[0]
        (voice, _, known), (*_, unknown) = run(mix, path, wake=True), run(mix, wake=True)
        detector = WakeDetector("alexa")
        wakes += unknown, known, detector.process(voice) > detector.threshold
    print(
        "A TV says the wake word. Wakes with no memory: {}; with it: {}; in an assistant: {}.\n".format(
            *wakes
        )
    )

    print("| Memory | Lost with no memory, % | With it | TV's place known at the end |\n|---|---|---|---|")
    for case in ("Another room's", "Device turned", "Person 0.5 m from the TV"):
        lost, mended = ([], []), 0
        for number in range(SCENES):
            home = Home(sounds, number)
            home.rng = np.random.default_rng([15, number])
            {"D": home.turn_device, "P": home.sit_beside_tv}.get(case[0], lambda: None)()
            mix, person, _ = home.evening(76, [(1, 14), (30, 5), (52, 5)], home.programme(54), tv_from_s=22)
            for seconds, room in zip(lost, (None, files[number - (case[0] == "A")]), strict=True):
                voice, cleaner, _ = run(mix, room)
                seconds += lost_seconds(voice, person)
            mended += cleaner.sounding is not None
        print(
            f"| {case} | {100 * np.mean(lost[0]):.1f} | {100 * np.mean(lost[1]):.1f} | {mended} of {SCENES} |"
        )


if __name__ == "__main__":
    main(Sounds(Path(sys.argv[1])))
