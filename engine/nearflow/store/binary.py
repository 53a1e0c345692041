"""Where `redis-server` comes from: the PATH, else conda-forge, fetched once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from nearflow.errors import NearflowError

OLDEST_MAJOR = 7
_PACKAGE = "redis-server >=8,<9"


def redis_server() -> str:
    """The path of a `redis-server` that is new enough."""
    installed = shutil.which("redis-server")
    return os.path.abspath(installed) if installed and _major_version(installed) >= OLDEST_MAJOR else fetched_server()


def fetched_server() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "nearflow"
    prefix = cache / "redis"
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "redis.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                _fetch(prefix)
                complete.touch()
    return str(prefix / "bin" / "redis-server")


def _major_version(program: str) -> int:
    shown = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    match = re.search(r"\bv=(\d+)", shown)
    return int(match[1]) if match else 0


def _fetch(prefix: Path) -> None:
    print(f"Fetching redis-server from conda-forge into {prefix} (once) ...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a process of its own: rattler's threads must not outlive the fetch, and the caller may be in an event loop.
    fetch = [sys.executable, "-m", __name__, str(prefix)]
    done = subprocess.run(fetch, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (prefix / "bin" / "redis-server").exists() or done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise NearflowError(
            f"could not fetch redis-server ({cause}); "
            f"install Redis {OLDEST_MAJOR} or later, or name a server with --redis"
        )


async def _install(prefix: str) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [_PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1]))
    # Rattler's threads can abort the interpreter while it shuts down.
    os._exit(0)
