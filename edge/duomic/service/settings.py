"""The settings file. docs/settings.md describes each key."""

import os
import re
import socket
import tomllib
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from duomic.errors import DuomicError
from duomic.hardware import pipes
from duomic.hardware.settings import CaptureSettings, word_or_path
from duomic.outputs.mqtt.broker import AudioMode, BrokerSettings, check_address, check_topic
from duomic.outputs.mqtt.homeassistant import HomeAssistantSettings
from duomic.service import schema
from duomic.storage.files import read_text

DEFAULT_PATH = Path("/etc/duomic/duomic.toml")
FORMAT = 1
LONG_BLOCK_MS = 128
MAX_CHARACTERS = 100_000


def _host_id() -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0]) or "duomic"


@dataclass(frozen=True)
class DeviceSettings:
    id: str = field(default_factory=_host_id)
    name: str = ""
    state_dir: Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.id):
            fix = "use up to 64 letters, digits, _ or -, and put anything else in device.name"
            raise DuomicError(f"device.id = {self.id!r} cannot be in a topic: {fix}")

    @property
    def state_folder(self) -> Path:
        if folder := self.state_dir or os.environ.get("STATE_DIRECTORY", "").partition(":")[0]:
            return Path(folder)
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "duomic", self.id)

    @property
    def room_file(self) -> Path:
        return self.state_folder / "room.npz"


@dataclass(frozen=True)
class CleanerSettings:
    strength: float = 1.0
    post_filter: bool = True
    model: Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise DuomicError(f"cleaner.strength = {self.strength:g} must be from 0 (bypass) to 1")


@dataclass(frozen=True)
class PanelSettings:
    leds: bool = True
    button: bool = True


@dataclass(frozen=True)
class OutputSettings:
    microphone: str = "auto"
    stdout: bool = False
    alsa: str = ""
    tap: str = "auto"

    def resolved(self, folder: Path) -> Self:
        """With each word in its standard form, and each path starting at `folder`."""
        microphone, tap = word_or_path(self.microphone, folder), word_or_path(self.tap, folder)
        alsa = "" if word_or_path(self.alsa, folder) == "off" else self.alsa
        return replace(self, microphone=microphone, tap=tap, alsa=alsa)


@dataclass(frozen=True)
class HermesSettings:
    site_id: str | None = None
    audio: AudioMode | None = None

    def __post_init__(self) -> None:
        if self.site_id is not None:
            check_topic("hermes.site_id", self.site_id)
            if "/" in self.site_id:
                raise DuomicError(f"hermes.site_id = {self.site_id!r} is one topic level: remove the slash")


@dataclass(frozen=True)
class WyomingSettings:
    host: str = "127.0.0.1"
    port: int = 10600

    def __post_init__(self) -> None:
        check_address("wyoming", self.host, self.port)


def _installed_preferences() -> Path | None:
    """The installer names them in the service's unit, which a rollback replaces, unlike the settings."""
    return Path(path) if (path := os.environ.get("DUOMIC_LVA_PREFERENCES")) else None


@dataclass(frozen=True)
class LvaSettings:
    url: str = "ws://127.0.0.1:6055"
    preferences: Path | None = field(default_factory=_installed_preferences)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"wss?://[^\s/]+\S*", self.url):
            raise DuomicError(f'lva.url = {self.url!r} must look like "ws://127.0.0.1:6055"')


@dataclass(frozen=True)
class WakeSettings:
    word: str = ""  # if empty, the assistant's
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise DuomicError(f"wake.threshold = {self.threshold:g} must be between 0 and 1, such as 0.9")

    def resolved(self, folder: Path) -> Self:
        """With a model's path starting at `folder`."""
        word = self.word.strip()
        is_file = word.lower().endswith((".json", ".tflite"))
        return replace(self, word=word_or_path(word, folder) if is_file else word)


@dataclass(frozen=True)
class CommandSettings:
    file: Path | None = None
    sounds: str = "default"  # an ALSA playback device, or "off"


