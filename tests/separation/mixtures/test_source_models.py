import os
import subprocess
import sys
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE, DuomicError
from duomic.dsp import stft
from duomic.separation.mixtures import directory, fitting
from duomic.separation.mixtures.classifier import BackgroundClassifier
from duomic.separation.mixtures.hmm import forward_backward
from duomic.separation.mixtures.mixture import Mixture
from duomic.separation.mixtures.posterior import expected_variance
from duomic.storage import audio, modelfile
from rigs import scenes


def drone(seconds, seed=0):
    """A fan with a resonance and a hum, unlike any shipped model."""
    sound = scenes.noise(seconds, seed)
    return sound + np.roll(sound, 9) + np.float32(0.05 * np.sin(np.arange(len(sound)) * 0.11))


def power_of(sound):
    return stft.power(stft.spectra(sound[:, None])[0])


@pytest.mark.parametrize(("hmm", "fixed_level"), [(False, False), (False, True), (True, False)])
def test_training_never_lowers_the_objective(hmm, fixed_level):
    frames = fitting.gather([[scenes.clip("tv")[:, None]]])
    start = fitting.start(frames, 6, fixed_level=fixed_level)
    steps = fitting.iterate(frames, start, hmm=hmm, fixed_level=fixed_level)
    path = [objective for _, objective in islice(steps, 12)]
    assert np.diff(path).min() > -1e-5
    assert path[-1] > path[0] + 0.1


