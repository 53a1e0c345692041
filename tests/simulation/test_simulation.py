"""The seeded simulator. A test's id holds its seed; NEARFLOW_SEEDS=FIRST:LAST runs others."""

import contextlib
import itertools
import os
import random

import pytest

from nearflow.options import Options
from nearflow.store import checkpoint, staging
from nearflow.store.connection import Connection
from scripts.faults import servers
from tests.simulation.saboteur import CUTS, USURPED
from tests.simulation.world import World

SEEDS = range(*map(int, os.environ.get("NEARFLOW_SEEDS", "0:8").split(":")))


@pytest.fixture(scope="module", params=["standalone", "cluster"])
def connection(request, tmp_path_factory):
    with (
        getattr(servers, request.param)(tmp_path_factory.mktemp("simulation"), "--appendfsync", "no") as nodes,
        contextlib.closing(Connection(Options.of(redis=nodes[0].url))) as connection,
    ):
        yield connection


@pytest.mark.parametrize(
    ("ends", "fault"), [*(("files", each) for each in CUTS), ("streams", "unanswered, reconnect"), ("streams", USURPED)]
)
def test_one_fault_at_each_step_in_turn(connection, tmp_path, ends, fault):
    seed, step = SEEDS[0] + len(fault), 0
    while True:
        step += 1
        world = World(connection, tmp_path, seed, 16, streamed=ends == "streams")
        if not world.run({step: fault}.get).struck:
            break
    assert step > 10


@pytest.mark.parametrize("seed", SEEDS, ids="seed={}".format)
@pytest.mark.parametrize("ends", ["files", "streams"])
def test_many_faults_in_a_long_stream(connection, tmp_path, monkeypatch, ends, seed):
    if seed % 2:
        monkeypatch.setattr(checkpoint, "_PART_BYTES", 100)
        monkeypatch.setattr(staging, "_PIECE_BYTES", 1000)
    rng = random.Random(seed)
    # The lock on an output file keeps a successor out.
    faults = CUTS + [USURPED] * (ends == "streams")
    plan = {step: rng.choice(faults) for step in itertools.accumulate(rng.randint(1, 20) for _ in range(25))}
    assert World(connection, tmp_path, seed, 400, streamed=ends == "streams").run(plan.get).struck
