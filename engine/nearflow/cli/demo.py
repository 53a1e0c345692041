"""`nearflow demo`: `run` over handwritten digits, with pictures of what it finds."""

import contextlib
import os
import threading
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import msgspec

from nearflow.answers import Answered
from nearflow.cli.progress import Progress
from nearflow.client import Client
from nearflow.dataflow import stop_on_signals
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.outputs import Result, encode
from nearflow.running import run
from nearflow.store import catalog

_STREAM = Path(__file__).parents[1] / "data" / "digits.jsonl"
_NAME = "nearflow-demo"
_SHADES = " ░▒▓█"
_SHOWN = (34, 1791)  # Early, when there is little to find, and late.
_LIVE_RATE = 50  # Events a second, under --http.


class _Digit(msgspec.Struct):
    id: str
    vector: list[int]
    digit: int


def _pictures(result: Result, digits: dict[str, _Digit]) -> str:
    shown = [digits[id] for id in (result.id, *(neighbor.id for neighbor in result.neighbors))]
    rows = [
        ["".join(_SHADES[(level + 2) // 4] * 2 for level in each.vector[start : start + 8]) for each in shown]
        for start in range(0, 64, 8)
    ]
    rows.append([f'{each.id}, a "{each.digit}"' for each in shown])
    rows.append(["the event", *(f"distance {neighbor.distance:.1f}" for neighbor in result.neighbors)])
    return "\n".join(f"{row[0]:^16} │ {'  '.join(f'{cell:^16}' for cell in row[1:])}".rstrip() for row in rows)


class _Kept(Progress):
    """Keeps the results too, to show them once the run is over."""

    def __init__(self, results: list[Result], share_done: Callable[[], float | None], options: Options) -> None:
        super().__init__(share_done, options)
        self._results = results

    def add(self, answered: Answered) -> None:
        super().add(answered)
        self._results += (output for output in answered.outputs if isinstance(output, Result))


def _explain(results: list[Result], digits: dict[str, _Digit], options: Options) -> None:
    for result in (each for each in results if each.seq in _SHOWN):
        print(f"\nEvent {result.seq:,}, and its {options.k} nearest among the {result.seq:,} that came before it:\n")
        print(_pictures(result, digits))
    if answered := [result for result in results if result.neighbors]:
        right = sum(digits[result.neighbors[0].id].digit == digits[result.id].digit for result in answered)
        print(f"\nThe nearest earlier picture showed the same digit for {right / len(answered):.1%} of the events.")
        print(f"Each answer is a line of JSON, here with its first neighbour alone:\n\n  {_brief(answered[-1])}\n")
    where = "" if options.data_dir == Options.data_dir else f" --data-dir {options.data_dir}"
    print(f"The pictures are now in Redis.  nearflow status --name {_NAME}{where}")
    print("Watch it live in a browser.     nearflow demo --http 127.0.0.1:8080")
    print("Try your own vectors.           nearflow replay FILE -k 10")


def _brief(result: Result) -> str:
    return encode(Result(result.seq, result.id, result.neighbors[:1])).decode()


def _feed(digits: list[_Digit], options: Options, stop: threading.Event) -> None:
    """Send the stream round and round at a rate that a person can follow."""
    with Client(name=options.name, data_dir=options.data_dir) as client:
        for each in cycle(digits):
            if stop.wait(1 / _LIVE_RATE):
                return
            with contextlib.suppress(NearflowError):  # While the engine starts or stops.
                client.observe(each.id, each.vector, digit=each.digit)


def main(arguments: Namespace, options: Options) -> int:
    os.environ.pop("NEARFLOW_REDIS_URL", None)  # A demo has no business on a real server.
    options = options.updated(name=_NAME, k=3)
    digits = {each.id: each for each in msgspec.json.Decoder(_Digit).decode_lines(_STREAM.read_bytes())}
    print(
        f"Streaming {len(digits):,} handwritten digits (UCI; Alpaydin and Kaynak; CC BY 4.0), 8 × 8 pixels each.\n"
        "Each is answered with its exact nearest neighbours so far, then stored in Redis for those that follow.\n",
        flush=True,
    )
    with contextlib.suppress(catalog.NoSuchCollection), catalog.existing(options) as connection:
        catalog.drop(connection)
    with stop_on_signals() as stop:
        if options.http:
            print("The stream repeats until you press Ctrl-C.", flush=True)
            options = options.updated(window=1000, alert_within=13, alert_beyond=33)
            feeder = threading.Thread(target=_feed, args=(list(digits.values()), options, stop), daemon=True)
            feeder.start()
            return run(options, None, partial(Progress, live=True), stop)
        results: list[Result] = []
        status = run(options.updated(output=os.devnull), str(_STREAM), partial(_Kept, results), stop)
    _explain(results, digits, options)
    return status