@dataclass(frozen=True)
class Settings:
    """A table that is None is switched off."""

    version: int = FORMAT
    device: DeviceSettings = field(default_factory=DeviceSettings)
    capture: CaptureSettings = field(default_factory=CaptureSettings)
    cleaner: CleanerSettings = field(default_factory=CleanerSettings)
    panel: PanelSettings = field(default_factory=PanelSettings)
    outputs: OutputSettings = field(default_factory=OutputSettings)
    mqtt: BrokerSettings | None = None
    homeassistant: HomeAssistantSettings | None = field(default_factory=HomeAssistantSettings)
    hermes: HermesSettings | None = None
    wyoming: WyomingSettings | None = None
    lva: LvaSettings | None = None
    wake: WakeSettings | None = None
    commands: CommandSettings | None = None

    def __post_init__(self) -> None:
        for name in ("hermes", "commands"):
            if getattr(self, name) and not self.mqtt:
                raise DuomicError(f"[{name}] needs a broker: add an [mqtt] table")
        if self.commands == CommandSettings():  # `sounds` alone serves the commands from the page
            raise DuomicError("[commands] needs its phrases: set commands.file")

    def require_consent(self) -> None:
        """Room audio never crosses a network in the clear unless the user has said so."""
        if self.mqtt and not self.mqtt.private and self.mqtt.audio is None:
            raise DuomicError(
                f"room audio would reach {self.mqtt} unencrypted: set mqtt.tls = true, "
                'or set mqtt.audio to "off", or to "voice" or "continuous" to allow it'
            )


def load(path: Path | None = None) -> Settings:
    """Read `path`. With none, read `DEFAULT_PATH` if it exists, or else use the defaults."""
    if path is None and not DEFAULT_PATH.exists():
        return _with_default_block(Settings())
    path = path or DEFAULT_PATH
    text, folder = read_text(path, MAX_CHARACTERS), path.absolute().parent
    try:
        table = _parse(text)
        if isinstance(version := table.get("version"), int) and version > FORMAT:
            raise DuomicError(f"version is above {FORMAT}, so the file is newer than this duomic: upgrade it")
        settings = schema.build(Settings, table, folder)
    except DuomicError as error:
        raise DuomicError(f"{path}: {error}") from None
    capture, outputs = settings.capture.resolved(folder), settings.outputs.resolved(folder)
    wake = settings.wake.resolved(folder) if settings.wake else None
    if "wake" not in table and settings.lva and settings.lva.preferences:
        wake = WakeSettings()
    settings = replace(settings, capture=capture, outputs=outputs, wake=wake)
    return settings if "block_ms" in table.get("capture", {}) else _with_default_block(settings)


def _parse(text: str) -> dict[str, Any]:
    if re.search(r"^(?:[^.=#\n]*\.){100}", text, re.MULTILINE):  # tomllib's memory is quadratic in these
        raise DuomicError("a key has too many dots: write table.key")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise DuomicError(f"{error}: {_syntax_fix(text, error)}") from None
    except RecursionError:
        raise DuomicError("its brackets are nested too deeply: no setting is a list") from None
    except ValueError:  # Python's limit on the digits of an int
        raise DuomicError("a number in it is too large") from None


def _with_default_block(settings: Settings) -> Settings:
    """Long blocks take a quarter less CPU. Short ones are kept where the delay matters."""
    microphone = pipes.chosen(settings.outputs.microphone, pipes.MICROPHONE)
    reference = pipes.chosen(settings.capture.reference, pipes.PLAYBACK)
    if microphone or reference or settings.outputs.alsa or settings.commands or settings.wake:
        return settings
    return replace(settings, capture=replace(settings.capture, block_ms=LONG_BLOCK_MS))


def _syntax_fix(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Word processors and web pages swap in quotes and spaces that look plain."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii():
            return f"retype the {unicodedata.name(character, 'character').lower()} there in plain text"
    return 'write each setting once, as key = "text", 12 or true'
