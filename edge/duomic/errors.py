"""The error that users see."""

from importlib.util import find_spec


class DuomicError(ValueError):
    """Bad input or a bad set-up. The message is one line that names the cause and, if known, the fix."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise unless `module`, which the optional dependency `extra` installs, can be imported."""
    if not find_spec(module):
        raise DuomicError(f"{purpose} needs the '{extra}' extra: pip install 'duomic[{extra}]'")
