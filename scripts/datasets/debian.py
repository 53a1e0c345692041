"""Source files that come in Debian packages."""

import subprocess
import sys
from pathlib import Path

_ENVIRONMENT = Path(__file__).resolve().parent.parent / "environment.sh"


def _listed(package: str) -> list[str] | None:
    try:
        listing = subprocess.check_output(["dpkg-query", "--listfiles", package], stderr=subprocess.DEVNULL, text=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return listing.splitlines()


def debian_files(*packages: str) -> list[Path]:
    """The regular files of packages, in a fixed order. Missing ones are installed where that needs no password."""
    files: list[Path] = []
    for package in packages:
        if _listed(package) is None:
            subprocess.run(["bash", "-c", 'source "$0" && apt_install "$@"', _ENVIRONMENT, *packages], check=False)
        if (listing := _listed(package)) is None:
            sys.exit(f"error: this data set needs: apt-get install --no-install-recommends {' '.join(packages)}")
        files += [path for path in map(Path, sorted(listing)) if path.is_file() and not path.is_symlink()]
    return files
