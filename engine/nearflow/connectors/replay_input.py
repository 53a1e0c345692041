"""Opens whatever `replay` is given."""

import os

from nearflow.connectors.file import FileSource
from nearflow.connectors.kafka import is_kafka
from nearflow.connectors.paced import Measured, PacedSource
from nearflow.connectors.recorded import RecordedSource
from nearflow.errors import UsageError
from nearflow.formats import recording
from nearflow.formats.feed import Feed
from nearflow.options import Options


def open_replay(path: str | os.PathLike[str], options: Options) -> tuple[Measured, Options]:
    """The source, and the options to run it with: a recording's own fill in those that were not given."""
    if is_kafka(path):
        raise UsageError("a Kafka topic has no end to replay to; use `nearflow run`, with --record to replay it later")
    source: Measured
    if recorded := _recorded(os.fspath(path), options):
        source, options = recorded, recorded.options
    elif options.clock == "arrival":
        raise UsageError("--clock arrival needs a broker's stamps, which a file does not have")
    else:
        source = FileSource(path, options, resumable=False)
    return PacedSource(source, options, options.speed) if options.speed else source, options


def _recorded(path: str, options: Options) -> RecordedSource | None:
    # Looking into a pipe would use up its first bytes.
    if not os.path.isfile(path):
        return None
    feed, source = Feed(path), None
    try:
        feed.fill(len(recording.MAGIC), 0)
        source = RecordedSource(feed, options) if feed.buffer.startswith(recording.MAGIC) else None
    finally:
        if source is None:
            feed.close()
    return source
