"""Compiles the index's loops on first use, and keeps them on disk.

Numba notices changes only to a function's own file, though it links in what the function calls. So each cache entry is
named after the sources of its module and of all the compiled modules that this imports.
"""

import functools
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import cfunc, njit
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime a loop cannot allocate, and does not pay an atomic count for each array that it passes on.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_PACKAGE = Path(__file__).parents[2]
_SUMS = {"reassoc", "contract", "nsz"}


def _jit(function: _Function, **options: Any) -> _Function:
    return cast(_Function, njit(**_OPTIONS, **{"no_cfunc_wrapper": True, **options})(function))


def compiled(function: _Function) -> _Function:
    """A loop that Python calls. It runs without the GIL and allocates no arrays."""
    return _jit(_stamped(function), cache=True, nogil=True)


def summing(function: _Function) -> _Function:
    """Like `compiled`, but its floating-point sums may be reordered, so they run in SIMD lanes."""
    return _jit(_stamped(function), cache=True, nogil=True, fastmath=_SUMS)


def inner(function: _Function) -> _Function:
    """A step that only compiled code calls. It takes `fastmath` from no caller."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True, fastmath=False)


def address_of(function: Callable[..., Any], signature: Any) -> int:
    """Where a plain function lies as a C function. It lives as long as the process."""
    return int(_c_function(function, signature).address)


@functools.cache
def _c_function(function: Callable[..., Any], signature: Any) -> Any:
    return cfunc(signature, cache=True, **_OPTIONS)(_stamped(function))


def _stamped(function: _Function) -> _Function:
    function.__qualname__ = f"{function.__name__}_{_digest(Path(function.__code__.co_filename)):08x}"
    return function


@functools.cache
def _digest(path: Path) -> int:
    source = path.read_bytes()
    imported = re.findall(rb"^from nearflow\.(index\.\w+\.\w+|metrics\.arithmetic) import", source, re.MULTILINE)
    paths = (_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in imported)
    return zlib.crc32(source + b"".join(b"%d" % _digest(each) for each in paths))


@contextmanager
def announcing(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if anything has to be compiled rather than loaded from disk."""
    with event.install_listener("numba:compile", _FirstCompile(announce)):
        yield


class _FirstCompile(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._announce = functools.cache(announce)

    def on_start(self, _: Any) -> None:
        self._announce()

    def on_end(self, _: Any) -> None:
        pass
