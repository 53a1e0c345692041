"""Every input format, plain and compressed, gives the same events and resumes."""

import gzip
import json
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd

import nearflow
from nearflow import NearflowError, UsageError
from nearflow.formats import read_matrix
from tests.formats.reading import chunks_of, events_of, read

MATRIX = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def save_hdf5(path, matrix):
    with h5py.File(path, "w") as file:
        file.create_dataset("train", data=matrix, compression="gzip")


def save_fvecs(path, matrix):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in matrix))


def objects(matrix):
    return [{"vector": row} for row in matrix.tolist()]


SAVERS = {
    "a.jsonl": lambda path, matrix: path.write_text("".join(json.dumps(each) + "\n" for each in objects(matrix))),
    "objects.json": lambda path, matrix: path.write_text(json.dumps(objects(matrix), indent=1)),
    "lists.json": lambda path, matrix: path.write_text(json.dumps(matrix.tolist())),
    "columns.csv": lambda path, matrix: np.savetxt(path, matrix, delimiter=",", header="x,y,z"),
    "lists.tsv": lambda path, matrix: path.write_text("v\n" + "".join(f"{row}\n" for row in matrix.tolist())),
    "spaces.txt": np.savetxt,
    "rows.npy": np.save,
    "columns.npy": lambda path, matrix: np.save(path, np.asfortranarray(matrix.astype(">f8"))),
    "a.fvecs": save_fvecs,
    "a.hdf5": save_hdf5,
    "lists.parquet": lambda path, matrix: pq.write_table(pa.table({"v": list(matrix)}), path, row_group_size=16),
    "columns.parquet": lambda path, matrix: pq.write_table(pa.table(list(matrix.T), ["x", "y", "z"]), path),
}
COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".zst": zstd.compress}


@pytest.fixture(params=[(name, suffix) for name in SAVERS for suffix in COMPRESSIONS], ids="".join)
def save(request, tmp_path):
    name, suffix = request.param

    def save(matrix):
        SAVERS[name](tmp_path / name, matrix)
        (tmp_path / (name + suffix)).write_bytes(COMPRESSIONS[suffix]((tmp_path / name).read_bytes()))
        return tmp_path / (name + suffix)

    return save


def test_each_format_resumes_after_any_chunk(save):
    path, seen = save(MATRIX), []
    for chunk in chunks_of(path, 7):
        seen += events_of(chunk)
        assert seen + read(path, 11, cursor=chunk.cursors["input"]) == objects(MATRIX)
    assert seen == objects(MATRIX)


def test_a_file_with_more_rows_goes_on_and_a_changed_one_is_refused(save):
    *_, last = chunks_of(save(MATRIX[:25]))
    assert read(save(MATRIX), cursor=last.cursors["input"]) == objects(MATRIX[25:])
    changed = MATRIX.copy()
    changed[24, 2] += 1
    for matrix in (changed, MATRIX[:20]):
        with pytest.raises(NearflowError, match="--new-input"):
            read(save(matrix), cursor=last.cursors["input"])


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_replays_to_the_same_outputs(name, tmp_path):
    SAVERS[name](tmp_path / name, MATRIX)
    outputs = list(nearflow.replay(tmp_path / name, k=1))
    gaps = np.linalg.norm(MATRIX[:, None].astype(float) - MATRIX, axis=2)
    assert [each.neighbors[0].id for each in outputs[1:]] == [f"#{gaps[n, :n].argmin()}" for n in range(1, 40)]
    assert outputs == list(nearflow.replay(MATRIX, k=1))


