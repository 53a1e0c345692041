"""The printed report."""

import platform
import re
import tomllib
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

from scripts.benchmarks.harness.figure import HEADINGS, Figure
from scripts.benchmarks.harness.timing import CORES

_PROJECT = Path(__file__).resolve().parents[3] / "pyproject.toml"


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    features = [name for name in ("avx2", "avx512f", "avx512_vnni", "asimddp") if re.search(rf"\b{name}\b", text)]
    return ", ".join([model[1] if model else platform.machine(), *features])


def machine() -> str:
    """The CPU, and the versions of the libraries that decide the figures."""
    peers = tomllib.loads(_PROJECT.read_text())["dependency-groups"]["bench"]
    names = ["nearflow", "bytewax", "numba", "numpy", *(re.split(r"[^\w-]", peer)[0] for peer in peers)]
    versions = ", ".join(f"{name} {version(name)}" for name in dict.fromkeys(names))
    return f"{CORES} cores of {_cpu()}. Python {platform.python_version()}, {versions}."


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def rows(figures: Mapping[str, list[Figure]]) -> str:
    """A Markdown table of each module's figures."""
    headings = ("Benchmark", *HEADINGS)
    body = [_line((f"`{module}`", *figure.cells())) for module, each in figures.items() for figure in each]
    return "\n".join([_line(headings), "|---" * len(headings) + "|", *body])
