"""The trainer against the device's kernels."""

import shutil

import numpy as np
import pytest
import torch

from duomic import RATE, Cleaner
from duomic.cli import main
from duomic.separation.live.buffers import SMOOTHING_HOPS
from duomic.separation.live.spatial_signature import of_sound, template
from duomic.storage import audio, modelfile
from duomic.training.separation.cleaner import HISTORY, Carry, LiveModel
from duomic.training.separation.timeline import PLACE_RECALLED
from duomic.training.separation.trainer import restore
from rigs import scenes
from rigs.live import cleaned


def restored(model, name):
    return restore(model, modelfile.load(modelfile.SHIPPED / name))


def without_dc(mix):
    """As the cleaner conditions its input. Training scenes have no offset."""
    hops, dc = mix.reshape(-1, 512, 2).copy(), 0
    for number, hop in enumerate(hops, 1):
        dc = dc + (hop.mean(axis=0) - dc) / min(number, SMOOTHING_HOPS)
        hop -= dc
    return hops.reshape(-1, 2)


@pytest.mark.parametrize(("recalled", "seconds"), [(False, 30), (True, 20)])
def test_the_numba_cleaner_matches_the_trained_one(recalled, seconds):
    scene = scenes.scene("tv", seconds=64, seed=5)
    mix, place = (
        scene.mix[: (seconds * RATE // 1024 + 2) * 1024],
        template(of_sound(scene.background[-8 * RATE :])),
    )
    model, sound = (
        restored(LiveModel(), "live.npz"),
        torch.tensor(np.pad(without_dc(mix).T, ((0, 0), (HISTORY, 0))))[None],
    )
    hints, places = torch.zeros(len(mix) // 512, 1, 3), torch.tensor(place)[None]
    hints[..., PLACE_RECALLED] = recalled
    with torch.no_grad():
        outputs = model.replay(sound, hints, places, model.rollout(sound, hints, places), Carry())[0].sound
    for trained, post_filter in zip(outputs[0, :, 512:].numpy(), (True, False), strict=True):
        cleaner = Cleaner(post_filter=post_filter)
        for outside_the_networks in ("comfort_share", "tracking", "dereverberating"):
            cleaner._state[outside_the_networks] = 0
        cleaner._state["place"], cleaner._state["place_recalled"] = place, recalled
        ours = cleaned(mix, cleaner)
        for start in range(0, seconds * RATE, 10 * RATE):
            span = slice(start, start + 10 * RATE)
            assert scenes.si_sdr(ours[span], trained[span]) > 50


def test_the_numba_whole_file_model_matches_the_trained_one():
    from duomic.dsp import stft
    from duomic.separation.whole_file.neural_model import NeuralModel
    from duomic.training.separation.whole_file_task import WholeFileModel

    scene = scenes.scene("music", seconds=60, start=0)
    power = stft.power(stft.spectra(np.stack([scene.mix[:, 0], scene.background[:, 1]], 1) + scene.mix / 10))
    model = restored(WholeFileModel(), "whole-file.npz")
    trained = model(torch.tensor(power[:, :, :2048]).transpose(0, 1)[:, None])[:, 0].transpose(0, 1)
    ours = NeuralModel().precisions(power, np.ones((2, 2049), np.float32))[:, :, :2048]
    assert np.percentile(np.abs(ours / trained.detach().numpy() - 1), 99.9) < 0.01


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    shutil.copytree(scenes.VOICES, folder / "speech")
    for kind in ("music", "noise"):
        (folder / kind).mkdir()
        audio.write(folder / kind / "one.wav", getattr(scenes, kind)(10), RATE)
    return folder


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_training_repeats_from_a_seed_and_resumes(corpus, tmp_path, monkeypatch, request):
    from duomic.training.separation import live_task

    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    monkeypatch.setattr(live_task, "SEGMENT_BLOCKS", 20)
    monkeypatch.setattr(live_task.LiveTask, "batches", 1)
    monkeypatch.setattr(live_task.LiveTask, "steps", 24)

    def train(name, *more):
        command = ["train", str(corpus), "--kind", "network", "--steps", "48", "--batch", "1"]
        assert main([*command, "--out", str(tmp_path / name), *more]) == 0
        return modelfile.load(tmp_path / name)

    whole, half = train("whole.npz"), train("resumed.npz", "--minutes", "0.0001")
    assert (whole.settings["steps"], half.settings["steps"]) == (48, 24)
    assert not np.array_equal(half.arrays["source.head.weight"], whole.arrays["source.head.weight"])
    for name, values in train("resumed.npz").arrays.items():
        np.testing.assert_allclose(values, whole.arrays[name], atol=1e-4)
    assert np.isfinite(Cleaner(model=tmp_path / "whole.npz").process(scenes.scene().mix)).all()


def test_a_corpus_without_its_folders_is_refused_before_the_process_is_changed(tmp_path, capsys):
    assert main(["train", str(tmp_path), "--kind", "network", "--out", str(tmp_path / "x.npz")]) == 1
    assert "speech, music and noise" in capsys.readouterr().err
    assert np.float32(1e-38) / 100 > 0  # training flushes subnormal numbers


def test_the_cpu_recurrence_has_pytorchs_values_and_gradients():
    from duomic.training.separation.recurrence import Recurrent

    torch.manual_seed(0)
    layer, x, start = Recurrent(16, 32), torch.randn(9, 6, 16, requires_grad=True), torch.randn(1, 6, 32)
    ours, theirs = layer(x, start)[0], torch.nn.GRU.forward(layer, x, start)[0]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    slopes = [torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]) for y in (ours, theirs)]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-3)
