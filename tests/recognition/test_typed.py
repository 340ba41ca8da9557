"""Typed phrases: the model, and requests in a stream."""

import json
import os
import platform
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from scipy.special import log_softmax

from duomic import RATE, DuomicError, Recognizer
from duomic.recognition.commands import Intent, load_commands
from duomic.recognition.spotter import Spotter
from duomic.recognition.typed import weights
from duomic.recognition.typed.matcher import Matcher
from duomic.recognition.typed.moonshine import Decoder, Encoder
from duomic.recognition.typed.spelling import Speller
from duomic.storage import audio
from duomic.tools import typed_model as models
from rigs import moonshine, scenes, speech
from rigs.speech import timeline

pytestmark = pytest.mark.usefixtures("typed_model")

COMMANDS = """wake = "marvin"
[intents]
Light = "turn {state} the {room} light[s]"
Level = "set the {room} lights to {20..100,10:level} percent"
Heating = "turn on the heating"
Blinds = "lower the blinds [a little]"
[slots]
state = ["on", "off"]
room = { kitchen = "K", "living room" = "L" }
"""
FORTY = "set the kitchen lights to forty percent"


def say(text):
    return speech.say(text, "en-gb+m3", 145)


def request(text, breath=0.4):
    return timeline(1, say("Marvin"), breath, say(text), 1.2)


@pytest.fixture
def commands(tmp_path):
    (tmp_path / "commands.toml").write_text(COMMANDS)
    return tmp_path / "commands.toml"


@pytest.fixture
def spotter(commands):
    return Spotter(load_commands(commands))


def results(spotter, x):
    return spotter.listen(x) + spotter.finish()


@cache
def transcribed():
    """The model, a recording, and its greedy tokens with their log probabilities."""
    model, x = weights.load(weights.path()), scenes.clip("talk")[: 3 * RATE]
    decoder, tokens, scores = Decoder(model, Encoder(model).encode(x)), [weights.START], []
    while tokens[-1] != weights.END:
        scores.append(decoder.step(tokens[-1:], [decoder.size - 1])[0])
        tokens.append(int(scores[-1].argmax()))
    return model, x, tokens, np.array(scores)


def test_the_kernels_give_the_probabilities_of_the_makers_graph():
    """ONNX Runtime also rounds the activations to 8 bits, so the two differ a little."""
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, tokens, scores = transcribed()
    assets = moonshine.folder() / "makers/moonshine_voice/assets/tiny-en"
    encoder, decoder = (onnxruntime.InferenceSession(assets / name) for name in list(models.SHA256)[:2])
    ids = {text: n for n, text in enumerate(models.pieces((assets / "tokenizer.bin").read_bytes()))}
    columns, mask = np.array([ids[text] for text in model.tokens]), np.ones((1, len(x)), np.int64)
    feed = {each.name: np.zeros((0, 8, 1, 36), np.float32) for each in decoder.get_inputs()} | {
        "input_ids": columns[None, tokens[:-1]],
        "encoder_hidden_states": encoder.run(None, {"input_values": x[None], "attention_mask": mask})[0],
        "encoder_attention_mask": mask,
        "use_cache_branch": np.array([False]),
    }
    theirs = log_softmax(decoder.run(None, feed)[0][0], axis=1)[:, columns]
    likely = theirs > -8
    assert len(tokens) > 8
    assert np.abs(scores - theirs)[likely].mean() < 0.25
    assert np.abs(np.exp(scores) - np.exp(theirs)).max() < 0.15


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the pinned wheel's library is for x86-64")
def test_the_kernels_write_what_the_makers_runtime_writes(tmp_path):
    model, x, tokens, _ = transcribed()
    np.save(tmp_path / "x.npy", x)
    code = """import sys, unittest.mock, numpy
sys.modules["moonshine_voice.download"] = unittest.mock.MagicMock()  # unused, and it needs more packages
import moonshine_voice as m
t = m.Transcriber(str(m.get_model_path("tiny-en")), m.ModelArch.TINY, options={"vad_threshold": "0"})
print(*(line.text for line in t.transcribe_without_streaming(numpy.load("x.npy").tolist(), 16000).lines))"""
    environment = os.environ | {"PYTHONPATH": str(moonshine.folder() / "makers")}
    theirs = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert theirs.strip() == "".join(model.tokens[token] for token in tokens[1:-1]).strip()


