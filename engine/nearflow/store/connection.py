"""Reaching Redis: `--redis`, NEARFLOW_REDIS_URL or the embedded server; standalone or Cluster."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, cast
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import DefaultParser
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store.binary import OLDEST_MAJOR
from nearflow.store.embedded import Embedded
from nearflow.store.keys import Keys

# All that redis-py raises.
FAULTS = (redis.RedisError, RedisClusterException)
# Those that may pass by themselves: a restart, a cut connection, a failover, a slot on the move.
PASSING = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.exceptions.ClusterError,
    redis.exceptions.AskError,
    redis.exceptions.TryAgainError,
    RedisClusterException,
)
# Errors that pass too, for which redis-py has no class. The last is Redis's parting word to a command past its limits.
_PASSING_WORDS = ("BUSY ", "NOREPLICAS", "UNBLOCKED", "Protocol error")
_ABORTED = "Transaction discarded because of: "
_SETTINGS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 5, "socket_timeout": 60}
_REPLY_FORMS = ("protocol", "decode_responses", "legacy_responses")
_FIRST_ANSWER_SECONDS = 10


class Connection:
    """A server, and a thread-safe client that never repeats a command by itself. Replies are RESP2, in bytes."""

    def __init__(self, options: Options) -> None:
        self.keys = Keys(options.name)
        url = named_url(options)
        self._embedded = None if url else Embedded(options.data_dir)
        self.url: str = self._embedded.url if self._embedded else _in_our_terms(str(url))  # May hold a password.
        try:
            self.shown = (
                f"the embedded Redis in {options.data_dir}" if self._embedded else f"Redis at {_place(self.url)}"
            )
            with self.explained():
                self.cluster = self._greet()
                self.client = self._client()
        except BaseException:
            self._let_go()
            raise

    def engine_alive(self) -> bool:
        return bool(self.client.exists(self.keys.engine))

    def persists(self) -> bool:
        return all(node.info("persistence").get("aof_enabled") for node in self.nodes())

    def revive(self) -> None:
        """Call this between tries after a `PASSING` fault: it restarts the embedded server, and finds the primaries."""
        if self._embedded:
            self._embedded.refuse_full_disk()
            self._embedded.revive()
        if isinstance(self.client, redis.RedisCluster):
            with contextlib.suppress(*PASSING):
                self.client.nodes_manager.initialize()
        else:
            # After a failover the address leads to the new primary, while open connections stay with the old one.
            self.client.connection_pool.disconnect(inuse_connections=False)

    def node(self, key: str) -> redis.Redis:
        """A plain client of the server that holds this key."""
        if isinstance(self.client, redis.RedisCluster):
            return self.client.get_redis_connection(self.client.get_node_from_key(key))
        return self.client

    def nodes(self) -> list[redis.Redis]:
        """A plain client of each primary."""
        if isinstance(self.client, redis.RedisCluster):
            return [self.client.get_redis_connection(node) for node in self.client.get_primaries()]
        return [self.client]

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turn redis-py's errors into one line that names the server, with no password."""
        try:
            yield
        except redis.AuthenticationError:
            raise NearflowError(f"{self.shown} refused the user name or password; give them in the URL") from None
        except PASSING as fault:
            raise NearflowError(f"cannot reach {self.shown}: {fault}") from None
        except FAULTS as fault:
            raise NearflowError(f"{self.shown} refused a command: {fault}") from None

    def close(self) -> None:
        self.client.close()
        self._let_go()

    def _let_go(self) -> None:
        embedded, self._embedded = self._embedded, None
        if embedded:
            embedded.close()

    def _greet(self) -> bool:
        """Wait until the server has loaded its data, check its version, and tell whether it is part of a Cluster."""
        with redis.Redis.from_url(self.url, **_SETTINGS | {"socket_timeout": _FIRST_ANSWER_SECONDS}) as probe:
            while (info := self._info(probe)).get("loading"):
                time.sleep(0.02)
        if int(str(info["redis_version"]).partition(".")[0]) < OLDEST_MAJOR:
            raise NearflowError(
                f"{self.shown} is version {info['redis_version']}; Nearflow needs {OLDEST_MAJOR}.0 or later"
            )
        return bool(info.get("cluster_enabled"))

    def _info(self, probe: redis.Redis) -> dict[str, Any]:
        try:
            return probe.info()
        except redis.BusyLoadingError:
            return {"loading": True}
        except (redis.ConnectionError, redis.TimeoutError):
            if not self._embedded:
                raise
            self._embedded.revive()
            return {"loading": True}
        except TypeError:
            raise UsageError("the Redis URL has a parameter that redis-py does not know") from None

    def _client(self) -> redis.Redis:
        kind = redis.RedisCluster if self.cluster else redis.Redis
        # Both kinds take the same commands.
        return cast(
            redis.Redis, kind.from_url(self.url, retry=Retry(NoBackoff(), 0), max_connections=2**16, **_SETTINGS)
        )


def understood(fault: Exception) -> Exception:
    """The error under the class that tells what to do about it. An EXEC that is refused only quotes its cause."""
    if str(fault).startswith(_ABORTED):
        fault = DefaultParser.parse_error(str(fault).removeprefix(_ABORTED))  # type: ignore[no-untyped-call]
    return redis.ConnectionError(str(fault)) if str(fault).startswith(_PASSING_WORDS) else fault


def named_url(options: Options) -> str | None:
    """The server that the user named. None means the embedded one."""
    return options.redis or os.environ.get("NEARFLOW_REDIS_URL") or None


@contextlib.contextmanager
def connect(options: Options) -> Iterator[Connection]:
    """A connection inside which redis-py's errors become `NearflowError`."""
    with contextlib.closing(Connection(options)) as connection, connection.explained():
        yield connection


def _in_our_terms(url: str) -> str:
    """A URL shared with other programs may choose the form of replies, and redis-py would let it overrule ours."""
    start, _, query = url.partition("?")
    kept = [each for each in query.split("&") if each.partition("=")[0] not in _REPLY_FORMS]
    return f"{start}?{'&'.join(kept)}".removesuffix("?")


def _place(url: str) -> str:
    """A URL's host and port, or its socket's path."""
    try:
        redis.ConnectionPool.from_url(url)
        parts = urlsplit(url)
        # An unescaped / ? or # in a password ends the host early, and messages would show the rest.
        if parts.scheme != "unix" and "@" in parts.path + parts.fragment + parts.query.partition("=")[0]:
            raise ValueError
    except ValueError:
        raise UsageError(
            "the Redis URL must be redis://[USER:PASSWORD@]HOST[:PORT], rediss://... or unix://PATH, "
            "with any / ? # or @ in the password percent-encoded"
        ) from None
    return parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
