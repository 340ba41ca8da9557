"""`clean`, `evaluate`, `learn` and the pictures, as they are typed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import soundfile

from duomic import RATE, Cleaner
from duomic.storage import audio, modelfile
from duomic.tools import learning, plots
from rigs import scenes
from rigs.alsa import Card


@pytest.fixture(scope="module")
def scene():
    return scenes.scene("music", seconds=9)


def test_clean_is_the_live_cleaner_with_its_delay_taken_out(scene, duomic):
    audio.write("in.wav", scene.mix[:-77], RATE)
    assert not duomic("clean", "in.wav", "out.wav", "--no-post-filter", "--background-out", "rest.wav").err
    cleaner = Cleaner(post_filter=False)
    live = cleaner.split(np.pad(scene.mix[:-77], ((0, cleaner.delay), (0, 0))))
    for name, wanted in zip(("out.wav", "rest.wav"), live, strict=True):
        np.testing.assert_allclose(soundfile.read(name)[0], wanted[cleaner.delay :], atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("length", [1, 700, 40001])
def test_clean_keeps_rate_length_and_alignment(scene, duomic, rate, length):
    x = audio.resample(scene.mix, RATE, rate)[:length]
    audio.write("in.wav", x, rate)
    duomic("clean", "in.wav", "out.wav", "--strength", 0)
    out, out_rate = soundfile.read("out.wav")
    assert (out.shape, out_rate) == ((length,), rate)
    if length > RATE:
        assert scenes.si_sdr(out, x[:, 0]) > 25


def test_clean_gains_as_much_from_48_khz(scene, duomic):
    results, spoken = [], slice(*scene.turns[0])
    for rate in (RATE, 48000):
        audio.write("in.flac", audio.resample(scene.mix, RATE, rate), rate)
        duomic("clean", "in.flac", "out.wav")
        results.append(scenes.si_sdr(audio.read_mono("out.wav")[spoken], scene.voice[spoken, 0]))
    assert results[0] > scenes.si_sdr(scene.mix[spoken, 0], scene.voice[spoken, 0]) + 3
    assert results[1] > results[0] - 0.2


@pytest.mark.parametrize(
    ("mixing", "said"),
    [
        ([[1, 0], [0, 0]], "second microphone was dead"),
        ([[0, 1], [0, 0]], "first microphone was dead"),
        ([[1, 1], [0, 0]], "the same"),
    ],
)
def test_clean_carries_on_with_one_microphone_and_says_so(band, duomic, mixing, said):
    audio.write("in.wav", band[0] @ mixing, RATE)
    assert said in duomic("clean", "in.wav", "out.wav").err
    live = Cleaner().process(band[0] @ mixing)[Cleaner().delay :]
    np.testing.assert_allclose(audio.read_mono("out.wav")[: len(live)], live, atol=1e-6)
    assert live.any()


def test_the_tv_hint_is_held_for_the_whole_file(duomic):
    x = scenes.images([scenes.clip("tv")[: 15 * RATE]])[0]
    audio.write("in.wav", x, RATE)
    duomic("clean", "in.wav", "out.wav", "--tv")
    hinted = Cleaner()
    hinted.hint_tv(60)
    wanted = hinted.process(x)[hinted.delay :]
    np.testing.assert_allclose(audio.read_mono("out.wav")[: len(wanted)], wanted, atol=1e-6)
    assert np.abs(wanted - Cleaner().process(x)[hinted.delay :]).max() > 1e-3


def test_clean_takes_no_more_memory_for_a_longer_file(scene, duomic):
    peaks = []
    for repeats in (1, 1, 8):  # the first run also loads the kernels
        audio.write("in.wav", np.tile(scene.mix, (repeats, 1)), RATE)
        tracemalloc.start()
        duomic("clean", "in.wav", "out.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000


def test_bad_options_are_refused_before_anything_is_written(mix, refused):
    Path("cut.npz").write_bytes(b"PK\3\4")
    for options, cause in [
        (["--strength", "nan"], "0 to 1"),
        (["--background", "whale"], "no model named"),
        (["--background", "cut.npz"], "damaged"),
        (["--background-out", "out.wav"], "two outputs"),
        (["--background-out", mix], "also the input"),
        (["--plot", "out.doc"], "format"),
    ]:
        assert cause in refused("clean", mix, "out.wav", *options)
    assert not Path("out.wav").exists()


@pytest.mark.parametrize("command", ["clean", "separate"])
def test_plot_draws_a_picture(mix, duomic, command):
    duomic(command, mix, "out.wav", "--plot", "out.png")
    picture = matplotlib.image.imread("out.png")
    assert all(column.std() > 0.1 for column in np.array_split(picture[..., :3], 4, axis=1))


def test_a_trace_stays_small_and_keeps_an_event_in_its_place():
    trace, tone = plots.Trace(8000, 1), np.sin(2 * np.pi * np.arange(8000)[:, None] / 8, dtype=np.float32)
    for second in range(200):
        trace.push(tone * (second == 150))
    assert len(trace.columns) <= 1600
    column, row = np.unravel_index(trace.columns[:, 0, 2:].argmax(), trace.columns[:, 0, 2:].shape)
    assert column / len(trace.columns) == pytest.approx(150.5 / 200, abs=0.005)
    assert row / (trace.columns.shape[2] - 3) * trace.top == pytest.approx(1000, abs=20)


def test_evaluate_finds_each_source_and_a_known_leak(band, mix, duomic, refused):
    voice, music = band[:, :, 0]
    audio.write("out.wav", np.c_[music + voice / 10**0.5, voice + music / 10], RATE)
    first, second = json.loads(duomic("evaluate", "out.wav", "voice.wav", "music.wav", "--json").out)
    assert (first["channel"], second["channel"]) == (2, 1)
    for ratio in ("si_sdr_db", "sir_db", "sir_gain_db", "si_sdr_gain_db"):
        assert (first[ratio], second[ratio]) == pytest.approx((20, 10), abs=0.4)

    audio.write("mono.wav", music + voice / 10, RATE)  # a lone output is judged as the voice, however bad
    assert (
        float(duomic("evaluate", "mono.wav", "voice.wav", "music.wav").out.splitlines()[1].split()[1]) < -15
    )
    audio.write("short.wav", voice[:RATE], RATE)
    audio.write("silent.wav", 0 * voice, RATE)
    assert "must match" in refused("evaluate", "out.wav", "short.wav")
    assert "silent" in refused("evaluate", "out.wav", "silent.wav")
    assert "same sound" in refused("evaluate", "out.wav", "voice.wav", "voice.wav")


@pytest.fixture
def fan():
    audio.write("fan.wav", scenes.images([scenes.noise(30)])[0], RATE)
    return "fan.wav"


def test_learn_installs_a_model_and_shows_its_gain(fan, duomic, refused, model_directory):
    printed = duomic("learn", "extractor-fan", fan).out
    microphone, without, with_model, gain = map(float, re.findall(r"[+-]?\d+\.\d", printed)[:4])
    assert microphone == pytest.approx(
        0, abs=0.5
    )  # the talker is put 5 dB under, at, and 5 dB over the noise
    assert min(without, with_model) > microphone + 8
    assert (
        gain == pytest.approx(with_model - without, abs=0.11) and abs(gain) < 0.3
    )  # the network finds a fan unaided
    assert sorted(str(path.relative_to(model_directory)) for path in model_directory.rglob("*.npz")) == [
        "extractor-fan.npz",
        "places/extractor-fan.npz",
    ]
    assert "--replace" in refused("learn", "extractor-fan", fan)


def test_learn_refuses_a_model_that_does_harm(fan, refused, model_directory, monkeypatch):
    class Harmed(Cleaner):
        def use_background(self, model):
            self.strength = 0 if model else 1
            super().use_background(model)

    monkeypatch.setattr(learning, "Cleaner", Harmed)
    (old := model_directory / "fan.npz").write_text("the old model")
    assert "makes things worse" in refused("learn", "fan", fan, "--replace")
    assert list(model_directory.iterdir()) == [old]
    assert old.read_text() == "the old model"


def test_learn_refuses_what_is_no_noise_or_no_name(fan, refused, model_directory):
    sounds = {"speech": scenes.clip("tv"), "silent": np.zeros(30 * RATE), "too little": scenes.noise(5)}
    for cause, sound in sounds.items():
        audio.write("in.wav", sound, RATE)
        assert cause in refused("learn", "fan", "in.wav")
    for name in ("../fan", "fan.wav", "", "music", "quiet"):
        assert "name" in refused("learn", name, fan)
    assert not list(model_directory.iterdir())


@pytest.mark.parametrize("page", ["files.md", "training.md"])
def test_the_manuals_examples_run(page, band, mix, fan, duomic):
    shutil.copy(mix, "room.wav")
    Path("recordings").mkdir()
    shutil.copy(fan, "recordings")
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "duomic":
            duomic(*arguments)
        else:
            subprocess.run([program, *arguments], check=True)
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(example, {})
    assert "```sh" in text


def test_learn_records_from_the_microphones(tmp_path, model_directory):
    card = Card(tmp_path, scenes.images([scenes.noise(21)])[0], paced=False)
    command = [sys.executable, "-m", "duomic", "learn", "fan", "--seconds", "20", "--device", card.device]
    subprocess.run(command, env=os.environ | card.env, check=True)
    assert modelfile.load(model_directory / "fan.npz").credit == "Learnt from the microphones"
