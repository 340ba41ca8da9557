"""The installer's parts that need no device."""

import importlib.util
import io
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from duomic import DuomicError
from duomic.recognition.typed import weights
from duomic.tools import typed_model
from installer import (
    assistant,
    changes,
    image,
    kernels,
    memory,
    progress,
    release,
    services,
    settings,
    system,
    wheelhouse,
)
from installer.changes import Changes, undo
from installer.record import Record
from rigs.broker import Broker, until
from rigs.roots import REPO, put, run


def contents(folder):
    return {
        path: path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("[!.]*")
        if not path.is_dir()
    }


def upgrade(changes, folder):
    changes.write(folder / "settings", b"new", 0o640)
    changes.write(folder / "settings", b"newer", 0o640)
    changes.write(folder / "deep/added", b"new")
    changes.link(folder / "current", folder / "second")
    changes.remove(folder / "stale")


@pytest.fixture
def device(tmp_path):
    folder = tmp_path / "device"
    put(folder / "settings", "old", 0o600)
    put(folder / "stale", "old")
    (folder / "current").symlink_to("first")
    return folder


@pytest.mark.parametrize("writes", range(13))
def test_an_upgrade_cut_off_at_any_write_is_undone(tmp_path, device, monkeypatch, writes):
    before, allowed = contents(device), iter(range(writes))

    def failing(*arguments, put=changes.put):
        next(allowed)
        put(*arguments)

    monkeypatch.setattr(changes.os, "sync", lambda: None)
    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(changes, "put", failing)
        upgrade(Changes(tmp_path / "undo"), device)
    undo(tmp_path / "undo")
    assert contents(device) == before
    assert not (tmp_path / "undo").exists()


def test_a_preview_lists_the_changes_and_makes_none(tmp_path, device):
    before = contents(tmp_path)
    upgrade(preview := Changes(tmp_path / "undo", preview=True), device)
    assert contents(tmp_path) == before
    upgrade(real := Changes(tmp_path / "undo"), device)
    assert preview.done == real.done


def test_a_link_in_a_file_s_place_is_replaced_and_not_followed(tmp_path, device):
    (device / "model").symlink_to(device / "settings")
    Changes(tmp_path / "undo").write(device / "model", b"new")
    assert (device / "settings").read_text() == "old"


