"""Setting a card's controls by their raw names, through amixer: pyalsaaudio cannot reach them."""

import re
import subprocess

from duomic.errors import DuomicError
from duomic.hardware.boards import Board

_CONTROL = re.compile(r"^numid=\d+,iface=MIXER,name='(.*)'.*\n(?:  ;.*\n)+  : values=(.*)", re.MULTILINE)


def read(card: str) -> dict[str, str]:
    """Each control's values, as amixer prints them: "on,on", "39,39", or the index of a choice."""
    return dict(_CONTROL.findall(_amixer(card, "contents")))


def differences(found: dict[str, str], wanted: dict[str, str]) -> list[str]:
    return [
        f"'{name}' is {found[name]}, not {value}" if name in found else f"'{name}' does not exist"
        for name, value in wanted.items()
        if found.get(name) != value
    ]


def apply(card: str, board: Board, gain_db: float | None, *, speaker: bool) -> None:
    """Give the card the board's settings and read them back. With `speaker`, also its playback levels."""
    wanted = board.controls(gain_db)
    if not wanted:
        return
    found = read(card)
    changes = {name: value for name, value in wanted.items() if found.get(name, value) != value}
    if speaker:
        changes |= _playback_levels(found, board, changes)
    if changes:
        _amixer(card, "--stdin", "".join(f"cset \"name='{name}'\" {to}\n" for name, to in changes.items()))
        found = read(card)
    if wrong := differences(found, wanted):
        raise DuomicError(
            f"the mixer of {card} did not take {len(wrong)} of the settings for a {board.title} "
            f"({wrong[0]}): check [capture] board, and stop any program that resets the mixer"
        )


def _playback_levels(found: dict[str, str], board: Board, capture_changes: dict[str, str]) -> dict[str, str]:
    """The playback controls to raise: those that nobody has set.

    The mixer itself shows whether duomic has set it before. A record on disk would not do, because a power
    cut loses the levels that ALSA saves at shutdown.
    """

    def is_at(name: str, step: int | None) -> bool:
        return found.get(name) == f"{step},{step}"

    gain = board.gain
    first_time = any(
        not gain or name != gain.control or is_at(name, gain.reset_step) for name in capture_changes
    )
    if not first_time and not all(is_at(name, volume.alsactl) for name, volume in board.speaker.items()):
        return {}
    return {
        name: f"{volume.level},{volume.level}"
        for name, volume in board.speaker.items()
        if is_at(name, volume.reset) or is_at(name, volume.alsactl)
    }


def _amixer(card: str, command: str, script: str = "") -> str:
    try:
        done = subprocess.run(
            ["amixer", "-D", f"hw:CARD={card}", command],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10,
        )
    except FileNotFoundError as error:
        raise DuomicError("cannot set the mixer without amixer: install alsa-utils") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DuomicError(f"cannot reach the mixer of {card}: {error}") from error
    if done.returncode:
        raise DuomicError(f"cannot reach the mixer of {card}: {' '.join(done.stderr.split())}")
    return done.stdout
