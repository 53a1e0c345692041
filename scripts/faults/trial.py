"""A stream fed in stretches, with one fault while the engine works on each."""

import contextlib
import filecmp
import itertools
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from nearflow import outputs
from nearflow.options import Options
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.connection import Connection
from nearflow.store.keys import STREAMS
from nearflow.store.patience import Patience
from scripts.benchmarks.harness.processes import NEARFLOW, nearflow, started
from scripts.faults import events
from scripts.faults.engine import Broken, Engine
from scripts.faults.hosts import OtherHost
from scripts.faults.servers import Server, until


class Trial:
    """Without `streamed`, from a followed file to a file; with it, from `nearflow send` to the Redis streams."""

    def __init__(
        self, folder: Path, servers: list[Server], seed: int, *, streamed: bool, host: OtherHost | None
    ) -> None:
        self._folder, self._servers, self._seed, self._streamed, self._host = folder, servers, seed, streamed, host
        self._rng = random.Random(seed)
        self._store = ("--redis", servers[0].url)
        self._connection = Connection(Options.of(redis=servers[0].url))
        self._patience = Patience(self._connection)
        (folder / "events.jsonl").touch()
        self._engine = self._started()

    def run(self, count: int, faults: int) -> Counter[str]:
        """How often each fault struck. Raises `Broken` unless the output equals that of `replay`."""
        lines, struck = events.lines(self._seed, count), Counter[str]()
        for number, fault in zip(range(faults), self._faults(), strict=False):
            first, last = count * number // faults, count * (number + 1) // faults
            while fault == self.kill_one_process and self._engine.processes == 1:
                self.kill_engine()
            self._await_engine()
            with self._feeding(b"".join(itertools.islice(lines, last - first))):
                self._await_commit(self._rng.randint(first + 1, (first + last + 1) // 2))
                time.sleep(self._rng.random() / 200)
                fault()
            struck[fault.__name__.replace("_", " ")] += 1
        self._await_engine()
        self._await_commit(count)
        self._engine.signal(signal.SIGTERM)
        self._engine.expect_exit(0)
        self._compare()
        return struck

    def close(self) -> None:
        self._engine.kill()
        self._connection.close()

    def kill_engine(self) -> None:
        self._engine.kill()
        self._engine = self._started()

    def kill_one_process(self) -> None:
        self._engine.kill_peer()
        self._restart(1, "error: ")

    def stop_and_rescale(self) -> None:
        self._engine.signal(signal.SIGTERM)
        self._restart(0)

    def pause_engine(self) -> None:
        self._engine.signal(signal.SIGSTOP)
        time.sleep(self._rng.random())
        self._engine.signal(signal.SIGCONT)

    def replace_paused_engine(self) -> None:
        with contextlib.ExitStack() as stack:
            paused = self._engine
            stack.callback(paused.kill)
            paused.signal(signal.SIGSTOP)
            self._engine = self._started()
            self._await_engine()
            paused.signal(signal.SIGCONT)
            paused.expect_exit(1, "fenced")

    def kill_redis(self) -> None:
        server = self._rng.choice(self._servers)
        server.kill()
        server.start()

    def kill_redis_and_engine(self) -> None:
        self._engine.signal(signal.SIGKILL)
        self.kill_redis()
        self.kill_engine()

    def pause_redis(self) -> None:
        self._rng.choice(self._servers).pause(self._rng.random())

    def cut_connections(self) -> None:
        for server in self._servers:
            server.cut_connections()

    def unplug_host(self) -> None:
        assert self._host
        self._host.plug("down")
        self._engine.expect_exit(1, "error: lost")
        self._host.plug("up")
        self.kill_engine()

    def _faults(self) -> Iterator[Callable[[], None]]:
        """Every kind once, in a new order each time round."""
        kinds = [self.kill_engine, self.kill_one_process, self.stop_and_rescale, self.pause_engine]
        kinds += [self.kill_redis, self.kill_redis_and_engine, self.pause_redis, self.cut_connections]
        kinds += [self.replace_paused_engine] * self._streamed + [self.unplug_host] * bool(self._host)
        while True:
            yield from self._rng.sample(kinds, len(kinds))

    def _started(self) -> Engine:
        ends = ("--retain", 2**40) if self._streamed else ("events.jsonl", "--follow", "-o", "out.jsonl")
        return Engine((*ends, *self._store, *events.OPTIONS), self._folder, self._rng, self._host)

    def _restart(self, status: int, saying: str = "") -> None:
        self._engine.expect_exit(status, saying)
        self.kill_engine()

    @contextlib.contextmanager
    def _feeding(self, stretch: bytes) -> Iterator[None]:
        with open(self._folder / "events.jsonl", "ab") as file:
            file.write(stretch)
        if not self._streamed:
            yield
            return
        (self._folder / "stretch.jsonl").write_bytes(stretch)
        with started(NEARFLOW, "send", "stretch.jsonl", *self._store, cwd=self._folder, stderr=subprocess.PIPE) as send:
            yield
            said = send.communicate()[1].decode()
        if send.returncode:
            raise Broken(f"send ended with {send.returncode}:\n{said}")

    def _await(self, condition: Callable[[], bool], what: str) -> None:
        until(lambda: self._engine.check_alive() or self._patience(condition), what)

    def _await_engine(self) -> None:
        pulse, key = f'"pid":{self._engine.pid},'.encode(), self._connection.keys.engine
        self._await(lambda: pulse in (self._connection.node(key).get(key) or b""), "the engine to start")

    def _await_commit(self, seq: int) -> None:
        self._await(lambda: Checkpoint.read(self._connection, pending=False).standing.seq >= seq, f"event {seq}")

    def _compare(self) -> None:
        folder = self._folder
        nearflow("replay", "events.jsonl", *events.OPTIONS, "-o", "expected.jsonl", cwd=folder)
        if not self._streamed:
            nearflow("run", "events.jsonl", *self._store, "-o", "out.jsonl", cwd=folder)
            if not filecmp.cmp(folder / "out.jsonl", folder / "expected.jsonl", shallow=False):
                raise Broken("the output differs from a replay")
            return
        for stream in STREAMS:
            with open(folder / "expected.jsonl", "rb") as file:
                expected = (line.rstrip() for line in file if outputs.STREAMS[type(outputs.decode(line))] == stream)
                for wanted, found in itertools.zip_longest(expected, self._entries(stream)):
                    if wanted != found:
                        raise Broken(f"the {stream} stream has {found!r} where a replay has {wanted!r}")

    def _entries(self, stream: str) -> Iterator[bytes]:
        key, after = self._connection.keys.of(stream), b"-"
        while entries := self._connection.node(key).xrange(key, after, count=10_000):
            yield from (fields[b"json"] for _, fields in entries)
            after = b"(" + entries[-1][0]
