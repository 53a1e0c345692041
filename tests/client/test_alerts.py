"""The alerts iterators, over a real alerts stream."""

import asyncio
from collections.abc import Callable, Iterator

import pytest
import redis

from nearflow import Alert, AsyncClient, Client, NearflowError, outputs


@pytest.fixture
def emit(redis_url: str, name: str) -> Iterator[Callable[..., None]]:
    def add(*seqs: int) -> None:
        for seq in seqs:
            server.xadd(f"nearflow:{{{name}}}:alerts", {"json": outputs.encode(Alert(seq, "a", "novel", 1.0))})

    with redis.Redis.from_url(redis_url) as server:
        yield add


@pytest.fixture
def client(redis_url: str, name: str) -> Iterator[Client]:
    with Client(redis_url, name=name) as made:
        yield made


def rest(client: Client, consumer: str) -> list[int]:
    return [alert.seq for alert in client.alerts(consumer, timeout=0)]


def test_with_no_name_it_starts_when_it_is_made(client: Client, emit: Callable[..., None]) -> None:
    emit(0, 1)
    alerts = client.alerts(timeout=0)
    emit(2)
    assert [alert.seq for alert in alerts] == [2]


def test_each_named_consumer_resumes_where_it_stopped(client: Client, emit: Callable[..., None]) -> None:
    emit(*range(300))
    with client.alerts("pager") as alerts:
        assert [next(alerts).seq, next(alerts).seq] == [0, 1]
    assert rest(client, "pager") == list(range(2, 300))
    assert rest(client, "pager") == []
    assert rest(client, "audit") == list(range(300))


def test_the_alert_in_hand_comes_again_after_a_failure(client: Client, emit: Callable[..., None]) -> None:
    emit(0, 1, 2)
    with pytest.raises(ZeroDivisionError), client.alerts("pager") as alerts:
        for alert in alerts:
            assert 1 / (1 - alert.seq)
    assert rest(client, "pager") == [1, 2]


def test_a_strangers_entry_is_named(client: Client, redis_url: str, name: str) -> None:
    redis.Redis.from_url(redis_url).xadd(f"nearflow:{{{name}}}:alerts", {"note": "hello"}, id="7-0")
    with pytest.raises(NearflowError, match="entry 7-0"):
        rest(client, "pager")


def test_a_cancelled_wait_loses_no_alert(client: Client, redis_url: str, name: str, emit: Callable[..., None]) -> None:
    async def scenario() -> None:
        async with AsyncClient(redis_url, name=name) as listener, listener.alerts("pager") as alerts:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(alerts), 0.05)
            emit(0, 1)
            assert (await anext(alerts)).seq == 0

    asyncio.run(scenario())
    assert rest(client, "pager") == [1]
