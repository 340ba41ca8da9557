"""Every file is read whole or refused."""

import os
import struct
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from duomic import RATE, DuomicError
from duomic.storage import audio
from rigs import media, scenes

FILES = {
    "a.m4a": {"codec": "aac"},
    "faststart.m4a": {"codec": "aac", "movflags": "faststart"},
    "lossless.m4a": {"codec": "alac"},
    "a.mp4": {"codec": "aac", "video": True},
    "a.mov": {"codec": "pcm_s16be", "video": True},
    "a.webm": {"codec": "libopus", "video": True},
    "browser.webm": {"codec": "libopus", "container": "webm", "piped": True},
    "a.opus": {"codec": "libopus"},
    "a.flac": {"codec": "flac"},
    "piped.flac": {"codec": "flac", "container": "flac", "piped": True},
    "a.mp3": {"codec": "mp3"},
    "a.aiff": {"codec": "pcm_s16be"},
    "a.caf": {"codec": "pcm_s16le"},
    "a.w64": {"codec": "pcm_s24le"},
    "a.wav": {"codec": "pcm_s16le"},
}


@pytest.fixture(scope="module")
def sound(band):
    return audio.resample(3 * band[0, : 2 * RATE], RATE, media.RATE)


def read(data):
    Path("input").write_bytes(data)  # no suffix: only the content counts
    return audio.read("input")[0]


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_whole_and_aligned_or_is_refused(sound, name):
    data = media.encode(name, sound, **FILES[name]).read_bytes()
    x = read(data)
    assert x.shape == sound.shape
    assert scenes.si_sdr(x[:, 1], sound[:, 1]) > 15  # a shift by the encoder's priming would score below 0
    assert len(read(data + b"TAG" + bytes(125))) == len(sound)
    for share in (0.1, 0.5, 0.77, 0.9):
        with pytest.raises(DuomicError, match="truncated"):
            read(data[: int(share * len(data))])


@pytest.mark.parametrize("name", FILES)
def test_joined_files_are_read_whole_or_refused(sound, name):
    parts = sound, sound[:9600], sound[:, :1]
    whole, short, mono = (media.encode(name, part, **FILES[name]).read_bytes() for part in parts)
    for first, second, length in ((whole, whole, 192000), (whole, short, 105600), (short, mono, 105600)):
        try:
            assert length <= len(read(first + second)) <= length + 4096
        except DuomicError as error:
            assert "joined" in str(error) or name == "a.caf"


def test_files_of_different_formats_joined_are_refused(sound):
    formats = FILES | {"a.au": {"codec": "pcm_s16be"}, "a.aac": {"codec": "aac", "container": "adts"}}
    names = ["a.m4a", "a.webm", "a.opus", "a.flac", "a.mp3", "a.wav", "a.w64", "a.au", "a.aac"]
    files = [media.encode(name, sound, **formats[name]).read_bytes() for name in names]
    for first, second in permutations(files, 2):
        with pytest.raises(DuomicError, match=r"joined|damaged"):
            read(first + second)


@pytest.mark.parametrize("name", ["a.m4a", "a.webm", "a.opus", "a.flac", "piped.flac", "a.mp3"])
def test_a_hole_is_not_skipped(sound, name):
    data = bytearray(media.encode(name, sound, **FILES[name]).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    with pytest.raises(DuomicError, match="damaged"):
        read(data)


@pytest.mark.parametrize("stated", [0, 1200, 0x7FFFF000, 0xFFFFFFFF])
@pytest.mark.parametrize(
    ("container", "coding", "endian", "channels"),
    [
        ("WAV", "PCM_16", "FILE", 2),
        ("WAV", "PCM_U8", "FILE", 1),
        ("WAV", "FLOAT", "FILE", 2),
        ("WAV", "PCM_16", "BIG", 2),
        ("WAVEX", "PCM_24", "FILE", 6),
        ("RF64", "PCM_32", "FILE", 4),
        ("W64", "PCM_16", "FILE", 2),
    ],
)
def test_a_wav_with_a_stale_length_is_read_whole(sound, container, coding, endian, channels, stated):
    sound = np.r_[np.zeros((2000, 2)), sound[:40000]][:, np.arange(channels) % 2]
    data, held = media.unfinished_wav(sound, container, coding, stated, endian)
    assert np.array_equal(read(data), held.reshape(-1, channels))
    assert np.array_equal(read(data[:-1]), held.reshape(-1, channels)[:-1])  # killed in the middle of a frame


@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_chunks_after_the_samples_are_not_taken_for_sound(sound, padding):
    data, held = media.unfinished_wav(sound[:999, 0], "WAV", "PCM_U8", 999)
    tags = struct.pack("<4sI", b"id3 ", 5000) + bytes(5000)
    assert np.array_equal(read(data[:-1] + padding + tags)[:, 0], held)


def test_a_wav_whose_sizes_wrapped_around_is_taken_at_its_true_length(sound):
    audio.write("a.wav", sound, media.RATE)
    os.truncate("a.wav", Path("a.wav").stat().st_size + (1 << 32))
    with audio.Recording("a.wav") as recording:
        assert recording.seconds == pytest.approx(2 + (1 << 32) / 8 / media.RATE)


def test_an_ogg_that_ends_between_pages_is_read_with_a_note(sound):
    data = media.encode("a.opus", sound, codec="libopus").read_bytes()
    Path("a.opus").write_bytes(data[: data.rindex(b"OggS")])
    with audio.Recording("a.opus") as recording:
        assert "its end may be missing" in recording.notes[0]


def test_a_video_without_sound_says_so():
    with pytest.raises(DuomicError, match="no sound track"):
        audio.read(media.encode("a.mp4", codec="aac", video=True))


@pytest.mark.parametrize("default", [0, 1])
def test_of_several_tracks_the_default_is_read_and_named(sound, default):
    tracks = sound, sound[::-1]
    with audio.Recording(media.encode("a.mkv", *tracks, codec="pcm_f32le", default=default)) as recording:
        assert np.array_equal(np.concatenate(list(recording.blocks())), tracks[default])
        assert recording.notes == [f"a.mkv has 2 sound tracks: track {default + 1} is used"]


def test_a_playlist_does_not_open_other_files(sound):
    audio.write("a.wav", sound, media.RATE)
    with pytest.raises(DuomicError, match="not a sound"):
        read(b"ffconcat version 1.0\nfile a.wav\n")


def test_nothing_is_left_open(sound):
    audio.write("a.mp3", sound, media.RATE)
    Path("bad.mp3").write_bytes(b"\xff" * 9999)
    before = len(list(Path("/proc/self/fd").iterdir()))
    for name in ("a.mp3", "bad.mp3") * 5:
        with pytest.raises(DuomicError):
            audio.read(name, max_seconds=1)
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_ffmpeg_is_loaded_only_to_open_a_file():
    script = "import sys, duomic.storage.audio; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
