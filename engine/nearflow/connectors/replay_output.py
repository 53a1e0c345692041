"""Opens wherever `replay` is to write."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from nearflow.connectors.kafka import KafkaSink, is_kafka
from nearflow.formats import Writer, open_writer
from nearflow.options import Options


@contextmanager
def open_output(options: Options, inputs: Sequence[object]) -> Iterator[Writer]:
    """A Kafka topic, or what `open_writer` takes."""
    if options.output and is_kafka(options.output):
        # Each replay counts its seqs from 0, so it needs a name of its own, or its outputs would pass for repeats.
        with closing(KafkaSink(options.output, options, f"replay-{secrets.token_hex(4)}")) as sink:
            yield Writer(sink.write)
    else:
        with open_writer(options.output, options, inputs) as writer:
            yield writer
