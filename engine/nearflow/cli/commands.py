"""The commands, with the arguments and options that each takes."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from nearflow.options import DECLARED, Options, flag

HEADINGS = {
    "search": "Search",
    "input": "Input",
    "time": "Time",
    "alerts": "Alerts",
    "output": "Output",
    "scale": "Scale",
    "store": "Collection",
    "run": "Durable runs",
    "replay": "Replay",
}


@dataclass(frozen=True)
class Command:
    help: str
    options: tuple[str, ...] = ()
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)  # Its own, as `add_argument` takes them.

    @property
    def flags(self) -> list[str]:
        return [*map(flag, self.options), *(each for each in self.arguments if each.startswith("-"))]


def shown_default(name: str) -> str:
    """An option's default as a user would type it; empty where it has none."""
    default = getattr(Options, name)
    if isinstance(default, timedelta):
        return f"{default.total_seconds():g}s"
    if isinstance(default, tuple):
        return ",".join(default)
    return str(default) if default else ""


def _of(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, declared in DECLARED.items() if declared.group in groups)


_DATAFLOW = _of("search", "input", "time", "alerts", "output", "scale")
_STORE = _of("store")

COMMANDS = {
    "replay": Command(
        "Run a file through the dataflow from an empty reference set. Needs no Redis and keeps no state.",
        _DATAFLOW + _of("replay"),
        {"input": {"metavar": "INPUT", "help": "A file of events, a recording, or - for standard input."}},
    ),
    "run": Command(
        "Run the dataflow durably: the reference set and the checkpoint live in Redis, and a rerun resumes.",
        _DATAFLOW + _STORE + _of("run"),
        {
            "input": {
                "metavar": "INPUT",
                "nargs": "?",
                "help": "A file or kafka://HOST:PORT/TOPIC. Default: the collection's Redis stream.",
            }
        },
    ),
    "demo": Command("Run a bundled stream of handwritten digits on the embedded Redis.", ("data_dir", "http")),
    "send": Command(
        "Feed a file of events to a collection.",
        _of("input") + _STORE,
        {
            "file": {"metavar": "FILE", "help": "A file of events, or - for standard input."},
            "--wait": {"action": "store_true", "help": "Return only when every event is committed."},
        },
    ),
    "tail": Command(
        "Print a collection's outputs as they are committed; `--emit alerts` prints only alerts.",
        ("emit", *_STORE),
        {
            "--last": {"metavar": "N", "help": "Start with the last N outputs of each type, or `all`. Default: 10."},
            "--consumer": {"metavar": "NAME", "help": "Start where the last tail of this name stopped."},
            "--no-follow": {"action": "store_true", "help": "Print what is there, then end."},
        },
    ),
    "status": Command(
        "Show a collection's items, lag, watermark and rate, and whether an engine is alive.",
        _STORE,
        {"--json": {"action": "store_true", "help": "Print one JSON object."}},
    ),
    "export": Command("Write a consistent snapshot of a collection, which --reference loads.", ("output", *_STORE)),
    "drop": Command("Delete a collection.", _STORE),
    "join": Command(
        "Lend this host's cores to a `run` or `replay` that was started with --peers and --listen.",
        arguments={
            "leader": {"metavar": "HOST:PORT", "help": "Where that command listens."},
            "--port": {"type": int, "default": 0, "help": "Where the other processes reach this one. Default: any."},
        },
    ),
    "diff": Command(
        "Compare two outputs; the exit status is 1 where they differ.",
        arguments={
            "a": {"metavar": "A", "help": "A file of outputs: JSON Lines, CSV, TSV or Parquet, or -."},
            "b": {"metavar": "B", "help": "Another."},
            "--tolerance": {
                "type": float,
                "default": 0.0,
                "metavar": "T",
                "help": "Distances that differ by at most T count as equal. Default: 0.",
            },
        },
    ),
}
