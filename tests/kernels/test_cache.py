"""Nothing that can happen to the kernel cache stops a start."""

import os
import subprocess
import sys

PROGRAM = """
from duomic.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def test_a_damaged_or_unwritable_cache_only_costs_a_compilation(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(**env):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | env
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=env, text=True).split()

    assert run() == ["42", "0"]
    (index,), (code,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    whole = code.read_bytes()
    start = whole.index(b"\x7fELF") + 16
    code.write_bytes(whole[:start] + bytes(512) + whole[start + 512 :])  # still a valid pickle
    assert run() == ["42", "0"]
    index.write_bytes(index.read_bytes()[:40])
    assert run() == ["42", "0"]
    assert run() == ["42", "1"]

    (blocked := tmp_path / "__pycache__").touch()  # a file, so that not even root can make the folder
    assert run(NUMBA_CACHE_DIR=str(blocked / "x"), XDG_CACHE_HOME=str(blocked), HOME=str(blocked)) == [
        "42",
        "0",
    ]


def test_a_change_to_anything_that_a_kernel_imports_is_noticed_in_any_folder(tmp_path):
    header = "from duomic.kernels.jit import kernel\n"
    for folder in ("top", "middle", "bottom"):
        (tmp_path / "tree" / folder).mkdir(parents=True)
    (tmp_path / "tree/top/caller.py").write_text(
        f"{header}from tree.middle import (\n    callee,\n)\n@kernel\ndef ask():\n    return callee.value()\n"
    )
    (tmp_path / "tree/middle/callee.py").write_text(
        f"{header}from tree.bottom.constants import VALUE\n@kernel\ndef value():\n    return VALUE\n"
    )

    def run():
        program = "from tree.top.caller import ask; print(ask(), sum(ask.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True).split()

    for answer in ("1", "2"):
        (tmp_path / "tree/bottom/constants.py").write_text(f"VALUE = {answer}\n")
        assert run() == [answer, "0"]
    (tmp_path / "tree/top/unrelated.py").write_text("OTHER = 3\n")
    assert run() == ["2", "1"]
