"""What `clean` and `separate` take, and what they may replace."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

from duomic import RATE, DuomicError
from duomic.cli import main
from duomic.storage import audio
from duomic.tools import jobs
from rigs import media


@pytest.fixture
def x(band):
    sound = band.sum(axis=0)[: 2 * RATE]
    audio.write("a.wav", sound, RATE)
    return sound


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3"])
@pytest.mark.parametrize(("command", "other"), [("clean", "separate"), ("separate", "clean")])
def test_a_command_replaces_only_its_own_files(x, duomic, refused, command, other, suffix):
    audio.write(out := Path("b" + suffix), x, RATE)
    recorded = out.read_bytes()
    assert "--force" in refused(command, "a.wav", out)
    assert out.read_bytes() == recorded
    duomic(command, "a.wav", out, "--force")
    assert out.read_bytes() != recorded
    duomic(command, "a.wav", out.rename("moved" + suffix))
    assert "--force" in refused(other, "a.wav", "moved" + suffix)
    out.touch()
    duomic(command, "a.wav", out)


def test_an_output_that_ffmpeg_has_edited_is_the_users(x, duomic, refused):
    duomic("clean", "a.wav", "b.flac")
    with media.av.open("b.flac") as source, media.av.open("edited.flac", "w") as edited:
        edited.metadata.update(source.metadata)
        stream = edited.add_stream("flac", RATE, layout="mono")
        edited.mux(stream.encode(next(source.decode(audio=0))) + stream.encode())
    assert b"duomic clean" in Path("edited.flac").read_bytes()
    assert "--force" in refused("clean", "a.wav", "edited.flac")


def test_a_file_that_appears_during_the_work_is_kept(x):
    with pytest.raises(DuomicError, match="--force"), audio.writing("b.wav", RATE, 1, command="clean"):
        shutil.copy("a.wav", "b.wav")
    assert Path("b.wav").read_bytes() == Path("a.wav").read_bytes()


def test_other_outputs_are_guarded_too(x, refused):
    for name in ("b.wav", "photo.jpg"):
        Path(name).write_text("precious")
    assert "--force" in refused("clean", "a.wav", "out.wav", "--background-out", "b.wav")
    assert "--force" in refused("clean", "a.wav", "out.wav", "--plot", "photo.jpg")
    assert "--force" in refused("models", "speech", "--plot", "photo.jpg")
    assert "not a model" in refused("train", "--out", "b.wav", "a.wav")
    assert "also the input" in refused("demo", shutil.copy("a.wav", "before.wav"), "--out", ".", "--force")
    assert "--force" in refused("demo", "--out", ".")
    assert tree(".") == ["a.wav", "b.wav", "before.wav", "photo.jpg"]
    assert Path("b.wav").read_text() == Path("photo.jpg").read_text() == "precious"


@pytest.mark.parametrize("suffix", jobs.plots.FORMATS)
def test_a_plot_replaces_a_plot(suffix):
    for title in ("one", "two"):
        with jobs.plots.drawing(Path("a" + suffix), (1, 1)) as figure:
            figure.suptitle(title)
        assert Path("a" + suffix).stat().st_size


@pytest.mark.parametrize(
    ("wiring", "options", "pair", "said"),
    [
        ("ab__", [], "ab", "channels 1 and 2 of 4"),
        ("__ab", [], "ab", "channels 3 and 4 of 4"),
        ("aab___", [], "ab", "channels 1 and 3 of 6"),
        ("abL", [], "ab", "channels 1 and 2 of 3"),
        ("Lb_a__", ["--channels", "4,2"], "ab", "channels 4 and 2 of 6"),
        ("ab", ["--channels", "2"], "bb", "channel 2 of 2"),
        ("a", [], "aa", "mono"),
    ],
)
def test_clean_takes_any_channels_and_says_which(x, duomic, wiring, options, pair, said):
    noise = np.random.default_rng(0).normal(size=len(x))
    signals = {"a": x[:, 0], "b": x[:, 1], "_": 1e-5 * noise, "L": 100 * x.std() * noise}
    for name, letters in (("many.wav", wiring), ("pair.wav", pair)):
        audio.write(name, np.stack([signals[letter] for letter in letters], axis=1), RATE)
    (message,) = duomic("clean", "many.wav", "out.wav", *options).err.splitlines()
    assert said in message
    duomic("clean", "pair.wav", "wanted.wav")
    assert np.array_equal(soundfile.read("out.wav")[0], soundfile.read("wanted.wav")[0])


def test_separate_takes_chosen_channels(x, duomic, refused):
    audio.write("nine.wav", np.c_[np.zeros((len(x), 7)), x], RATE)
    assert "--channels" in refused("separate", "nine.wav", "out.wav")
    assert "8 and 9 of 9" in duomic("separate", "nine.wav", "out.wav", "--channels", "8,9").err
    duomic("separate", "a.wav", "wanted.wav")
    np.testing.assert_allclose(soundfile.read("out.wav")[0], soundfile.read("wanted.wav")[0], atol=1e-6)
    audio.write("mono.wav", x[:, 0], RATE)
    assert "mono" in refused("separate", "mono.wav", "out.wav")
    for channels, cause in (
        ("0,1", "no channel 0"),
        ("1,10", "no channel 10"),
        ("2,2", "twice"),
        ("1,2,3", "two"),
    ):
        assert cause in refused("clean", "nine.wav", "new.wav", "--channels", channels)


@pytest.fixture
def folder(x):
    Path("in/deep").mkdir(parents=True)
    for number, name in enumerate(("a.wav", "a.flac", "a.flac.wav", "deep/a.b.ogg")):
        audio.write(Path("in", name), x[: RATE + number], RATE)
    Path("in/notes.txt").write_text("not sound")
    return ["a.flac.wav", "a.flac.wav.wav", "a.wav", "deep/a.b.wav"]


def test_a_folder_gives_one_output_for_each_file(folder, duomic):
    assert "4 of 4" in duomic("clean", "in", "out/voice", "--background-out", "out/rest").err
    assert tree("out/voice") == tree("out/rest") == folder
    assert [soundfile.info(f"out/voice/{name}").frames - RATE for name in folder] == [2, 1, 0, 3]
    duomic("clean", "in/a.wav", "alone/")
    assert np.array_equal(soundfile.read("alone/a.wav")[0], soundfile.read("out/voice/a.wav")[0])
    assert duomic("separate", "in/deep", "sources").out.startswith("in/deep/a.b.ogg: channel 1: ")


def test_a_bad_file_does_not_stop_its_folder(folder, capfd):
    Path("in/0.wav").write_text("not sound")
    Path("out").mkdir()
    Path("out/a.wav").write_text("precious")
    assert main(["clean", "in", "out"]) == 1
    bad, kept, summary = capfd.readouterr().err.splitlines()
    assert "in/0.wav" in bad and "out/a.wav" in kept and "3 of 5" in summary
    assert tree("out") == folder and Path("out/a.wav").read_text() == "precious"


def test_the_output_folder_may_be_inside_the_input_but_never_replaces_it(folder, duomic, refused):
    for _ in range(2):
        duomic("clean", "in", "in/out")
        assert tree("in/out") == folder
    assert "also the input" in refused("clean", "in", "in/deep/..", "--force")
    shutil.copy("a.wav", "in/deep")
    assert "also an input" in refused("clean", "in", "in/deep", "--force")
    assert "must be one too" in refused("clean", "in", "out.wav")
    assert "one file" in refused("clean", "in", "out", "--plot", "a.png")


def test_jobs_run_side_by_side_and_stop_when_abandoned():
    together = threading.Barrier(3, timeout=60)

    def tool(job, report):
        together.wait()
        while job.input.name != "0":
            report("working", None)
        return jobs.Result()

    each = [jobs.Job(Path(str(number)), Path(f"out/{number}")) for number in range(3)]
    outcomes = jobs.run_all(tool, each, lambda *_: None, threads=3)
    assert next(outcomes) == (each[0], jobs.Result())
    outcomes.close()
    assert not Path("out").exists()
