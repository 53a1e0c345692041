"""More approximate indexes, in the form of sliding/peers.py. Effort is a beam, or sets the lists probed."""

import math

import numpy as np
from usearch.index import Index

from scripts.benchmarks.harness.flat import faiss
from scripts.benchmarks.harness.timing import CORES


class USearch:
    name, cosine = "USearch", False

    def __init__(self, dim: int, links: int = 8, build_effort: int = 24) -> None:
        self._index = Index(ndim=dim, metric="l2sq", dtype="bf16", connectivity=links, expansion_add=build_effort)

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        self._index.add(rows, vectors, threads=CORES)

    def remove(self, rows: np.ndarray) -> None:
        self._index.remove(rows)

    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray:
        self._index.expansion_search = effort
        return self._index.search(vectors, k, threads=CORES).keys.astype(np.int64)


def _trained(description: str, sample: np.ndarray) -> faiss.Index:
    faiss.omp_set_num_threads(CORES)
    faiss.cvar.distance_compute_blas_threshold = 0
    lists = round(math.sqrt(len(sample)) * 1.5)
    index = faiss.index_factory(sample.shape[1], f"IVF{lists},{description}")
    faiss.extract_index_ivf(index).cp.niter = 8
    if refined := getattr(index, "base_index", None):
        faiss.downcast_index(refined).pq.cp.niter = 8
    index.train(sample[:: max(len(sample) // (50 * lists), 1)])
    return index


class Ivf:
    name, cosine = "Faiss IVF", False

    def __init__(self, sample: np.ndarray) -> None:
        self._index = _trained("Flat", sample)
        self._index.set_direct_map_type(faiss.DirectMap.Hashtable)

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        self._index.add_with_ids(vectors, rows)

    def remove(self, rows: np.ndarray) -> None:
        self._index.remove_ids(faiss.IDSelectorArray(rows))

    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray:
        self._index.nprobe = max(effort - 8, 1)
        return self._index.search(vectors, k)[1]


class FastScan:
    """IVF-PQ fast scan, with exact refinement of `widening` × k rows. Rows can only be appended."""

    cosine = False

    def __init__(self, sample: np.ndarray, values_per_code: int, widening: int) -> None:
        self.name = f"Faiss IVF-PQ fast scan ({values_per_code} values a code, refines {widening}k)"
        self._index = _trained(f"PQ{sample.shape[1] // values_per_code}x4fs,RFlat", sample)
        self._index.k_factor = widening

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        self._index.add(vectors)

    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray:
        faiss.extract_index_ivf(self._index).nprobe = max(effort - 8, 1)
        return self._index.search(vectors, k)[1]
