"""These fail when a new numba, llvmlite or rocket-fft defeats what `loading.py` and `cache.py` rely on."""

import json
import subprocess
import sys

import pytest

from duomic import Cleaner
from duomic.echo.canceller import EchoCanceller

PROGRAM = r"""
import json, re, sys
from duomic.kernels.loading import loading_kernels

with loading_kernels():
    import numpy as np
    from duomic import Cleaner
    from duomic.echo.canceller import EchoCanceller
    from duomic.separation.live.stream import stream

    cleaner = Cleaner()
    EchoCanceller().warm_up()
mappings = re.findall(r"libllvmlite\.so\n(?:.*\n)*?Rss: +(\d+)", open("/proc/self/smaps").read())
print(json.dumps({
    "llvm_mb": [int(kb) / 1024 for kb in mappings],
    "modules": list(sys.modules),
    "hits": sum(stream.stats.cache_hits.values()),
    "output": float(cleaner.process(np.random.default_rng(0).normal(size=(4096, 2))).std()),
}))
"""


@pytest.fixture(scope="module")
def loaded():
    Cleaner(), EchoCanceller().warm_up()  # fills the cache
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))


def test_cached_kernels_run_without_scipy_or_numbas_compiler(loaded):
    assert loaded["hits"] == 1
    assert loaded["output"] > 0
    assert not {"scipy.fft", "scipy.linalg", "numba.np.linalg"} & set(loaded["modules"])


def test_llvms_code_is_no_longer_resident(loaded):
    assert loaded["llvm_mb"]
    assert sum(loaded["llvm_mb"]) < 20
