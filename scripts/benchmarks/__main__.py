"""Run benchmarks, each module in a process of its own, and print their figures as one Markdown table."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from scripts.benchmarks.harness import parts, table
from scripts.benchmarks.harness.figure import Figure


def _chosen(parser: argparse.ArgumentParser, names: list[str]) -> dict[str, list[str]]:
    known = parts.discover()
    chosen: dict[str, list[str]] = {}
    for name in names:
        module, _, part = name.partition(":")
        if module not in known or (part and part not in known[module]):
            parser.error(f"there is no benchmark {name!r}; --list shows them")
        chosen.setdefault(module, []).extend([part] if part else known[module])
    return chosen or known


def _run(module: str, names: list[str]) -> tuple[list[Figure], bool]:
    """The module's figures, those from before a failure too, and whether it succeeded."""
    with tempfile.NamedTemporaryFile() as figures:
        status = subprocess.call(
            [sys.executable, "-m", parts.__name__, figures.name, module, *names], stdout=sys.stderr
        )
        return msgspec.json.Decoder(Figure).decode_lines(Path(figures.name).read_bytes()), status == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODULE[:PART]", help="What to run. Default: everything.")
    parser.add_argument("--list", action="store_true", help="Name the modules and their parts, and run nothing.")
    arguments = parser.parse_args()
    chosen = _chosen(parser, arguments.names)
    if arguments.list:
        for module, names in chosen.items():
            print(f"{module}: {' '.join(names)}")
        return 0
    outcomes = {module: _run(module, names) for module, names in chosen.items()}
    print(table.machine(), table.rows({module: figures for module, (figures, _) in outcomes.items()}), sep="\n\n")
    if failed := [module for module, (_, succeeded) in outcomes.items() if not succeeded]:
        print(f"error: these benchmarks failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
