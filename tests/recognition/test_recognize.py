"""`duomic train --kind commands`, `duomic recognize` and the Python API."""

import json
import re
import shlex
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import duomic
from duomic import RATE, DuomicError, Recognizer
from duomic.cli import main
from duomic.dsp.samples import resample
from duomic.recognition import model, search
from duomic.recognition.commands import METHODS
from duomic.recognition.methods import Decoder, Scene
from duomic.recognition.spotting import acoustic_model
from duomic.storage import audio, modelfile
from rigs import scenes
from rigs.speech import say, timeline

SENTENCES = [" ".join(words) for words in product(("open", "close", "paint"), ("window", "door", "garage"))]
HMM_METHODS = [method for method in METHODS if method not in ("network", "hybrid")]


def sentence(text, speed=152):
    return timeline(0.3, say(text, speed=speed), 0.3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentences")
    for index, (text, speed) in enumerate(product(SENTENCES, (135, 150, 165))):
        audio.write(folder / f"{index}.wav", sentence(text, speed), RATE)
        (folder / f"{index}.txt").write_text(text.title() + ".\r\n", "utf-8-sig")
    assert main(["train", str(folder), "--kind", "commands", "--out", str(folder / "model.npz")]) == 0
    return folder / "model.npz"


@pytest.mark.parametrize("method", HMM_METHODS)
def test_every_method_hears_clean_speech_at_any_level(trained, method):
    recognizer = Recognizer(trained, method=method)
    assert [recognizer.recognize(sentence(text) / 3**i).text for i, text in enumerate(SENTENCES)] == SENTENCES


def test_fragments_and_combination_beat_the_plain_decoder_under_a_talker(trained, tmp_path):
    other = scenes.clip("tv") * 1.5 * say("open door").std() / scenes.clip("tv").std()
    audio.write(tmp_path / "other.wav", other[12 * RATE :], RATE)
    mixes = [(x := sentence(text)) + other[(i + 1) * RATE :][: len(x)] for i, text in enumerate(SENTENCES)]

    def right(**options):
        recognizer = Recognizer(trained, **options)
        return sum(recognizer.recognize(x).text == text for x, text in zip(mixes, SENTENCES, strict=True))

    assert right(method="plain") + 2 <= min(
        right(method="fragments"), right(background=tmp_path / "other.wav")
    )


def test_speech_is_also_tried_below_the_level_of_the_mixture(trained):
    loaded, scene = model.load(trained), Scene(sentence("open door"))
    decoder = Decoder(loaded, search.chain(["open", "door"]))
    expected = decoder.decode(scene, "plain").emissions
    scene.level *= 10**0.6
    np.testing.assert_allclose(decoder.decode(scene, "plain").emissions, expected, rtol=1e-3, atol=0.1)


def test_a_long_recording_is_cut_at_its_pauses(trained):
    x = timeline(*(part for text in SENTENCES * 2 for part in (sentence(text), 0.4)))
    result = Recognizer(trained, method="plain").recognize(x)
    assert len(x) > 25 * RATE
    assert [command.text for command in result.commands] == SENTENCES * 2
    assert result.commands[-1].end == pytest.approx(len(x) / RATE - 0.7, abs=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(0,), (10,), (RATE,), (RATE, 2)])
def test_silence_has_no_words(method, shape):
    assert duomic.recognize(np.zeros(shape), RATE, "grid", method=method).text == ""


def test_the_hybrid_hears_a_word():
    result = duomic.recognize(sentence("yes"), method="hybrid")
    assert result.text == "yes"


def test_rates_integers_and_microphones():
    x = timeline(1, say("computer"), 0.2, say("go"), 1)
    room = scenes.images([x])[0]
    for sound, rate in ((resample(x, RATE, 44100), 44100), (np.int16(x * 32767), RATE), (room, RATE)):
        assert duomic.recognize(sound, rate).text == "computer go"
    ends = [duomic.recognize(sound).words[-1].end for sound in (x, np.c_[x, x])]
    assert ends[1] == pytest.approx(ends[0], abs=0.03)  # the cleaner's delay is taken out
    for sound, rate in ((room.T, RATE), (x, 16), (x.astype(str), RATE)):
        with pytest.raises(DuomicError):
            duomic.recognize(sound, rate)


def test_one_line_for_each_file_even_a_bad_one(tmp_path, cli):
    for name in ("yes", "banana"):
        audio.write(tmp_path / f"{name}.wav", sentence(name), RATE)
    files = [tmp_path / f"{name}.wav" for name in ("yes", "absent", "banana", "yes")]
    status, out, errors = cli("recognize", *files)
    assert (status, out) == (1, "yes\n\n\nyes\n")
    assert "absent.wav" in errors
    first, second, *_ = map(json.loads, cli("recognize", *files, "--json")[1].splitlines())
    assert first["commands"][0]["slots"] == {"command": "yes"}
    assert first["commands"][0]["words"][0]["start"] == pytest.approx(0.3, abs=0.1)
    assert "error" in second


