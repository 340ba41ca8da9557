"""`duomic web` as a child process."""

import os
import re
import subprocess
import sys
import urllib.error
import urllib.request

from duomic.tools.sandbox import free_port

# The same command, but for a shorter set-up check.
_SHORTENED = (
    "import sys, duomic.cli, duomic.tools.placement as placement;"
    "placement.STEPS_S.update(quiet=1, tv=2, voice=2); sys.exit(duomic.cli.script())"
)


class Server:
    """Runs inside a `with` block, with its token and log in `folder`."""

    def __init__(self, folder, *arguments, listen="127.0.0.1"):
        self.port, self.log = free_port(), folder / "web.log"
        self._listen = f"{listen}:{self.port}"
        self._command = [
            sys.executable,
            "-P",
            "-c",
            _SHORTENED,
            *map(str, arguments),
            "--listen",
            self._listen,
        ]
        self._env = os.environ | {"XDG_STATE_HOME": str(folder), "DUOMIC_MODELS": str(folder / "models")}

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        found = re.search(r"(https?)://\S+/\?token=(\S+)", self.process.stdout.readline())
        assert found, self.log.read_text()
        self.token = found[2]
        self.origin = f"{found[1]}://{self._listen}"  # the printed name may not be this computer's
        self.url = f"{self.origin}/?token={self.token}"

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)

    def fetch(self, path, data=None, *, token=None, context=None, **headers):
        """The status, the body and the headers."""
        url = f"{self.origin}{path}?token={self.token if token is None else token}"
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        try:
            response = opener.open(urllib.request.Request(url, data, headers), timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode(), response.headers

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
