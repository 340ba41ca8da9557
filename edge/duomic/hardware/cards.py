"""Finding a sound card by name, telling which board it is, and naming who holds it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from duomic.errors import DuomicError
from duomic.hardware import mixer
from duomic.hardware.boards import Board, board_named, boards
from duomic.hardware.pcm import alsa

PROC = Path("/proc")
_CARD_IN_DEVICE = re.compile(r"""(?:plughw|hw|dsnoop|sysdefault):(?:CARD=)?["']?([\w-]+)""")


@dataclass(frozen=True)
class Location:
    device: str  # the ALSA PCM to open
    card: str | None  # the id of the card behind it; None for a plugin, whose mixer is left alone
    board: Board


def locate(device: str = "auto", board: str = "auto") -> Location:
    """Resolve `device`, which is "auto", a card's id or any ALSA PCM. Card numbers change between boots."""
    present = _cards()
    named = None if board == "auto" else board_named(board)
    hats = [card for each in ([named] if named else boards().values()) for card in each.cards]
    hat = next((card for card in hats if card in present.values()), None)
    card: str | None = None
    if device == "auto":
        card = hat or _only_card(present, named)
        device = f"hw:CARD={card},DEV=0"
    elif device in present.values():
        card, device = device, f"hw:CARD={device},DEV=0"
    elif match := _CARD_IN_DEVICE.match(device):
        card = present.get(int(match[1])) if match[1].isdecimal() else match[1]
        if card not in present.values():
            raise DuomicError(f"there is no sound card {match[1]} ({_listing(present)}): check its cable")
    elif named:  # a PCM of the user's own, perhaps shared, on top of the HAT
        card = hat
    return Location(device, card, named or _identify(card))


def holder(card: str | None) -> str:
    """The names of the programs that have the card's capture PCM open."""
    names = []
    for status in sorted(PROC.glob(f"asound/{card or 'card*'}/pcm*c/sub*/status")):
        with suppress(OSError):
            if match := re.search(r"owner_pid\s*: (\d+)", status.read_text()):
                names.append(_process(match[1]))
    return " and ".join(dict.fromkeys(names)) or "another program"


def _process(thread: str) -> str:
    try:
        process = re.findall(r"Tgid:\s*(\d+)", (PROC / thread / "status").read_text(errors="replace"))[0]
        return f"{(PROC / process / 'comm').read_text(errors='replace').strip()} (process {process})"
    except OSError:  # a sandbox may hide other users' processes
        return f"process {thread}"


def _cards() -> dict[int, str]:
    try:
        return dict(zip(alsa().card_indexes(), alsa().cards(), strict=False))
    except alsa().ALSAAudioError as error:
        raise DuomicError(f"cannot list the sound cards: {error}") from error


def _only_card(present: dict[int, str], board: Board | None) -> str:
    recorders = [card for card in present.values() if any(PROC.glob(f"asound/{card}/pcm0c"))]
    if len(recorders) == 1 and not (board and board.cards):
        return recorders[0]
    raise DuomicError(
        f"no {board.title if board and board.cards else 'microphone HAT'} was found ({_listing(present)}): "
        "check its overlay in config.txt and that this user is in the audio group, or set [capture] device"
    )


def _listing(present: dict[int, str]) -> str:
    return f"cards: {', '.join(present.values()) or 'none'}"


def _identify(card: str | None) -> Board:
    """Seeed's overlays give both revisions one id, and clones have any id, so the controls decide."""
    if card is not None:
        with suppress(DuomicError):
            controls = mixer.read(card)
            fitting = [
                each for each in boards().values() if each.mixer and each.mixer.keys() <= set(controls)
            ]
            if fitting:
                return next((each for each in fitting if card in each.cards), fitting[-1])
    return next((each for each in boards().values() if card in each.cards), boards()["generic"])