def test_a_32_bit_system_is_refused_with_the_reason(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    with pytest.raises(DuomicError, match=r"32-bit.*numba"):
        system.require_supported()


def test_a_release_has_one_name_however_it_travels(tmp_path):
    checkout = tmp_path / "checkout"
    release.source().copy(checkout)
    name = release.Tree(checkout, release.PARTS).digest()
    put(checkout / "edge/duomic/__pycache__/x.pyc", "")
    archive = run(
        checkout / "deploy/install",
        "pack",
        env={"XDG_CACHE_HOME": str(tmp_path), "PATH": sys.prefix + "/bin"},
    )
    (tmp_path / "device").mkdir()
    run("tar", "-xf", archive.strip(), "-C", tmp_path / "device")
    assert release.Tree(tmp_path / "device", release.PARTS).digest() == name
    put(tmp_path / "device/deploy/systemd/duomic.service", "")
    assert release.Tree(tmp_path / "device", release.PARTS).digest() != name


@pytest.mark.parametrize("installed", ["", "installed pulseaudio"])
def test_alsa_programs_get_a_route_to_pipewire(monkeypatch, installed):
    monkeypatch.setattr(system, "run", lambda *command: installed)
    assert ("pipewire-alsa" in system.missing_packages(system.PACKAGES)) == (not installed)


@pytest.mark.parametrize(("host", "audio"), [("hub.local", "off"), ("localhost", None), ("127.0.0.1", None)])
def test_only_a_broker_across_the_network_gets_no_audio_by_default(host, audio):
    settings.apply(table := {}, {"mqtt": {"host": host}})
    assert table["mqtt"].get("audio") == audio


@pytest.fixture
def with_assistant(tmp_path):
    """Runs the installer's choice of an assistant on a record and a table. Returns the new record."""
    put(tmp_path / "linux_voice_assistant/__main__.py", "")

    def choose(before, table, choice=str(tmp_path)):
        assistant.choose(after := replace(before), choice)
        assistant.adjust_settings(table, before, after)
        return after

    return choose


def test_duomic_keeps_the_leds_and_button_beside_an_assistant(with_assistant):
    record = with_assistant(Record(), table := {})
    assert table == {"lva": {}}
    table["panel"] = {"leds": False}  # the user's own choice
    with_assistant(with_assistant(record, table, None), table, "none")
    assert table == {"panel": {"leds": False}}


def test_an_upgrade_takes_back_a_panel_that_nobody_drives(with_assistant):
    table = {"panel": {"leds": False, "button": False}, "lva": {}}
    with_assistant(Record(assistant="installed"), table, None)
    assert table == {"lva": {}}


def test_the_assistant_s_own_hat_script_keeps_them(with_assistant, tmp_path):
    script = put(tmp_path / "respeaker_2mic_hat.py", "print(flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script], **pipes) as running:
        running.stdout.readline()
        record = with_assistant(Record(), table := {})
        assert table == {"panel": {"leds": False, "button": False}, "lva": {}}
        with_assistant(record, table, "none")
    assert table == {}


@pytest.mark.parametrize(
    "arguments", [[], ["--preferences-file", "own/p.json"], ["--preferences-file=own/p.json"]]
)
def test_an_adopted_assistant_s_wake_word_is_followed(tmp_path, arguments):
    put(tmp_path / "linux_voice_assistant/__main__.py", "print(flush=True); input()")
    preferences = put(tmp_path / ("own/p.json" if arguments else "preferences.json"), "{}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "linux_voice_assistant", *arguments], **pipes) as running:
        running.stdout.readline()
        assistant.choose(record := Record(assistant="adopted"), None)  # as in an upgrade
    assistant.choose(record, None)  # it need not be running again
    assert f"BindReadOnlyPaths=-{preferences}:" in services.files(record, tmp_path)[services.FOLLOW].decode()
    assistant.choose(record, "none")
    assert services.FOLLOW not in services.files(record, tmp_path)


def test_the_installer_and_the_daemon_agree_on_the_typed_model(model_directory):
    assert model_directory / kernels.TYPED_MODEL == weights.path()
    assert wheelhouse.TYPED_WHEEL[1].replace("-", "_").replace("==", "-") in typed_model.URL


@pytest.mark.parametrize(
    ("carried", "typed", "compiles"),
    [(None, False, True), ("plain", False, False), ("plain", True, True), ("typed", False, False)],
)
def test_room_is_made_for_compiling_unless_the_wheelhouse_has_every_kernel(
    tmp_path, monkeypatch, carried, typed, compiles
):
    asked, built = [], tmp_path / "release"
    monkeypatch.setattr(kernels, "MODELS", tmp_path)
    monkeypatch.setattr(memory, "make_room", asked.append)
    put(release.launcher(built), "#!/bin/sh\n", 0o755)
    if typed:
        put(tmp_path / kernels.TYPED_MODEL, "")
    if carried:
        archive = tmp_path / kernels.archive_name("{}.{}".format(*sys.version_info), platform.machine())
        kernels.pack(put(tmp_path / "made/a/b.nbc", "code").parents[1], archive, typed=carried == "typed")
    assert [kernels.provide(Changes(tmp_path / "undo"), built, tmp_path) for _ in range(2)] == [True, False]
    assert asked == [memory.COMPILING_MB if compiles else memory.LOADING_MB]
    assert (built / "kernels/a/b.nbc").exists() == bool(carried)


def test_a_damaged_archive_of_kernels_is_named(tmp_path):
    with pytest.raises(DuomicError, match=r"kernels\.zip is damaged"):
        kernels.unpack(put(tmp_path / "kernels.zip", "cut short"), tmp_path)


def test_a_long_step_is_announced_and_a_quick_one_is_not(monkeypatch):
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())
    monkeypatch.setattr(progress, "DELAY_S", 3600)
    with progress.waiting("quick"):
        pass
    monkeypatch.setattr(progress, "DELAY_S", 0)
    with progress.waiting("long"):
        until(shown.getvalue)
    assert shown.getvalue() == "long...\n"


def test_a_command_s_last_line_is_quoted_and_not_its_progress():
    with pytest.raises(DuomicError, match=r"^not well$"):
        system.run("sh", "-c", "echo listening... >&2; echo not well; false", lines=1)


def test_a_wake_word_model_is_copied_with_its_weights(tmp_path):
    pair = {put(tmp_path / "words" / name, "") for name in ("mine.json", "mine.tflite")}
    table = {"wake": {"word": "words/mine.json"}}
    assert set(settings.take_files(table, tmp_path)) == pair and table["wake"]["word"] == "mine.json"


def test_imager_gets_an_absolute_path_and_what_the_system_can_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert image.flash_command(Path("my pi.json")) == f"rpi-imager --repo '{tmp_path}/my pi.json'"
    assert image.imager_features(tmp_path) == {
        "init_format": "systemd",
        "capabilities": ["passwordless_sudo"],
    }
    for name in ("cloud-init", "rpi-connect", "rpi-usb-gadget"):
        put(tmp_path / "usr/bin" / name, "")
    manifest = image.imager_manifest(put(Path("pi.img"), "x"), image.imager_features(tmp_path))
    (entry,) = manifest["os_list"]
    assert (entry["init_format"], entry["url"]) == ("cloudinit-rpi", (tmp_path / "pi.img").as_uri())
    assert {"passwordless_sudo", "rpi_connect", "usb_otg"} < set(entry["capabilities"])
    for device in manifest["imager"]["devices"]:  # an interface is offered only if both list it
        assert {"i2c", "spi", "serial"} < set(device["capabilities"]) < set(entry["capabilities"])
        assert set(device["tags"]) < set(entry["devices"])


@pytest.mark.parametrize("script", ["install", "build-image", "build-wheelhouse"])
def test_the_scripts_need_only_the_standard_library(script):
    assert "usage:" in run(sys.executable, "-S", REPO / "deploy" / script, "--help")


def test_every_module_that_the_deployment_names_exists():
    paths = [path for folder in ("deploy", "ansible", "tests/deploy") for path in (REPO / folder).rglob("*")]
    text = "".join(path.read_text() for path in paths if path.is_file() and path.suffix != ".pyc")
    for module, name in set(re.findall(r"from (duomic[\w.]*) import (\w+)", text)):
        assert hasattr(importlib.import_module(module), name) or importlib.util.find_spec(f"{module}.{name}")
    assert all((REPO / name).exists() for name in re.findall(r"edge/duomic/\w[\w/]*\.py\b", text))


def test_an_install_gets_every_package():
    """An editable install, as the other tests use, would hide one that is not listed."""
    listed = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(REPO / "edge").parts) for path in REPO.glob("edge/**/*.py")}
    assert found - set(listed) == set()