@pytest.mark.parametrize("name", ["objects.json", "rows.npy", "a.fvecs", "a.hdf5", "lists.parquet"])
def test_a_file_that_is_cut_short_is_one_clear_error(name, tmp_path):
    SAVERS[name](path := tmp_path / name, MATRIX)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(NearflowError, match=name):
        read(path)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_compressed_members_follow_each_other_and_a_cut_one_is_an_error(compress, tmp_path):
    data = compress(b'{"id":1}\n') + compress(b'{"id":2}\n')
    (path := tmp_path / "a").write_bytes(data)
    assert read(path) == [{"id": 1}, {"id": 2}]
    path.write_bytes(data[:-3])
    with pytest.raises(NearflowError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("data", "cause"), [("id,x\n".encode("utf-16"), "UTF-8"), (b"PK\x03\x04....", "zip"), (b"a,b\nc,d\n", "no column")]
)
def test_a_file_that_cannot_be_read_says_what_it_is(data, cause, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(NearflowError, match=cause):
        read(path)


@pytest.mark.parametrize(("array", "cause"), [(np.zeros(3), "shape"), (np.array([[{}]]), "object")])
def test_an_npy_file_must_be_a_matrix_of_numbers(array, cause, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(NearflowError, match=cause):
        read(tmp_path / "a.npy")


def test_a_json_array_is_split_by_its_structure_and_a_bad_element_spoils_only_itself(tmp_path):
    rng = np.random.default_rng(1)
    good = [{"id": "".join(rng.choice(list('"\\[]{},é'), 40)), "a": [{"b": [n]}], "vector": [n]} for n in range(30_000)]
    (path := tmp_path / "a.json").write_text(json.dumps(good))
    assert path.stat().st_size > 3 * 2**20
    assert read(path) == good
    path.write_text('[{"vector":[NaN]}, 7, "a,b",\n{"vector":[1]},]')
    assert [each.type for each in nearflow.replay(path)] == ["rejected"] * 3 + ["result"]


@pytest.mark.parametrize("limit", [1, 1000])
def test_the_elements_of_a_json_array_know_their_lines(limit, tmp_path):
    (path := tmp_path / "a.json").write_text('\n[\n {"vector":\n[1]}, [2]\n\n,\n {"vector": "x"}\n]')
    first, *_ = chunks = list(chunks_of(path, limit))
    assert [line for chunk in chunks for part in chunk.parts for line in part.lines] == [3, 4, 7]
    resumed = chunks_of(path, cursor=first.cursors["input"])
    assert [line for chunk in resumed for part in chunk.parts for line in part.lines] == [3, 4, 7][len(first) :]
    with pytest.raises(NearflowError, match=r"a\.json, line 7: vector must be"):
        list(nearflow.replay(path, strict=True))


def test_hdf5_gives_train_as_items_and_test_as_queries(tmp_path):
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file.update(train=MATRIX, test=MATRIX[[7, 3]] + 0.001, neighbors=[[7], [3]])
    outputs = nearflow.replay(path, reference=path, op="query", k=1)
    assert [each.neighbors[0].id for each in outputs] == ["#7", "#3"]
    assert read(path, vector_field="neighbors") == [{"vector": [7]}, {"vector": [3]}]
    with pytest.raises(UsageError, match="'train'"):
        read(path, vector_field="other")


def test_a_missing_reader_answers_with_the_install_command(tmp_path, monkeypatch):
    save_hdf5(tmp_path / "a.h5", MATRIX)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(NearflowError, match=r"pip install .*\[hdf5\]"):
        read(tmp_path / "a.h5")


def test_reading_text_loads_no_heavy_library(tmp_path):
    SAVERS["columns.csv"](tmp_path / "a.csv", MATRIX)
    script = (
        "import sys; from nearflow.connectors.file import FileSource, Options; FileSource('a.csv', Options());"
        "print({'numba', 'bytewax', 'pyarrow', 'h5py'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    "text", ["2,0.5\n0.5,1\n", ",a,b\na,2,0.5\nb,0.5,1\n", "2;0,5\r\n0,5;1\r\n", "2 0.5\n0.5 1", ",0,1\n0,2,.5\n1,.5,1"]
)
def test_a_covariance_may_name_its_rows_and_columns(text, tmp_path):
    (tmp_path / "c.csv").write_text(text)
    assert read_matrix(tmp_path / "c.csv").tolist() == [[2, 0.5], [0.5, 1]]


def test_a_bad_covariance_names_the_line(tmp_path):
    (tmp_path / "c.csv").write_text("1,0,0\n0,1,0\n0,x,1\n")
    with pytest.raises(UsageError, match="line 3: 'x' is not a number"):
        read_matrix(tmp_path / "c.csv")
