"""Lines from files, pipes and followed files."""

import gzip
import io
import os
import threading
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from nearflow import NearflowError, UsageError, limits
from nearflow.connectors.file import FileSource
from nearflow.options import Options
from tests.formats.reading import chunks_of, events_of, read


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def next_events(source):
    return list(events_of(next(filter(None, (source.read(10, 0.5) for _ in range(20))))))


def test_blank_lines_are_skipped_but_counted(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b"\xef\xbb\xbf{}\r\n\n \t\n[1]\nbad")
    [part] = [part for chunk in chunks_of(path) for part in chunk.parts]
    assert (part.records, part.lines) == ([b"{}", b"[1]", b"bad"], [1, 4, 5])


def test_a_reference_is_marked_and_has_its_own_cursor(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("{}\n")
    with closing(FileSource(path, Options(), reference=True)) as source:
        chunk = source.read(10, 0)
        assert source.progress() == 1
    [part] = chunk.parts
    assert (part.op, part.reference, part.partition, [*chunk.cursors]) == ("upsert", True, "reference", ["reference"])


def test_a_missing_file_fails_at_once(tmp_path):
    with pytest.raises(NearflowError, match=r"a\.jsonl: No such file"):
        FileSource(tmp_path / "a.jsonl", Options())


@pytest.mark.parametrize("after", [b"", b"\n{}\n"])
def test_an_endless_line_is_rejected_in_bounded_memory(after, tmp_path):
    with gzip.open(path := tmp_path / "a.jsonl.gz", "wb", compresslevel=1) as file:
        file.writelines([b"{}\n", *[b"x" * limits.LINE_BYTES] * 8, after])
    tracemalloc.start()
    events = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert events == [{}, (2, "the line is longer than the limit of 16 MiB"), *[{}] * bool(after)]
    assert peak < 2 * limits.LINE_BYTES


def test_a_last_line_that_has_grown_since_it_was_read_is_a_change(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2")
    *_, last = chunks_of(path)
    path.write_text("x,y\n1,2\n3,4\n")
    assert read(path, cursor=last.cursors["input"]) == [{"vector": [3, 4]}]
    path.write_text("x,y\n1,25\n3,4\n")
    with pytest.raises(NearflowError, match="--new-input"):
        read(path, cursor=last.cursors["input"])


def test_a_table_that_has_grown_keeps_the_columns_that_it_was_read_with(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y,score\n1,2,\n")
    *_, last = chunks_of(path)
    append(path, "3,4,5\n" * 3)
    assert read(path, cursor=last.cursors["input"]) == [{"vector": [3, 4], "score": 5}] * 3


@pytest.mark.parametrize(
    ("name", "pieces"),
    [("a.jsonl", ['{"vector":', '[1,2]}\n{"vector":[3,', "4]}\n"]), ("a.csv", ["x,y\n1,", "2\n3,", "4\n"])],
)
def test_a_followed_file_waits_for_the_end_of_a_line(name, pieces, tmp_path):
    (path := tmp_path / name).touch()
    with closing(FileSource(path, Options(), follow=True)) as source:
        append(path, pieces[0])
        assert source.read(10, 0.01) is None
        for piece, vector in zip(pieces[1:], [[1, 2], [3, 4]], strict=True):
            append(path, piece)
            assert next_events(source) == [{"vector": vector}]
            assert source.read(10, 0) is None
        path.rename(tmp_path / "rotated")
        path.touch()
        with pytest.raises(NearflowError, match="replaced"):
            source.read(10, 0)


def test_only_a_file_that_can_grow_is_followed(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    with pytest.raises(UsageError, match="--follow"):
        FileSource(tmp_path / "a.npy", Options(), follow=True)


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as file:
        yield f"/dev/fd/{reading}", file
    os.close(reading)


@pytest.mark.parametrize(
    ("kind", "first", "rest"),
    [
        (None, b'{"vector":[1,2]}\n{"vec', b'tor":[3,4]}'),
        (None, b"[[1,2],[3", b",4]]"),
        ("csv", b"x,y\n1,2\n3", b",4"),
    ],
)
def test_a_slow_pipe_gives_what_has_come(kind, first, rest, pipe):
    path, writing = pipe
    with closing(FileSource(path, Options.of(format=kind))) as source:
        assert source.read(10, 0.01) is None
        writing.write(first)
        assert next_events(source) == [{"vector": [1, 2]}]
        assert source.read(10, 0.01) is None
        assert source.progress() is None
        writing.write(rest)
        writing.close()
        assert next_events(source) == [{"vector": [3, 4]}]


def test_a_compressed_matrix_can_come_through_a_pipe(pipe):
    (path, writing), data = pipe, io.BytesIO()
    np.save(data, matrix := np.random.default_rng(0).random((5000, 8)))
    threading.Thread(target=lambda: (writing.write(gzip.compress(data.getvalue())), writing.close())).start()
    assert [each["vector"] for each in read(path)] == matrix.tolist()
