"""Fixtures for every test: a real Redis, and a collection name of the test's own."""

import contextlib
import os
import uuid
from collections.abc import Iterator

import docker
import pytest

from nearflow.store.binary import redis_server
from nearflow.store.embedded import Embedded

CHOSEN_REDIS = os.environ.get("NEARFLOW_TEST_REDIS")


def pytest_configure() -> None:
    if CHOSEN_REDIS:
        folder = os.path.abspath(CHOSEN_REDIS)
        os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]
        if os.path.dirname(redis_server()) != folder:
            raise pytest.UsageError(f"NEARFLOW_TEST_REDIS: {folder} holds no redis-server of version 7.0 or later")


def docker_answers() -> bool:
    try:
        with contextlib.closing(docker.from_env(timeout=5)) as engine:
            return bool(engine.ping())
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """A server shared by the whole session: from testcontainers when a Docker engine answers, else the embedded one."""
    if not CHOSEN_REDIS and docker_answers():
        from testcontainers.redis import RedisContainer

        with RedisContainer("redis:7.0") as container:
            yield f"redis://{container.get_container_host_ip()}:{container.get_exposed_port(container.port)}"
    else:
        with contextlib.closing(Embedded(tmp_path_factory.mktemp("redis"))) as server:
            yield server.url


@pytest.fixture
def name() -> str:
    """A collection that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def eager_workers(monkeypatch: pytest.MonkeyPatch) -> None:
    """Every worker is taken on after a few items."""
    monkeypatch.setattr("nearflow.stream.route._ITEMS_A_WORKER", 1)
    monkeypatch.setattr("nearflow.stream.route._WINDOWED", 1)


@pytest.fixture(autouse=True)
def no_outside_redis(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("NEARFLOW_REDIS_URL", raising=False)
