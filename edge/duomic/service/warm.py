"""Filling numba's cache ahead of the first start."""

import multiprocessing
import tempfile
from importlib import import_module
from pathlib import Path

from duomic.errors import DuomicError

_COMMANDS = 'wake = "computer"\n[intents]\nStop = "stop"\n'
_TYPED_COMMANDS = _COMMANDS + 'Lights = "turn on the lights"\n'


def warm() -> None:
    """Compile every kernel, and import every module, that the daemon can use under any settings.

    Each stage has a process of its own, as the compiler never gives memory back and a Zero 2 W has little.
    """
    for stage in (_cleaner, _echo, _spotter, _typed):
        process = multiprocessing.get_context("fork").Process(target=stage)
        process.start()
        process.join()
        if process.exitcode:
            cause = "was killed: is memory short?" if process.exitcode < 0 else "failed"
            raise DuomicError(f"compiling the {stage.__name__[1:]} kernels {cause}")


def _cleaner() -> None:
    from duomic.pipeline import Pipeline
    from duomic.recognition.wake import words
    from duomic.recognition.wake.listener import WakeListener
    from duomic.separation.live.cleaner import Cleaner

    Pipeline(cleaner := Cleaner()).warm_up()
    if words.available():
        WakeListener(words.BUILT_IN[0], cleaner)


def _echo() -> None:
    from duomic.echo.canceller import EchoCanceller

    EchoCanceller().warm_up()
    for name in (
        "outputs.wyoming",
        "service.daemon",
        "outputs.lva",
        "service.live_commands",
        "service.wake_words",
    ):
        import_module(f"duomic.{name}")


def _spotter() -> None:
    _recognise(_COMMANDS)


def _typed() -> None:
    from duomic.recognition.typed import weights

    if weights.path().exists():
        _recognise(_TYPED_COMMANDS)


def _recognise(commands: str) -> None:
    from duomic.recognition.commands import load_commands
    from duomic.recognition.spotter import Spotter

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "commands.toml")).write_text(commands)
        Spotter(load_commands(path))
