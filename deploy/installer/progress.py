"""Showing, on standard error, that a long step is still running."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

DELAY_S = 1.0
_ERASE_LINE = "\r\033[K"


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """A terminal shows `activity` and the time so far. Anything else gets one line. Quick steps show none."""
    started, finished = time.monotonic(), threading.Event()

    def show() -> None:
        while not finished.wait(DELAY_S):
            if not sys.stderr.isatty():
                print(f"{activity}...", file=sys.stderr, flush=True)
                return
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            print(f"{_ERASE_LINE}{activity} {minutes}:{seconds:02}", end="\r", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        if sys.stderr.isatty():
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
