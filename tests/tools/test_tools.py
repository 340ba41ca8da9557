"""`demo`, `monitor` and `listen`, as a user runs them."""

import json
import shlex
import signal
import subprocess
from itertools import cycle

import numpy as np
import soundfile

from duomic import RATE
from duomic.cli import main
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import free_port
from rigs.daemon import DUOMIC, Daemon, Device, examples, settings


def test_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    before, after = (soundfile.read(tmp_path / f"{name}.wav")[0] for name in ("before", "after"))
    scene = scenes.demo()
    assert before.shape == scene.mix.shape and after.shape == (len(before),)
    spoken = np.concatenate([np.arange(*turn) for turn in scene.turns])
    scores = [scenes.si_sdr(sound[spoken], scene.voice[spoken, 0]) for sound in (before[:, 0], after)]
    assert scores[1] > scores[0] + 3
    remembered = slice(23 * 16000, 26 * 16000)
    assert after[remembered].std() < before[remembered, 0].std() / 10
    assert (tmp_path / "spectrograms.png").read_bytes()[
        1:4
    ] == b"PNG" and "utterance" in capsys.readouterr().out


def test_monitor_shows_live_levels_and_the_fleet(tmp_path, broker, room):
    monitor = [*DUOMIC, "monitor", "--host", "127.0.0.1", "--port", str(broker.port)]
    others = broker.subscribe("unused")
    others.publish("duomic/attic/availability", "offline", retain=True)
    others.publish("duomic/odd/availability", "online", retain=True)
    others.publish(
        "duomic/odd/status", '{"muted": false, "health": "\\u001b[2J", "levels_db": 3}', retain=True
    )
    card = Card(tmp_path, room)
    with Daemon(tmp_path, settings(broker.port), env=card.env):
        with subprocess.Popen(
            [*monitor, "test", "--json", "--seconds", "25"], stdout=subprocess.PIPE
        ) as watching:
            levels = (json.loads(line).get("levels_db", [0])[0] for line in watching.stdout)
            assert any(-37 < level < -31 for level in levels)
            card.play(room / 10)
            assert any(-57 < level < -51 for level in levels)  # well before the next status
            watching.terminate()
        table = subprocess.check_output([*monitor, "--once"], text=True)
    rows = [line.split() for line in table.splitlines()[1:]]
    assert [row[:2] for row in rows] == [["attic", "offline"], ["odd", "unknown"], ["test", "ok"]]
    assert rows[2][4].startswith("###.")


def test_listen_as_the_manual_runs_it(tmp_path, broker):
    played = (
        f'pcm.!default {{ type file; slave.pcm {{ type null }}; file "{tmp_path}/played.raw"; format raw }}'
    )
    (tmp_path / "asound.conf").write_text(played)
    lines = [shlex.split(line, comments=True)[1:] for line in examples("mqtt.md", "sh")[0].splitlines()]
    with Device(tmp_path, broker.port, device={"id": "kitchen"}).connect() as device:
        listeners = [
            subprocess.Popen(
                [
                    "env",
                    "--default-signal",
                    "ALSA_CONFIG_PATH=asound.conf",
                    *DUOMIC,
                    *line,
                    "--config",
                    "device.toml",
                ],
                cwd=tmp_path,
                stderr=subprocess.PIPE,
            )
            for line in lines
            if line[0] == "listen"
        ]
        try:
            assert all(any(b"Listening" in line for line in listener.stderr) for listener in listeners)
            stranger = broker.subscribe("unused")
            device.hear(1.024, True)
            device.hear(1, False)
            device.connection.close()
            for topic in ("voice", "utterance"):
                stranger.publish(f"duomic/kitchen/{topic}", "not audio")
            assert all(b"skipped" in listener.stderr.readline() for listener in listeners)
        finally:
            for listener, number in zip(listeners, cycle([signal.SIGHUP, signal.SIGTERM])):
                listener.send_signal(number)
        for listener in listeners:
            assert (
                listener.communicate()[1] == b"1.0 s received, 0 messages lost.\n" and not listener.returncode
            )
    spoken = np.arange(16384, dtype="<i2")
    for path in (tmp_path / "voice.wav", *(tmp_path / "heard").iterdir()):
        sound, rate = soundfile.read(path, dtype="int16")
        assert rate == RATE and np.array_equal(sound, spoken)
    assert spoken.tobytes() in (tmp_path / "played.raw").read_bytes()


def test_hearing_nothing_keeps_the_old_file(tmp_path, broker):
    (tmp_path / "voice.wav").write_text("precious")
    command = [
        *DUOMIC,
        "listen",
        "kitchen",
        "--out",
        tmp_path / "voice.wav",
        "--seconds",
        "0.2",
        "--host",
        "127.0.0.1",
    ]
    for options, words in (
        (["--port", broker.port], "--force"),
        (["--port", broker.port, "--force"], "nothing came"),
        (["--port", free_port()], "cannot reach"),
    ):
        done = subprocess.run([*command, *map(str, options)], capture_output=True, text=True)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "voice.wav").read_text() == "precious"


def test_record_keeps_its_raw_sound_from_clean_and_from_itself(tmp_path, monkeypatch, room, duomic, refused):
    card = Card(tmp_path, room, paced=False)
    card.plug_in(monkeypatch)
    record = ("record", "bug", "--seconds", 0.5, "--device", card.device)
    duomic(*record)
    assert "--force" in refused("clean", "bug/after.wav", "bug/before.wav")
    assert "already" in refused(*record)
    (tmp_path / "bug/playback.wav").write_text("of an earlier recording")
    duomic(*record, "--force")
    assert {path.name for path in (tmp_path / "bug").iterdir()} == {"before.wav", "after.wav", "report.json"}
