import os
import subprocess
import sys

import pytest


@pytest.fixture
def isolated(request):
    """For programs that open ports or announce themselves. Call it after building their rigs.

    It runs the test again with only a loopback of its own, and returns True in that run alone.
    """

    def inside():
        if "DUOMIC_ISOLATED" in os.environ:
            return True
        unshare = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable]
        command = [*unshare, "-m", "pytest", "-q", "-m", "slow", f"{request.path}::{request.node.name}"]
        assert subprocess.run(command, env=os.environ | {"DUOMIC_ISOLATED": "1"}).returncode == 0
        return False

    return inside
