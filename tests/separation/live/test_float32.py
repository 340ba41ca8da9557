"""No kernel of the live path computes in float64. Cached code cannot be inspected, so this compiles it."""

import os
import subprocess
import sys

CHECK = r"""
import re
import numpy as np
from duomic import Cleaner
from duomic.kernels.jit import kernel
from duomic.separation.live import stream

def wide(function):
    # Arithmetic and conversions. numba's reshape compares two sizes as doubles, which touches no sound.
    code = function.inspect_llvm(function.signatures[0])
    assert "fmul" in code
    return re.findall(r"= (?:fadd|fsub|fmul|fdiv|fpext|fptrunc|.*call.*@llvm\.)[^\n]*double.*", code)

@kernel
def careless(x):
    x[0] = x[1] * 0.1

careless(np.ones(2, np.float32))
assert wide(careless), "the check cannot see float64"
Cleaner()
assert not wide(stream.stream), wide(stream.stream)
"""


def test_the_compiled_kernels_hold_no_float64(tmp_path):
    (tmp_path / "check.py").write_text(CHECK)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, tmp_path / "check.py"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
