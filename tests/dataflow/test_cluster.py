import json
import os
import random
import socket
import subprocess
import sys

import pytest

from tests import model

NEARFLOW = [sys.executable, "-m", "nearflow"]


def test_two_processes_give_the_models_outputs():
    events = model.random_events(random.Random(0), 800)
    command = [*NEARFLOW, "replay", "-", "--processes", "2", "--workers", "2", "--window", "20", "--batch-size", "50"]
    done = subprocess.run(command, input="\n".join(map(json.dumps, events)), text=True, capture_output=True, check=True)
    assert model.comparable(done.stdout.splitlines()) == model.expected(events, window=20)


@pytest.mark.parametrize("victim", ["leader", "peer"])
def test_when_one_process_dies_the_other_stops_and_says_why(victim):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*NEARFLOW, "replay", "-", "--peers", "1", "--listen", address], **pipes) as leader,
        subprocess.Popen([*NEARFLOW, "join", address], **pipes) as peer,
    ):
        os.write(leader.stdin.fileno(), b'{"vector": [1]}\n')
        assert json.loads(leader.stdout.readline())["seq"] == 0
        dead, alive = (leader, peer) if victim == "leader" else (peer, leader)
        dead.kill()
        assert alive.wait(60) == 1
        assert alive.stderr.read().splitlines()[-1].startswith("error: lost the")
