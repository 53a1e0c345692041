"""Exact search in Redis's vector sets and in pgvector."""

import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path

import numpy as np
import psycopg
import redis
import redis.asyncio
from pgvector.psycopg import register_vector, register_vector_async

from scripts.benchmarks.harness import processes
from scripts.benchmarks.serving.load import Ask
from scripts.conda_forge import programs

Connect = Callable[[], AbstractAsyncContextManager[Ask]]  # Its answers are lists of row numbers.


@contextmanager
def vector_set(items: np.ndarray, queries: np.ndarray, k: int) -> Iterator[Connect]:
    """TRUTH scans every item, so the graph is the cheapest to build. Quantized vectors would not be exact."""

    @asynccontextmanager
    async def connect() -> AsyncIterator[Ask]:
        async def ask(number: int) -> list[int]:
            query = queries[number % len(queries)].tobytes()
            return list(map(int, await client.execute_command("VSIM", "set", "FP32", query, "COUNT", k, "TRUTH")))

        async with redis.asyncio.Redis.from_url(url, socket_timeout=None) as client:
            yield ask

    with processes.redis_server() as url:
        with redis.Redis.from_url(url, socket_timeout=None) as server, server.pipeline(transaction=False) as pipe:
            for row, item in enumerate(items):
                pipe.execute_command("VADD", "set", "FP32", item.tobytes(), row, "NOQUANT", "EF", 4, "M", 4)
                if len(pipe) == 1000 or row == len(items) - 1:
                    pipe.execute()
        yield connect


@contextmanager
def pgvector(items: np.ndarray, queries: np.ndarray, k: int) -> Iterator[Connect]:
    """Unit vectors by inner product, its fastest operator; stored inline, all in shared buffers, the plan prepared."""

    @asynccontextmanager
    async def connect() -> AsyncIterator[Ask]:
        async def ask(number: int) -> list[int]:
            search = f"SELECT id FROM items ORDER BY vector <#> %b LIMIT {k}"
            found = await connection.execute(search, [queries[number % len(queries)]], prepare=True)
            return [row for (row,) in await found.fetchall()]

        async with await psycopg.AsyncConnection.connect(address, autocommit=True) as connection:
            await register_vector_async(connection)
            yield ask

    with _postgres() as address:
        with psycopg.connect(address, autocommit=True) as setup:
            setup.execute("CREATE EXTENSION vector")
            register_vector(setup)
            setup.execute(f"CREATE UNLOGGED TABLE items (id int, vector vector({items.shape[1]}) STORAGE PLAIN)")
            with setup.cursor().copy("COPY items FROM STDIN WITH (FORMAT BINARY)") as copy:
                copy.set_types(["int4", "vector"])
                for row in enumerate(items):
                    copy.write_row(row)
            setup.execute("VACUUM ANALYZE items")
        yield connect


@contextmanager
def _postgres() -> Iterator[str]:
    folder_of_programs = programs("postgresql", "pgvector")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with processes.scratch() as folder:
        if user:
            shutil.chown(folder, user)
        how = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([folder_of_programs / "initdb", "-D", "data", "-U", "bench", "--no-sync"], check=True, **how)
        # With more clients than cores, a parallel scan only adds work.
        settings = ["--shared_buffers=1GB", "--max_parallel_workers_per_gather=0", "--jit=off", "--listen_addresses="]
        with processes.started(folder_of_programs / "postgres", "-D", "data", "-k", folder, *settings, **how) as server:
            processes.wait_until(lambda: _accepts(folder_of_programs, folder), server)
            yield f"host={folder} user=bench dbname=postgres"


def _accepts(folder_of_programs: Path, folder: Path) -> bool:
    return subprocess.run([folder_of_programs / "pg_isready", "-q", "-h", folder], check=False).returncode == 0
