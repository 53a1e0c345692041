"""Run a program that writes outputs to a file, and take its steady rate from how that file grows."""

import contextlib
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

from nearflow.outputs import Output, decode
from scripts.benchmarks.harness import processes

OUTPUT = "outputs.jsonl"
_LOOK_SECONDS = 0.005
_LOOKS_PER_MEMORY = 20
# The ends of a run are left out: loading before it, and a pipeline that fills and then drains.
_TRIMMED = 0.1


@dataclass(frozen=True)
class Measured:
    rate: float  # Events a second.
    peak_bytes: int  # Of the engine's own memory: not Redis's, nor the pages of files.
    outputs: list[Output]


def _memory(engine: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        memory = engine.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def _steady_rate(written: bytes, reached_at: dict[int, float]) -> float:
    """`reached_at` holds when the file was first seen at each size."""
    seen_at: dict[int, float] = {}
    for size, moment in reached_at.items():
        if (end := written.rfind(b"\n", 0, size)) > 0:
            seen_at.setdefault(decode(written[written.rfind(b"\n", 0, end) + 1 : end]).seq, moment)
    margin = _TRIMMED * (max(seen_at) - min(seen_at))
    steady = [seq for seq in seen_at if min(seen_at) + margin <= seq <= max(seen_at) - margin]
    if len(steady) < 4:
        raise RuntimeError(f"the output came in {len(seen_at)} pieces, too few to give a rate")
    return (steady[-1] - steady[0]) / (seen_at[steady[-1]] - seen_at[steady[0]])


def watched(*command: object, folder: Path) -> Measured:
    """Measure a command that runs in an empty folder and writes `OUTPUT` there."""
    reached_at: dict[int, float] = {}
    peak_bytes = 0
    with open(folder / "log", "wb") as log, processes.started(*command, cwd=folder, stderr=log) as process:
        engine = psutil.Process(process.pid)
        for look in count():
            with contextlib.suppress(FileNotFoundError):
                reached_at.setdefault((folder / OUTPUT).stat().st_size, time.perf_counter())
            if process.poll() is not None:
                break
            if look % _LOOKS_PER_MEMORY == 0:
                peak_bytes = max(peak_bytes, _memory(engine))
            time.sleep(_LOOK_SECONDS)
    if process.returncode:
        raise RuntimeError(f"{process.args!r} ended with {process.returncode}:\n{(folder / 'log').read_text()}")
    written = (folder / OUTPUT).read_bytes()
    return Measured(_steady_rate(written, reached_at), peak_bytes, list(map(decode, written.splitlines())))


def durable(*arguments: object, rounds: int = 2) -> Measured:
    """The fastest of some runs of `nearflow run`, each into a new embedded Redis and an output file, both synced."""
    runs = []
    for _ in range(rounds):
        with processes.scratch() as folder:
            runs.append(watched(processes.NEARFLOW, "run", *arguments, "-o", OUTPUT, folder=folder))
    return max(runs, key=lambda run: run.rate)
