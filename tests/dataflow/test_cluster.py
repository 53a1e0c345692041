import json
import os
import random
import subprocess
import sys
import threading
from contextlib import contextmanager
from subprocess import PIPE

import pytest

from nearflow.dataflow import cluster, execution, trust
from nearflow.errors import NearflowError
from scripts.benchmarks.harness.processes import free_port
from tests import model

NEARFLOW = [sys.executable, "-m", "nearflow"]


def test_two_processes_give_the_models_outputs():
    events = model.random_events(random.Random(0), 800)
    command = [*NEARFLOW, "replay", "-", "--processes", "2", "--workers", "2", "--window", "20", "--batch-size", "50"]
    done = subprocess.run(command, input="\n".join(map(json.dumps, events)), text=True, capture_output=True, check=True)
    assert model.comparable(done.stdout.splitlines()) == model.expected(events, window=20)


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setenv(trust.SECRET, "known to both processes")
    return f"127.0.0.1:{free_port()}"


@contextmanager
def started(*arguments):
    with subprocess.Popen([*NEARFLOW, *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("victim", ["leader", "peer"])
def test_when_one_process_dies_the_other_stops_and_says_why(address, victim):
    with started("replay", "-", "--peers", "1", "--listen", address) as leader, started("join", address) as peer:
        os.write(leader.stdin.fileno(), b'{"vector": [1]}\n')
        assert json.loads(leader.stdout.readline())["seq"] == 0
        dead, alive = (leader, peer) if victim == "leader" else (peer, leader)
        dead.kill()
        assert alive.wait(60) == 1
        assert alive.stderr.read().splitlines()[-1].startswith("error: lost the")
        assert peer.stdout.read() == ""


def test_only_a_process_that_knows_the_secret_joins(address, monkeypatch):
    with started("replay", "-", "--peers", "1", "--listen", address) as leader:
        for secret, refusal in [
            ("", "set NEARFLOW_PEER_SECRET"),
            ("another long secret", "not a leader with the same"),
        ]:
            with monkeypatch.context() as patch, pytest.raises(NearflowError, match=refusal):
                patch.setenv(trust.SECRET, secret)
                execution.join(address, 0)
        with started("join", address) as peer:
            printed, said = leader.communicate('{"vector": [1]}\n', 60)
            assert (json.loads(printed)["seq"], leader.returncode, peer.wait(60)) == (0, 0, 0)
    assert "turned away" in said


def test_a_flow_does_not_start_when_another_program_takes_a_peers_place(address):
    """The peer that has joined never starts Bytewax. A plain Bytewax flow connects in its stead."""
    plain = """import sys, bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, cluster_main
op.output("out", op.input("in", flow := Dataflow("other"), TestingSource([])), TestingSink([]))
cluster_main(flow, sys.argv[1:], 1)"""
    with (
        started("replay", "-", "--peers", "1", "--listen", address, "--workers", "1") as leader,
        cluster.joining(address, 0) as (plan, lifelines),
        subprocess.Popen([sys.executable, "-c", plain, *plan.addresses], stdout=PIPE, stderr=PIPE) as other,
    ):
        threading.Thread(target=lifelines.vouch, daemon=True).start()
        printed, said = leader.communicate('{"vector": [1]}\n', 60)
        other.kill()
    assert (leader.returncode, printed) == (1, "")
    assert "something else connected" in said
