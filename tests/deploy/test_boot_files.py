"""config.txt, cmdline.txt and the form on the boot partition."""

import shutil
import tomllib

import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

from duomic import DuomicError
from duomic.service.settings import load
from installer import bootfile, firmware, settings
from installer.changes import Changes
from installer.record import Record
from rigs.roots import put, run

LINES = st.lists(st.sampled_from(["[pi5]", "[all]", "dtparam=audio=on", "# caf\xe9", "", "dtoverlay=dwc2"]))
V1, V2 = (firmware.board_lines(f"respeaker-v{n}", "", "") for n in (1, 2))
BUSES = ["dtparam=i2c_arm=on", "dtparam=spi=on"]


def meanings(text):
    """Each setting, with the filter that it falls under."""
    section, found = "[all]", []
    for line in text.splitlines():
        if line.startswith("["):
            section = line
        elif line and not line.startswith("#"):
            found.append((section, line))
    return found


@budget(derandomize=True, deadline=None)
@given(LINES, LINES, st.sampled_from(["\n", "\r\n"]))
def test_the_block_leaves_every_other_line_its_meaning(above, below, newline):
    original, added = ("".join(line + newline for line in lines) for lines in (above, below))
    installed = firmware.with_block(original, V1)
    assert meanings(installed) == meanings(original) + [("[all]", line) for line in V1]
    assert firmware.with_block(installed, V1) == installed
    assert firmware.with_block(installed, V2) == firmware.with_block(original, V2)
    assert firmware.with_block(installed, []) == original
    assert meanings(firmware.with_block(installed + added, [])) == meanings(original) + meanings(added)


def test_a_last_line_with_no_end_stays_whole():
    assert meanings(firmware.with_block("arm_boost=1", V1))[0] == ("[all]", "arm_boost=1")


def test_half_a_block_is_refused():
    with pytest.raises(DuomicError, match="END duomic"):
        firmware.with_block(f"{firmware.BEGIN}\narm_boost=1\n", V1)


def test_an_unknown_board_gets_only_i2c_until_it_is_found():
    assert firmware.board_lines("auto", "", "") == ["dtparam=i2c_arm=on"]
    assert firmware.board_lines("auto", "respeaker-v2", firmware.with_block("", V1)) == V2


def test_a_hat_never_gets_a_second_overlay():
    config = "dtoverlay=seeed-2mic-voicecard\n"
    assert firmware.board_lines("auto", "respeaker-v1", config) == BUSES
    assert firmware.board_lines("auto", "respeaker-v1", "#" + config) == V1
    with pytest.raises(DuomicError, match="seeed-2mic-voicecard"):
        firmware.board_lines("respeaker-v1", "", config)


def test_an_overlay_in_an_included_file_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(firmware, "BOOT", tmp_path)
    (tmp_path / "usercfg.txt").write_text("dtoverlay=wm8960-soundcard\n")
    config = "include absent.txt\ninclude usercfg.txt\r\n"
    assert firmware.board_lines("auto", "respeaker-v1", config) == BUSES
    with pytest.raises(DuomicError, match=r"wm8960-soundcard from .*usercfg"):
        firmware.board_lines("wm8960", "", config)


@pytest.mark.parametrize("unit", ["seeed-voicecard.service", "wm8960-soundcard.service"])
def test_an_overlay_that_a_vendor_s_service_loads_is_noticed(tmp_path, monkeypatch, unit):
    monkeypatch.setattr(firmware, "UNITS", tmp_path / "etc/systemd/system")
    put(tmp_path / "usr/lib/systemd/system" / unit, "[Install]\nWantedBy=sysinit.target\n")

    def after(verb):
        run("systemctl", f"--root={tmp_path}", verb, unit)
        return firmware.board_lines("auto", "respeaker-v1", "")

    assert after("enable") == BUSES
    with pytest.raises(DuomicError, match=f"systemctl disable {unit}"):
        firmware.board_lines("respeaker-v1", "", "")
    assert firmware.board_lines("auto", "respeaker-v2", "") == V2  # it loads nothing for this codec
    assert [after("mask"), after("unmask"), after("disable")] == [V1, BUSES, V1]


