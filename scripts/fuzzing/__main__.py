"""Runs one target under atheris: TARGET FOLDER [FLAG...]. The folder keeps the corpus and any failing input."""

import gc
import logging
import sys
from pathlib import Path
from types import FunctionType

import atheris

from scripts.fuzzing.seeds import SEEDS
from scripts.fuzzing.targets import TARGETS

_PARSERS = (
    *("nearflow.formats", "nearflow.connectors.stream_entries", "nearflow.store.inbox", "nearflow.index.filters"),
    *(f"nearflow.stream.{name}" for name in ("decode", "fields", "times", "vector_reader")),
)


def main(name: str, folder: str, *flags: str) -> None:

    # By function: atheris's import hook takes whole packages, and Numba cannot compile what it has changed.
    for function in list(filter(_is_parser, gc.get_objects())):
        atheris.instrument_func(function)
    (corpus := Path(folder, "corpus")).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
    logging.disable(logging.WARNING)
    atheris.Setup(
        [name, str(corpus), f"-artifact_prefix={folder}/", "-max_len=400", "-len_control=0", *flags], TARGETS[name]
    )
    atheris.Fuzz()


def _is_parser(value: object) -> bool:
    return type(value) is FunctionType and (value.__module__ or "").startswith(_PARSERS)


main(*sys.argv[1:])
