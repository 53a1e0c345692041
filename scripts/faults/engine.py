"""One life of the engine, with its other processes."""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nearflow.dataflow import trust
from scripts.benchmarks.harness.processes import NEARFLOW, free_port
from scripts.faults.hosts import HERE, OtherHost

_EXIT_SECONDS = 120
_SECRET = trust.secret(shared=False)


class Broken(Exception):
    """Nearflow did not keep a promise."""


class Engine:
    """Each life draws its own counts of workers and processes, and its own batch size."""

    def __init__(self, arguments: Sequence[object], folder: Path, rng: random.Random, host: OtherHost | None) -> None:
        self._folder, self._peer = folder, None
        self._log = tempfile.NamedTemporaryFile(dir=folder)  # noqa: SIM115 - `kill` closes it.
        self.processes = 2 if host else rng.choice([1, 1, 2])
        scale: list[object] = []
        for option, values in {"--workers": [None, 1, 2, 3], "--batch-size": [None, 64, 1024]}.items():
            scale += [option, value] if (value := rng.choice(values)) else []
        if host:
            address = f"{HERE}:{free_port()}"
            scale += ["--peers", 1, "--listen", address]
            self._peer = self._start([*host.prefix, NEARFLOW, "join", address])
        else:
            scale += ["--processes", self.processes]
        self._leader = self._start([NEARFLOW, "run", *arguments, *scale])
        self.pid = self._leader.pid

    def check_alive(self) -> None:
        if self._leader.poll() is not None:
            raise Broken(f"the engine ended with {self._leader.returncode}:\n{self._said()}")

    def signal(self, number: signal.Signals) -> None:
        self._leader.send_signal(number)

    def kill_peer(self) -> None:
        if self._peer:
            self._peer.kill()
        else:
            child = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, check=True).stdout
            os.kill(int(child), signal.SIGKILL)

    def expect_exit(self, status: int, saying: str = "") -> None:
        """Its peer on another host must then end by itself."""
        for process in filter(None, (self._leader, self._peer)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            if process.returncode is None:
                raise Broken(f"{process.args!r} did not end:\n{self._said()}")
        if self._leader.returncode != status or saying not in self._said() or "Traceback" in self._said():
            raise Broken(f"expected status {status} and {saying!r}, got {self._leader.returncode}:\n{self._said()}")

    def kill(self) -> None:
        for process in filter(None, (self._leader, self._peer)):
            process.kill()
            process.wait()
        self._log.close()

    def _start(self, command: Sequence[object]) -> subprocess.Popen[bytes]:
        environment = os.environ | {trust.SECRET: _SECRET}
        return subprocess.Popen(
            list(map(str, command)), cwd=self._folder, env=environment, stdout=self._log, stderr=self._log
        )

    def _said(self) -> str:
        return Path(self._log.name).read_text()
