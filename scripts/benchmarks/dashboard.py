"""What an open dashboard costs the engine, with the browser on the same cores."""

import shutil
import statistics
import time
from collections.abc import Iterator

import numpy as np
import urllib3
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from scripts.benchmarks.harness import data, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.serving import engine

WINDOW = 100_000
ROUNDS = 4
SECONDS = 3


def _events(url: str) -> float:
    text = urllib3.request("GET", f"{url}/metrics", retries=urllib3.Retry(10, backoff_factor=0.1)).data.decode()
    return (
        next(each for each in text_string_to_metric_families(text) if each.name == "nearflow_events").samples[0].value
    )


def _rate(url: str) -> float:
    before, began = _events(url), time.perf_counter()
    time.sleep(SECONDS)
    return (_events(url) - before) / (time.perf_counter() - began)


def bench_open_page() -> Iterator[Figure]:
    if not (chromium := shutil.which("chromium")):
        raise RuntimeError("this needs chromium on PATH")
    # Shuffled, so that every second of the stream is as hard as the next. SIFT's values are bytes.
    stream = np.tile(np.random.default_rng(0).permutation(data.load("sift").astype(np.uint8)), (3, 1))
    with processes.scratch() as folder, sync_playwright() as playwright:
        np.save(folder / "stream.npy", stream)
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page()
        with engine.running(folder / "stream.npy", "--window", WINDOW, "-k", 10, "--alert-quantile", 0.99) as running:
            url = f"http://127.0.0.1:{running.port}"
            while _events(url) < WINDOW:
                time.sleep(0.2)
            closed, opened = [], []
            for _ in range(ROUNDS):
                closed.append(_rate(url))
                page.goto(url)
                page.wait_for_selector("#results .id")
                opened.append(_rate(url))
                page.goto("about:blank")
    ours, peer = statistics.median(opened), statistics.median(closed)
    yield Figure("sift on a window, with the dashboard open", ours, "events/s", peer, "closed", at_least=0.95)
