"""A copy of a hash that need not fit in memory."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping


class DiskHash:
    """It lives in a temporary file of SQLite's, which has no name and so goes with the process."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE hash (field BLOB UNIQUE, value BLOB)")

    def fill(self, scanned: Mapping[bytes, bytes]) -> None:
        """An edit outranks a scan, whichever of them comes first."""
        self._file.executemany("INSERT OR IGNORE INTO hash VALUES (?, ?)", scanned.items())

    def edit(self, edits: Mapping[bytes, bytes | None]) -> None:
        self._file.executemany("REPLACE INTO hash VALUES (?, ?)", edits.items())

    def fields(self, prefix: bytes = b"", rank: Callable[[bytes], int] | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Those that start with `prefix`: by the rank of their values, and then by their length and bytes."""
        self._file.create_function("rank_of", 1, rank or len)
        return self._file.execute(
            "SELECT field, value FROM hash WHERE value NOTNULL AND substr(field, 1, length(?1)) = ?1"
            + (" ORDER BY rank_of(value), length(field), field" if rank else ""),
            [prefix],
        )

    def close(self) -> None:
        self._file.close()
