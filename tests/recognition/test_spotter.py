"""The shipped `home` model on a stream, and enrolment."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from duomic import RATE, DuomicError, Recognizer
from duomic.hardware import recording
from duomic.recognition.commands import load_commands
from duomic.recognition.spotter import Spotter
from duomic.recognition.spotting import acoustic_model
from duomic.storage import audio
from rigs import scenes
from rigs.alsa import Card
from rigs.daemon import settings
from rigs.speech import say, timeline

COMMANDS = """wake = "computer"
[intents]
Go = "go"
Answer = "{answer}"
Both = "yes go"
[slots]
answer = { yes = "1", off = "0" }
"""


def command(*words):
    return timeline(*(part for word in ("computer", *words) for part in (0.15, say(word))))[
        int(0.15 * RATE) :
    ]


@pytest.fixture
def spotter(tmp_path):
    (tmp_path / "commands.toml").write_text(COMMANDS)
    return Spotter(load_commands(tmp_path / "commands.toml"))


def texts(spotter, x, background=None):
    return [intent.text for intent in spotter.process(x, background) + spotter.flush()]


def test_an_intent_has_its_slots_times_and_confidence(spotter):
    (intent,) = spotter.process(timeline(9, command("off"), 1))
    assert (intent.name, intent.slots, intent.spoken) == ("Answer", {"answer": "0"}, {"answer": "off"})
    assert intent.start == pytest.approx(9, abs=0.15)
    assert intent.end == pytest.approx(9 + len(command("off")) / RATE, abs=0.15)
    assert 0.5 < intent.confidence <= 1


def test_it_answers_soon_enough_to_leave_time_for_the_cleaner(spotter):
    assert not spotter.process(timeline(1, command("go")))
    assert spotter.process(timeline(0.3))


def test_a_phrase_that_begins_another_waits_for_it(spotter):
    x = timeline(1, command("yes", "go"), 1, command("yes"), 1)
    assert [intent.name for intent in spotter.process(x)] == ["Both", "Answer"]


def test_blocks_and_level_do_not_matter(spotter):
    x = timeline(0.5, command("go"), 5, command("off"), 1)
    whole = spotter.process(x)
    spotter.reset()
    cuts = np.sort(np.random.default_rng(0).integers(len(x), size=300))
    parts = [intent for part in np.split(x / 64, cuts) for intent in spotter.process(part)]
    assert len(whole) == 2
    assert [intent.words for intent in parts] == [intent.words for intent in whole]


def test_a_command_may_follow_the_wake_word_after_a_breath_but_not_after_long(spotter):
    assert texts(spotter, timeline(0.5, say("computer"), 1.2, say("go"), 0.5)) == ["computer go"]
    assert not texts(spotter, timeline(0.5, say("computer"), 6, say("go"), 0.5))


@pytest.mark.parametrize(
    "parts",
    [
        ("go",),
        ("computer",),
        ("computer", 0.2, "right"),
        ("computer", 0.2, "banana"),
        ("computer", 0.1, "never ever", 0.1, "go"),
        ("computer", 0.2, "go", "and make me a sandwich"),
        ("I watched the old", "computer", 0.2, "go"),
    ],
)
def test_speech_outside_the_grammar_is_rejected(spotter, parts):
    assert not texts(spotter, timeline(0.5, *(say(p) if isinstance(p, str) else p for p in parts), 1))


def test_talk_and_music_give_nothing(spotter):
    assert not texts(spotter, timeline(scenes.clip("tv"), scenes.clip("talk"), scenes.music(5)))


def test_a_tv_that_the_cleaner_then_removes_is_not_the_speaker_talking_on(spotter):
    tv, said = say("and now the weather for all of you in the north and the west", "en-gb+f2"), command("go")
    voice = timeline(tv[:RATE], said + 0.1 * tv[RATE : RATE + len(said)], 1)
    assert texts(spotter, voice, timeline(1, tv[RATE : RATE + len(said)], 1)) == ["computer go"]


def test_reset_forgets_half_a_command(spotter):
    spotter.process(timeline(0.5, say("computer"), 0.1))
    spotter.reset()
    assert not texts(spotter, timeline(0.1, say("go"), 1))


def test_it_recovers_from_samples_that_are_no_numbers(spotter):
    bad = np.array([np.nan, np.inf, -1e38] * 200, np.float32)
    assert texts(spotter, timeline(0.5, bad, 1, command("go"), 1)) == ["computer go"]


def test_the_network_sleeps_in_a_still_room(spotter, monkeypatch):
    spotter.process(timeline(5))
    monkeypatch.setattr(acoustic_model.AcousticModel, "process", lambda *_: pytest.fail("the network ran"))
    assert not spotter.process(timeline(20))


def takes(folder, text, voice="de"):
    folder.mkdir()
    for index, (speed, pitch) in enumerate([(140, 45), (150, 55), (160, 50), (145, 60), (155, 40)]):
        audio.write(folder / f"{index}.wav", timeline(0.4, say(text, voice, speed, pitch), 0.4), RATE)
    return folder


@pytest.mark.parametrize("beside", [True, False])
def test_a_phrase_in_another_language_is_enrolled_from_five_recordings(tmp_path, cli, beside):
    (path := tmp_path / "commands.toml").write_text(
        'wake = "computer"\n[intents]\nKitchen = "Küche an"\nGo = "go"'
    )
    with pytest.raises(DuomicError, match=r"'küche', 'an'.*whole phrase with `duomic enroll"):
        load_commands(path)
    status, out, _ = cli(
        "enroll", "Küche an", takes(tmp_path / "takes", "Küche an"), *(["--commands", path] * beside)
    )
    assert (status, out.split(" from")[0]) == (0, "enrolled 'küche an'")
    assert (tmp_path / "enrolled").exists() == beside

    def names(text):
        x = timeline(0.5, say("computer"), 0.2, say(text, "de", 170, 35), 0.5)
        return [intent.name for intent in Recognizer(path).recognize(x).commands]

    assert names("Küche an") == ["Kitchen"]
    assert names("Fenster zu") == names("Küche") == names("Radio an") == []
    with pytest.raises(DuomicError, match="only with the method"):
        Recognizer(path, method="fragments")


def test_an_enrolled_sentence_with_one_word_changed_is_declined(tmp_path, cli):
    sentence = "set the lights to {} percent"
    cli("enroll", sentence.format("sixty"), takes(tmp_path / "takes", sentence.format("sixty"), "en-us"))
    (tmp_path / "commands.toml").write_text(f'[intents]\nDim = "{sentence.format("sixty")}"')
    spotter = Spotter(load_commands(tmp_path / "commands.toml"))
    counts = [
        len(texts(spotter, timeline(1, say(sentence.format(n)), 1))) for n in ("sixty", "ninety", "twenty")
    ]
    assert counts == [1, 0, 0]


def test_with_no_wake_word_a_command_needs_longer_silences(tmp_path):
    (tmp_path / "commands.toml").write_text('[intents]\nGo = "go"')
    strict = load_commands(tmp_path / "commands.toml")
    other = say("the weather is fine")
    for parts in ((other, 0.45, say("go")), (say("go"), 0.25, other)):
        assert texts(Spotter(replace(strict, strict=False)), timeline(1, *parts, 1)) == ["go"]
        assert texts(Spotter(strict), timeline(1, *parts, 1)) == []
    assert texts(Spotter(strict), timeline(1, other, 1.2, say("go"), 1, other)) == ["go"]


def test_a_doubtful_command_after_the_wake_word_is_a_miss(tmp_path):
    (tmp_path / "commands.toml").write_text("threshold = 0.9999\n" + COMMANDS)
    (miss,) = Spotter(load_commands(tmp_path / "commands.toml")).listen(timeline(1, command("go"), 1))
    assert (miss.reason, miss.nearest, miss.addressed) == ("unsure", "go", True)


def test_enrolment_refuses_recordings_that_cannot_work(tmp_path, cli):
    folder = takes(tmp_path / "takes", "Licht aus")
    assert "3 to 20 recordings" in cli("enroll", "licht aus", folder / "0.wav")[2]
    assert "plain words" in cli("enroll", "licht (aus)", folder)[2]
    assert "phrase first" in cli("enroll", *folder.iterdir())[2]
    audio.write(folder / "4.wav", timeline(1), RATE)
    assert "4.wav holds no speech" in cli("enroll", "licht aus", folder)[2]
    assert not list((tmp_path / "models").iterdir())
    audio.write(folder / "4.wav", timeline(0.3, say("Guten Morgen", "de"), 0.3), RATE)
    _, out, errors = cli("enroll", "licht aus", folder)
    assert "from 4 recordings" in out
    assert "4.wav" in errors


def test_a_phrase_is_never_a_path(tmp_path, cli):
    assert cli("enroll", "a/b\\c", takes(tmp_path / "takes", "Licht aus"))[0] == 0
    assert [path.parent.name for path in tmp_path.rglob("*.npz")] == ["enrolled"]


def test_enrolment_prompts_and_records_from_the_microphone(tmp_path, monkeypatch, cli):
    x = timeline(0.3, say("Licht an", "de"), 2)
    record, numbers = recording.record, count()

    def from_the_start(*arguments, **options):
        Card(tmp_path / str(next(numbers)), np.c_[x, x], paced=False).plug_in(monkeypatch)
        return record(*arguments, **options)

    monkeypatch.setattr(recording, "record", from_the_start)
    (tmp_path / "duomic.toml").write_text(settings())
    arguments = "enroll", "Licht an", "--config", "duomic.toml", "--seconds"
    for seconds, complaint in ((0.2, "take 1 holds no speech"), (0.75, "take 1 was cut off")):
        status, out, errors = cli(*arguments, seconds)
        assert (status, out.count("(take 1 of 5)"), errors.count(complaint)) == (1, 4, 4)
    assert "now, once (take 5 of 5)\nenrolled 'licht an' from 5" in cli(*arguments, 2)[1]