@pytest.mark.skipif(not shutil.which("dtc"), reason="needs device-tree-compiler")
@pytest.mark.parametrize("cmdline", [b"root=x", b"root=x\n", b"root=x\r\n", b"cgroup_enable=memory root=x\n"])
def test_removal_restores_the_partition(tmp_path, monkeypatch, cmdline):
    boot, record = tmp_path / "boot", Record()
    boot.mkdir()
    original = {boot / "config.txt": b"# caf\xe9\r\n[pi4]\r\narm_boost=1\r\n", boot / "cmdline.txt": cmdline}
    for name, path in zip(["BOOT", "CONFIG", "CMDLINE"], [boot, *original], strict=True):
        monkeypatch.setattr(firmware, name, path)
    for path, data in original.items():
        path.write_bytes(data)
    firmware.configure(Changes(tmp_path / "first"), record, "respeaker-v2")
    assert (boot / "overlays/duomic-respeaker-v2.dtbo").read_bytes()[:4] == b"\xd0\x0d\xfe\xed"
    (line,) = (boot / "cmdline.txt").read_text().splitlines()
    assert sorted(line.split()) == ["cgroup_enable=memory", "root=x"]
    firmware.configure(again := Changes(tmp_path / "second"), record, "respeaker-v2")
    assert again.done == []
    firmware.unconfigure(again, record)
    assert {path: path.read_bytes() for path in boot.rglob("*.*")} == original


def filled(**values):
    text = bootfile.blank().decode()
    for name, value in values.items():
        text = text.replace(f"\n{name} = ''", f"\n{name} = '{value}'")
    return text


def on_device(tmp_path, data):
    """The settings that the daemon gets from a form."""
    (tmp_path / "duomic.txt").write_bytes(data)
    table = {"version": 1}
    settings.apply(table, bootfile.entries(tmp_path / "duomic.txt"))
    (tmp_path / "duomic.toml").write_bytes(settings.edited(settings.HEADER, table))
    loaded = load(tmp_path / "duomic.toml")
    loaded.require_consent()
    return loaded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\r\n", "\n", "\r"])
def test_a_form_saved_by_any_editor_reaches_the_daemon(tmp_path, encoding, newline):
    text = filled(host="ha.local", username="k", password='p\\t#"$x', audio="voice", name="Küche")
    got = on_device(tmp_path, text.replace("\r\n", newline).encode(encoding))
    assert (got.mqtt.host, got.mqtt.password, got.mqtt.audio) == ("ha.local", 'p\\t#"$x', "voice")
    assert got.device.name == "Küche"


def test_naming_only_the_broker_connects_but_sends_no_audio(tmp_path):
    assert on_device(tmp_path, filled(host="ha.local").encode()).mqtt.audio == "off"


def test_a_blank_form_sets_nothing(tmp_path):
    assert on_device(tmp_path, bootfile.blank()).mqtt is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (filled(password="hunter2").encode("utf-16"), "UTF-8"),
        (b"[mqtt]\npassword = hunter2\n", "line 2"),
        (b"#" * 200_000, "too long"),
    ],
    ids=["utf-16", "no quotes", "huge"],
)
def test_a_bad_form_names_the_cause_and_not_the_password(tmp_path, data, cause):
    with pytest.raises(DuomicError, match=cause) as error:
        on_device(tmp_path, data)
    assert "hunter2" not in str(error.value)


def test_only_files_beside_the_form_are_taken(tmp_path):
    (tmp_path / "boot").mkdir()
    for name in ("boot/ca.crt", "elsewhere.key"):
        (tmp_path / name).touch()
    table = {"mqtt": {"ca_file": str(tmp_path / "boot/ca.crt"), "key_file": "../elsewhere.key"}}
    assert settings.take_files(table, tmp_path / "boot") == [tmp_path / "boot/ca.crt"]
    assert table == {"mqtt": {"ca_file": "ca.crt", "key_file": "../elsewhere.key"}}


NAMES = st.sampled_from("abc")
VALUES = st.one_of(st.booleans(), st.integers(0, 2), st.text(st.characters(codec="utf-8"), max_size=5))
TABLES = st.dictionaries(NAMES, st.dictionaries(NAMES, VALUES))


@budget(derandomize=True, deadline=None)
@given(TABLES, TABLES)
def test_editing_gives_the_settings_asked_for_and_keeps_comments(old, new):
    text = settings.edited("# mine\nversion = 1\n", {"version": 1, **old}).decode()
    result = settings.edited(text, {"version": 1, **new}).decode()
    assert result.startswith("# mine\n")
    assert sorted(map(repr, settings.leaves(tomllib.loads(result)))) == sorted(
        map(repr, settings.leaves({"version": 1, **new}))
    )
