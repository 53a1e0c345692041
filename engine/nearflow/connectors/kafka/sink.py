"""Outputs to a Kafka topic, at least once."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from nearflow.connectors.kafka.topic import Topic
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.outputs import Alert, Output, Update, encode

HEADER = "nearflow-id"

_DEFAULTS = {
    "message.timeout.ms": "60000",
    "message.max.bytes": "1000000000",  # Leaves the limit to the broker.
    "partitioner": "murmur2_random",  # The Java client's, so that equal keys meet in a join.
}
_FIXED = {"enable.idempotence": "true"}  # Every replica acknowledges, and retries keep their order.


def identity(collection: str, output: Output) -> str:
    """What an output is known by: the same whenever it is sent again, and shared with no other."""
    path = [collection, str(output.seq), output.type]
    if isinstance(output, Alert):
        path += [output.rule] if output.watch is None else [output.rule, output.watch]
    elif isinstance(output, Update):
        path += [output.watch] if output.key is None else [output.watch, output.key]
    return "/".join(quote(step, safe="") for step in path)


def _key(output: Output) -> str:
    """Outputs about one key, else about one watch or id, share a partition and so keep their order."""
    if output.key is not None:
        return output.key
    return output.watch if isinstance(output, Update) else output.id


class KafkaSink:
    def __init__(self, url: str, options: Options, collection: str) -> None:
        self._topic = Topic(url, options)
        self._collection = collection
        self._error: Any = None
        self._producer = self._topic.client(self._topic.library.Producer, _DEFAULTS, _FIXED)
        try:
            self._topic.connect(self._producer)
        except BaseException:
            self.close()
            raise

    def write(self, outputs: Sequence[Output]) -> None:
        """Returns once the broker has acknowledged them all."""
        self._error = None
        try:
            for output in outputs:
                self._send(output)
            self._producer.flush()
        except self._topic.library.KafkaException as fault:
            self._error = fault.args[0]
        if self._error:
            raise self._failure()
        self._topic.answered()

    def close(self) -> None:
        self._producer.purge()
        self._producer.close()

    def _send(self, output: Output) -> None:
        headers = [(HEADER, identity(self._collection, output))]
        while not self._error:
            try:
                self._producer.produce(
                    self._topic.name, encode(output), _key(output), headers=headers, on_delivery=self._delivered
                )
                return
            except BufferError:
                if not len(self._producer):
                    raise NearflowError(
                        f"the output of seq {output.seq} is larger than --kafka-option queue.buffering.max.kbytes"
                    ) from None
                self._producer.poll(0.1)

    def _failure(self) -> NearflowError:
        failure = self._topic.failure("cannot write to", self._error)
        if self._error.code() != self._topic.library.KafkaError.MSG_SIZE_TOO_LARGE:
            return failure
        way_out = "raise the topic's max.message.bytes, or add --kafka-option compression.type=zstd"
        return NearflowError(f"{failure}; {way_out}")

    def _delivered(self, error: Any, _message: Any) -> None:
        self._error = self._error or error
