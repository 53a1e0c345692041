# /// script
# requires-python = ">=3.9"
# dependencies = ["py-rattler"]
# ///
"""Install conda-forge packages under .tools/, once, and print the folder of their programs."""

import asyncio
import re
import sys
from pathlib import Path

import rattler

TOOLS = Path(__file__).resolve().parent.parent / ".tools"


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def programs(*specs: str) -> Path:
    """The folder that holds the programs of packages such as `redis-server>=8`."""
    prefix = TOOLS / re.sub(r"\W+", "-", " ".join(specs))
    complete = prefix / ".complete"
    if not complete.exists():
        print(f"Installing {', '.join(specs)} from conda-forge", file=sys.stderr)
        asyncio.run(_install(specs, prefix))
        complete.touch()
    return prefix / "bin"


if __name__ == "__main__":
    print(programs(*sys.argv[1:]))
