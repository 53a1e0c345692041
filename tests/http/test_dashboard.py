"""The dashboard of a real engine, in Chromium."""

import re
import shutil
import uuid
from collections.abc import Iterator

import numpy as np
import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from nearflow import Client
from nearflow.http.dashboard import histogram
from nearflow.http.monitor import Reach
from nearflow.options import Options
from tests.client import live

MARKUP = '<img src=x onerror="document.title=1">'
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--no-proxy-server"]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "these tests need chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture(scope="module")
def engine(redis_url: str) -> Iterator[live.Engine]:
    options = ["--http", "127.0.0.1:0", "--alert-within", 0.5, "--alert-beyond", 40, "-k", 2, "--shards", 4]
    with live.engine(redis_url, f"page-{uuid.uuid4().hex}", *options, env={"NEARFLOW_TOKEN": "sesame"}) as running:
        points = {"origin": [0, 0], "far": [30, 40], MARKUP: [0, 0.25], "<b>bad</b>": ["<i>x</i>"]}
        with Client(redis_url, name=running.name, timeout=live.PATIENCE) as client:
            client.send({"id": name, "vector": vector} for name, vector in points.items())
        yield running


@pytest.fixture
def page(browser: Browser, engine: live.Engine) -> Iterator[Page]:
    """Signed in. It must raise no error, and ask nothing of another server."""
    opened, faults, asked = browser.new_page(), [], []
    opened.on("pageerror", lambda fault: faults.append(fault))
    opened.on("console", lambda message: "401" in message.text or faults.append(message.text))
    opened.on("request", lambda request: asked.append(request.url))
    opened.goto(engine.url)
    expect(opened.locator("main")).to_be_hidden()
    opened.get_by_label("Token").fill("sesame")
    opened.get_by_role("button", name="Open").click()
    expect(opened.get_by_role("status")).to_have_text("Live")
    yield opened
    opened.close()
    assert faults == []
    assert all(url.startswith(engine.url) for url in asked)


def test_it_shows_where_the_collection_stands(page: Page) -> None:
    expect(page.locator("#items .figure")).to_have_text("3in the reference set")
    expect(page.locator("#items .trace")).to_have_count(1)
    expect(page.locator("#shards .bar")).to_have_count(4)
    expect(page.locator("#distances text.threshold")).to_have_text(["duplicate ≤ 0.5", "novel > 40"])
    expect(page.locator("#alerts .badge")).to_have_text(["novel", "duplicate"])


def test_users_text_stays_text(page: Page) -> None:
    expect(page.locator("#results")).to_contain_text(MARKUP)
    expect(page.locator("#alerts")).to_contain_text(MARKUP)
    expect(page.locator("#rejected")).to_contain_text("<i>x</i>")
    assert page.locator("main img, main b, main i").count() == 0


def test_it_looks_up_an_items_neighbours(page: Page) -> None:
    page.get_by_label("Item id").fill("origin")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#lookup li")).to_have_text([f"{MARKUP}0.25", "far50"])
    page.locator("#lookup").get_by_role("button", name="far").click()
    expect(page.locator("#lookup li").last).to_have_text("origin50")
    page.get_by_label("Item id").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.locator("#lookup .error")).to_contain_text("nobody")


def test_it_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 375, "height": 700})
    live.until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 375, 10)


def test_it_shows_the_measured_recall_and_says_when_the_engine_is_gone(
    browser: Browser, redis_url: str, name: str
) -> None:
    page = browser.new_page()
    with live.engine(redis_url, name, "--http", "127.0.0.1:0", "--recall", 0.9) as engine:
        page.goto(engine.url)
        vectors = np.random.default_rng(0).random((20_000, 16))
        with Client(redis_url, name=name, timeout=live.PATIENCE) as client:
            client.upsert_many(range(20_000), vectors)
            client.query_many(vectors[:2000])
        expect(page.locator("#facts")).to_contain_text(re.compile(r"recall [01]\.\d{3} measured, target 0\.9"))
    expect(page.get_by_role("status")).to_have_text("The engine does not answer")


@pytest.mark.parametrize(
    "distances", [[0.0], [5.0, 5.0], [-3.0, -1.0], [-1e308, 1e308], [1e-320, 0.0], [1e15, 1e15 + 1]]
)
def test_the_histogram_counts_every_distance(distances: list[float]) -> None:
    made = histogram([Reach(each, each) for each in distances], Options.of(alert_quantile=0.5))
    assert sum(made.nearest) == sum(made.farthest) == len(distances)
    assert np.all(np.diff(made.edges) > 0)
    assert made.edges[0] <= made.thresholds[0].distance <= made.edges[-1]
