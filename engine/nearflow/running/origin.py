"""What kind of input a run has."""

import os
import stat
from dataclasses import dataclass
from typing import Literal

from nearflow.connectors.kafka import is_kafka
from nearflow.options import Options


@dataclass(frozen=True, slots=True)
class Origin:
    kind: Literal["stream", "kafka", "file", "pipe"]  # A pipe cannot be read twice, so it is never resumed.
    place: str
    live: bool  # It has no end, and the collection's Redis stream is read beside it.
    repeatable: bool  # Opening it and the reference takes nothing from them.

    @classmethod
    def of(cls, input: str | None, options: Options) -> "Origin":
        """Raises for what can be known to be wrong before any server starts."""
        repeatable = options.reference is None or not is_pipe(options.reference)
        if input is None:
            return cls("stream", "", True, repeatable)
        if is_kafka(input):
            return cls("kafka", input, True, repeatable)
        options.check_input(input)
        return cls("pipe", input, False, False) if is_pipe(input) else cls("file", input, options.follow, repeatable)


def is_pipe(path: str) -> bool:
    """Whether this is standard input or output, a FIFO or a device."""
    if path in ("-", "/dev/stdin", "/dev/stdout", "/dev/stderr"):
        return True
    mode = os.stat(path).st_mode
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)
