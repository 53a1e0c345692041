"""The webhook, from a real engine to a receiver on loopback."""

import base64
import hashlib
import hmac
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nearflow import Client, UsageError
from nearflow.connectors import webhook
from tests.client import live

KEY = b"a key of twenty-four bytes"
ENVIRONMENT = {webhook.SECRET_VARIABLE: "whsec_" + base64.b64encode(KEY).decode()}


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://user:p%40ss@127.0.0.1:{self.server_port}/secret-path"
        self.status = 204
        self.tried: list[tuple[dict, bytes]] = []
        self.taken: list[str] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Receiver

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.tried.append(({name.lower(): value for name, value in self.headers.items()}, body))
        if status == 204:
            self.server.taken.append(json.loads(body)["id"])
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_alerts_outlast_a_failing_receiver_and_a_killed_engine(receiver: Receiver, redis_url: str, name: str) -> None:
    options = ["--webhook", receiver.url, "--alert-within", 0, "--retain", 1]
    receiver.status = 500
    with Client(redis_url, name=name, timeout=live.PATIENCE) as client:
        with live.engine(redis_url, name, *options, env=ENVIRONMENT) as first:
            for number in range(20):
                client.observe(number, [1])
            live.until(lambda: len(receiver.tried) >= 2)
            first.process.kill()
            log = first.log.read_text()
        receiver.status = 204
        with live.engine(redis_url, name, *options, env=ENVIRONMENT):
            client.observe(20, [1])
    assert receiver.taken == [str(number) for number in range(1, 21)]
    assert len({headers["webhook-id"] for headers, _ in receiver.tried}) == 20
    assert "status 500" in log
    assert "secret-path" not in log
    assert "p%40ss" not in log


def test_a_run_over_a_file_sends_its_alerts_before_it_ends(
    receiver: Receiver, redis_url: str, name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv(*next(iter(ENVIRONMENT.items())))
    (tmp_path / "in.jsonl").write_text('{"id":"a","vector":[1]}\n{"id":"é","vector":[1]}\n', encoding="utf-8")
    arguments = ["in.jsonl", "-o", "out.jsonl", "--alert-within", 0, "--webhook", receiver.url]
    assert live.command("run", *arguments, "--redis", redis_url, "--name", name, cwd=tmp_path).returncode == 0
    ((headers, body),) = receiver.tried
    assert body == (tmp_path / "out.jsonl").read_bytes().splitlines()[-1]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
    )
    assert headers["authorization"] == "Basic " + base64.b64encode(b"user:p@ss").decode()


def test_a_redirect_is_a_failure_and_is_not_followed(receiver: Receiver, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(webhook.SECRET_VARIABLE, "plain text")
    receiver.status = 307
    assert webhook.Receiver(receiver.url).post("1", b"{}") == "status 307"
    assert len(receiver.tried) == 1


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [
        ("http://127.0.0.1/", "", "needs a secret"),
        ("http://127.0.0.1/", "whsec_!", "base64"),
        ("hooks", "s", "http://"),
    ],
)
def test_wrong_settings_are_refused(url: str, secret: str, cause: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(webhook.SECRET_VARIABLE, secret)
    with pytest.raises(UsageError, match=cause):
        webhook.Receiver(url)
