"""`duomic commands`: a commands file for what a Home Assistant exposes to Assist."""

import json
import re
from collections import defaultdict
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from hassil.util import remove_punctuation
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from duomic.errors import DuomicError
from duomic.recognition.grammar import normal
from duomic.recognition.templates import WORD, Phrase, Templates
from duomic.recognition.typed.spelling import is_english

Names = dict[str, list[str]]  # "area" or an entity's domain -> names and aliases

_TIMEOUT_S = 30
_SCHEMES = {"http": "ws", "https": "wss"}
_SWITCHED = ("light", "switch", "fan", "input_boolean", "media_player", "humidifier", "climate")
# Each slot of names: the domains that it holds.
_SLOTS = {
    "area": ("area",),
    "device": _SWITCHED,
    **{kind: (kind,) for kind in ("light", "cover", "lock", "climate", "media_player", "scene", "script")},
}
# The intent, the slot that must have names, and phrases that Assist understands. Nothing unlocks a door.
_PHRASES = (
    ("Power", "device", "(turn | switch) ({state} [the] {device:name} | [the] {device:name} {state})"),
    ("Lights", "light", "(turn | switch) ({state} [the] {area} light[s] | [the] {area} light[s] {state})"),
    ("Lights", "light", "(turn | switch) {state} the lights in the {area}"),
    ("Brightness", "light", "set [the] {area} light[s] to {0..100:brightness} percent"),
    ("Brightness", "light", "set [the] {light:name} [brightness] to {0..100:brightness} percent"),
    ("Cover", "cover", "{motion} [the] {cover:name}"),
    ("Lock", "lock", "lock [the] {lock:name}"),
    ("Temperature", "climate", "set [the] {climate:name} [temperature] to {5..95:temperature} degrees"),
    ("Playback", "media_player", "{playback} [the] {media_player:name}"),
    ("Scene", "scene", "activate [the] {scene:name} [scene]"),
    ("Script", "script", "run [the] {script:name} [script]"),
)
_CHOICES = {"state": ("on", "off"), "motion": ("open", "close"), "playback": ("pause", "resume")}


def fetch(url: str, token: str) -> Names:
    """The areas, and the entities exposed to Assist, by Home Assistant's WebSocket API."""
    numbers = count(1)

    def ask(kind: str, **fields: Any) -> Any:
        connection.send(json.dumps({"id": next(numbers), "type": kind, **fields}))
        reply = json.loads(connection.recv(_TIMEOUT_S))
        if reply["success"]:
            return reply["result"]
        if reply["error"]["code"] == "unauthorized":
            raise DuomicError("only an administrator's token can list what is exposed")
        raise DuomicError(f"Home Assistant refused {kind}: {reply['error']['message']}")

    try:
        with connect(endpoint(url), proxy=None, max_size=1 << 28) as connection:
            if json.loads(connection.recv(_TIMEOUT_S))["type"] != "auth_required":
                raise ValueError("it does not ask for a token")
            connection.send(json.dumps({"type": "auth", "access_token": token}))
            if json.loads(connection.recv(_TIMEOUT_S))["type"] != "auth_ok":
                raise DuomicError("Home Assistant refused the token: make a long-lived one in your profile")
            listed = ask("homeassistant/expose_entity/list")["exposed_entities"]
            exposed = {entity for entity, assistants in listed.items() if assistants.get("conversation")}
            entries = ask("config/entity_registry/get_entries", entity_ids=sorted(exposed))
            names: Names = defaultdict(list)
            for area in ask("config/area_registry/list"):
                names["area"] += [area["name"], *area["aliases"]]
            for state in ask("get_states"):
                if (entity := state["entity_id"]) in exposed:
                    domain, _, key = entity.partition(".")
                    own = str(state["attributes"].get("friendly_name") or key.replace("_", " "))
                    names[domain] += [own, *filter(None, (entries[entity] or {}).get("aliases", ()))]
            return names
    except (OSError, WebSocketException) as error:
        raise DuomicError(f"cannot reach Home Assistant at {url}: {error}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DuomicError(f"{url} does not answer as Home Assistant does ({error!r})") from error


def endpoint(url: str) -> str:
    """Any page of the Home Assistant will do, as its API is always at the root."""
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and not (parts.username or parts.password):
            return f"{_SCHEMES[parts.scheme]}://{parts.netloc}/api/websocket"
    except (KeyError, ValueError):
        pass
    raise DuomicError("write the address as a browser shows it, such as http://homeassistant.local:8123")


def commands_file(names: Names, wake: str) -> tuple[str, list[str]]:
    """The file's text, and the names left out because they cannot be said as they are written."""
    slots: dict[str, dict[str, str]] = {
        slot: {word: word for word in words} for slot, words in _CHOICES.items()
    }
    left_out = set()
    for slot, domains in _SLOTS.items():
        slots[slot] = {}
        for name in sorted(_printable(name) for domain in domains for name in names.get(domain, ())):
            if phrase := _phrase(name):
                slots[slot].setdefault(phrase, name)
            else:
                left_out.add(name)
    intents = defaultdict(list)
    for intent, needed, text in _PHRASES:
        if slots[needed] and all(slots[slot] for slot in _slots_in(text)):
            intents[intent].append(text)
    if not intents:
        raise DuomicError("nothing that takes commands is exposed: see Settings, Voice assistants, Expose")
    phrases = [Phrase(intent, text) for intent, texts in intents.items() for text in texts]
    used = {slot: slots[slot] for phrase in phrases for slot in _slots_in(phrase.template)}
    templates = Templates(phrases, wake=wake)
    for slot, values in used.items():
        templates.define(slot, dict(values))
    templates.compile(())  # refuses what the daemon would

    lines = [
        "# What Home Assistant exposes to Assist. Edit it freely.",
        f"wake = {_quoted(wake)}",
        "",
        "[intents]",
    ]
    for intent, texts in intents.items():
        lines += [f"{intent} = [", *(f"    {_quoted(text)}," for text in texts), "]"]
    for slot, values in used.items():
        lines += [
            "",
            f"[slots.{slot}]",
            *(f"{_quoted(key)} = {_quoted(name)}" for key, name in values.items()),
        ]
    return "\n".join(lines) + "\n", sorted(left_out)


def _slots_in(template: str) -> list[str]:
    return re.findall(r"\{([a-z_]+)", template)


def _printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _phrase(name: str) -> str:
    """A template of just the words by which Assist knows a name; nothing if a request cannot hold them."""
    words = remove_punctuation(normal(name)).split()
    if not all(WORD.fullmatch(word) and is_english(word) for word in words):
        return ""
    return re.sub(r"([()\[\]{}|<>\\])", r"\\\1", " ".join(words))


def _quoted(text: str) -> str:
    """Printable text is quoted in TOML as in JSON."""
    return json.dumps(_printable(text), ensure_ascii=False)
