"""Errors meant for users: the command line prints them as one line, with no traceback."""

from importlib import import_module
from types import ModuleType


class NearflowError(Exception):
    """The job cannot go on. The message names the cause and, where there is one, the way out."""

    exit_status = 1


class UsageError(NearflowError, ValueError):
    """An option is wrong, or options do not fit together."""

    exit_status = 2


class PeerLost(NearflowError):
    """Another process of the flow has gone. Bytewax's threads may outlive this, and would crash a normal exit."""


class BadEvent(NearflowError, ValueError):
    """One event is refused. It becomes a `rejected` output and the stream goes on."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as missing:
        raise NearflowError(
            f"this needs {missing.name}, which is not installed; in Nearflow's folder, run: pip install '.[{extra}]'"
        ) from None
