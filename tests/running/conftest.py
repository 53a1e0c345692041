import pytest

from tests.running.collection import Collection


@pytest.fixture
def collection(redis_url, name, tmp_path, monkeypatch) -> Collection:
    """On the shared server, with an empty folder as the current one."""
    monkeypatch.chdir(tmp_path)
    return Collection(redis_url, name)
