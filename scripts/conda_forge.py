# /// script
# requires-python = ">=3.9"
# dependencies = ["py-rattler"]
# ///
"""Install conda-forge packages under .tools/, once, and print the folder of their programs.

It stands apart from Nearflow, since it may have to fetch the Python that Nearflow runs on.
"""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"


def programs(*specs: str) -> Path:
    """The folder that holds the programs of packages such as `redis-server>=8`."""
    return Path(subprocess.check_output([sys.executable, __file__, *specs], text=True).strip())


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def main(specs: list[str]) -> None:
    prefix = TOOLS / re.sub(r"\W+", "-", " ".join(specs))
    complete = prefix / ".complete"
    if not complete.exists():
        print(f"Installing {', '.join(specs)} from conda-forge", file=sys.stderr)
        asyncio.run(_install(specs, prefix))
        complete.touch()
    print(prefix / "bin", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
    # Rattler's threads can abort the interpreter while it shuts down.
    os._exit(0)
