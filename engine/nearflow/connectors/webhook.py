"""`--webhook`: POST each alert and update to a URL, in order and at least once.

It is a named consumer of the alerts stream, on a thread of its own, so a slow receiver never holds up the engine and
a restart loses nothing. Requests are signed as the Standard Webhooks specification describes.
"""

import base64
import contextlib
import hmac
import logging
import os
import random
import threading
import time
from collections.abc import Iterator
from urllib.parse import unquote

import urllib3

from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store.connection import Connection
from nearflow.store.follower import Delivery, Follower

CONSUMER = "webhook"
SECRET_VARIABLE = "NEARFLOW_WEBHOOK_SECRET"
_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 60.0
_DRAIN_SECONDS = 5.0  # When the engine ends, delivery goes on until the receiver has taken nothing for this long,
_LONGEST_DRAIN_SECONDS = 30.0  # or at most this long.
_ANSWER_BYTES = 2**16
_log = logging.getLogger("nearflow")


def signature(secret: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(secret, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return "v1," + base64.b64encode(digest).decode()


def _secret() -> bytes:
    text = os.environ.get(SECRET_VARIABLE, "")
    try:
        secret = base64.b64decode(text[6:], validate=True) if text.startswith("whsec_") else os.fsencode(text)
    except ValueError:
        raise UsageError(f"{SECRET_VARIABLE} starts with whsec_, so the rest of it must be base64") from None
    if not secret:
        raise UsageError(f"--webhook needs a secret to sign with; set {SECRET_VARIABLE}")
    return secret


class Receiver:
    """The URL that takes the alerts. Its path and user often hold a secret, so messages show only its host."""

    def __init__(self, url: str) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise UsageError("--webhook must be an http:// or https:// URL")
        self.shown = parts.netloc
        self._secret = _secret()
        self._path = parts.request_uri
        self._headers = urllib3.make_headers(user_agent="nearflow", basic_auth=parts.auth and unquote(parts.auth))
        self._pool = urllib3.connection_from_url(url, timeout=_TIMEOUT, retries=False)

    def post(self, message_id: str, body: bytes) -> str | None:
        """What went wrong, if anything. A redirect is not followed."""
        now = int(time.time())
        headers = self._headers | {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(now),
            "webhook-signature": signature(self._secret, message_id, now, body),
        }
        try:
            answer = self._pool.urlopen("POST", self._path, body, headers, redirect=False, preload_content=False)
            if len(answer.read(_ANSWER_BYTES, decode_content=False)) == _ANSWER_BYTES:
                answer.close()
            answer.release_conn()
        except urllib3.exceptions.HTTPError as fault:
            return type(fault).__name__
        return None if 200 <= answer.status < 300 else f"status {answer.status}"

    def close(self) -> None:
        self._pool.close()


class _Deliverer(threading.Thread):
    def __init__(self, connection: Connection, receiver: Receiver) -> None:
        super().__init__(name="webhook", daemon=True)
        self._connection = connection
        self._receiver = receiver
        self._follower: Follower | None = Follower(connection, ["alerts"], CONSUMER)
        self._delivered = 0
        self._ending = threading.Event()
        self._abandoned = threading.Event()

    def run(self) -> None:
        while not self._abandoned.is_set():
            try:
                self._follower = self._follower or Follower(self._connection, ["alerts"], CONSUMER)
                return self._follow(self._follower)
            except NearflowError as fault:
                self._follower = None
                if not self._abandoned.is_set():
                    _log.warning("webhook: %s", fault)
                self._abandoned.wait(_DRAIN_SECONDS)
        return None

    def finish(self) -> None:
        self._ending.set()
        deadline, before = time.monotonic() + _LONGEST_DRAIN_SECONDS, -1
        try:
            while self.is_alive() and self._delivered > before and time.monotonic() < deadline:
                before = self._delivered
                self.join(_DRAIN_SECONDS)
            if self.is_alive():
                _log.warning("webhook: %s has yet to take some alerts; the next run sends them", self._receiver.shown)
        finally:
            self._abandoned.set()

    def _follow(self, follower: Follower) -> None:
        while True:
            ending = self._ending.is_set()
            deliveries = follower.read(0 if ending else 0.1)
            for delivery in deliveries:
                if not self._deliver(delivery):
                    return
                follower.acknowledge([delivery])
                self._delivered += 1
            if ending and not deliveries:
                return

    def _deliver(self, delivery: Delivery) -> bool:
        """Try until it is taken, or the engine ends."""
        pause = _FIRST_PAUSE_SECONDS
        # A header holds only ASCII, and the specification keeps full stops out of ids.
        collection = self._connection.keys.name.encode().hex()
        while not self._abandoned.is_set():
            if not (trouble := self._receiver.post(f"{collection}-{delivery.entry.decode()}", delivery.text)):
                return not self._abandoned.is_set()
            _log.warning("webhook: %s did not take an alert (%s); trying again", self._receiver.shown, trouble)
            self._abandoned.wait(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return False


@contextlib.contextmanager
def delivering(connection: Connection, options: Options) -> Iterator[None]:
    """Enter before the first commit, so that no alert is trimmed unsent."""
    if "alerts" not in options.emit:
        raise UsageError("--webhook sends alerts, which --emit leaves out")
    with contextlib.closing(Receiver(str(options.webhook))) as receiver:
        deliverer = _Deliverer(connection, receiver)
        deliverer.start()
        try:
            yield
        finally:
            deliverer.finish()