def test_a_grammar_file_limits_the_answer(tmp_path, cli, trained):
    audio.write(tmp_path / "in.wav", sentence("open door"), RATE)
    (tmp_path / "grammar.txt").write_text("(close | paint) door")
    out = cli("recognize", tmp_path / "in.wav", "--commands", trained, "--grammar", tmp_path / "grammar.txt")[
        1
    ]
    assert out in ("close door\n", "paint door\n")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--commands nothing", "no model 'nothing'"),
        ("--method magic", "choose from network"),
        ("--method plain --background in.wav", "only the method"),
        ("--grammar absent.txt", "cannot read absent.txt"),
        ("--commands in.wav", "not a duomic model"),
        ("--plot in.wav", "cannot tell the format"),
    ],
)
def test_bad_options_are_explained(cli, tmp_path, monkeypatch, options, complaint):
    monkeypatch.chdir(tmp_path)
    audio.write(tmp_path / "in.wav", sentence("yes"), RATE)
    status, _, errors = cli("recognize", "in.wav", *options.split())
    assert status == 1
    assert complaint in errors


@pytest.mark.parametrize("name", ["sizes", "means", "mixes", "timing", "last_bias"])
def test_a_model_with_a_wrong_shape_is_refused(tmp_path, name):
    file = modelfile.load(modelfile.SHIPPED / "home.npz")
    modelfile.save(tmp_path / "cut.npz", replace(file, arrays=file.arrays | {name: file.arrays[name][1:]}))
    with pytest.raises(DuomicError, match="damaged"):
        Recognizer(tmp_path / "cut.npz")


def test_training_names_a_recording_it_cannot_use(tmp_path, cli):
    audio.write(tmp_path / "quiet.wav", np.zeros(RATE), RATE)
    status, _, errors = cli("train", tmp_path, "--kind", "commands", "--out", tmp_path / "model.npz")
    assert (status, "quiet.wav is silent" in errors) == (1, True)
    assert not (tmp_path / "model.npz").exists()


def test_the_examples_in_the_manual(tmp_path, monkeypatch, cli, typed_model):
    """Shell lines that end in `# -> TEXT` print it."""
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```\w+\n# (\S+\.(?:toml|txt|yaml))\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    audio.write(Path("said.wav"), timeline(0.5, say("computer"), 0.2, say("off"), 0.5), RATE)
    request = say("set the kitchen lights to forty percent", "en-gb+m3")
    audio.write(Path("request.wav"), timeline(0.5, say("Alexa"), 0.4, request, 0.5), RATE)
    for folder, text in (("takes", "Licht an"), ("words/open", "open"), ("words/close", "close")):
        Path(folder).mkdir(parents=True)
        for speed in range(140, 165, 5):
            audio.write(Path(f"{folder}/{speed}.wav"), sentence(text, speed), RATE)
    shell = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    lines = shell.splitlines()
    assert len(lines) >= 6
    subprocess.run([Path(__file__).parents[2] / "models/say-words.sh", "said"], check=True)
    assert {each.name for each in Path("said").iterdir()} == {*model.load("home").lexicon, "unknown"}
    for line in lines:
        status, out, errors = cli(*shlex.split(line, comments=True)[1:])
        assert status == 0, errors
        assert line.partition("# -> ")[2] in out
    assert Path("said.png").read_bytes().startswith(b"\x89PNG")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["result"].commands[0].slots == {"room": "kitchen", "level": "40"}


@pytest.mark.parametrize("two_talkers", [False, True])
def test_the_device_runs_the_network_that_pytorch_trained(two_talkers):
    torch = pytest.importorskip("torch")
    from duomic.recognition.ratemap import ratemap
    from duomic.training.commands.acoustic_training import AcousticNet

    torch.manual_seed(0)
    net, power = AcousticNet(40, two_talkers), ratemap(scenes.clip("talk")[: 6 * RATE])
    for _ in range(30):  # settles the batch statistics
        net(torch.from_numpy(power)[None])
    expected = net.eval()(torch.from_numpy(power)[None])[0].detach().numpy()
    inner = slice(80, -80)  # the two pad the ends differently
    np.testing.assert_allclose(
        acoustic_model.outputs(net.weights(), power)[inner], expected[inner], atol=5e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--two-talkers"]])
def test_training_the_network(trained, tmp_path, cli, options):
    pytest.importorskip("torch")
    (tmp_path / "talk").mkdir()
    for index, text in enumerate(
        ("the weather will be fine", "nobody knows what comes next", "please sit here")
    ):
        audio.write(tmp_path / f"talk/{index}.wav", sentence(text), RATE)
        (tmp_path / f"talk/{index}.txt").write_text(text)
    audio.write(tmp_path / "noise.wav", scenes.music(10), RATE)
    sounds = "--talk", tmp_path / "talk", "--noise", tmp_path / "noise.wav"
    amounts = "--network-steps", 200, "--network-hours", 0.3
    out = tmp_path / "model.npz"
    assert (
        cli("train", trained.parent, "--kind", "commands", "--out", out, *sounds, *amounts, *options)[0] == 0
    )
    assert model.load(out).rejects == (not options)
    recognizer = Recognizer(out, method="network")
    assert sum(recognizer.recognize(sentence(text)).text == text for text in SENTENCES) >= 8
