"""Messages and progress on standard error."""

import sys
import threading
from typing import Self

from duomic.tools.progress import log

_BAR_DELAY_S = 0.5
_LOG_DELAY_S, _LOG_PERIOD_S = 1.0, 30.0


def say(message: object) -> None:
    from tqdm import tqdm

    tqdm.write(f"duomic: {message}", file=sys.stderr)


class Progress:
    """A `Report` that shows a bar on a terminal, and elsewhere logs a line now and then.

    A thread draws it, so that a step which reports nothing is still shown.
    """

    def __init__(self, step: str) -> None:
        self._state: tuple[str, float | None] = step, None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._draw if sys.stderr.isatty() else self._log, daemon=True)

    def __call__(self, step: str, done: float | None) -> None:
        self._state = step, done

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def _draw(self) -> None:
        if self._finished.wait(_BAR_DELAY_S):
            return
        from tqdm import tqdm  # most jobs end without it

        with tqdm(total=1, bar_format="{desc}", leave=False) as bar:
            while not self._finished.wait(0.1):
                bar.desc, done = self._state
                bar.bar_format = "{desc} {elapsed}" + ("" if done is None else " {percentage:3.0f}% {bar}")
                bar.n = min(done or 0, 1)
                bar.refresh()

    def _log(self) -> None:
        wait = _LOG_DELAY_S
        while not self._finished.wait(wait):
            step, done = self._state
            log.info("%s", f"{step}..." if done is None else f"{step}: {done:.0%}")
            wait = _LOG_PERIOD_S
