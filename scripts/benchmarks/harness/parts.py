"""Find the benchmarks' parts and, as a program, run some of one module: FIGURES_FILE MODULE PART..."""

import ast
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

import msgspec

_PREFIX = "bench_"


def discover() -> dict[str, list[str]]:
    """Each module's parts, read from its source, so that one that cannot be imported fails alone."""
    found = {}
    for path in sorted(Path(__file__).parent.parent.glob("[!_]*.py")):
        functions = [node.name for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.FunctionDef)]
        if names := [name.removeprefix(_PREFIX) for name in functions if name.startswith(_PREFIX)]:
            found[path.stem] = names
    return found


def main(figures_file: str, module: str, *names: str) -> int:
    benchmark = import_module(f"scripts.benchmarks.{module}")
    failed = False
    with open(figures_file, "ab", buffering=0) as figures:
        for name in names:
            print(f"{module}:{name}", flush=True)
            began = time.perf_counter()
            try:
                for figure in getattr(benchmark, _PREFIX + name)():
                    figures.write(msgspec.json.encode(figure) + b"\n")
                    print("  " + " | ".join(filter(None, figure.cells())), flush=True)
            except Exception:
                traceback.print_exc()
                failed = True
            print(f"  took {time.perf_counter() - began:.0f} s", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
