import tracemalloc
from itertools import pairwise

import numpy as np
import pyroomacoustics
import pytest
import soundfile

from duomic import RATE, DuomicError, separate
from duomic.dsp import stft
from duomic.separation.whole_file import excerpts
from duomic.separation.whole_file.hum import HumCanceller
from duomic.storage import audio
from rigs import scenes


def score(out, images):
    """Mean SI-SDR of each source's best output."""
    return np.mean([max(scenes.si_sdr(channel, image[:, 0]) for channel in out.T) for image in images])


def test_two_talkers_are_separated_and_add_up_to_the_first_microphone(talkers):
    x = talkers.sum(axis=0)
    out = separate(x, RATE)
    assert (out.shape, out.dtype) == (x.shape, np.float32)
    assert score(out, talkers) > 13
    assert scenes.si_sdr(out.sum(axis=1), x[:, 0] - x[:, 0].mean()) > 60
    assert out.sum(axis=1).std() == pytest.approx(x[:, 0].std(), rel=1e-3)


def test_the_papers_own_algorithm_separates_too(talkers):
    assert score(separate(talkers.sum(axis=0), RATE, method="paper"), talkers) > 10


@pytest.mark.parametrize("background", ["tv", "music", "noise"])
@pytest.mark.parametrize("sides", [[0, 1], [1, 0]])
def test_the_voice_comes_first(background, sides):
    scene = scenes.scene(background, seed=2)
    assert scenes.si_sdr(separate(scene.mix[:, sides], RATE)[:, 0], scene.voice[:, sides[0]]) > 10.5


