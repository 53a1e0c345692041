"""Compiles a user's function of two vectors into a formula."""

import ctypes
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaPerformanceWarning
from numba.np.numpy_support import carray
from numba.parfors import parfor

from nearflow.metrics.arithmetic import STACK_VALUES, inlined, on_stack
from nearflow.metrics.kernels import Formula
from nearflow.vectors import Array

_SIGNATURE = "float64(float64[::1], float64[::1])"
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "afn", "nsz"},  # Sums run in lanes, but NaN and infinity keep their meaning.
    "boundscheck": True,
    "forceinline": True,
    "error_model": "numpy",
}


def formula_of(function: Callable[..., Any], on_failure: Callable[[Array, Array], None]) -> Formula:
    """Raises whatever Numba does if it cannot compile the function. `on_failure` is given each pair that fails."""

    def report(a: int, b: int, size: int, itemsize: int) -> None:
        on_failure(
            *(np.frombuffer(ctypes.string_at(at, size * itemsize), f"f{itemsize}").astype(float) for at in (a, b))
        )

    source = getattr(function, "py_func", function)
    try:
        compiled = _fused(source)
    except Exception:  # Fusion takes a narrower Python than the rest of Numba.
        compiled = njit(_SIGNATURE, **_OPTIONS)(source)
    return _guarded(compiled, ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 4)(report))


def _fused(function: Callable[..., Any]) -> Any:
    """Array expressions and their sums become one loop with no temporary, which is two to three times as fast.

    Only Numba's parallel passes do that, and only this switch keeps their loops on the calling thread.
    """
    with global_compiler_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        before, parfor.sequential_parfor_lowering = parfor.sequential_parfor_lowering, True
        try:
            return njit(_SIGNATURE, parallel=True, **_OPTIONS)(function)
        finally:
            parfor.sequential_parfor_lowering = before


def _guarded(function: Any, report: Any) -> Formula:
    """The function gets float64 copies, so it cannot harm what is stored. An exception becomes NaN."""

    @inlined
    def attempt(a: Array, b: Array) -> float:
        try:
            return function(a, b)  # type: ignore[no-any-return]
        except Exception:
            return math.nan

    @inlined
    def on_copies(a: Array, b: Array, x: Array, y: Array) -> float:
        for i in range(len(a)):
            x[i] = a[i]
        for i in range(len(a)):
            y[i] = b[i]
        return attempt(x, y)

    @inlined
    def formula(a: Array, b: Array, params: Any) -> float:
        if len(a) <= STACK_VALUES:
            distance = on_copies(a, b, carray(on_stack(), len(a)), carray(on_stack(), len(a)))
        else:
            distance = on_copies(a, b, np.empty(len(a)), np.empty(len(a)))
        if math.isnan(distance):
            report(a.ctypes.data, b.ctypes.data, len(a), a.itemsize)
        return distance

    return formula
