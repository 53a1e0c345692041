"""What both clients hold, and how a function of `calls` becomes a method of theirs."""

import functools
import inspect
import math
import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_args

from nearflow.client.presence import Presence
from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store.connection import Connection

F = TypeVar("F", bound=Callable[..., Any])
Owner = TypeVar("Owner")
Couriers = TypeVar("Couriers")


class Base(Generic[Owner, Couriers]):
    def __init__(
        self,
        url: str | None = None,
        *,
        name: str = Options.name,
        data_dir: str | os.PathLike[str] = Options.data_dir,
        timeout: float = 30.0,
    ) -> None:
        """Connect to Redis: at `url`, else at NEARFLOW_REDIS_URL, else the embedded server in `data_dir`.

        `timeout` is the longest wait for a reply, in seconds; a bulk call waits that long for each batch.
        """
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        self._timeout = timeout
        self._connection = Connection(Options.of(redis=url, name=name, data_dir=data_dir))
        self._presence = Presence(self._connection)
        self._couriers: dict[Owner, Couriers] = {}
        self._closed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._connection.keys.name!r} in {self._connection.shown}>"

    def _require_open(self) -> None:
        if self._closed:
            raise NearflowError("the client is closed")


def described_by(build: Callable[..., Any], method: F) -> F:
    """Give a method the name, text and parameters of the call that it runs, for `help` and editors."""
    functools.update_wrapper(method, build)
    signature = inspect.signature(build)
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    (returns,) = get_args(signature.return_annotation)
    vars(method)["__signature__"] = inspect.Signature([this, *signature.parameters.values()], return_annotation=returns)
    return method
