"""Where `replay` puts its outputs."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from nearflow.errors import UsageError
from nearflow.formats.encoders import Encoder, encoder_for
from nearflow.options import Options
from nearflow.outputs import Output, encode_lines


@dataclass(frozen=True, slots=True)
class Writer:
    write: Callable[[Sequence[Output]], None]


@contextmanager
def open_writer(path: str | None, options: Options, inputs: Sequence[object] = ()) -> Iterator[Writer]:
    """Write to a file in the format of its extension; None is standard output. `inputs` are never overwritten."""
    if path is None or path == "-":
        yield _appending(sys.stdout.buffer, Encoder(b"", encode_lines))
        return
    for source in (*inputs, options.reference, options.covariance):
        if isinstance(source, str | os.PathLike) and os.path.exists(source) and os.path.isfile(path):
            if os.path.samefile(source, path):
                raise UsageError(f"{path} is also an input; write the outputs to another file")
    encoder = encoder_for(path)
    with open(path, "wb") as file:
        yield _appending(file, encoder)


def _appending(file: IO[bytes], encoder: Encoder) -> Writer:
    def write(outputs: Sequence[Output]) -> None:
        file.write(encoder.encode(outputs))
        file.flush()

    file.write(encoder.header)
    return Writer(write)
