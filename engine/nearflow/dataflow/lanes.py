"""Keys that put one stage on each worker.

Bytewax sends a key to worker SipHash-1-3(key) mod workers, which is uneven for a few keys, so we choose them.
Only speed depends on it: any placement gives the same answers.
"""

from itertools import count

_MASK = 2**64 - 1


def _round(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    def turned(word: int, by: int) -> int:
        return (word << by | word >> 64 - by) & _MASK

    a, c = a + b & _MASK, c + d & _MASK
    a, b, d = turned(a, 32), turned(b, 13) ^ a, turned(d, 16) ^ c
    a, c = a + d & _MASK, c + b & _MASK
    return a, turned(b, 17) ^ c, turned(c, 32), turned(d, 21) ^ a


def _hash(key: str) -> int:
    """Rust's default hash of a string of at most 6 bytes, which with its end mark and length makes one word."""
    data = key.encode() + b"\xff"
    word = int.from_bytes(data, "little") | len(data) << 56
    a, b, c, d = _round(0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573 ^ word)
    a, b, c, d = _round(*_round(*_round(a ^ word, b, c ^ 0xFF, d)))
    return a ^ b ^ c ^ d


def lanes(workers: int) -> list[str]:
    """For each worker, a key that goes to it."""
    found: dict[int, str] = {}
    keys = map(str, count())
    while len(found) < workers:
        key = next(keys)
        found.setdefault(_hash(key) % workers, key)
    return [found[worker] for worker in range(workers)]
