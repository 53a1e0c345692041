"""A topic's address, and the settings and troubles of a client that talks to it."""

import logging
import re
import time
from collections.abc import Mapping
from typing import Any

from nearflow.errors import NearflowError, UsageError, import_extra
from nearflow.options import Options

CONNECT_SECONDS = 10.0

_URL = re.compile(r"kafka://([^/@\s]+)/([\w.-]{1,249})", re.ASCII)
_SECRET = re.compile(r"password|secret|\.pem$|jaas|oauthbearer\.config|passphrase")

# librdkafka repeats a failure at every retry. What matters reaches `error_cb`; `debug=…` still shows the rest.
_QUIET = logging.getLogger("nearflow.librdkafka")
_QUIET.addHandler(logging.NullHandler())
_QUIET.propagate = False


def is_kafka(place: object) -> bool:
    return isinstance(place, str) and place.startswith("kafka://")


class Topic:
    def __init__(self, url: str, options: Options) -> None:
        if not (match := _URL.fullmatch(url)):
            raise UsageError("a Kafka address is kafka://HOST:PORT/TOPIC; credentials go in --kafka-option")
        self.brokers, self.name = match.groups()
        self.library = import_extra("confluent_kafka", "kafka")
        self._given = dict(options.kafka_option or {})
        self._trouble = ""  # The latest that the client reported.
        self._connected = self._outage = False

    def client(self, kind: Any, defaults: Mapping[str, str], fixed: Mapping[str, str]) -> Any:
        """A Consumer or a Producer. Users may change `defaults`; the guarantees rest on `fixed`."""
        for key, value in fixed.items():
            if self._given.get(key, value) != value:
                raise UsageError(f"--kafka-option cannot change {key}: Nearflow's guarantees need it to be {value}")
        settings = {"bootstrap.servers": self.brokers, "client.id": "nearflow", **defaults, **self._given, **fixed}
        quiet = {} if "debug" in settings else {"logger": _QUIET}
        try:
            return kind({**settings, **quiet, "error_cb": self._note})
        except self.library.KafkaException as fault:
            raise UsageError(f"--kafka-option: {self._masked(fault.args[0].str())}") from None

    def connect(self, client: Any) -> Any:
        """The cluster's metadata, which has this topic's partitions."""
        deadline = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                cluster = client.list_topics(self.name, timeout=min(2, CONNECT_SECONDS))
            except self.library.KafkaException as fault:
                client.poll(0)
                problem = f"cannot reach Kafka at {self.brokers}: {self._trouble or fault.args[0].str()}"
            else:
                if not (error := cluster.topics[self.name].error):
                    self._connected = True
                    return cluster
                # A topic that is being created gives an error for a moment.
                problem = str(self.failure("cannot use", error))
                time.sleep(0.1)
            if time.monotonic() > deadline:
                raise NearflowError(problem)

    def failure(self, doing: str, error: Any) -> NearflowError:
        return NearflowError(f"{doing} the Kafka topic {self.name} at {self.brokers}: {self._masked(error.str())}")

    def answered(self) -> None:
        """Note that a broker has been heard from, so that the next outage is reported too."""
        self._outage = False

    def _note(self, error: Any) -> None:
        if error.code() != self.library.KafkaError._ALL_BROKERS_DOWN:
            self._trouble = self._masked(error.str())
        elif self._connected and not self._outage:
            self._outage = True
            logging.getLogger("nearflow").warning("warning: lost Kafka at %s; trying again", self.brokers)

    def _masked(self, text: str) -> str:
        for key, value in self._given.items():
            if value and _SECRET.search(key):
                text = text.replace(value, "***")
        return " ".join(text.split())