def test_a_hypothesis_is_scored_the_same_beside_others():
    model, x, tokens, scores = transcribed()
    decoder = Decoder(model, Encoder(model).encode(x))
    decoder.step(tokens[:1], [-1])
    decoder.step([500, tokens[1], 600], [0, 0, 0])
    np.testing.assert_allclose(
        decoder.step([700, 800, 900, tokens[2]], [1, 3, 2, 2])[3], scores[2], atol=2e-3
    )


@pytest.mark.parametrize(
    ("word", "written"),
    [
        ("120", ["120", "onehundredandtwenty", "ahundredtwenty"]),
        ("twenty five", ["25"]),
        ("-2.5", ["minus2point5"]),
    ],
)
def test_a_number_matches_in_digits_and_in_words(word, written):
    grammar = speech.parse(f"to {word} café", ())
    speller = Speller(grammar, transcribed()[0].tokens)
    for text in written:
        assert [arc.word for arc, _ in speller.parse(f"to{text}cafe", (0,), grammar.end)][1] == word


@pytest.mark.parametrize("breath", [0.05, 0.4, 2])
def test_a_typed_request_has_its_slots_text_and_times(spotter, breath):
    (intent,) = spotter.process(x := request(FORTY, breath))
    assert (intent.name, intent.slots) == ("Level", {"room": "K", "level": "40"})
    assert intent.text == f"marvin {intent.request}" == "marvin set the kitchen lights to 40 percent"
    assert (intent.start, intent.end) == pytest.approx((1, len(x) / RATE - 1.2), abs=0.25)


@pytest.mark.parametrize("state", ["on", "off"])
def test_on_is_not_off(spotter, state):
    (intent,) = spotter.process(request(f"turn {state} the living room lights"))
    assert intent.slots == {"state": state, "room": "L"}


@pytest.mark.parametrize(
    ("text", "slot"),
    [
        ("set the kitchen lights to fourteen percent", "level"),
        ("set the kitchen lights to two hundred percent", None),
        ("turn on the bathroom lights", None),
        ("turn on the sitting room lights", "room"),
        ("turn off the heating", ""),
        ("raise the blinds", None),
        ("don't turn on the kitchen lights", None),
        ("turn on the kitchen lights tomorrow", None),
        ("what is the weather like", None),
    ],
)
def test_a_near_miss_is_declined(spotter, text, slot):
    (miss,) = results(spotter, request(text))
    assert miss.addressed
    assert slot in (None, miss.slot)


def test_a_miss_says_why(spotter):
    def reasons(x):
        return [(miss.reason, miss.addressed) for miss in results(spotter, x)]

    assert reasons(timeline(1, say("turn on the kitchen lights"), 1)) == [("no wake word", False)]
    assert reasons(timeline(1, say("Marvin"), 5)) == [("no command", True)]
    assert reasons(scenes.clip("tv")[: 8 * RATE]) == []
    spotter.wake("Marvin")
    assert reasons(np.tile(say("and so on and on"), 12)) == [("too long", True)]
    spotter.wake("Marvin")
    assert reasons(timeline(0.5, say("what is this"), 1) * 3e-3) == [("too quiet", True)]


def test_a_detectors_wake_is_trusted_even_over_other_speech(spotter):
    spotter.listen(np.tile(say("and so on and on"), 3))
    spotter.wake("Marvin")
    assert [intent.name for intent in spotter.process(timeline(0.4, say(FORTY), 1))] == ["Level"]


