"""The wake word, with the real microWakeWord."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE, Cleaner, DuomicError
from duomic.pipeline import Pipeline
from duomic.recognition.wake import words
from duomic.recognition.wake.detector import WakeDetector
from duomic.recognition.wake.listener import WakeListener
from duomic.storage import audio
from rigs import scenes
from rigs.live import lowered, stage

TV, TALK, COMMAND, WORD = (scenes.clip(name) for name in ("tv", "talk", "command-1", "alexa"))
WORD_S = len(WORD) / RATE
REQUEST = np.r_[WORD, np.zeros(RATE * 4 // 5, np.float32), COMMAND]


def run(mix, cleaner=None):
    """The aligned voice, each wake's time, and each utterance's span, in seconds."""
    cleaner = cleaner or Cleaner()
    pipeline, voice, wakes, spans = Pipeline(cleaner, wake=WakeListener("alexa", cleaner)), [], [], []
    for at in range(0, len(mix), 1024):
        heard, now = pipeline.process(mix[at : at + 1024]), at / RATE
        voice.append(heard.voice)
        wakes += [now] * bool(heard.wake)
        if heard.new_talker_samples:
            spans.append([now - heard.new_talker_samples / RATE, now])
        elif heard.present and not (spans and now - spans[-1][1] < 0.1):
            spans.append([now, now])
        elif heard.present:
            spans[-1][1] = now
    return np.concatenate(voice)[cleaner.delay :], wakes, spans


def test_one_word_is_one_wake_and_the_request_is_one_utterance():
    _, wakes, spans = run(stage(9, (REQUEST, 2))[0])
    assert wakes == [pytest.approx(2 + WORD_S, abs=0.4)]
    assert spans == [[pytest.approx(2, abs=0.3), pytest.approx(2.5 + len(REQUEST) / RATE, abs=0.5)]]


def test_a_first_request_over_an_unknown_tv_takes_the_floor():
    mix, (person, tv) = stage(22, (REQUEST, 8), (TV, 0))
    mix += tv  # 6 dB louder
    cleaner = Cleaner()
    voice, wakes, spans = run(mix, cleaner)
    assert wakes == [pytest.approx(8 + WORD_S, abs=0.4)]
    command = slice(8 * RATE + len(REQUEST) - len(COMMAND), 8 * RATE + len(REQUEST))
    assert scenes.si_sdr(voice[command], person[command, 0]) > 8
    assert lowered(voice, mix, 14, 21) > 15
    assert spans[-1] == [pytest.approx(7.7, abs=0.7), pytest.approx(command.stop / RATE + 0.5, abs=0.5)]
    assert cleaner.places == ["tv"]


def test_a_person_who_has_talked_for_long_keeps_the_floor_after_the_wake_word():
    speech = np.r_[TALK[: 8 * RATE], np.zeros(RATE, np.float32), REQUEST]
    mix, (person,) = stage(16, (speech, 0))
    cleaner = Cleaner()
    voice, wakes, _ = run(mix, cleaner)
    assert wakes == [pytest.approx(9 + WORD_S, abs=0.4)]
    assert scenes.si_sdr(voice, person[: len(voice), 0]) > 20
    assert cleaner.places == []


def test_a_known_tv_that_says_the_wake_word_wakes_nothing():
    gap = np.zeros(RATE, np.float32)
    mix, _ = stage(16, (np.r_[TV[: 8 * RATE], gap, REQUEST], 0))
    assert len(run(mix)[1]) == 1
    cleaner = Cleaner()
    cleaner.process(mix[: 5 * RATE])
    assert cleaner.remember_tv()
    assert run(mix[5 * RATE :], cleaner)[1] == []


def test_clean_lists_the_wakes(duomic, refused):
    audio.write("in.wav", stage(16, (np.r_[REQUEST, np.zeros(RATE * 2), REQUEST], 2))[0], RATE)
    for _ in range(2):
        duomic("clean", "in.wav", "out.wav", "--wake", "Alexa", "--wakes-out", "wakes.txt")
    expected = [2 + WORD_S, 4 + WORD_S + len(REQUEST) / RATE]
    assert list(map(float, Path("wakes.txt").read_text().splitlines())) == pytest.approx(expected, abs=0.4)
    Path("notes.txt").write_text("milk")
    assert "--force" in refused("clean", "in.wav", "out.wav", "--wake", "alexa", "--wakes-out", "notes.txt")
    assert "add --wake" in refused("clean", "in.wav", "out.wav", "--wakes-out", "wakes.txt")
    assert "okay_nabu" in refused("clean", "in.wav", "out.wav", "--wake", "computer")


@pytest.mark.parametrize("word", [*words.BUILT_IN, "OK Nabu", "hey-jarvis"])
def test_built_in_words_load_however_they_are_typed(word):
    detector = WakeDetector(word)
    assert detector.name in words.BUILT_IN
    assert (detector.process(stage(4, (WORD, 2))[0][:, 0]) > detector.threshold) == (word == "alexa")


def test_a_users_model_loads_and_a_bad_one_is_named(tmp_path):
    manifest = json.loads(words.manifest("alexa").read_text()) | {"model": "mine.tflite"}
    (tmp_path / "mine.json").write_text(json.dumps(manifest))
    with pytest.raises(DuomicError, match=r"cannot read .*mine\.tflite"):
        WakeDetector(tmp_path / "mine.json")
    shutil.copy(words.manifest("alexa").with_suffix(".tflite"), weights := tmp_path / "mine.tflite")
    assert WakeDetector(weights).name == "mine"
    for damaged in (b"<html>", weights.read_bytes()[:20_000]):
        weights.write_bytes(damaged)
        with pytest.raises(DuomicError, match="TensorFlow Lite"):
            WakeDetector(weights)
    (tmp_path / "mine.json").write_text("[]")
    with pytest.raises(DuomicError, match="not the manifest"):
        WakeDetector(weights)


def test_the_tv_is_removed_right_after_the_word_and_the_floor_ends_with_the_request():
    mix, _ = stage(14, (WORD, 8), (TV, 0))
    cleaner = Cleaner()
    voice, wakes, _ = run(mix[: 19 * RATE // 2], cleaner)
    assert len(wakes) == 1 and cleaner.floor_given
    later = mix[len(voice) + cleaner.delay :]
    assert lowered(cleaner.process(later), later, 1, 4.5) > 15  # one word alone would not have settled it
    assert not cleaner.floor_given


def test_a_word_with_no_voice_counts_only_without_a_background():
    sound = stage(4, (WORD, 2))[0][:, 0]
    for background in (False, True):
        stream = WakeListener("alexa", Cleaner())._main  # its cleaner hears nothing
        assert any(stream.detect(block, background=background) for block in np.split(sound, 50)) != background


def test_a_second_word_is_heard_under_its_own_name():
    pipeline = Pipeline(cleaner := Cleaner(), wake=WakeListener("okay_nabu", cleaner))
    pipeline.wake.add("alexa")
    wakes = [pipeline.process(block).wake for block in np.split(stage(4, (WORD, 2))[0], 50)]
    assert [wake[:2] for wake in wakes if wake] == [("alexa", "Alexa")]


def test_a_request_after_a_conversation_does_not_make_the_last_talker_background():
    gap = np.zeros(17 * RATE // 2, np.float32)
    mix, (talker, _) = stage(22, (np.r_[TV[: 6 * RATE], gap, TV[6 * RATE : 13 * RATE]], 0), (REQUEST, 7.5))
    cleaner = Cleaner()
    voice, wakes, _ = run(mix, cleaner)
    later = slice(15 * RATE, 21 * RATE)
    assert len(wakes) == 1 and cleaner.places == []
    assert scenes.si_sdr(voice[later], talker[later, 0]) > 15
