"""Outputs in each format, and `nearflow diff` over them."""

import csv
import gzip
import sys

import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from nearflow import Alert, Neighbor, Rejected, Result, Update, UsageError
from nearflow.cli.main import main
from nearflow.formats import encoder_for, open_writer
from nearflow.options import Options
from nearflow.outputs import decode

A, B = Neighbor("a", 0.1 + 0.2, {"genre": "war"}), Neighbor("=1+1", 0.5)
OUTPUTS = [
    Result(0, "'q", []),
    Result(1, "007", [A, B], key="-k", time=-5, truncated=True, vote="@x", average=1.5),
    Alert(1, "007", "duplicate", -0.25, neighbor="a"),
    Alert(1, "007", "watch", 0.1, watch="w"),
    Update(1, "top", [B], time="2024-01-31"),
    Rejected(2, "#2", "not JSON", ' =cmd("a,b")\r\n\x1b[2J'),
]
NAMES = ["a.jsonl", "a.json", "a.jsonl.gz", "a.CSV", "a.tsv.zst", "a.parquet"]


def saved(path, outputs=OUTPUTS):
    with open_writer(str(path), Options()) as writer:
        for batch in (outputs[:2], [], outputs[2:]):
            writer.write(batch)
    return str(path)


def test_json_lines_can_be_compressed(tmp_path):
    with gzip.open(saved(tmp_path / "a.jsonl.gz")) as file:
        assert list(map(decode, file)) == OUTPUTS


def test_csv_has_a_row_a_neighbour_and_no_formula(tmp_path):
    with open(saved(tmp_path / "a.csv"), newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["rank"], row["neighbor"], row["distance"]) for row in rows[:4]] == [
        ("''q", "", "", ""),
        ("007", "1", "a", "0.30000000000000004"),
        ("007", "2", "'=1+1", "0.5"),
        ("007", "", "a", "-0.25"),
    ]
    assert [rows[1][name] for name in ("key", "time", "vote", "attrs")] == ["'-k", "-5", "'@x", '{"genre":"war"}']
    assert rows[-1]["event"] == "'" + OUTPUTS[-1].event
    encoder = encoder_for("a.csv")
    assert encoder.header + b"".join(encoder.encode([each]) for each in OUTPUTS) == (tmp_path / "a.csv").read_bytes()


def test_parquet_keeps_text_and_numbers_as_they_are(tmp_path):
    table = pq.read_table(saved(tmp_path / "a.parquet")).to_pydict()
    assert table["neighbor"] == [None, "a", "=1+1", "a", None, "=1+1", None]
    assert table["distance"] == [None, 0.1 + 0.2, 0.5, -0.25, 0.1, 0.5, None]
    assert pq.read_table(saved(tmp_path / "a.parquet", [])).num_rows == 0


def test_a_terminal_gets_a_table_with_no_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with open_writer(None, Options()) as writer:
        writer.write([*OUTPUTS, Result(3, "\x1b[2J\u202e\n", [Neighbor("é\x9b", 2.0)])])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8
    assert lines[-1].split() == ["3", "result", r"\x1b[2J\u202e\n", r"é\x9b", "(2)"]
    assert "duplicate of a (-0.25)" in lines[3]


def test_an_input_is_never_overwritten(tmp_path):
    (events := tmp_path / "events.jsonl").write_text("kept")
    (link := tmp_path / "link.jsonl").symlink_to(events)
    for options, inputs in [(Options(), [events]), (Options.of(reference=str(events)), [])]:
        with pytest.raises(UsageError, match="also an input"), open_writer(str(link), options, inputs):
            pass
    assert events.read_text() == "kept"


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.npy"])
def test_run_refuses_a_file_that_it_cannot_append_to(name):
    with pytest.raises(UsageError, match=r"\.jsonl"):
        encoder_for(name)


@pytest.mark.parametrize("name", NAMES)
def test_diff_reads_each_format_back(name, tmp_path, capsys):
    assert main(["diff", saved(tmp_path / "b.jsonl"), saved(tmp_path / name)]) == 0
    assert "The same: 6 outputs" in capsys.readouterr().out
    changed = [OUTPUTS[0], replace(OUTPUTS[1], neighbors=[A, replace(B, distance=0.6)]), *OUTPUTS[2:]]
    assert main(["diff", saved(tmp_path / "b.jsonl", changed), str(tmp_path / name)]) == 1


def with_result(**fields):
    return [OUTPUTS[0], replace(OUTPUTS[1], **fields), *OUTPUTS[2:]]


@pytest.mark.parametrize(
    ("outputs", "tolerance", "said"),
    [
        (with_result(neighbors=[A, replace(B, distance=0.51)]), 0.02, None),
        (with_result(neighbors=[A, replace(B, distance=0.51)]), 0.001, 'neighbour 2 is "=1+1" at 0.5 in A'),
        (with_result(neighbors=[B, A]), 0.3, None),
        (with_result(neighbors=[B, A]), 0.1, "neighbour 1 is"),
        (with_result(neighbors=[A, replace(B, id="c")]), 1, "B has 2 of A's 3 neighbours"),
        (with_result(neighbors=[A]), 0, "2 neighbours in A, 1 in B"),
        (with_result(neighbors=[replace(A, attrs=None), B]), 0, "neighbour 1: attrs is"),
        (with_result(vote=None), 0, "A:2 B:2  seq 1, result, key '-k', id '007': vote is \"@x\" in A, null in B"),
        (OUTPUTS[:2] + OUTPUTS[3:], 0, "5 the same, 0 changed, 1 only in A, 0 only in B"),
        ([*OUTPUTS, OUTPUTS[-1]], 0, "B:7  seq 2, rejected, id '#2': only in B"),
        ([OUTPUTS[1], OUTPUTS[0], *OUTPUTS[2:]], 0, "another order"),
        ([], 0, "6 only in A"),
    ],
)
def test_diff_says_what_differs_and_where(outputs, tolerance, said, tmp_path, capsys):
    paths = saved(tmp_path / "a.jsonl"), saved(tmp_path / "b.jsonl", outputs)
    assert main(["diff", *paths, "--tolerance", str(tolerance)]) == (said is not None)
    assert (said or "The same") in capsys.readouterr().out


def test_diff_names_a_line_that_is_no_output(tmp_path, capsys):
    (tmp_path / "b.jsonl").write_text('\n{"vector": [1]}\n')
    assert main(["diff", saved(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl")]) == 1
    assert "b.jsonl, line 2: not an output" in capsys.readouterr().err
