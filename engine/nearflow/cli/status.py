"""`nearflow status`."""

import shlex
from argparse import Namespace
from collections.abc import Iterator

import msgspec

from nearflow.options import Options, flag
from nearflow.store import catalog, status


def main(arguments: Namespace, options: Options) -> int:
    with catalog.existing(options) as connection:
        now = status.read(connection)
    if arguments.json:
        print(msgspec.json.encode(now).decode())
    else:
        for label, value in _rows(now):
            print(f"{label:<11} {value}")
    return 0


def _rows(now: status.Status) -> Iterator[tuple[str, str]]:
    yield "collection", now.name
    yield "engine", f"alive ({now.engine})" if now.engine_alive else "not running"
    yield "items", f"{now.items:,}" + (f", of size {now.dim:,}" if now.dim else "")
    if now.shards:
        yield "shards", f"{len(now.shards):,}, with {min(now.shards):,} to {max(now.shards):,} items each"
    yield "watches", f"{now.watches:,}"
    yield "events", f"{now.events:,}" + (f" ({now.waiting:,} wait for the watermark)" if now.waiting else "")
    yield "lag", f"{now.lag:,}" + (f" (the oldest has waited {now.lag_seconds:,.1f} s)" if now.lag_seconds else "")
    if now.progress is not None:
        yield "input", f"{now.progress:.0%} read"
    yield "rate", f"{now.rate:,.0f} events/s"
    yield "clock", now.clock.isoformat() if now.clock else "none"
    yield "watermark", now.watermark.isoformat() if now.watermark else "none"
    if now.recall is not None:
        yield "recall", f"{now.recall:.3f}, as measured"
    if now.options:
        yield "options", as_typed(now.options)


def as_typed(remembered: dict[str, object]) -> str:
    """The metric, and every other option that is not at its default, as words for a shell."""
    stored, words = Options.of(**remembered), []
    for name, value in remembered.items():
        if name == "metric" or getattr(stored, name) != getattr(Options, name):
            words += [flag(name), ",".join(value) if isinstance(value, list) else str(value)]
    return shlex.join(words)