def test_training_finds_the_states_and_their_transitions():
    white = np.random.default_rng(0).normal(size=60 * RATE).astype(np.float32)
    dull = (np.arange(len(white)) // (20 * stft.HOP)) % 4 > 0
    frames = fitting.gather(
        [[(white + np.where(dull, 0.8, -0.8).astype(np.float32) * np.roll(white, 1))[:, None]]]
    )
    model = fitting.converge(fitting.iterate(frames, fitting.start(frames, 2), hmm=True))
    tilts = model.shapes[:, 10:100].mean(axis=1) - model.shapes[:, -100:].mean(axis=1)
    assert tilts.max() > 2.5 and tilts.min() < -2.5
    assert np.exp(model.log_prior[tilts.argmax()]) == pytest.approx(0.75, abs=0.05)
    assert np.exp(model.log_transitions.diagonal()).min() > 0.9


def test_forward_backward_matches_summing_over_every_path():
    rng = np.random.default_rng(0)
    likelihood, prior = rng.uniform(0.01, 1, (5, 3)), rng.dirichlet(np.ones(3))
    transitions, wanted, moves = rng.dirichlet(np.ones(3), 3), np.zeros((5, 3)), np.zeros((3, 3))
    for path in product(range(3), repeat=5):
        chance = prior[path[0]] * transitions[path[:-1], path[1:]].prod() * likelihood[range(5), path].prod()
        wanted[range(5), path] += chance
        np.add.at(moves, (path[:-1], path[1:]), chance)
    counts, total = np.zeros((3, 3)), wanted[0].sum()
    posterior, log_total = forward_backward(
        *map(np.float32, (np.log(likelihood), prior, transitions)), counts
    )
    np.testing.assert_allclose(posterior, wanted / total, atol=1e-5)
    np.testing.assert_allclose(counts, moves / total, atol=1e-5)
    assert log_total == pytest.approx(np.log(total), abs=1e-4)


def test_gathering_keeps_a_bounded_even_sample(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_FRAMES", 12 * fitting.RUN_FRAMES)
    frames = fitting.gather([[scenes.noise(60)[:, None]], [drone(60)[:, None]]])
    hum = frames.power[:, 72] / frames.power[:, 60:66].mean(axis=1) > 8
    assert len(frames.power) <= 12 * fitting.RUN_FRAMES
    assert 0.2 < hum.mean() < 0.8


def test_the_live_kernel_agrees_with_the_whole_file_e_step():
    model, power = directory.library().shipped["noise"], power_of(scenes.noise(1))[:1]
    work, expected = np.empty((2, len(model.shapes)), np.float32), np.empty(stft.BINS, np.float32)
    fit = expected_variance(power[0], model.precision, model.variance, work, expected)
    assert fit == pytest.approx(model.fit(power)[0] + 1 + np.log(power).mean(), abs=1e-3)
    assert 0.7 < np.mean(power / expected) < 1.1


@pytest.mark.parametrize("kind", ["mixture", "hmm"])
def test_a_trained_model_is_stored_listed_and_chosen(duomic, kind):
    Path("fan").mkdir()
    audio.write("fan/a.flac", drone(12), RATE)
    audio.write("fan/b.wav", audio.resample(drone(12, 1), RATE, 44100), 44100)
    for out in ("models/fan.npz", "again.npz"):
        duomic("train", "fan", "--kind", kind, "--states", 4, "--out", out, "--credit", "Our kitchen")
    assert np.array_equal(Mixture.load("again.npz").shapes, Mixture.load("models/fan.npz").shapes)
    assert ["fan", "yours", kind] in [line.split()[:3] for line in duomic("models").out.splitlines()]
    assert "credit: Our kitchen" in duomic("models", "fan", "--plot", "fan.png").out
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")

    talk = scenes.clip("talk")[: 8 * RATE]
    for background, name in ((drone(8, 2), "fan"), (scenes.music(8), "music")):
        audio.write("in.wav", scenes.images([talk, background], t60=0.15).sum(axis=0), RATE)
        assert duomic("separate", "in.wav", "out.wav").out == f"channel 1: speech\nchannel 2: {name}\n"
    assert "channel 2: again" in duomic("separate", "in.wav", "out.wav", "--model", "again.npz").out


def test_training_refuses_what_it_cannot_use(refused):
    audio.write("silence.wav", np.zeros(9 * RATE), RATE)
    assert "too little sound" in refused("train", "silence.wav", "--out", "a.npz")
    assert "also the input" in refused("train", "silence.wav", "--out", "silence.wav")
    assert "--states" in refused("train", "silence.wav", "--out", "a.npz", "--states", 0)
    assert not Path("a.npz").exists()


def test_the_shipped_models_script_takes_any_folder():
    sounds = {"speech": scenes.clip("third"), "music": scenes.music(5), "noise": scenes.noise(5)}
    for kind, sound in sounds.items():
        Path(kind).mkdir()
        audio.write(f"{kind}/a.wav", sound, RATE)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "CREDIT": "Mine",
    }
    subprocess.run(
        [Path(__file__).parents[3] / "models/train.sh", ".", "models"], env=environment, check=True
    )
    for kind in sounds:
        assert modelfile.load(Path(f"models/{kind}.npz")).credit == "Mine"
        assert Mixture.load(f"models/{kind}.npz").density
        assert "CC BY" in modelfile.load(modelfile.SHIPPED / f"{kind}.npz").credit


def test_a_damaged_model_is_named_and_stops_nothing_else(mix, duomic, refused):
    good = modelfile.load(modelfile.SHIPPED / "noise.npz")
    faults = {
        "size = 512": replace(good, settings=good.settings | {"size": 512}),
        "out of range": replace(good, arrays=good.arrays | {"shapes": 99 * good.arrays["shapes"]}),
        "wrong shape": replace(good, arrays=good.arrays | {"levels": np.ones(3)}),
    }
    for cause, stored in faults.items():
        modelfile.save(Path("bad.npz"), stored)
        with pytest.raises(DuomicError, match=cause):
            Mixture.load("bad.npz")
    Path("models/cut.npz").write_bytes(good.path.read_bytes()[:9000])
    assert "damaged" in refused("separate", mix, "out.wav", "--model", "cut")
    assert "cut.npz is damaged" in duomic("separate", mix, "out.wav").err
    assert "cut.npz is damaged" in duomic("models").out
    assert "cut.npz is damaged" in BackgroundClassifier().problems[0]


@pytest.mark.parametrize("arguments", [["--help"], ["models"], ["train", "--help"], ["separate", "--help"]])
def test_light_commands_load_no_numba(arguments):
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "duomic", *arguments], capture_output=True
    )
    assert imported.returncode == 0
    assert b"duomic.errors" in imported.stderr
    assert b" numba" not in imported.stderr


def heard(classifier, sound, block=512):
    for start in range(0, len(sound), block):
        classifier.push(sound[start : start + block])
    return classifier.kind


@pytest.mark.parametrize("block", [100, 512, 99999])
def test_the_classifier_follows_the_background(block):
    classifier = BackgroundClassifier()
    for kind, dry in (
        ("speech", scenes.clip("tv")),
        ("music", scenes.music(20)),
        ("noise", scenes.noise(20)),
    ):
        assert heard(classifier, scenes.images([dry])[0, :, 0], block) == kind
    assert heard(classifier, np.full(8 * RATE, np.nan, np.float32), block) == "quiet"
    assert heard(classifier, scenes.music(8), block) == "music"


def test_the_classifier_knows_a_users_noise_from_another(duomic, model_directory):
    audio.write("fan.wav", drone(30), RATE)
    before = directory.signature()
    duomic("train", "fan.wav", "--out", "models/fan.npz")
    assert directory.signature() != before
    classifier = BackgroundClassifier()
    assert heard(classifier, drone(10, 1) / 5) == "fan"
    assert classifier.model == model_directory / "fan.npz"
    assert heard(classifier, scenes.noise(20)) == "noise"
    assert classifier.model is None
