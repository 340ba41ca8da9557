import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import DuomicError
from duomic.cli import main
from duomic.service import schema
from duomic.service.settings import Settings, load
from duomic.service.store import SavedControls, Store
from duomic.storage.modelfile import SHIPPED
from rigs.daemon import examples

KEYS = list(schema.keys(Settings))
PATH_OR_WORD = "outputs.tap", "outputs.microphone", "capture.reference"


def loaded(folder, text):
    (folder / "duomic.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(folder / "duomic.toml")


def test_the_manuals_example_loads_however_it_was_saved(tmp_path):
    (text,) = examples("settings.md", "toml")
    plain = loaded(tmp_path, text)
    plain.require_consent()
    assert plain.mqtt.address == ("homeassistant.local", 1883) and "change me" not in repr(plain)
    assert loaded(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == plain


def test_tables_are_on_when_present(tmp_path):
    found = loaded(tmp_path, '[wyoming]\n[lva]\nenabled = false\n[mqtt]\nca_file = "ca.crt"\nprotocol = 5')
    assert found.wyoming.host == "127.0.0.1" and found.lva is found.hermes is None and found.homeassistant
    assert (found.mqtt.ca_file, found.mqtt.address[1]) == (tmp_path / "ca.crt", 8883)


@pytest.mark.parametrize("word", ["off", "OFF", " Off", "none", "false", ""])
def test_a_word_is_never_taken_for_a_path(tmp_path, word):
    text = "".join(f'{key} = "{word}"\n' for key in (*PATH_OR_WORD, "outputs.alsa"))
    found = loaded(tmp_path, text + 'mqtt.audio = "OFF"')
    assert (
        found.outputs.tap == found.outputs.microphone == found.capture.reference == found.mqtt.audio == "off"
    )
    assert not found.outputs.alsa and found.capture.block_ms == 128


def test_a_path_starts_at_the_files_folder(tmp_path):
    (folder := tmp_path / "etc").mkdir()
    found = loaded(folder, "".join(f'{key} = "run/x"\n' for key in PATH_OR_WORD))
    assert found.outputs.tap == found.outputs.microphone == found.capture.reference == str(folder / "run/x")


def test_blocks_are_long_only_when_nothing_needs_them_short(tmp_path):
    bare = '[capture]\nreference = "off"\n{}\n[outputs]\nmicrophone = "{}"'
    choices = [("", "off"), ("", "/run/pipe"), ("block_ms = 64", "off")]
    assert [loaded(tmp_path, bare.format(*each)).capture.block_ms for each in choices] == [128, 64, 64]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[mqtt]\nhots = "x"', "unknown setting mqtt.hots: did you mean mqtt.host?"),
        ("[MQTT]", "did you mean mqtt?"),
        ("strength = 1", "move it under [cleaner]"),
        ("[panel]\nzzz = 1", "choose from leds, button"),
        ('[mqtt]\nport = "1883"', 'mqtt.port = "1883" must be a whole number, with no quotes'),
        ("[mqtt]\nport = 0", "from 1 to 65535"),
        ('[mqtt]\nhost = "mqtt://pi:1883"', "mqtt.port"),
        ("[mqtt]\naudio = false", 'must be "continuous" or "off" or "voice"'),
        ("[mqtt]\npassword = 123456", "mqtt.password must be text in quotes"),
        ('[mqtt]\nbase_topic = "a/#"', "mqtt.base_topic"),
        ('[device]\nid = "a/b"', "device.id"),
        ("[cleaner]\nstrength = 50", "from 0 (bypass) to 1"),
        ("[cleaner]\nstrength = nan", "must be a number"),
        ("mqtt = true", "write [mqtt]"),
        ("[hermes]", "add an [mqtt] table"),
        ("[mqtt]\nhost = pi", "line 2"),
        ("[mqtt]\nhost = \u201cpi\u201d", "retype the left double quotation mark"),
        ("[mqtt]\nport =\xa01883", "retype the no-break space"),
        ("[cleaner]\nstrength = " + "9" * 400, "cleaner.strength is too large"),
        ("[mqtt]\nport = 0x" + "f" * 5000, "mqtt.port is too large"),
        ("[mqtt]\nport = " + "9" * 5000, "too large"),
        ("version = 0x" + "f" * 5000, "upgrade"),
        ("[mqtt]\nport = [0x" + "f" * 5000 + "]", "mqtt.port must be a whole number"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "{b = " * 5000, "nested too deeply"),
        ("a." * 40000 + "b = 1", "too many dots"),
        ('"a\\nb" = 1', "unknown setting 'a"),
        ('"mqtt.host" = "pi"', "unknown setting mqtt.host"),
        ("[lva]\nenabled = 0", "lva.enabled = 0 must be true or false"),
        ("[lva]\nenabled = false\nurl = 1", "lva.url = 1 must be text"),
        ("[cleaner]\nmodel = 1", "cleaner.model = 1 must be a file name"),
        ("version = 2\nnew = 1", "upgrade"),
        ("[mqtt]".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_itself_and_the_fix(tmp_path, text, words):
    with pytest.raises(DuomicError, match=re.escape(words)) as caught:
        loaded(tmp_path, text)
    assert "\n" not in str(caught.value) and "123456" not in str(caught.value)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(KEYS),
    st.one_of(st.booleans(), st.integers(), st.floats(), st.text(), st.just([]), st.just("~no/x")),
)
def test_any_value_is_taken_or_refused_in_one_line(key, value):
    table, _, name = key.rpartition(".")
    try:
        schema.build(Settings, {"mqtt": {}} | ({table: {name: value}} if table else {name: value}), Path())
    except DuomicError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("mqtt", "starts"),
    [
        ('host = "broker.example"', False),
        ('host = "192.0.2.1"\nutterances = false', False),
        ('host = "localhost.example"', False),
        ('host = "broker.example"\nport = 8883\ntls = false', False),
        ('host = "broker.example"\ntls = true', True),
        ('host = "broker.example"\naudio = "voice"', True),
        ('host = "::1"', True),
        ("", True),
    ],
)
def test_audio_in_the_clear_needs_consent(tmp_path, capsys, mqtt, starts):
    loaded(tmp_path, f"[mqtt]\n{mqtt}")
    assert main(["run", "--check", "--config", str(tmp_path / "duomic.toml")]) == (0 if starts else 1)
    assert ("mqtt.audio" in capsys.readouterr().err) != starts


def test_check_refuses_what_the_daemon_would(tmp_path, refused, duomic, monkeypatch):
    def check(text):
        loaded(tmp_path, text)
        return "run", "--check", "--config", tmp_path / "duomic.toml"

    assert "ok" in duomic(*check(f'cleaner.model = "{SHIPPED / "live.npz"}"')).out
    assert "whole-file.npz" in refused(*check(f'cleaner.model = "{SHIPPED / "whole-file.npz"}"'))
    (tmp_path / "commands.toml").write_text('[intents]\nOrder = "zzyzx"')
    assert "zzyzx" in refused(*check('mqtt = {}\ncommands.file = "commands.toml"'))
    for tap in ("commands.toml", "absent/tap", "x" * 108):
        assert "outputs.tap" in refused(*check(f'outputs.tap = "{tap}"'))
    (tmp_path / "password").write_text("x" * 70000)
    assert "too long" in refused(*check('[mqtt]\nusername = "pi"\npassword_file = "password"'))
    monkeypatch.setitem(sys.modules, "alsaaudio", None)
    assert "duomic[alsa]" in refused(*check(""))


def test_check_and_monitor_load_no_maths(tmp_path):
    loaded(tmp_path, "[mqtt]\n[wyoming]")
    script = "import sys, duomic.cli.monitor; assert not duomic.cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", "--check", "--config", tmp_path / "duomic.toml"]
    assert not {"numba", "numpy"} & set(subprocess.check_output(command, text=True).split())


def test_the_first_state_format_opens_and_the_settings_file_outranks_it(tmp_path):
    stored = '{"format": 1, "muted_by": "button", "strength": 0.5, "configured_strength": 1.0}'
    (tmp_path / "state.json").write_text(stored)
    assert Store(tmp_path, 1.0).saved == SavedControls("button", 0.5, 1.0)
    assert Store(tmp_path, 0.8).saved == SavedControls("button", 0.8, 0.8)


@pytest.mark.parametrize("damage", [b"", b"\0" * 80, b"[]", b'{"muted_by": 3}', b"[" * 5000], ids=range(5))
def test_a_damaged_state_starts_muted(tmp_path, damage):
    (tmp_path / "state.json").write_bytes(damage)
    store = Store(tmp_path, 1.0)
    assert store.saved.muted_by == "mqtt" and "started muted" in store.problems["state"]
    store.save(SavedControls(None, 1.0, 1.0))
    assert not store.problems and Store(tmp_path, 1.0).saved.muted_by is None


def test_a_mute_made_on_a_full_disk_is_remembered(tmp_path):
    assert Store(tmp_path, 1.0).saved.muted_by is None
    (tmp_path / "muted-by-button").touch()
    assert Store(tmp_path, 1.0).saved.muted_by == "button"
