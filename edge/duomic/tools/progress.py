"""Telling a front end what a long job is doing."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

Report = Callable[[str, float | None], None]  # the current step, and how much of it is done: 0 to 1, if known

log = logging.getLogger("duomic.progress")


def unreported(step: str, done: float | None) -> None:
    """The `Report` of a caller that shows none."""


@cache
def announce_compilation() -> None:
    """Log once if numba starts to compile, as it does only when its cache lacks a kernel. Imports numba."""
    from numba.core import event

    @cache
    def announce() -> None:
        log.info("compiling for this machine: the first run is slow, and later ones are not")

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            announce()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Listener())
