import signal
import subprocess
import sys

SCRIPT = """import signal, time
from nearflow.dataflow import execution
time.monotonic = lambda: now
with execution.stop_on_signals() as stop:
    for now in (0, 0.001, 5):
        signal.raise_signal(signal.SIGTERM)
        print(stop.is_set(), flush=True)
"""


def test_a_signal_delivered_twice_stops_in_order_and_a_later_one_at_once():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.stdout.split(), done.returncode) == (["True", "True"], -signal.SIGTERM)
