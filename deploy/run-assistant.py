"""Linux Voice Assistant, for its service. Run it with the assistant's Python, from the assistant's folder.

When PipeWire goes away, the assistant's audio thread calls sys.exit, which ends that thread alone and leaves
it deaf. Here that ends the process, so that systemd starts it again.

duomic wakes it with `start_listening`, which would start a request with no wake word. Here that carries the
word, by which Home Assistant lets only one of the satellites in a room answer.
"""

import os
import runpy
import sys
import threading
from importlib import import_module
from typing import Any


def thread_failed(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is SystemExit:
        os._exit(1)
    threading.__excepthook__(failure)


def start_listening(satellite: Any) -> None:
    state = satellite.state
    if active := [word for word in state.wake_words.values() if word.id in state.active_wake_words]:
        satellite.wakeup(active[0])
    else:
        push_to_talk(satellite)


threading.excepthook = thread_failed
sys.path[0] = ""
protocol = import_module("linux_voice_assistant.satellite").VoiceSatelliteProtocol
push_to_talk, protocol.start_listening = protocol.start_listening, start_listening
runpy.run_module("linux_voice_assistant", run_name="__main__", alter_sys=True)