def test_a_talker_keeps_the_floor_when_a_louder_one_cuts_in(talkers):
    late = np.pad(talkers[1], ((3 * RATE // 2, 0), (0, 0)))[: talkers.shape[1]]
    assert scenes.si_sdr(separate(talkers[0] + 1.5 * late, RATE)[:, 0], talkers[0, :, 0]) > 13


@pytest.mark.parametrize("count", [3, 4])
def test_more_talkers_and_microphones_beat_auxiva(count):
    dry = [scenes.clip(name)[: 8 * RATE] for name in ("talk", "tv", "third", "fourth")[:count]]
    images = scenes.images(dry, microphones=count, t60=0.2)
    x = images.sum(axis=0) + np.random.default_rng(0).normal(0, 1e-4, images.shape[1:]).astype(np.float32)
    frames = pyroomacoustics.bss.auxiva(
        stft.spectra(next(stft.segments([x], len(x)))).transpose(1, 2, 0), n_iter=20
    )
    rival = next(stft.overlap_add([frames.transpose(2, 0, 1)]))[stft.LEAD :][: len(x)]
    assert score(separate(x, RATE), images) > max(score(rival, images) + 2, {3: 12.5, 4: 8}[count])
    if count == 3:
        assert score(separate(x, RATE, method="paper"), images) > score(x, images) + 5


@pytest.mark.parametrize(
    ("count", "microphones", "gain", "least"), [(1, 2, 2, 10.7), (2, 4, 2, 7.5), (2, 8, 1.8, 7.2)]
)
def test_the_noise_term_gains_with_noise_5_db_down(count, microphones, gain, least):
    dry = [scenes.clip(name)[: 6 * RATE] for name in ("talk", "tv")[:count]]
    images = scenes.images(dry, microphones=microphones, t60=0.2)
    x = images.sum(axis=0) + np.random.default_rng(0).normal(
        0, scenes.LEVEL * 10 ** (-5 / 20), images.shape[1:]
    )
    out = separate(x, RATE, sources=count)
    assert out.shape == (len(x), count)
    without = score(separate(x, RATE), images)
    assert without > score(x, images) + 3  # noise must not make two talkers pass for one
    assert score(out, images) > max(without + gain, least)


@pytest.mark.parametrize("sources", [None, 1, 3])
def test_the_voice_is_extracted_from_more_sources_than_microphones(sources):
    images = scenes.images([scenes.clip("talk"), scenes.music(8), scenes.noise(8)], seed=4)
    x, voice = images.sum(axis=0), images[0, :, 0]
    assert scenes.si_sdr(separate(x, RATE, sources=sources)[:, 0], voice) > scenes.si_sdr(x[:, 0], voice) + 10


@pytest.mark.parametrize(("rate", "coding"), [(22050, "PCM_16"), (44100, "PCM_24"), (96000, "FLOAT")])
def test_other_rates_score_like_16_khz(talkers, duomic, rate, coding):
    x = talkers.sum(axis=0)
    x += np.random.default_rng(0).normal(0, scenes.LEVEL / 100, x.shape)
    soundfile.write("in.wav", audio.resample(x, RATE, rate), rate, coding)
    duomic("separate", "in.wav", "out.flac")
    assert (soundfile.info("out.flac").samplerate, soundfile.info("out.flac").frames) == (rate, 8 * rate)
    assert audio.read("out.flac")[0].sum(axis=1).std() == pytest.approx(x[:, 0].std(), rel=0.01)
    assert score(audio.read("out.flac", RATE)[0], talkers) > score(separate(x, RATE), talkers) - 0.2


def with_gaps(x):
    x = x.copy()
    x[1000:1010, 0], x[50000, 1], x[70000, 0] = np.nan, np.inf, 1e38
    return x


TROUBLES = {
    "clipping": lambda x: np.clip(x, -0.12, 0.12),
    "dc": lambda x: x + np.float32([0.3, -0.2]),
    "empty top bands": lambda x: audio.resample(audio.resample(x, RATE, 8000), 8000, RATE),
    "nan": with_gaps,
    "digital silence": lambda x: np.pad(x, ((0, 10 * RATE), (0, 0))),
    "faint": lambda x: x * 1e-6,
    "integers": lambda x: (x * 32767).astype(np.int16),
}


@pytest.mark.parametrize("sources", [None, 2])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_troubled_input_still_separates(band, trouble, sources):
    out = separate(TROUBLES[trouble](band.sum(axis=0)), RATE, sources=sources)
    assert np.isfinite(out).all()
    assert scenes.si_sdr(out[: band.shape[1], 0], band[0, :, 0]) > 11.5


@pytest.mark.parametrize(
    "mixing", [[[1, 1], [0, 0]], [[1, 0], [0, 0]], [[0, 1], [0, 0]], [[1, -0.5], [0, 0]]]
)
def test_one_usable_channel_is_passed_through_and_reported(band, duomic, mixing):
    audio.write("in.wav", band[0] @ mixing, RATE)
    assert "dead or a copy" in duomic("separate", "in.wav", "out.wav").err
    out = audio.read("out.wav")[0]
    assert scenes.si_sdr(out[:, 0], band[0, :, 0]) > 40
    assert not out[:, 1].any()


def test_a_dead_microphone_among_three_is_left_out(band):
    out = separate(np.insert(band.sum(axis=0), 1, 0, axis=1), RATE)
    assert scenes.si_sdr(out[:, 0], band[0, :, 0]) > 14
    assert not out[:, 2].any()


@pytest.mark.parametrize("options", [{}, {"sources": 1}, {"method": "paper"}])
def test_sound_with_nothing_to_separate_stays_finite_and_no_louder(options):
    time, click = np.arange(RATE)[:, None] / RATE, np.zeros((2 * RATE, 2))
    click[9000, 0] = click[9002, 1] = 1
    for x in (np.zeros((RATE, 2)), np.ones((RATE, 2)), np.sin(2 * np.pi * 500 * time + [0, 1]), click):
        assert separate(x, RATE, **options).std(axis=0).max() <= 2 * x.std()


def test_bad_arguments_are_refused(band):
    for arguments, options, cause in [
        ((band[0, :, 0], RATE), {}, "2 to 8 channels"),
        ((band[0].T, RATE), {}, "2 to 8 channels"),
        ((band[0, :0], RATE), {}, "too short"),
        ((band[0, :9000], RATE), {}, "too short"),
        ((band[0], 16), {}, "rate"),
        ((band[0], RATE), {"sources": 0}, "at least 1"),
        ((band[0], RATE), {"method": "magic"}, "no method"),
        ((band[0], RATE), {"models": ["whale"]}, "no model named"),
    ]:
        with pytest.raises(DuomicError, match=cause):
            separate(*arguments, **options)


def test_a_long_file_takes_bounded_memory_and_a_rare_voice_is_found(band, duomic, monkeypatch):
    monkeypatch.setattr(excerpts, "MAX_SEGMENTS", 32)  # 32 s of two channels
    peaks = []
    for repeats in (5, 15):
        x = np.tile(band[1], (repeats, 1))
        x[-len(band[0]) :] += band[0]
        audio.write("long.wav", x, RATE)
        tracemalloc.start()
        duomic("separate", "long.wav", "out.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert scenes.si_sdr(audio.read("out.wav")[0][-len(band[0]) :, 0], band[0, :, 0]) > 13


@pytest.mark.parametrize("seed", range(14))
def test_outputs_are_finite_and_on_the_scale_of_the_input(seed):
    """For any number of channels and any accepted length, with few frames for each microphone."""
    rng, microphones = np.random.default_rng(seed), 8 - seed % 7
    length = int(RATE * rng.choice([1, 1.3, 1.7, 2.2, 3]))
    dry = [scenes.clip(name)[rng.integers(4 * RATE) :][:length] for name in ("talk", "tv")]
    heard = scenes.images(dry, microphones=8, t60=0.2)[: 1 + seed % 2, :, :microphones].sum(axis=0)
    x = heard + rng.normal(0, scenes.LEVEL * 10 ** rng.uniform(-4, -1), heard.shape)
    for options in ({}, {"sources": 1 + seed % 3} if seed % 4 else {"method": "paper"}):
        levels = separate(x, RATE, **options).std(axis=0) / x[:, 0].std()
        assert 0.3 < levels.max() < 1.41, options


def band_gains(out, wanted):
    """How much of `wanted` is in `out`, in each octave from 200 Hz up."""
    out, wanted, edges = np.fft.rfft(out), np.fft.rfft(wanted), 200 * 2 ** np.arange(6) * len(out) // RATE
    return [
        abs(np.vdot(wanted[a:b], out[a:b]) / np.vdot(wanted[a:b], wanted[a:b])) for a, b in pairwise(edges)
    ]


@pytest.mark.parametrize(("microphones", "seconds"), [(2, 6), (3, 4), (4, 4), (8, 3)])
def test_a_lone_talker_comes_out_whole_and_first(microphones, seconds, duomic):
    rng = np.random.default_rng(microphones)
    image = scenes.images([scenes.clip("talk")[: seconds * RATE]], microphones=microphones, t60=0.4)[0]
    x = image * rng.uniform(0.7, 1.4, microphones) + rng.normal(0, scenes.LEVEL / 100, image.shape)
    audio.write("in.wav", x, RATE)
    printed = duomic("separate", "in.wav", "out.wav").out
    assert printed.startswith("channel 1: speech") and printed.count("speech") == 1
    assert band_gains(audio.read("out.wav")[0][:, 0], x[:, 0]) == pytest.approx([1] * 5, abs=0.08)


def periodic(kind, hertz, length):
    time = np.arange(length) / RATE
    harmonics = range(1, 30) if kind == "hum" else range(1, int(5000 / hertz))
    sound = sum(np.cos(2 * np.pi * hertz * k * time + (kind == "hum") * k * k) / k**0.3 for k in harmonics)
    return (scenes.LEVEL * sound / sound.std()).astype(np.float32)[:, None]


@pytest.mark.parametrize(("kind", "hertz"), [("hum", 50.04), ("hum", 59.97), ("ticks", 9.77)])
def test_hum_and_ticks_join_the_background_and_the_voice_stays_first(kind, hertz):
    scene = scenes.scene("tv", seed=2)
    x = scene.mix + periodic(kind, hertz, len(scene.mix))
    out = separate(x, RATE)
    assert scenes.si_sdr(out[:, 0], scene.voice[:, 0]) > 10.5
    assert scenes.si_sdr(out.sum(axis=1), x[:, 0] - x[:, 0].mean()) > 60


def test_hum_is_cancelled_up_to_the_edges_of_every_chunk():
    rest = scenes.noise(41)[:, None] / 10
    x = rest + periodic("hum", 49.9, len(rest))
    chunks = [chunk for chunk, _ in HumCanceller(RATE).split(np.array_split(x, 10))]
    errors = (np.concatenate(chunks) - rest).reshape(-1, RATE // 2).std(axis=1)
    assert len(chunks) == 3 and errors.max() < 0.05 * x.std()


def test_speech_and_music_are_not_taken_for_hum(band):
    ((rest, found),) = HumCanceller(RATE).split([x := band.sum(axis=0)])
    assert found is None and np.array_equal(rest, x)


def test_in_a_conversation_the_first_to_speak_is_first(talkers):
    first_turn = (np.arange(talkers.shape[1]) < 4 * RATE)[:, None]
    x = talkers[0] * first_turn + 1.5 * talkers[1] * ~first_turn
    assert scenes.si_sdr(separate(x, RATE)[:, 0], (talkers[0] * first_turn)[:, 0]) > 12
