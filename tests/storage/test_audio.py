import os
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import RATE, DuomicError
from duomic.dsp import stft
from duomic.dsp.samples import Meter, skipping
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
    audio.write("mono.wav", np.ones(RATE), RATE)
    audio.write("headers.wav", np.ones((0, 2)), RATE)
    audio.write("slow.wav", np.ones((RATE, 2)), 4000)
    audio.write("nine.wav", np.ones((RATE, 9)), RATE)
    causes = {
        "empty.wav": "empty",
        "headers.wav": "empty",
        "text.wav": "not WAV",
        "junk.mp3": "not WAV",
        "mono.wav": "mono",
        "slow.wav": "4000 Hz",
        "nine.wav": "9 channels",
        "absent.wav": "No such file",
        "models": "not a plain file",
    }
    for name, cause in causes.items():
        assert cause in refused(command, name, "out.wav").partition(name)[2]


@pytest.mark.parametrize("command", ["clean", "separate"])
def test_an_output_never_replaces_the_input(mix, refused, command):
    original = mix.read_bytes()
    Path("link.wav").symlink_to(mix)
    os.link(mix, "hard.wav")
    for name in (mix, "models/../mix.wav", "link.wav", "hard.wav"):
        assert "also the input" in refused(command, mix, name)
    assert mix.read_bytes() == original
    assert "format" in refused(command, mix, "out.txt")
    assert "cannot write" in refused(command, mix, "absent/out.wav")


def test_a_wav_recorded_through_a_pipe_is_not_taken_for_truncated(band):
    audio.write("piped.wav", band[0], RATE, subtype="PCM_16")
    data = bytearray(Path("piped.wav").read_bytes())
    data[4:8], data[40:44] = struct.pack("<I", 0x80000024), struct.pack("<I", 0x80000000)
    Path("piped.wav").write_bytes(data)
    assert audio.read("piped.wav")[0].shape == band[0].shape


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
    assert len(sound) <= len(x) < len(sound) + RATE // 8
    assert x[-RATE:].std() == pytest.approx(band[0, :RATE].std(), rel=0.1)
    with pytest.raises(DuomicError, match="limit"):
        audio.read("a.mp3", max_seconds=6)


def test_an_mp3_whose_recorder_was_stopped_is_read_to_its_last_whole_frame(band):
    audio.write("a.mp3", band[0], RATE)
    data = Path("a.mp3").read_bytes()
    Path("whole.mp3").write_bytes(data := data[data.index(data[:2], 100) :])
    Path("stopped.mp3").write_bytes(data[:-7])
    whole, stopped = (audio.read(name)[0] for name in ("whole.mp3", "stopped.mp3"))
    assert np.array_equal(stopped, whole[:-576])


def test_mp3_files_leave_nothing_open(band):
    audio.write("a.mp3", np.tile(band[0], (8, 1)), RATE)
    Path("bad.mp3").write_bytes(b"\xff" * 999_999)
    before = len(list(Path("/proc/self/fd").iterdir()))
    for name in ("a.mp3", "bad.mp3") * 10:
        with pytest.raises(DuomicError):
            audio.read(name, max_seconds=1)
    for thread in threading.enumerate():
        if thread.name == "mp3":
            thread.join(10)
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_files_joined_end_to_end_are_refused_and_a_trailing_tag_is_not(band, name):
    parts = []
    for _ in range(2):
        audio.write(name, np.tile(band[0], (3, 1)), RATE)
        parts.append(Path(name).read_bytes())
    Path(name).write_bytes(parts[0] + b"TAG" + bytes(125))
    assert len(audio.read(name)[0]) == 3 * len(band[0])
    Path(name).write_bytes(b"".join(parts))
    with pytest.raises(DuomicError, match="joined"):
        audio.read(name)


@pytest.mark.parametrize("coding", ["FLOAT", "PCM_16"])
def test_a_wav_that_outgrows_its_header_becomes_rf64(band, monkeypatch, coding):
    audio.write("small.wav", band[0], RATE, subtype=coding)
    monkeypatch.setattr(audio, "_WAV_BYTES", 200_000)
    audio.write("large.wav", band[0], RATE, subtype=coding)
    assert [soundfile.info(name).format for name in ("small.wav", "large.wav")] == ["WAV", "RF64"]
    assert np.array_equal(audio.read("large.wav")[0], audio.read("small.wav")[0])


def test_a_wav_whose_sizes_wrapped_around_is_refused(band):
    audio.write("a.wav", band[0], RATE)
    os.truncate("a.wav", Path("a.wav").stat().st_size + (1 << 32))
    with pytest.raises(DuomicError, match="longer than a WAV header"):
        audio.read("a.wav")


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


@settings(max_examples=30, derandomize=True, deadline=None)
@given(length=st.integers(1, 30000), blocks=st.integers(1, 9), frames=st.integers(1, 12))
def test_analysis_then_synthesis_returns_the_sound_however_it_is_cut(length, blocks, frames):
    x = np.random.default_rng(length).normal(size=(length, 2)).astype(np.float32)
    source = Meter(np.array_split(x, blocks))
    sound = stft.overlap_add(map(stft.spectra, stft.stretches(source, frames)))
    np.testing.assert_allclose(np.concatenate(list(source.as_long(skipping(sound, stft.LEAD)))), x, atol=1e-5)
