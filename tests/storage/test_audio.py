import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from duomic import RATE, DuomicError
from duomic.storage import audio
from rigs import scenes

FORMATS = [
    ("wav", "WAV", "PCM_U8", 8000, 15),
    ("wav", "WAV", "PCM_16", 22050, 35),
    ("wav", "WAVEX", "PCM_24", 48000, 35),
    ("wav", "WAV", "PCM_32", 96000, 35),
    ("wav", "WAV", "FLOAT", 44100, 35),
    ("flac", "FLAC", "PCM_16", 32000, 35),
    ("ogg", "OGG", "VORBIS", 44100, 15),
    ("opus", "OGG", "OPUS", 48000, 12),
    ("mp3", "MP3", "MPEG_LAYER_III", 44100, 20),
]


def encoded(sound, suffix, container, coding, rate, _):
    path = Path(f"sound.{suffix}")
    soundfile.write(path, audio.resample(3 * sound[: 3 * RATE], RATE, rate), rate, coding, format=container)
    return path


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_every_format_reads_as_the_same_sound(band, form):
    x, rate = audio.read(encoded(band[0], *form), RATE)
    assert (rate, x.shape, x.dtype) == (RATE, (3 * RATE, 2), np.float32)
    assert scenes.si_sdr(x[:, 1], band[0, : 3 * RATE, 1]) > form[-1]


@pytest.mark.parametrize("command", ["clean", "separate"])
@pytest.mark.parametrize("form", FORMATS[1::2] + FORMATS[-1:], ids=str)
def test_a_truncated_file_is_refused_and_leaves_no_output(band, refused, command, form):
    path = encoded(band[0], *form)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    assert "truncated" in refused(command, path, "out.wav")
    assert {each.name for each in Path().iterdir()} == {"models", path.name}


@pytest.mark.parametrize("command", ["clean", "separate"])
def test_unusable_input_names_its_cause(refused, command):
    Path("empty.wav").touch()
    Path("text.wav").write_text("These are not samples.\n" * 9)
    Path("junk.mp3").write_bytes(b"ID3" + bytes(range(256)) * 9)
    audio.write("headers.wav", np.ones((0, 2)), RATE)
    audio.write("slow.wav", np.ones((RATE, 2)), 4000)
    causes = {
        "empty.wav": "empty",
        "headers.wav": "empty",
        "text.wav": "not a sound",
        "junk.mp3": "not a sound",
        "slow.wav": "4000 Hz",
        "absent.wav": "No such file",
        "/dev/zero": "not a plain file",
    }
    for name, cause in causes.items():
        assert cause in refused(command, name, "out.wav").partition(name)[2]


@pytest.mark.parametrize("command", ["clean", "separate"])
def test_an_output_never_replaces_the_input(mix, refused, command):
    original = mix.read_bytes()
    Path("link.wav").symlink_to(mix)
    os.link(mix, "hard.wav")
    for name in (mix, "models/../mix.wav", "link.wav", "hard.wav"):
        assert "also the input" in refused(command, mix, name, "--force")
    assert mix.read_bytes() == original
    assert "format" in refused(command, mix, "out.txt")
    assert "cannot write" in refused(command, mix, "absent/out.wav")


def id3(size):
    return b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    ("before", "after"), [(b"", b""), (id3(300_000) + id3(20) + bytes(99), b"TAG" + bytes(125))], ids=len
)
def test_an_mp3_is_read_to_its_end(band, header, before, after):
    """A loud start makes the first frame the largest, so that a guess from its size falls short."""
    loud = np.random.default_rng(0).normal(0, 0.2, (RATE, 2))
    sound = np.r_[loud, np.zeros((5 * RATE, 2)), band[0, :RATE]]
    soundfile.write("a.mp3", sound, RATE, bitrate_mode="VARIABLE", compression_level=0)
    data = Path("a.mp3").read_bytes()
    Path("a.mp3").write_bytes(before + data[0 if header else data.index(data[:2], 100) :] + after)
    x = audio.read("a.mp3")[0]
    assert len(sound) <= len(x) <= len(sound) + 4 * 576  # frames of priming, padding and header
    assert x[-RATE:].std() == pytest.approx(band[0, :RATE].std(), rel=0.1)
    with pytest.raises(DuomicError, match="limit"):
        audio.read("a.mp3", max_seconds=6)


def test_an_mp3_whose_recorder_was_stopped_is_read_to_its_last_whole_frame(band):
    audio.write("a.mp3", band[0], RATE)
    data = Path("a.mp3").read_bytes()
    Path("whole.mp3").write_bytes(data := data[data.index(data[:2], 100) :])
    Path("stopped.mp3").write_bytes(data[:-7])
    whole, stopped = (audio.read(name)[0] for name in ("whole.mp3", "stopped.mp3"))
    assert len(stopped) >= len(whole) - 576
    assert np.array_equal(stopped[: len(whole) - 576], whole[:-576])


@pytest.mark.parametrize("coding", ["FLOAT", "PCM_16"])
def test_a_wav_that_outgrows_its_header_becomes_rf64(band, monkeypatch, coding):
    audio.write("small.wav", band[0], RATE, subtype=coding)
    monkeypatch.setattr(audio, "_WAV_BYTES", 200_000)
    audio.write("large.wav", band[0], RATE, subtype=coding)
    assert [soundfile.info(name).format for name in ("small.wav", "large.wav")] == ["WAV", "RF64"]
    assert np.array_equal(audio.read("large.wav")[0], audio.read("small.wav")[0])


def test_mono_passes_over_a_dead_first_channel(band):
    audio.write("half.wav", band[0] * [0, 1], RATE)
    assert np.array_equal(audio.read_mono("half.wav"), band[0, :, 1])


def test_find_looks_in_folders_and_skips_what_is_not_sound():
    Path("a/b").mkdir(parents=True)
    for name in ("a/b/2.FLAC", "a/1.wav", "a/notes.txt", "a/._1.wav"):
        Path(name).touch()
    assert audio.find([Path("a")]) == [Path("a/1.wav"), Path("a/b/2.FLAC")]
    with pytest.raises(DuomicError, match="no sound files"):
        audio.find([Path("models")])


def test_samples_that_are_not_finite_become_zero():
    audio.write("a.wav", np.float32([0.5, np.nan, -np.inf, 1e30, -2]), RATE)
    assert audio.read_mono("a.wav").tolist() == [0.5, 0, 0, 0, -2]


def test_opus_keeps_the_rate_that_it_was_made_from(band):
    x, rate = audio.read(path := encoded(band[0], "opus", "OGG", "OPUS", RATE, None))
    assert (rate, len(x)) == (RATE, 3 * RATE)
    assert scenes.si_sdr(x[:, 0], soundfile.read(path)[0][:, 0]) > 25
