"""A bulk sender's letters are large only while it is alone."""

import math

import numpy as np
import pytest

from nearflow import limits
from nearflow.chunks import Part
from nearflow.client import letters, sizing
from nearflow.outputs import Neighbor, Reply, Result, encode


def test_a_gap_in_the_seqs_makes_letters_small_for_a_while(monkeypatch: pytest.MonkeyPatch) -> None:
    clock = [0.0]
    monkeypatch.setattr(sizing.time, "monotonic", lambda: clock[0])
    (letter,) = letters.of_part(Part(vectors=np.arange(300.0)[:, None], columns={"id": range(300)}), {})
    sender = sizing.Sizer()

    def sizes_after(seconds: float, first_seq: int) -> list[int]:
        clock[0] += seconds
        sender.note(encode(Reply([], first_seq)), 300)
        pieces = [each.part for each in sender.cut(letter)]
        assert [n for part in pieces for n in part.columns["id"]] == [row[0] for part in pieces for row in part.vectors]
        return list(map(len, pieces))

    assert sizes_after(1, first_seq=7) == sizes_after(1, first_seq=307) == [300]
    assert sizes_after(1, first_seq=608) == sizes_after(0.5, first_seq=908) == [128, 128, 44]
    pieces = sender.cut(letter)
    assert len(next(pieces).part) == 128
    clock[0] += 1
    assert [list(each.part.columns["id"]) for each in pieces] == [list(range(128, 300))]


def test_large_replies_make_letters_small(monkeypatch: pytest.MonkeyPatch) -> None:
    sender = sizing.Sizer()
    monkeypatch.setattr(sizing.time, "monotonic", lambda: math.inf)
    (letter,) = letters.of_part(Part(vectors=np.zeros((1024, 1))), {})
    assert max(len(each.part) for each in sender.cut(letter)) * limits.K <= limits.REPLY_NEIGHBORS
    sender.note(encode(Reply([Result(0, "q", [Neighbor("a", 0)] * limits.K)], 0)), 1)
    sizes = [len(each.part) for each in sender.cut(letter)]
    assert (sum(sizes), max(sizes) < 20) == (1024, True)


def test_wide_columns_count_towards_a_letters_size() -> None:
    part = Part(vectors=np.zeros((40, 1)), columns={"text": ["x" * 2**18] * 40})
    assert {len(letter.part) for letter in letters.of_part(part, {})} == {4}
