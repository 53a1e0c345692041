"""A bulk sender's letters are large only while it is alone."""

import json
import math

import numpy as np
import pytest

from nearflow import limits
from nearflow.chunks import Part
from nearflow.client import calls, letters, sizing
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


def test_a_call_soon_after_another_remembers_its_company(monkeypatch: pytest.MonkeyPatch) -> None:
    clock = [0.0]
    monkeypatch.setattr(sizing.time, "monotonic", lambda: clock[0])
    (letter,) = letters.of_part(Part(vectors=np.zeros((300, 1))), {})
    sender = sizing.Sizer()

    def first_size_after(seconds: float, first_seq: int) -> int:
        clock[0] += seconds
        sender.begin()
        sender.note(encode(Reply([], first_seq)), 100)
        return len(next(sender.cut(letter)).part)

    steps = [(0, 0), (0.1, 100), (0.1, 201), (0.5, 301), (5, 999), (0.1, 1099)]
    assert [first_size_after(*each) for each in steps] == [128, 300, 128, 128, 128, 300]


@pytest.mark.parametrize(
    ("vectors", "is_raw"),
    [([[0.5, 1], [2, 3]], True), (list(np.eye(2)), True), ([[7, 1], [2, 3]], False), ([[0.5], [2, 3]], False)],
)
def test_lists_of_floats_travel_as_a_matrix_and_integers_may_be_names(vectors: list, is_raw: bool) -> None:
    (letter,) = calls.query_many(vectors).letters
    sent = letter.part.vectors if is_raw else [json.loads(record)["vector"] for record in letter.part.records]
    assert list(map(list, sent)) == list(map(list, vectors))


def test_wide_columns_count_towards_a_letters_size() -> None:
    part = Part(vectors=np.zeros((40, 1)), columns={"text": ["x" * 2**18] * 40})
    assert {len(letter.part) for letter in letters.of_part(part, {})} == {4}


def test_a_few_long_attributes_among_many_short_ones_do_not_overfill_a_letter() -> None:
    notes = ["x" * 200_000] * 30 + [""] * 570
    sent = list(letters.of_part(Part(vectors=np.zeros((600, 2)), columns={"note": notes}), {}))
    assert max(sum(map(len, each.part.columns["note"])) for each in sent) < letters.LARGEST.bytes + 200_000
    assert [note for each in sent for note in each.part.columns["note"]] == notes
