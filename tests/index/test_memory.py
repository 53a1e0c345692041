"""Memory follows the live set."""

import os
import subprocess
import sys

import numpy as np
import pytest

from nearflow import metrics
from nearflow.index.queries import Queries
from tests.index.model import Checked, sparse_rows

# Prints resident memory over the raw vectors of a full window: after 2 and 6 turnovers, and once a tenth is left.
SLIDE = """
import numpy as np, psutil
from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Queries

def slide(window, batch):
    rng, index = np.random.default_rng(0), Index(metrics.get("euclidean"), "dense", 128, np.float32)
    spectrum = np.arange(1, 129, dtype=np.float32) ** -0.7
    for start in range(0, 7 * window, batch):
        vectors = rng.standard_normal((batch, 128), np.float32) * spectrum
        index.add(vectors, np.arange(start, start + batch))
        born, kept = index.born[: index.size], window if start < 6 * window else window // 10
        index.kill(np.flatnonzero((born < start + batch - kept) & (index.died[: index.size] > start)), start)
        index.search(Queries(vectors[:4], np.full(4, 5)))
        index.reclaim(start)
        if (start + batch) / window in (2, 6, 7):
            yield psutil.Process().memory_info().rss

list(slide(60_000, 20_000))  # Compiles or loads all that is needed.
before = psutil.Process().memory_info().rss
print(*((rss - before) / (150_000 * 512) for rss in slide(150_000, 2000)))
"""


def test_memory_is_bounded_by_the_window_and_shrinks_with_it():
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}  # Or glibc keeps freed temporaries for later.
    done = subprocess.run([sys.executable, "-c", SLIDE], env=environment, capture_output=True, text=True, check=True)
    early, late, shrunk = map(float, done.stdout.split())
    assert 0.9 < early < 1.5 + 60 / 512 and late < 1.5 + 60 / 512
    assert shrunk < 0.4


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_rows_are_renumbered_when_most_have_gone_and_can_all_go(kind):
    rng = np.random.default_rng(0)
    data = sparse_rows(rng, 20_000) if kind == "sparse" else rng.standard_normal((20_000, 12)).astype(np.float32)
    checked = Checked(metrics.get("euclidean"), kind, None if kind == "sparse" else 12)
    queries = Queries(data[np.arange(20)], np.full(20, 7), spaces=np.arange(20) % 3)
    for start in 0, 20_000:
        checked.add(data, start + np.arange(20_000), np.arange(20_000) % 3)
        checked.kill(np.flatnonzero(rng.random(20_000) < 0.6), 50_000)
        checked.kill(np.arange(19_000, 20_000), 60_000)
        assert checked.reclaim(50_000) is not None and checked.index.size == len(checked.rows) < 9000
        for _ in range(3):
            checked.check(queries)
            assert checked.reclaim(50_000) is None
        checked.kill(np.arange(len(checked.rows)), 60_000)
        checked.reclaim(60_000)
        assert checked.index.size == 0 and not len(checked.index.search(queries).rows)
