"""The data sets, built on first use into data/ or $NEARFLOW_DATA by scripts/datasets/."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

_SCRIPTS = Path(__file__).resolve().parents[2]
_FOLDER = Path(os.environ.get("NEARFLOW_DATA") or _SCRIPTS.parent / "data").resolve()


def path(file_name: str) -> Path:
    """Where a file such as `sift.npy` lies, once built."""
    file = _FOLDER / file_name
    if not file.exists():
        maker = _SCRIPTS / "datasets" / f"make_{file.stem.partition('_')[0]}.py"
        print(f"Building {file}, once", file=sys.stderr)
        subprocess.run(["uv", "run", "--quiet", "--python", sys.executable, "--script", maker, _FOLDER], check=True)
    return file


def load(name: str, rows: int | None = None) -> np.ndarray:
    """The first rows of fashion, sift, text, molecules, shuttle or digits, or of their `_labels`."""
    return np.array(np.load(path(f"{name}.npy"), mmap_mode="r")[:rows])


def load_sparse(name: str) -> scipy.sparse.csr_matrix:
    """`text_sparse`."""
    return scipy.sparse.load_npz(path(f"{name}.npz"))


def held_out(vectors: np.ndarray, queries: int) -> tuple[np.ndarray, np.ndarray]:
    """Items, and queries drawn from all over the set, since some sets drift."""
    held = np.random.default_rng(0).choice(len(vectors), queries, replace=False)
    return np.delete(vectors, held, axis=0), vectors[held]
