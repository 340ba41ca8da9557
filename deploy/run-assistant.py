"""Linux Voice Assistant, for its service. Run it with the assistant's Python, from the assistant's folder.

When PipeWire goes away, the assistant's audio thread calls sys.exit, which ends that thread alone and leaves
it deaf. Here that ends the process, so that systemd starts it again.
"""

import os
import runpy
import sys
import threading


def thread_failed(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is SystemExit:
        os._exit(1)
    threading.__excepthook__(failure)


threading.excepthook = thread_failed
sys.path[0] = ""
runpy.run_module("linux_voice_assistant", run_name="__main__", alter_sys=True)
