"""The options that a collection remembers, so that a rerun need not repeat them."""

import dataclasses
import io
import math
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from nearflow.errors import UsageError
from nearflow.options import DECLARED, Memory, Options, flag, microseconds
from nearflow.prepared import with_metric
from nearflow.running.origin import Origin
from nearflow.store.checkpoint import Checkpoint

_UNITS = {"d": 86_400 * 10**6, "h": 3600 * 10**6, "m": 60 * 10**6}


def resolve(given: Options, origin: Origin, checkpoint: Checkpoint) -> Options:
    """This run's options, with the metric made. Raises for one that conflicts with the collection's."""
    if not checkpoint.exists:
        return with_metric(given)
    stored = checkpoint.options
    if not given.new_input:
        stored |= msgspec.json.decode(checkpoint.control.get(_input_field(origin), b"{}"))
    _refuse_conflicts(given, stored | ({"dim": dim} if (dim := checkpoint.standing.dim) else {}))
    if "metric" not in given.given and ":" in stored["metric"]:
        raise UsageError(
            f"collection {given.name!r} uses the custom metric {stored['metric']}, and code is never imported on "
            f"the word of stored data; name it with --metric {stored['metric']}"
        )
    unsaid = {name: value for name, value in stored.items() if name not in given.settled}
    covariance = np.load(io.BytesIO(matrix)) if (matrix := checkpoint.control.get("covariance")) else None
    if given.covariance is None:
        unsaid["covariance"] = covariance
    # What is remembered does not count as named: some defaults depend on that.
    options = with_metric(dataclasses.replace(given.updated(**unsaid), given=given.given))
    _refuse_conflict(options, "metric", stored["metric"], options.metric.name)
    if covariance is not None and not np.array_equal(covariance, options.covariance):
        raise UsageError(f"collection {given.name!r} was made with another covariance matrix than {given.covariance}")
    return options


def fields(options: Options, origin: Origin) -> dict[str, bytes]:
    """What to store in the checkpoint for resolved options."""
    stored = {"options": msgspec.json.encode(_plain(options, "fixed") | _plain(options, "kept"))}
    if origin.kind != "pipe":
        stored[_input_field(origin)] = msgspec.json.encode(_plain(options, "input"))
    if options.covariance is not None:
        np.save(matrix := io.BytesIO(), options.covariance)
        stored["covariance"] = matrix.getvalue()
    return stored


def _input_field(origin: Origin) -> str:
    return f"options:{origin.kind}"


def _refuse_conflicts(given: Options, stored: dict[str, Any]) -> None:
    """A custom metric has several names, so it is compared once it is made."""
    plain = _plain(given, "fixed")
    for name in sorted(given.given & plain.keys()):
        if (name == "dim" and name not in stored) or (name == "metric" and ":" in stored[name]):
            continue
        _refuse_conflict(given, name, stored.get(name), plain[name])


def _refuse_conflict(given: Options, name: str, stored: Any, now: Any) -> None:
    if stored != now and not (isinstance(stored, list) and set(stored) == set(now)):
        was = f"no {flag(name)}" if stored is None else f"{flag(name)} {_shown(stored)}"
        raise UsageError(
            f"collection {given.name!r} was made with {was}, not {flag(name)} {_shown(now)}; "
            "choose another --name, or `nearflow drop` it"
        )


def _shown(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


def _plain(options: Options, memory: Memory) -> dict[str, Any]:
    """Options as JSON values that `Options.of` reads back exactly."""
    names = [name for name, declared in DECLARED.items() if declared.memory == memory and name != "covariance"]
    return {name: _plain_value(value) for name in names if (value := getattr(options, name)) is not None}


def _plain_value(value: Any) -> Any:
    if isinstance(value, timedelta):
        micros = microseconds(value)
        whole = (f"{micros // size}{unit}" for unit, size in _UNITS.items() if micros and not micros % size)
        return next(whole, f"{Decimal(micros) / 10**6:f}s")
    if isinstance(value, tuple):
        return list(value)
    return "inf" if value == math.inf else getattr(value, "name", value)
