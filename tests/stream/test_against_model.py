import random

import pytest

from nearflow.chunks import Chunk, Part
from tests import model
from tests.stream.driver import Driver, records


def in_random_pieces(rng, events, options, longest):
    driver = Driver(rng.randint(1, 4), shards=rng.choice([1, 5, 64]), batch_size=rng.choice([None, 3]), **options)
    outputs, start = [], 0
    while start < len(events):
        size = rng.choice([1, 2, 10, longest])
        outputs += driver.send(*events[start : start + size])
        start += size
        if rng.random() < 0.2:
            driver.restart(rng.randint(1, 4), rng)
    return model.comparable(outputs + driver.end())


@pytest.mark.parametrize("seed", range(60))
def test_any_batching_sharding_and_restarts_give_the_models_outputs(seed):
    rng = random.Random(seed)
    options, events = model.random_options(rng), model.random_events(rng, 600)
    assert in_random_pieces(rng, events, options, 150) == model.expected(events, **options)


@pytest.mark.parametrize("seed", range(15))
def test_events_that_a_commit_has_no_room_for_keep_their_order_across_restarts(seed, monkeypatch):
    monkeypatch.setattr("nearflow.stream.sequencer._ANSWER_BYTES", 2000)
    rng = random.Random(seed)
    options, events = model.random_options(rng), model.random_events(rng, 400)
    driver, outputs = Driver(**options), []
    for start in range(0, 400, 40):
        outputs += driver.commit(Chunk([Part(records(events[start : start + 40]))]))
        driver.restart(2, rng)
    assert driver.last.unfinished and driver.last.standing.waiting > 40
    assert model.comparable(outputs + driver.end()) == model.expected(events, **options)


@pytest.mark.parametrize("options", [{"window": 150}, {"ttl": 2}, {}])
def test_top_k_watches_stay_exact_when_their_shortlists_are_trimmed_and_refilled(options):
    rng = random.Random(1)
    # Points close in on the watches and then draw away, and 1,100 of them share each second.
    events = [{"op": "watch", "id": f"w{k}", "vector": [k, 0], "k": k} for k in (1, 3)]
    for n in range(2400):
        events.append({"op": "upsert", "vector": [abs(700 - n % 1400) // 9, rng.randrange(9)], "time": n // 1100 * 2})
        if rng.random() < 0.3:
            events.append({"op": "delete", "id": f"#{len(events) - rng.randrange(1, 90)}"})
    assert in_random_pieces(rng, events, options, 2000) == model.expected(events, **options)


def test_the_quantile_rule_reads_the_last_ten_thousand_distances_across_restarts():
    rng = random.Random(2)
    events = [{"vector": [rng.randrange(1 + n // 8)]} for n in range(10_700)]
    options = {"k": 1, "window": 1, "alert_quantile": 0.9}
    assert in_random_pieces(rng, events, options, 130) == model.expected(events, **options)
