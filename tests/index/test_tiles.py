"""The tiles for lesser CPUs than this one, each in a process that Numba compiles for that CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nearflow.index.dot.products import ISA

TARGETS = {
    "portable": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
}
CHECK = """
import sys, pytest
from nearflow.index.dot.products import ISA
assert ISA == sys.argv[1]
sys.exit(pytest.main(["-q", "-x", "tests/index/test_cells.py", "-k", "(hard or few) and sqeuclidean"]))
"""


@pytest.mark.parametrize("isa", ["portable"] if ISA == "portable" else TARGETS)
def test_each_tile_that_this_cpu_can_run_is_exact(isa):
    root, environment = Path(__file__).parents[2], os.environ | TARGETS[isa]
    done = subprocess.run([sys.executable, "-c", CHECK, isa], cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
