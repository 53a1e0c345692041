"""Several threads answer one batch, each a part of its queries."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

from nearflow.index.index import Index
from nearflow.index.queries import Found, Queries, joined, part_of
from nearflow.options import cores

# A part with fewer queries, or fewer pairs of a query and a row, does not repay a thread's waking.
_QUERIES, _PAIRS = 16, 2**18
SHARED_FROM = 2 * _QUERIES


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(cores(), "nearflow-scan")


def search_shared(index: Index, queries: Queries, threads: int) -> Found:
    count = len(queries.k)
    threads = min(threads, count // _QUERIES, count * index.size // _PAIRS)
    if threads < 2:
        return index.search(queries)

    def search(span: tuple[int, int]) -> Found:
        return index.search(part_of(queries, *span))

    own, *others = pairwise(count * n // threads for n in range(threads + 1))
    futures = [_pool(os.getpid()).submit(search, span) for span in others]
    try:
        return joined([search(own), *(future.result() for future in futures)])
    finally:
        wait(futures)