def test_a_request_may_go_on_after_a_pause(spotter):
    x = timeline(request("lower the blinds")[: -RATE // 2 - RATE // 5], say("a little"), 1)
    assert [intent.request for intent in spotter.process(x)] == ["lower the blinds a little"]


def test_blocks_level_and_bad_samples_do_not_matter(spotter):
    whole, x = results(spotter, request(FORTY)), request(FORTY) / 16
    x[100:103] = np.nan, np.inf, -1e38
    cuts = np.sort(np.random.default_rng(0).integers(len(x), size=100))
    (intent,) = [intent for part in np.split(x, cuts) for intent in spotter.process(part)]
    assert intent.words == whole[0].words


def test_reset_forgets_the_wake_word(spotter):
    spotter.listen(timeline(1, say("Marvin"), 0.5))
    spotter.reset()
    assert not any(isinstance(each, Intent) for each in results(spotter, timeline(0.3, say(FORTY), 1)))


def test_recognize_prints_a_command_or_why_there_is_none(commands, tmp_path, cli):
    audio.write(tmp_path / "good.wav", request(FORTY), RATE)
    audio.write(tmp_path / "bad.wav", request("turn on the dining room lights"), RATE)
    _, out, errors = cli("recognize", "good.wav", "bad.wav", "--commands", commands)
    assert out == "marvin set the kitchen lights to 40 percent\n\n"
    assert "unsure slot 'room': the nearest phrase is 'turn on the" in errors
    assert (
        json.loads(cli("recognize", "bad.wav", "--commands", commands, "--json")[1])["misses"][0]["slot"]
        == "room"
    )
    with pytest.raises(DuomicError, match="only with the method"):
        Recognizer(commands, method="plain")


def test_getting_the_model_from_a_folder(tmp_path, duomic, refused):
    assert "already there" in duomic("models", "get", "typed").out
    assert "speech-to-text" in duomic("models").out
    assert "models get typed" in refused("models", "get")
    weights.path().unlink()
    shutil.copytree(moonshine.folder() / "makers/moonshine_voice/assets/tiny-en", tmp_path / "tiny")
    with (tmp_path / "tiny/tokenizer.bin").open("ab") as file:
        file.write(b"\\0")
    for source, complaint in (
        ("tiny", "tokenizer.bin in tiny is damaged"),
        ("absent", "does not hold the model"),
    ):
        assert complaint in refused("models", "get", "typed", "--from", source)
    assert not list(weights.path().parent.iterdir())
    weights.path().write_bytes(b"half a download")
    assert "MIT licence" in duomic("models", "get", "typed", "--from", moonshine.folder()).out
    assert len(weights.load(weights.path()).tokens) > 25_000


def test_an_enrolled_sentence_is_checked_word_by_word(tmp_path, cli):
    sentence = "timer for {} minutes"
    for speed in (135, 140, 145, 150, 155):
        take = timeline(0.4, speech.say(sentence.format("forty"), "en-gb+m3", speed), 0.4)
        audio.write(tmp_path / f"take-{speed}.wav", take, RATE)
    cli("enroll", sentence.format("forty"), *tmp_path.glob("take-*"))
    (tmp_path / "commands.toml").write_text(f'[intents]\nTimer = "{sentence.format("forty")}"')
    spotter = Spotter(load_commands(tmp_path / "commands.toml"))
    for number, requests in (("forty", [sentence.format("forty")]), ("fourteen", [])):
        found = spotter.process(timeline(1, say(sentence.format(number)), 1.5))
        assert [intent.request for intent in found] == requests


@pytest.mark.parametrize(("wake", "searches"), [("marvin", 4), ("alexa", 1)])
def test_talk_is_seldom_searched_for_a_wake_word_that_has_a_detector(commands, monkeypatch, wake, searches):
    commands.write_text(COMMANDS.replace("marvin", wake))
    spotter, openings = Spotter(load_commands(commands)), []
    monkeypatch.setattr(Matcher, "opening", lambda _, x: openings.append(x))
    spotter.listen(np.tile(timeline(0.5, say("what is the weather like"), 0.5), 4))
    assert len(openings) == searches


def test_only_a_doubtful_request_is_decoded_again(spotter, monkeypatch):
    match, rematch, rematched = Matcher.match, Matcher.rematch, []
    monkeypatch.setattr(Matcher, "rematch", lambda *given: rematched.append(1) or rematch(*given))
    (sure,) = results(spotter, request(FORTY))
    assert not rematched
    monkeypatch.setattr(Matcher, "match", lambda *given: (m := match(*given)) and m._replace(confidence=0.1))
    (rescued,) = results(spotter, request(FORTY))
    assert (rescued.slots, rematched) == (sure.slots, [1])


def test_a_request_whose_end_is_faint_is_not_cut_short(spotter):
    x = timeline(request("lower the blinds")[: -RATE - RATE // 10], 0.13 * say("a little"), 1.5)
    assert [intent.request for intent in spotter.process(x)] == ["lower the blinds a little"]
