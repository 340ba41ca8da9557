"""Learning a TV's place, knowing it again, and doing no harm when the memory is wrong."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import RATE, Cleaner, DuomicError
from duomic.separation.live import spatial_signature
from duomic.separation.live.room import MAX_PLACES, Place, Room
from duomic.storage import audio, modelfile
from rigs import scenes
from rigs.live import cleaned, lowered, presence, stage

TV, TALK, THIRD, FOURTH, COMMAND = map(scenes.clip, ("tv", "talk", "third", "fourth", "command-1"))


def evening(seconds, tv=None, person=None, seed=0):
    """The TV and the person always sound from the same two places. Each is (dry sound, start) or None."""
    mix, images = stage(seconds, tv or (TV, 0), person or (TALK, 0), seed=seed)
    return mix - sum(image for image, part in zip(images, (tv, person), strict=True) if not part), images


def kept(output, image):
    return output @ image[:, 0] / (image[:, 0] @ image[:, 0])


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """The file of a room in which someone has talked over the TV."""
    path = tmp_path_factory.mktemp("room") / "room.npz"
    cleaner = Cleaner(room=path)
    cleaner.process(evening(22, (TV, 0), (COMMAND, 5))[0])
    assert (cleaner.places, cleaner.sounding) == (["tv"], "tv")
    cleaner.save_room()
    return path


def test_after_a_restart_another_programme_is_background_from_its_first_seconds(learnt):
    mix, _ = evening(14, (FOURTH, 1))
    assert lowered(cleaned(mix), mix, 3, 12) < 1
    assert lowered(cleaned(mix, room=learnt), mix, 3, 12) > 15
    assert presence(mix, Cleaner(room=learnt))[3 * RATE // 512 :].mean() < 0.05


def test_the_tv_is_known_in_air_that_is_two_kelvin_warmer(learnt):
    mix = audio.resample(evening(10, (FOURTH, 0))[0], RATE * 1.0034, RATE)
    assert lowered(cleaned(mix, room=learnt), mix, 2, 9) > 15


def test_a_person_is_kept_and_not_taken_for_the_tv(learnt):
    mix, (_, person) = evening(14, None, (TALK, 0))
    cleaner = Cleaner(room=learnt)
    assert kept(cleaned(mix, cleaner), person) > 0.95
    assert cleaner.sounding is None


def test_the_tv_hint_spares_a_person_once_the_tv_is_known(learnt):
    mix, (_, person) = evening(28, None, (np.tile(TALK, 2), 0))
    unknown, known = Cleaner(), Cleaner(room=learnt)
    for cleaner in (unknown, known):
        cleaner.hint_tv(60)
    assert kept(cleaned(mix, unknown), person) < 0.6
    assert kept(cleaned(mix, known), person) > 0.9


def test_another_rooms_memory_changes_nothing_and_is_mended(learnt):
    mix, _ = evening(22, (TV, 0), (COMMAND, 5), seed=3)
    cleaner = Cleaner(room=learnt)
    assert np.array_equal(cleaned(mix, cleaner)[: 12 * RATE], cleaned(mix)[: 12 * RATE])
    assert (cleaner.places, cleaner.sounding) == (["tv", "tv 2"], "tv 2")


def test_people_who_overlap_are_both_kept_and_neither_is_learnt():
    turn, gap = 5 * RATE, np.zeros(3 * RATE, np.float32)  # each starts a second before the other ends
    first, second = (np.tile(np.r_[x[:turn], gap], 4) for x in (TALK, THIRD))
    mix, images = evening(36, (first, 0), (second, 4))
    cleaner = Cleaner()
    output, people = cleaned(mix, cleaner), images.sum(axis=0)
    seconds = [slice(start * RATE, (start + 1) * RATE) for start in range(33)]
    assert sum(kept(output[second], people[second]) < 1 / 3 for second in seconds) <= 1
    assert cleaner.places == []


def test_a_place_that_keeps_giving_way_is_forgotten(learnt):
    gap = np.zeros(4 * RATE, np.float32)
    first, second = (np.tile(np.r_[x[: 7 * RATE // 2], gap], 6) for x in (FOURTH, TALK))
    cleaner = Cleaner(room=learnt)
    cleaner.process(evening(45, (first, 0), (second, 3.75))[0])
    assert cleaner.places == []


def test_the_user_can_name_the_tv_and_forget_the_room():
    mix, _ = evening(20, (TV, 0))
    cleaner = Cleaner()
    assert not cleaner.remember_tv()
    cleaner.process(mix[: 5 * RATE])
    assert cleaner.remember_tv()
    assert cleaner.places == ["tv"]
    assert lowered(cleaned(mix[5 * RATE :], cleaner), mix[5 * RATE :], 2, 10) > 15
    cleaner.forget_room()
    assert (cleaner.places, cleaner.sounding) == ([], None)


def test_music_teaches_its_place_with_nobody_speaking():
    cleaner = Cleaner()
    cleaner.process(evening(20, (scenes.music(20), 0))[0])
    assert cleaner.places == ["background"]


def test_music_that_someone_has_talked_over_is_known_sooner():
    alone, talked_over = Cleaner(), Cleaner()
    alone.process(evening(14, (scenes.music(14), 0))[0])
    talked_over.process(evening(14, (scenes.music(14), 0), (COMMAND, 5))[0])
    assert (alone.places, talked_over.places) == ([], ["background"])


@pytest.mark.parametrize("music", [False, True])
def test_a_person_who_is_taken_for_the_tv_but_does_not_talk_on_is_restored(music):
    speech = np.r_[TALK[: 8 * RATE], np.zeros(6 * RATE, np.float32), THIRD[: 8 * RATE]]
    mix, (_, person) = evening(22, (scenes.music(22), 0) if music else None, (speech, 0))
    cleaner = Cleaner()
    cleaner.process(mix[: 8 * RATE])
    assert cleaner._tracker.ongoing
    cleaner._tracker.assume_ongoing_is_background()
    cleaner._tracker._turns.confirmed = True
    assert kept(cleaned(mix[8 * RATE :], cleaner)[6 * RATE :], person[14 * RATE :]) > 0.8
    assert "tv" not in cleaner.places


def test_whoever_talks_over_a_known_tv_is_not_suspected_of_being_one(learnt):
    cleaner = Cleaner(room=learnt)
    cleaner.process(evening(10, (FOURTH, 0), (TALK[: 6 * RATE], 2))[0])
    assert cleaner.sounding == "tv" and not cleaner._tracker.ongoing


def test_hiss_that_both_channels_share_is_no_place():
    hiss, cleaner = np.random.default_rng(0).normal(0, 1e-4, 30 * RATE), Cleaner()
    cleaner.process(np.c_[hiss[1:], hiss[:-1]])
    assert cleaner.places == []


def test_reset_returns_to_the_stored_room(learnt):
    mix, cleaner = evening(6, (FOURTH, 0))[0], Cleaner(room=learnt)
    first = cleaner.process(mix)
    cleaner.forget_room()
    cleaner.reset()
    assert np.array_equal(cleaner.process(mix), first)


def test_the_file_is_small_and_the_same_at_any_level(learnt, tmp_path):
    assert learnt.stat().st_size < 16_000
    cleaner = Cleaner(room=tmp_path / "quieter.npz")
    cleaner.process(evening(22, (TV, 0), (COMMAND, 5))[0] / 8)
    np.testing.assert_allclose(
        cleaner.room.places[0].signature, Room.load(learnt).places[0].signature, atol=0.02
    )


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 11_000), st.binary(max_size=40))
def test_a_damaged_file_costs_only_relearning(learnt, tmp_path_factory, cut, tail):
    path = tmp_path_factory.mktemp("damaged") / "room.npz"
    path.write_bytes(damaged := learnt.read_bytes()[:cut] + tail)
    room = Room.load(path)
    assert (room.places, "learnt anew" in room.problem) == ([], True)
    room.save(path)
    assert Room.load(path).problem is None
    assert path.with_name("room.npz.unreadable").read_bytes() == damaged


def test_a_signature_that_is_no_correlation_is_refused(learnt, tmp_path):
    stored = modelfile.load(learnt)
    stored.arrays["place.0"] *= 3
    modelfile.save(tmp_path / "room.npz", stored)
    assert Room.load(tmp_path / "room.npz").problem


def test_a_full_room_drops_the_oldest_place_that_the_user_did_not_name():
    room, signature = Room(), spatial_signature.of_sound(scenes.images([scenes.noise(1)])[0])
    for number in range(MAX_PLACES + 1):
        room.add(Place(str(number), signature, speaks=False, named=number == 0))
    assert [place.name for place in room.places] == ["0", *map(str, range(2, MAX_PLACES + 1))]


def test_saving_needs_a_file():
    with pytest.raises(DuomicError, match="name a file"):
        Cleaner().save_room()


def test_a_file_cut_in_two_shares_its_room(duomic):
    audio.write("first.wav", evening(22, (TV, 0), (COMMAND, 5))[0], RATE)
    audio.write("second.wav", mix := evening(10, (FOURTH, 0))[0], RATE)
    for name in ("first", "second"):
        assert not duomic("clean", f"{name}.wav", "out.wav", "--room", "state/room").err
    assert lowered(audio.read_mono(Path("out.wav")), mix, 2, 10) > 15


def test_learn_teaches_a_tvs_place_under_its_name(duomic):
    audio.write("tv.wav", evening(24, (TV, 0))[0], RATE)
    before, after = (
        float(line.split()[2]) for line in duomic("learn", "lounge", "tv.wav").out.splitlines()[2:4]
    )
    assert after > before + 2
    audio.write("later.wav", mix := evening(10, (FOURTH, 0))[0], RATE)
    duomic("clean", "later.wav", "out.wav", "--room", "room.npz")
    assert lowered(audio.read_mono(Path("out.wav")), mix, 2, 10) > 15
    assert Cleaner(room="room.npz").places == ["lounge"]


def test_a_reverberant_room_is_known_in_warmer_air_and_its_signature_follows():
    sound = scenes.images([np.r_[TV, FOURTH]] * 2, t60=0.5)[0]
    warmer, cleaner = audio.resample(sound[len(TV) :], RATE * 1.006, RATE), Cleaner()
    cleaner.add_place(Place("tv", before := spatial_signature.of_sound(sound[: len(TV)]), speaks=True))
    cleaner.process(warmer[: 2 * RATE])
    assert cleaner.sounding == "tv"
    cleaner.process(warmer[2 * RATE :])
    now, after = spatial_signature.of_sound(warmer), cleaner.room.places[0].signature
    assert np.abs(after - now).mean() < 0.95 * np.abs(before - now).mean()


def test_a_listeners_word_does_not_erase_the_talker():
    mix, (talker, _) = evening(14, (TV[: 14 * RATE], 0), (COMMAND[: 3 * RATE // 2], 5))
    assert kept(cleaned(mix)[9 * RATE :], talker[9 * RATE :]) > 0.9
