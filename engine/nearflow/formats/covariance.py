"""A small matrix, read whole."""

import os

import numpy as np

from nearflow.errors import UsageError
from nearflow.vectors import Array


def read_matrix(path: str | os.PathLike[str]) -> Array:
    """The float64 matrix in a .npy or CSV file."""
    try:
        if str(path).lower().endswith(".npy"):
            return np.asarray(np.load(path), np.float64)
        return np.loadtxt(path, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except ValueError as fault:
        raise UsageError(f"{path} does not hold a matrix of numbers: {fault}") from None