def test_the_pinned_versions_satisfy_the_package():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^(\S+)==(\S+)", release.REQUIREMENTS.read_text(), re.M))
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["alsa"] + extras["wake"]):
        assert pins[needed.name] in needed.specifier


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_service_s_exposure_is_at_most_3():
    report = run("systemd-analyze", "security", "--offline=true", REPO / "deploy/systemd/duomic.service")
    assert float(re.search(r"exposure level .*: ([\d.]+)", report)[1]) <= 3.0


def test_mosquitto_accepts_the_role_s_password_hashes(tmp_path):
    spec = importlib.util.spec_from_file_location("filters", REPO / "ansible/filter_plugins/mosquitto.py")
    spec.loader.exec_module(filters := importlib.util.module_from_spec(spec))
    passwords = put(tmp_path / "passwords", filters.mosquitto_entry("pä:ss $1", "kitchen") + "\n")
    with Broker(tmp_path, extra=f"allow_anonymous false\npassword_file {passwords}") as broker:
        publish = [
            "mosquitto_pub",
            "-h",
            "127.0.0.1",
            "-p",
            str(broker.port),
            "-t",
            "t",
            "-n",
            "-u",
            "kitchen",
            "-P",
        ]
        assert subprocess.run([*publish, "pä:ss $1"]).returncode == 0
        assert subprocess.run([*publish, "pä:ss $2"]).returncode != 0
