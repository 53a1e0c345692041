"""Exact k nearest neighbours of every event in a stream."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearflow import metrics, operators
    from nearflow.client import AsyncClient, Client
    from nearflow.errors import NearflowError, UsageError
    from nearflow.model import KNN
    from nearflow.outputs import Alert, Neighbor, Output, Rejected, Result, Update
    from nearflow.replaying import replay

__all__ = [
    "KNN",
    "Alert",
    "AsyncClient",
    "Client",
    "NearflowError",
    "Neighbor",
    "Output",
    "Rejected",
    "Result",
    "Update",
    "UsageError",
    "metrics",
    "operators",
    "replay",
]

# Names load on first use, so that a client or `--help` never pays for Numba or Bytewax.
_HOMES = {
    **dict.fromkeys(["AsyncClient", "Client"], "client"),
    **dict.fromkeys(["NearflowError", "UsageError"], "errors"),
    **dict.fromkeys(["Alert", "Neighbor", "Output", "Rejected", "Result", "Update"], "outputs"),
    "KNN": "model",
    "replay": "replaying",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"nearflow.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"nearflow.{name}")
    raise AttributeError(f"module 'nearflow' has no attribute {name!r}")
