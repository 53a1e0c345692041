"""Every option, declared once. The command line, TOML files, Python keywords and the reference page read this."""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from nearflow import limits
from nearflow.errors import UsageError

# What a collection does with an option. "fixed": it defines the contents, so it is remembered and cannot change.
# "kept": remembered until another value is given. "input": remembered while the same input is being resumed.
Memory: TypeAlias = Literal["fixed", "kept", "input", "none"]

OPS = ("upsert", "delete", "query", "observe", "watch", "unwatch", "tick")
_MICROSECONDS = {"ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6}
_LONGEST = 1000 * 365 * _MICROSECONDS["d"]


def duration(value: Any) -> timedelta:
    """Read `250ms`, `90s`, `5m`, `2h`, `7d` or a number of seconds."""
    text = f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)
    match = re.fullmatch(r"((?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?) ?(ms|s|m|h|d)?", text.strip())
    if not match or (micros := Decimal(match[1]) * _MICROSECONDS[match[2] or "s"]) > _LONGEST:
        raise ValueError("a duration such as 250ms, 90s, 5m, 2h or 7d, of at most 1,000 years")
    return timedelta(microseconds=round(micros))


def cores() -> int:
    """How many this process may use: the default of `--workers`."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def microseconds(span: timedelta) -> int:
    return span // timedelta(microseconds=1)


def _whole(least: int, most: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not re.fullmatch(r"\d[\d_]{0,30}", str(value)) or not least <= int(value) <= most:
            raise ValueError(f"a whole number from {least:,} to {most:,}")
        return int(value)

    return read


def _real(wanted: str, fits: Callable[[float], bool]) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if math.isnan(number) or not fits(number):
            raise ValueError(wanted)
        return number

    return read


def _or_off(read: Callable[[Any], float]) -> Callable[[Any], float | None]:
    """For an option that is remembered, so that leaving it out does not turn it off."""

    def read_or_off(value: Any) -> float | None:
        try:
            return None if value == "off" else read(value)
        except ValueError as wanted:
            raise ValueError(f"{wanted}, or off") from None

    return read_or_off


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return read


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError("text that is not empty")
    return str(value)


def _name(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.:-]{1,100}", value):
        raise ValueError("at most 100 letters, digits and . : _ -")
    return value


def _names(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset):
        raise ValueError("a list of names, separated by commas")
    return tuple(dict.fromkeys(name for given in names if (name := str(given).strip())))


def _streams(value: Any) -> tuple[str, ...]:
    return tuple(map(_one_of("results", "alerts", "rejected"), _names(value)))


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _pairs(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(key): str(each).lower() if isinstance(each, bool) else str(each) for key, each in value.items()}
    pairs = [str(each).partition("=") for each in (value if isinstance(value, list | tuple) else [value])]
    if not all(key and sign for key, sign, _ in pairs):
        raise ValueError("KEY=VALUE")
    return {key: each for key, _, each in pairs}


def _as_given(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Declared:
    """How an option is read and shown."""

    group: str
    read: Callable[[Any], Any]  # Raises ValueError with what it expected.
    metavar: str  # Empty for a flag.
    help: str
    memory: Memory = "none"
    short: str | None = None
    repeats: bool = False
    secret: bool = False  # Its value may hold a password, so no message shows it.


def _option(default: Any, *declared: Any, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"declared": Declared(*declared, **more)})


_RADIUS = _or_off(_real("a number", math.isfinite))
_SHARE = _or_off(_real("above 0 and at most 1", lambda share: 0 < share <= 1))


# fmt: off
@dataclass(frozen=True)
class Options:
    """Checked options. Make them with `Options.of`."""

    metric: Any = _option("euclidean", "search", _as_given, "NAME",
        "The distance: a built-in name, module:object, or an entry point in nearflow.metrics.", "fixed")
    p: float | None = _option(None, "search", _real("a number above 0, or inf", lambda p: p > 0), "P",
        "The order of the minkowski metric.", "fixed")
    covariance: Any = _option(None, "search", _as_given, "FILE",
        "The covariance matrix of the mahalanobis metric (.npy or CSV). Default: estimated from --reference.", "fixed")
    k: int = _option(5, "search", _whole(1, limits.K), "K", "Neighbours per answer.", "kept", short="-k")
    vectors: Literal["dense", "sparse", "bits"] = _option("dense", "search", _one_of("dense", "sparse", "bits"), "KIND",
        "The kind of vector: dense, sparse or bits.", "fixed")
    dim: int | None = _option(None, "search", _whole(1, limits.DENSE_VALUES), "D",
        "The size of a dense or bit vector. Default: that of the first write or watch accepted.", "fixed")
    dtype: str = _option("float32", "search", _one_of("float32", "float64"), "TYPE",
        "What vectors are rounded to: float32 or float64. Distances are always computed in float64.", "fixed")
    recall: float | None = _option(None, "search", _SHARE, "R",
        "Search approximately, steering the mean recall to R or above. Default: off, which is exact.", "kept")
    device: str = _option("cpu", "search", _one_of("cpu", "cuda"), "DEVICE", "Where the scan runs.")
    reference: Any = _option(None, "search", _as_given, "FILE",
        "Events applied before the input, once per collection; their op defaults to upsert.")

    op: str = _option("observe", "input", _one_of(*OPS), "OP", "The op of events that name none.", "input")
    id_field: str = _option("id", "input", _text, "NAME", "The field that holds the id.", "input")
    vector_field: str = _option("vector", "input", _text, "NAME",
        "The field that holds the vector. In a table, also columns: a,b,c or first:last or 'emb_*'.", "input")
    time_field: str = _option("time", "input", _text, "NAME", "The field that holds the time.", "input")
    key_field: str = _option("key", "input", _text, "NAME", "The field that holds the key.", "input")
    format: str | None = _option(None, "input", _one_of("jsonl", "json", "csv", "tsv", "fvecs", "ivecs", "bvecs"),
        "FORMAT", "The format of standard input, or of a file whose name does not tell: jsonl, json, csv, tsv, fvecs, "
        "ivecs or bvecs. Parquet, .npy, HDF5, gzip and zstd are known by their first bytes.", "input")
    header_line: int | None = _option(None, "input", _whole(0, 1000), "N",
        "The line of a CSV or TSV file that names its columns; 0 for none. Default: found by looking.", "input")

    window: int | None = _option(None, "time", _whole(1, 2**53), "N",
        "An item is visible while it is one of the last N writes of its key.", "fixed")
    ttl: timedelta | None = _option(None, "time", duration, "DURATION",
        "An item is visible until the clock reaches its time plus this.", "fixed")
    max_delay: timedelta | None = _option(None, "time", duration, "DURATION",
        "Process events in time order, waiting this long for stragglers; later ones are rejected.", "fixed")
    clock: str = _option("event", "time", _one_of("event", "arrival"), "CLOCK",
        "Where an event's time comes from: event (its own field) or arrival (the broker's stamp).", "fixed")
    time_unit: str = _option("s", "time", _one_of("s", "ms", "us", "ns"), "UNIT",
        "The unit of a time given as a number: s, ms, us or ns.", "kept")
    idle: timedelta = _option(timedelta(seconds=10), "time", duration, "DURATION",
        "A partition read to its end and silent this long stops holding the watermark back.", "kept")
    max_ahead: timedelta = _option(timedelta(minutes=1), "time", duration, "DURATION",
        "Reject an event from a broker whose time is further ahead than this.", "kept")

    alert_within: float | None = _option(None, "alerts", _RADIUS, "R",
        "Alert on an observe whose nearest neighbour is within R, or off.", "kept")
    alert_beyond: float | None = _option(None, "alerts", _RADIUS, "R",
        "Alert on an observe whose k-th neighbour is beyond R, or off.", "kept")
    alert_quantile: float | None = _option(None, "alerts", _SHARE, "Q",
        "Like --alert-beyond, with R the Q-quantile of the key's last 10,000 such distances, or off.", "kept")

    output: str | None = _option(None, "output", _text, "FILE",
        "Write outputs to this file or kafka://HOST:PORT/TOPIC.", short="-o")
    attrs: tuple[str, ...] | None = _option(None, "output", _names, "NAMES",
        "The only attributes to keep, separated by commas. Default: all.", "fixed")
    emit: tuple[str, ...] = _option(("results", "alerts", "rejected"), "output", _streams, "TYPES",
        "Which of results, alerts and rejected to write.", "kept")
    strict: bool = _option(False, "output", _flag, "", "Write the first rejection, then stop with status 1.")

    shards: int = _option(64, "scale", _whole(1, 4096), "S", "Logical shards, fixed for a collection.", "fixed")
    workers: int | None = _option(None, "scale", _whole(1, 1024), "W",
        "Threads per process that search. Default: all cores, taken on as the set grows.")
    processes: int = _option(1, "scale", _whole(1, 256), "P", "Local processes.")
    peers: int = _option(0, "scale", _whole(0, 256), "N",
        "Wait for this many more processes, each started on another host by `nearflow join`.")
    listen: str | None = _option(None, "scale", _text, "HOST:PORT",
        "Where --peers join. They must have the same NEARFLOW_PEER_SECRET.")
    batch_size: int | None = _option(None, "scale", _whole(1, 2**20), "B",
        "The most events in a batch. Default: adaptive.")

    redis: str | None = _option(None, "store", _text, "URL",
        "A redis://, rediss:// or unix:// URL, standalone or Cluster. Default: NEARFLOW_REDIS_URL, else the "
        "embedded server.", secret=True)
    data_dir: str = _option(".nearflow", "store", _text, "DIR", "Where the embedded server keeps its data.")
    name: str = _option("default", "store", _name, "NAME", "The collection.")

    follow: bool = _option(False, "run", _flag, "", "At the end of the input file, wait for more.")
    new_input: bool = _option(False, "run", _flag, "", "Read the input from its start, into the same collection.")
    retain: int = _option(100_000, "run", _whole(1, 2**40), "N",
        "Entries kept in each Redis stream. What a consumer group has yet to acknowledge stays too.", "kept")
    record: str | None = _option(None, "run", _text, "FILE", "Record the run, so that `replay FILE` repeats it.")
    kafka_option: Mapping[str, str] | None = _option(None, "output", _pairs, "KEY=VALUE",
        "A setting passed to librdkafka, such as SASL or TLS. Repeat it for more.", repeats=True, secret=True)
    http: str | None = _option(None, "run", _text, "HOST:PORT", "Serve the HTTP API, metrics and dashboard.")
    webhook: str | None = _option(None, "run", _text, "URL",
        "POST each alert and update to this URL, signed with NEARFLOW_WEBHOOK_SECRET.", secret=True)

    speed: float | None = _option(None, "replay", _real("a number above 0", lambda x: x > 0), "X",
        "Pace events by their times, X times as fast as they happened. Default: no waiting.")

    given: frozenset[str] = frozenset()  # The options that were named, not left at their default.
    # fmt: on

    @classmethod
    def of(cls, **values: Any) -> "Options":
        """Check values from a command line, a TOML file or Python. None counts as not given."""
        return cls().updated(**values)

    @classmethod
    def for_python(cls, caller: str, values: Mapping[str, Any]) -> "Options":
        """The keywords of a function that keeps nothing and returns its outputs."""
        options = cls.of(**values)
        for name in sorted(options.given):
            if name == "output" or DECLARED[name].group in ("store", "run"):
                raise UsageError(f"{caller} keeps nothing and returns its outputs, so it takes no {name!r}")
        return options

    def updated(self, **values: Any) -> "Options":
        read = {name: _read(name, value) for name, value in values.items() if value is not None}
        options = dataclasses.replace(self, **read, given=self.given | read.keys())
        options._check_together()
        return options

    @property
    def settled(self) -> frozenset[str]:
        """The options for which nothing remembered or recorded counts: those named, and the rival of a named rule."""
        rivals = {"alert_beyond", "alert_quantile"}
        return self.given | rivals if any(getattr(self, name) is not None for name in rivals) else self.given

    @property
    def field_names(self) -> dict[str, str]:
        """The users' own name for each standard field."""
        return {"id": self.id_field, "vector": self.vector_field, "time": self.time_field, "key": self.key_field}

    def check_input(self, input: str) -> None:
        if input == "-" == self.reference:
            raise UsageError("standard input cannot be both INPUT and --reference")

    def _check_together(self) -> None:
        fields = ["op", *(name for standard, name in self.field_names.items() if name != standard)]
        for clash, message in [
            (self.device == "cuda", "this release has no GPU scan; use --device cpu"),
            (self.vectors == "sparse" and self.dim is not None, "--dim is for dense and bit vectors, not sparse ones"),
            (
                self.alert_beyond is not None and self.alert_quantile is not None,
                "--alert-beyond and --alert-quantile cannot be given together",
            ),
            (bool(self.peers) != bool(self.listen), "--peers and --listen go together"),
            (len(set(fields)) < len(fields), "the id, vector, time, key and op fields need different names"),
        ]:
            if clash:
                raise UsageError(message)


DECLARED: dict[str, Declared] = {
    field.name: field.metadata["declared"] for field in dataclasses.fields(Options) if field.metadata
}


def flag(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def _read(name: str, value: Any) -> Any:
    if name not in DECLARED:
        close = difflib.get_close_matches(name, DECLARED, 1)
        raise UsageError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    try:
        return DECLARED[name].read(value)
    except ValueError as wanted:
        shown = "" if DECLARED[name].secret else f", not {value!r}"
        raise UsageError(f"{flag(name)} must be {wanted}{shown}") from None
