"""The main job, end to end: `nearflow run`, durable, with one `observe` an event on a full sliding window."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.resources import files

from scripts.benchmarks.harness import data, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import flat_search
from scripts.benchmarks.harness.timing import CORES, best_seconds
from scripts.benchmarks.sliding import peers
from scripts.benchmarks.sliding.job import Job, K
from scripts.benchmarks.sliding.measure import durable

_WINDOWS = {"fashion": 20_000, "sift": 200_000}
_EVENTS = {"fashion": 50_000, "sift": 80_000}
_FAISS_BATCH = 4096


def _job(name: str) -> Job:
    return Job(data.load(name, _WINDOWS[name] + _EVENTS[name]), _WINDOWS[name], _WINDOWS[name])


def _title(name: str) -> str:
    return f"`run` on {name}, window {_WINDOWS[name]:,}"


@cache
def _rate(name: str, *options: object) -> float:
    job = _job(name)
    with processes.scratch() as folder:
        run = durable(*job.as_npy(folder), "--window", job.window, *options)
    job.check(run.outputs)
    return run.rate


def _beside_faiss(name: str) -> Figure:
    job = _job(name)
    batch = job.vectors[job.window :][:_FAISS_BATCH]
    search = flat_search(job.vectors[: job.window], batch, K, CORES)
    peer = len(batch) / best_seconds({"faiss": partial(search, batch)})["faiss"]
    return Figure(_title(name), _rate(name), "events/s", peer, "Faiss IndexFlat, frozen window, no I/O", at_least=2)


def _beside_graph(name: str, peer: peers.Peer) -> Figure:
    tuned = peers.tuned(peer, _job(name).vectors, _WINDOWS[name], K)
    return Figure(_title(name), _rate(name), "events/s", tuned.rate, str(tuned), at_least=3)


def bench_fashion() -> Iterator[Figure]:
    yield _beside_faiss("fashion")


def bench_sift() -> Iterator[Figure]:
    yield _beside_faiss("sift")


def bench_hnswlib() -> Iterator[Figure]:
    for name, window in _WINDOWS.items():
        yield _beside_graph(name, peers.Hnswlib(data.load(name, 1).shape[1], window))


def _beside_vector_set(name: str) -> Figure:
    with processes.redis_server() as url:
        return _beside_graph(name, peers.VectorSet(url))


def bench_vector_set_fashion() -> Iterator[Figure]:
    yield _beside_vector_set("fashion")


def bench_vector_set_sift() -> Iterator[Figure]:
    yield _beside_vector_set("sift")


def bench_workers() -> Iterator[Figure]:
    two, one = _rate("sift", "--workers", 2), _rate("sift", "--workers", 1)
    yield Figure(f"{_title('sift')}, two workers", two, "events/s", one, "one worker", at_least=1.7)


def bench_processes() -> Iterator[Figure]:
    two, one = _rate("sift", "--workers", 1, "--processes", 2), _rate("sift", "--workers", 1)
    yield Figure(f"{_title('sift')}, two processes", two, "events/s", one, "one process", at_least=1.6)


def _peak_bytes(window: int, loaded: int, events: int) -> int:
    job = Job(data.load("sift", loaded + events), window, loaded)
    with processes.scratch() as folder:
        run = durable(*job.as_npy(folder), "--window", window, rounds=1)
    job.check(run.outputs)
    return run.peak_bytes


def bench_memory() -> Iterator[Figure]:
    """The window turns over more than once, so that the peak includes the dead rows that await compaction."""
    window, small = _WINDOWS["sift"], 1000
    more = _peak_bytes(window, 500_000, 50_000) - _peak_bytes(small, 50_000, 50_000)
    allowed = 1.5 * data.load("sift", 1).nbytes + 200
    what = f"Engine's peak memory on sift, window {window:,} over window {small:,}"
    yield Figure(what, more / (window - small), "bytes an item", allowed, "1.5 × raw vector + 200", at_most=1)


def bench_flat_memory() -> Iterator[Figure]:
    window, events = 20_000, 60_000
    long, short = (_peak_bytes(window, window, length) / 2**20 for length in (10 * events, events))
    what = f"Engine's peak memory on sift, window {window:,}, {10 * events:,} events"
    yield Figure(what, long, "MiB", short, f"{events:,} events", at_most=1.1)


def bench_start() -> Iterator[Figure]:
    with processes.scratch() as folder:
        command = partial(processes.nearflow, cwd=folder)
        digits = files("nearflow") / "data" / "digits.jsonl"
        seconds = best_seconds({"replay": partial(command, "replay", digits), "help": partial(command, "--help")})
    yield Figure("`replay` of the 1,797 digits, start to end", seconds["replay"], "s", at_most=1.5)
    yield Figure("`--help`", seconds["help"], "s", at_most=0.3)
