"""The page in Chromium, with a real daemon, and Mosquitto under the manual's ACL."""

import json
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from duomic import RATE
from duomic.storage import audio
from rigs import scenes
from rigs.alsa import Card
from rigs.broker import Broker, until
from rigs.daemon import Daemon, examples, settings
from rigs.speech import say, timeline
from rigs.web import Server

USERS = {"kitchen": "k", "home": "h", "web": "w"}
COMMANDS = 'wake = "computer"\n[intents]\nLight = "{state}"\n[slots]\nstate = ["on", "off"]\n'
NOTE_GAINS = """
window.gains = [];
const fade = AudioParam.prototype.setTargetAtTime;
AudioParam.prototype.setTargetAtTime = function (...given) { gains.push(given[0]); fade.apply(this, given); };
"""
LIT = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, 64).data
    .some((value, index) => index % 4 < 3 && value > 99)"""


def login(folder, broker, user):
    (folder / user).write_text(USERS[user])
    return (
        "web",
        "--host",
        "127.0.0.1",
        "--port",
        broker.port,
        "--username",
        user,
        "--password-file",
        folder / user,
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory, room):
    """A device with no [commands] table."""
    folder = tmp_path_factory.mktemp("home")
    card = Card(folder, room, board="respeaker-v1")
    with Broker(folder, users=USERS, acl=examples("mqtt.md", "text")[0]) as broker:
        text = settings(
            broker.port,
            device={"id": "kitchen"},
            capture={"device": "auto"},
            panel={"leds": False, "button": False},
            mqtt={"username": "kitchen", "password": USERS["kitchen"]},
        )
        with (
            Server(folder, *login(folder, broker, "web")) as server,
            Daemon(folder, text, env=card.env) as daemon,
        ):
            yield SimpleNamespace(folder=folder, card=card, broker=broker, server=server, daemon=daemon)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).press("Space" if role != "link" else "Enter")


def in_the_room(sound):
    return scenes.images([sound], t60=0.15)[0] + np.random.default_rng(0).normal(0, 1e-4, (len(sound), 2))


def test_live_shows_the_room_and_its_controls_work_by_keyboard(home, visit):
    home.card.play(scenes.images([scenes.clip("tv")])[0])
    page = visit(home.server)
    expect(page.get_by_role("listitem")).to_contain_text("version 0.")
    press(page, "kitchen", "link")
    until(lambda: page.locator(".before canvas").evaluate(LIT), pause=0.2)
    expect(page.get_by_text("Sending its microphones")).to_be_visible()
    expect(page.get_by_role("img", name="The voice")).to_have_accessible_name(re.compile(r"\d°"))

    before = home.card.control("Capture Volume")[0]
    page.get_by_role("slider", name="Gain").press("PageUp")
    until(lambda: home.card.control("Capture Volume")[0] > before)
    page.get_by_role("slider", name="Strength").press("ArrowLeft")
    status = home.daemon.status(lambda status: status["strength"] == 0.95)
    until(lambda: json.loads((home.daemon.state / "state.json").read_text())["gain_db"] == status["gain_db"])

    home.daemon.status(lambda now: now["audio_seconds"] > status["audio_seconds"] + 2)
    press(page, "This is the TV")
    expect(page.locator(".places")).to_have_text(re.compile("^tv"))
    press(page, "Forget the room")
    expect(page.locator(".places")).to_contain_text("None yet")

    press(page, "Mute", "switch")
    expect(page.get_by_text("Muted", exact=True)).to_be_visible()
    assert not page.locator(".before canvas").evaluate(LIT)
    assert "unmute it" in home.server.fetch("/api/devices/kitchen/recording", b"")[1]
    press(page, "Mute", "switch")
    home.daemon.status(lambda status: not status["muted"])


def test_a_recording_switches_while_it_plays_and_downloads(home, visit):
    home.card.play(scenes.scene("noise", seconds=8, start=1).mix)
    listener = home.broker.subscribe("#", login=("home", USERS["home"]))
    page = visit(home.server, "devices/kitchen/hear")
    page.evaluate(f"() => {{ {NOTE_GAINS} }}")
    press(page, "Record ten seconds")
    press(page, "Play")
    press(page, "Before", "radio")
    expect(page.locator(".time")).not_to_have_text("0:00 / 0:10")
    after_on, before_off, after_off, before_on = page.evaluate("gains")
    assert after_on == before_on > 0 == before_off == after_off
    sounds = []
    for side in ("before", "after"):
        with page.expect_download() as download:
            press(page, f"Download {side}", "link")
        sounds.append(audio.read(download.value.path())[0])
    before, after = sounds
    assert (before.shape, after.shape) == ((10 * RATE, 2), (10 * RATE, 1))
    assert np.corrcoef(before[:, 0], after[:, 0])[0, 1] > 0.4  # so they are aligned
    quietest = [np.quantile(x[:, 0].reshape(-1, 1600).std(axis=1), 0.1) for x in sounds]
    assert quietest[1] < quietest[0] / 3
    assert listener.on("status") and not [m.topic for m in listener.messages if "/web/" in m.topic]


def test_commands_are_checked_applied_heard_and_never_overwritten(home, visit):
    mine, theirs = (visit(home.server, "devices/kitchen/commands") for _ in range(2))
    expect(theirs.get_by_text("no commands yet")).to_be_visible()
    mine.get_by_role("textbox", name="Commands").fill(COMMANDS.replace('"{state}"', '"{state}'))
    press(mine, "Go to line 3")
    press(mine, "Apply")
    expect(mine.locator(".notice.bad")).to_have_count(2)
    assert not list(home.daemon.state.glob("commands*"))

    mine.get_by_role("textbox", name="Commands").fill(COMMANDS)
    expect(mine.get_by_text("No errors. 1 intent.")).to_be_visible()
    press(mine, "Apply")
    expect(mine.get_by_text("As on the device")).to_be_visible()
    theirs.get_by_role("textbox", name="Commands").fill(COMMANDS.replace("Light", "Lamp"))
    press(theirs, "Apply")
    expect(theirs.locator("pre")).to_contain_text("Light")
    press(theirs, "Replace it with mine")
    expect(theirs.get_by_text("As on the device")).to_be_visible()

    home.card.play(in_the_room(timeline(1, say("computer, on"), 1.5, say("computer, banana bread"), 1.5)))
    expect(mine.locator(".intent").first).to_contain_text("Lampstate: on")
    expect(mine.locator(".miss").first).to_contain_text("Missed: ")
    press(mine.get_by_label("This device"), "History", "link")
    mine.get_by_role("button", name="Play").last.click()
    expect(mine.get_by_role("button", name="Stop")).to_be_visible()


def test_a_phrase_is_enrolled_by_speaking_to_the_device(home, visit):
    home.card.play(in_the_room(timeline(say("Licht an", "de"), 1.3)))
    page = visit(home.server, "devices/kitchen/commands")
    page.get_by_role("textbox", name="Commands").fill('[intents]\nLight = "Küche an"')
    expect(page.get_by_text("teach each")).to_be_visible()
    page.get_by_label("The phrase to enrol").fill("Küche an")
    press(page, "Start")
    page.get_by_role("button", name="Leave out").first.click()  # it may hold the last test's sound
    page.get_by_role("button", name="Leave out").nth(2).wait_for()
    press(page, "Enrol")
    expect(page.get_by_text("Enrolled “küche an”")).to_be_visible()
    expect(page.get_by_text("No errors")).to_be_visible()


def test_the_set_up_check_says_what_to_change(home, visit):
    page = visit(home.server, "devices/kitchen/setup")
    hiss = np.random.default_rng(0).normal(0, 5e-5, (6 * RATE, 2))
    tv, voice = (scenes.images([scenes.clip(name)[: 6 * RATE]])[0] / 20 + hiss for name in ("tv", "talk"))
    for step, sound in enumerate((hiss, tv, voice)):
        listen = page.locator(".steps li").nth(step).get_by_role("button", name="Listen")
        listen.wait_for()
        home.card.play(sound)
        time.sleep(0.3)
        listen.press("Enter")
    expect(page.get_by_text("You and the TV are in line: turn the device")).to_be_visible()
    before = home.card.control("Capture Volume")[0]
    page.get_by_role("button", name="Set the gain to").click()
    until(lambda: home.card.control("Capture Volume")[0] > before)


def test_a_file_is_cleaned_or_refused_by_name(home, visit, mix):
    page = visit(home.server, "files")
    picker = page.locator("input[type=file]")
    picker.set_input_files({"name": "<b>notes.txt", "mimeType": "text/plain", "buffer": b"not sound"})
    expect(page.get_by_role("status")).to_have_text(re.compile("^<b>notes.txt is not a sound"))
    picker.set_input_files(mix)
    with page.expect_download() as download:
        press(page, "Download after", "link")
    assert download.value.suggested_filename == "mix-after.wav"
    voice, mixed, cleaned = (audio.read(path)[0][:, 0] for path in ("voice.wav", mix, download.value.path()))
    assert scenes.si_sdr(cleaned, voice) > scenes.si_sdr(mixed, voice) + 3


def test_the_home_account_sees_devices_but_cannot_hear_them_or_change_commands(home, visit, tmp_path):
    with Server(tmp_path, *login(tmp_path, home.broker, "home")) as server:
        page = visit(server, "devices/kitchen/commands")
        expect(page.get_by_text("does not let this account write duomic/kitchen/web/request")).to_be_visible()
        for action in ("recording", "apply", "setup/quiet"):
            assert "does not let" in server.fetch(f"/api/devices/kitchen/{action}", b"{}")[1]
        assert server.fetch("/api/devices/kitchen/set/strength", b'"1"')[0] == 200
