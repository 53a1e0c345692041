"""`nearflow diff`: say where two files of outputs differ."""

import argparse
import math
import os
import sys
from collections.abc import Iterator

from nearflow.errors import UsageError
from nearflow.formats.differences import Comparison, Difference
from nearflow.formats.saved import is_table, read_outputs
from nearflow.formats.terminal import harmless
from nearflow.options import Options


def main(arguments: argparse.Namespace, options: Options) -> int:
    if not 0 <= arguments.tolerance < math.inf:
        raise UsageError(f"--tolerance must be a number from 0 up, not {arguments.tolerance}")
    if arguments.a == arguments.b == "-":
        raise UsageError("only one of A and B can be standard input")
    paths = arguments.a, arguments.b
    comparison = Comparison(arguments.tolerance)
    comparison.run(*(read_outputs(path, as_table=any(map(is_table, paths))) for path in paths))
    try:
        print(*map(harmless, _report(comparison, *paths)), sep="\n", flush=True)
    except BrokenPipeError:
        # The status must still say that they differ.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(bool(comparison.first))


def _report(comparison: Comparison, a: str, b: str) -> Iterator[str]:
    if not comparison.first:
        within = f", distances within {comparison.tolerance:g}" if comparison.tolerance else ""
        yield f"The same: {comparison.pairs:,} outputs{within}."
        return
    yield f"A is {a}, B is {b}."
    yield from map(_line, comparison.first)
    only_a, only_b = comparison.alone
    if (more := comparison.changed + only_a + only_b - len(comparison.first)) > 0:
        yield f"... and {more:,} more."
    yield (
        f"{comparison.pairs - comparison.changed:,} the same, {comparison.changed:,} changed, "
        f"{only_a:,} only in A, {only_b:,} only in B."
    )
    if comparison.kept < comparison.neighbors:
        share = comparison.kept / comparison.neighbors
        yield f"B has {comparison.kept:,} of A's {comparison.neighbors:,} neighbours ({share:.2%})."


def _line(difference: Difference) -> str:
    output = difference.output
    places = " ".join(f"{side}:{line}" for side, line in zip("AB", difference.lines, strict=True) if line)
    about = " ".join(str(output[name]) for name in ("rule", "type") if name in output)
    names = "".join(f", {name} {output[name]!r}" for name in ("key", "id", "watch") if name in output)
    return f"{places}  seq {output.get('seq')}, {about}{names}: {difference.what}"
