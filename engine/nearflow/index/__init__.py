"""Rows that come and go, and the search over them. It knows no stream."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearflow.index.index import Index

__all__ = ["Index"]


def __getattr__(name: str) -> Any:
    """Load `Index` on first use, so that this package's plain modules do not bring Numba with them."""
    if name != "Index":
        raise AttributeError(f"module 'nearflow.index' has no attribute {name!r}")
    from nearflow.index.index import Index

    return Index
