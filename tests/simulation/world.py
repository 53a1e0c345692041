"""One seeded stream through the real core, session and commit protocol, on a real Redis, without Bytewax."""

import contextlib
import json
import random
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

from nearflow import outputs
from nearflow.chunks import Chunk
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.running.origin import Origin
from nearflow.running.session import Session
from nearflow.store import catalog, status
from nearflow.store.connection import Connection
from nearflow.store.keys import STREAMS, Keys
from nearflow.stream.core import Core
from tests import model
from tests.simulation.saboteur import Crash, Saboteur


class World:
    """With `streamed`, from the Redis stream to the Redis streams; else from a file to a file."""

    def __init__(self, connection: Connection, folder: Path, seed: int, count: int, *, streamed: bool) -> None:
        self._connection, self._streamed, self._rng = connection, streamed, random.Random(seed)
        self._settings = model.random_options(self._rng)
        # The tick releases what waits for the watermark, as the end of a file does.
        self._events = [*model.random_events(self._rng, count), {"op": "tick", "time": 1000 + count // 2}]
        name = uuid.uuid4().hex
        connection.keys = Keys(name)
        self._input, self._output = folder / f"{name}.jsonl", folder / f"{name}.out"
        self._options = Options.of(
            **self._settings, name=name, shards=self._rng.choice([1, 3]), output=None if streamed else self._output
        )
        self._turns = 0

    def run(self, plan: Callable[[int], str | None]) -> Saboteur:
        """Rerun after each crash until the input is done, then compare with the model."""
        self._feed()
        saboteur = Saboteur(plan, self._rng, lambda: self._life(commits=2))
        try:
            with saboteur.installed():
                while not self._survives():
                    saboteur.dead = False
            self._compare()
        except BaseException as failure:
            failure.add_note(f"options {self._settings}; faults: {'; '.join(saboteur.struck)}")
            raise
        catalog.drop(self._connection)
        return saboteur

    def _survives(self) -> bool:
        turn = self._turns + 1
        try:
            self._life()
        except Crash:
            return False
        except NearflowError as refusal:
            if self._turns == turn or "fenced" not in str(refusal):
                raise
            return False
        return self._turns == turn

    def _life(self, commits: int = 10**6) -> None:
        self._turns += 1
        rng, origin = self._rng, Origin.of(None if self._streamed else str(self._input), self._options)
        with contextlib.ExitStack() as stack:
            session = Session(self._connection, self._options, origin, threading.Event(), stack)
            core, group, seq = Core(session.options, workers=rng.randint(1, 3)), [], None
            while commits and seq != len(self._events):
                chunk = session.read(rng.randint(1, min(len(self._events) // 3, 12)), 0.05)
                if answered := core.process(Chunk() if chunk is None else chunk):
                    group.append(answered)
                    seq = answered.standing.seq if self._streamed or chunk.end else None
                    if seq == len(self._events) or rng.random() < 0.7:
                        session.commit(group)
                        group, commits = [], commits - 1

    def _feed(self) -> None:
        if not self._streamed:
            self._input.write_text("".join(json.dumps(event) + "\n" for event in self._events))
            return
        key = self._connection.keys.events
        with self._connection.node(key).pipeline(transaction=False) as pipeline:
            for event in self._events:
                pipeline.xadd(
                    key, {name: each if isinstance(each, str) else json.dumps(each) for name, each in event.items()}
                )
            pipeline.execute()

    def _compare(self) -> None:
        expected = model.expected(self._events, **self._settings)
        if self._streamed:
            streams = {kind.__struct_config__.tag: stream for kind, stream in outputs.STREAMS.items()}
            for stream in STREAMS:
                entries = self._connection.client.xrange(self._connection.keys.of(stream))
                found = model.comparable(fields[b"json"] for _, fields in entries)
                assert found == [each for each in expected if streams[each["type"]] == stream]
        else:
            assert model.comparable(self._output.read_bytes().splitlines()) == expected
        now = status.read(self._connection)
        assert (now.events, now.lag, now.waiting, sum(now.shards)) == (len(self._events), 0, 0, now.items)
