import subprocess
import sys
from pathlib import Path


def test_a_short_run_through_every_kind_of_fault():
    command = [sys.executable, "-m", "scripts.faults", "stream", "--events=9000", "--faults=9", "--seed=1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("1 × ") == 9
