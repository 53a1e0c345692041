"""CSV and Parquet as people and their tools save them."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearflow
from nearflow import NearflowError, UsageError
from tests.formats.reading import chunks_of, events_of, read

CLEAN = """id,time,genre,year,x0,x1,x2
007,2024-01-31T10:00:00,café,1990,1.5,-2,3
010,2024-02-01T09:30:00,drama,2001,4.25,5,6
"""
EVENTS = [
    {"id": "007", "time": "2024-01-31T10:00:00", "genre": "café", "year": 1990, "vector": [1.5, -2, 3]},
    {"id": "010", "time": "2024-02-01T09:30:00", "genre": "drama", "year": 2001, "vector": [4.25, 5, 6]},
]


def each_row(change, text=CLEAN):
    return "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


MESSY = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,,,\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around": CLEAN.replace(",", " , "),
    "sep line": "sep=,\n" + CLEAN,
    "title": "Films, as of 2024\n\n" + CLEAN,
    "padded title": "Films,,,,,,\nExported,2024,,,,,\n" + CLEAN,
    "group names": "film,,,,embedding,,\n" + CLEAN,
    "capitals": CLEAN.replace("id,time", "ID,Time").replace("x", "X"),
    "all quoted": each_row(lambda cells: [f'"{cell}"' for cell in cells]),
    "reversed": each_row(reversed),
    "scattered": each_row(lambda cells: [cells[at] for at in (4, 0, 5, 1, 2, 6, 3)]),
    "trailing separator": each_row(lambda cells: [*cells, ""]),
    "saved index": "".join(f"{at},{line}\n" for at, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)),
    "index saved twice": "".join(f"{a},{b}\n" for a, b in zip(["Unnamed: 0", 0, 1], CLEAN.splitlines(), strict=True)),
    "exponents": CLEAN.replace("1.5", "1.5E+00").replace("-2,", "−2.,"),
    "year first": CLEAN.replace("2024-01-31T", "2024/1/31 ").replace("T09", " 9"),
    "day first": CLEAN.replace("2024-01-31T", "31.01.2024 ").replace("2024-02-01T", "1 Feb 2024 "),
}


@pytest.fixture
def table(tmp_path):
    def table(text, **options):
        """The events, which must not depend on the size of the chunks."""
        (path := tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        events = read(path, **options)
        assert events == read(path, 1, **options)
        return events

    return table


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_table_reads_as_the_clean_one(name, table):
    assert table(MESSY[name]) == EVENTS


@pytest.mark.parametrize(
    "cell",
    [
        *("[1.0, -0.5, 300.0]", "[  1.   -0.5\n 300. ]", "[ 1.e+00 -5.e-01  3.e+02]", "(1, -0.5, 300)", "{1,-0.5,300}"),
        *("array([1., -0.5, 300.], dtype=float32)", "[np.float32(1.0), np.float32(-0.5), np.float32(300.0)]"),
        *("1 -0.5 300", "1,-0.5,300", "1;-0.5;300"),
    ],
)
def test_a_list_is_read_however_it_was_printed(cell, table):
    text = f"year,tags,embedding,id\n1990,\"['a', 'b']\",\"{cell}\",x\n2001,['c' 'd'],\"{cell}\",y\n"
    assert table(text) == [
        {"id": "x", "year": 1990, "tags": ["a", "b"], "vector": [1, -0.5, 300]},
        {"id": "y", "year": 2001, "tags": ["c", "d"], "vector": [1, -0.5, 300]},
    ]


@pytest.mark.parametrize(
    ("choice", "vector"),
    [("c,a", [3, 1]), ("b:e10", [2, 3, 4]), ("2:3", [1, 2]), ("e*", [5, 4]), ("A, c:", [1, 3, 4, 5]), ("b", [2])],
)
def test_coordinates_are_chosen_by_name_range_or_pattern(choice, vector, table):
    [event] = table("id,a,b,c,e10,e9\nq,1,2,3,4,5\n", vector_field=choice)
    assert event.pop("vector") == vector
    assert set(event.values()) == {"q", 1, 2, 3, 4, 5} - set(vector)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("index,user_id,lat,lon,label,zip\n0,7,1.5,2.5,1,01234\n", {"vector": [1.5, 2.5], "label": 1, "zip": "01234"}),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", {"vector": [5.1, 3.5], "3": "setosa"}),
        ("the 0.1 0.2 0.3\nof 0.4 0.5 0.6\n", {"vector": [0.1, 0.2, 0.3], "1": "the"}),
        ("0,1,2\n0.5,1.5,2.5\n", {"vector": [0.5, 1.5, 2.5]}),
        (",0,1\n0,5,6\n1,7,8\n", {"vector": [5, 6]}),
        (",0,1\nann,5,6\nbob,7,8\n", {"vector": [5, 6], "id": "ann"}),
        ("id,0,1,year\na,5,6,1990\n", {"vector": [5, 6], "id": "a", "year": 1990}),
        ("title,genres,x,y\nUp,a|b|c,1,2\nIt,d|e|f,3,4\n", {"vector": [1, 2], "title": "Up", "genres": "a|b|c"}),
        ("radius,texture\n17.5,10.25\n", {"vector": [17.5, 10.25]}),
        ("1,2\n3,4\n", {"vector": [1, 2]}),
    ],
)
def test_the_vector_is_found_without_help(text, first, table):
    assert table(text)[0].items() >= first.items()


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("0,1,2\n3,4,5\n", {}, "--header-line 1 or --header-line 0"),
        ('a,b\n"[1,2]","[3,4]"\n', {}, "'a', 'b'; choose with --vector-field"),
        ("x,x\n1,2\n", {}, "more than one column named 'x'"),
        ('embedding\n"[1,2]"\n', {"vector_field": "embeding"}, "did you mean 'embedding'"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_way_out(text, options, cause, table):
    with pytest.raises(NearflowError, match=cause):
        table(text, **options)


def test_the_header_line_can_be_named(table):
    assert [each["vector"] for each in table("0,1,2\n3,4,5\n", header_line=0)] == [[0, 1, 2], [3, 4, 5]]
    assert [each["vector"] for each in table("0,1,2\n3,4,5\n", header_line=1)] == [[3, 4, 5]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"b,t,n/a,2", "column 'x0': 'n/a' is not a number"),
        (b"b,t,1,", "column 'x1': the cell is empty"),
        (b'b,t,"1,234",2', "no thousands separator"),
        (b"b,t,[1],[2]", "'[1]' is not a number"),
        (b"b,t,1", "3 cells; the table has 4"),
        (b"b,t,1,2,3", "5 cells; the table has 4"),
        (b"b,caf\xe9,1,2", "UTF-8"),
        (b'b,"never closed,1,2', "2 cells"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_line(row, cause, table):
    good = b'a,"two\nlines",1,2\n' + b'a,5" disk,1,2\n' * 20
    events = table(b"id,title,x0,x1\n" + good + row + b"\n" + good)
    line, error = events.pop(21)
    assert line == 24
    assert cause in error
    assert [each["title"] for each in events] == ["two\nlines", *['5" disk'] * 20] * 2


def test_a_list_that_was_printed_short_is_rejected(table):
    [(line, cause)] = table("id,vector\na,[0.1 0.2 ... 0.9]\n")
    assert line == 2
    assert "ellipsis" in cause


def test_rejections_show_the_line_in_the_outputs(tmp_path):
    (path := tmp_path / "a.csv").write_text('time,vector\n1,"[1,2]"\n2,"[1,2,3]"\n01/02/2024,"[1,2]"\n3,"[1,nan]"\n')
    errors = [each.error for each in nearflow.replay(path) if each.type == "rejected"]
    assert [error[:7] for error in errors] == ["line 3:", "line 4:", "line 5:"]
    assert "ISO 8601" in errors[1]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("as_list", [False, True])
def test_what_the_csv_module_writes_comes_back_and_resumes(separator, as_list, tmp_path):
    rng, text, expected = np.random.default_rng(2), io.StringIO(), []
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(["id", *(["vector"] if as_list else ["x1", "x2", "x3"]), "key"])
    for _ in range(300):
        first, last = ("a" + "".join(rng.choice(list('b1,;\t"\n[] '), rng.integers(4))) + "z" for _ in range(2))
        vector = (rng.normal(size=3) * 10.0 ** rng.integers(-30, 30)).tolist()
        writer.writerow([first, *([vector] if as_list else vector), last])
        expected.append({"id": first, "key": last, "vector": vector})
    (path := tmp_path / "a.csv").write_text(text.getvalue(), newline="")
    first = next(chunks_of(path, 100))
    assert [*events_of(first), *read(path, cursor=first.cursors["input"])] == expected


def test_a_table_can_mix_ops_and_only_writes_have_attributes(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "op,id,k,like,genre,x,y\nupsert,a,,,drama,0,0\nupsert,b,,,war,3,4\nquery,q,1.0,,drama,3,3\n"
        'query,r,,"[""a""]",drama,,\ndelete,b,,,war,,\nquery,s,,,,3,3\n'
    )
    assert [[n.id for n in each.neighbors] for each in nearflow.replay(path)] == [["b"], ["b"], ["a"]]


def test_other_columns_are_ignored_under_op_query(table):
    assert table(CLEAN, op="query")[0].keys() == {"id", "time", "vector"}


def test_sparse_bit_and_string_vectors(table):
    assert table("id,a,b\nq,2,\nr,0,1\n", vectors="sparse") == [
        {"id": "q", "vector": {"a": 2}},
        {"id": "r", "vector": {"b": 1}},
    ]
    assert table("id,vector\nq,\"{'war': 0.5}\"\n", vectors="sparse")[0]["vector"] == {"war": 0.5}
    assert table("id,vector\nq,1011\nr,00ff\n", vectors="bits")[0]["vector"] == "1011"
    assert table("id,vector\nq,1011\nr,1110\n", metric="hamming")[0]["vector"] == "1011"
    with pytest.raises(UsageError, match="hex"):
        table("a,b\n1,0\n", vectors="bits", vector_field="a,b")


def test_the_guessed_columns_are_named(table, caplog):
    table("id,x,y\na,1,2\n")
    assert "the vector is 'x', 'y'" in caplog.text


@pytest.mark.parametrize("last", ["Total,4,6", "Grand total:,4,6\r\n,,\r\n\r\n", '"SUM",4,6\n'])
def test_a_last_row_of_totals_is_named(last, table, caplog):
    assert table("id,x,y\nTotal,1,2\nTotal Recall,3,4\n")[-1]["id"] == "Total Recall"
    assert "row of totals" not in caplog.text
    assert len(table("id,x,y\na,1,2\nb,3,4\n" + last)) == 3
    assert "line 4: this looks like a row of totals" in caplog.text


def test_day_numbers_are_named_unless_the_unit_is_given(table, caplog):
    text = "id,time,x,y\na,45292.5,1,2\nb,45293.5,3,4\n"
    assert table(text, time_unit="s")[0]["time"] == 45292.5
    assert "day numbers" not in caplog.text
    assert table(text)[0]["time"] == 45292.5
    assert "day numbers" in caplog.text


def test_two_tables_whose_guessed_columns_differ_in_order_are_refused_until_they_are_named(tmp_path):
    items, queries = tmp_path / "items.csv", tmp_path / "queries.csv"
    items.write_text("lat,lon\n1.5,2.5\n")
    queries.write_text("lon,lat\n2.5,1.5\n")
    with pytest.raises(UsageError, match="another order"):
        list(nearflow.replay(queries, reference=items))
    (result,) = nearflow.replay(queries, reference=items, vector_field="lat,lon")
    assert result.neighbors[0].distance == 0


def test_parquet_types_become_json_values(tmp_path):
    columns = {
        "id": [7.0, None, 9.0],
        "Time": pa.array([datetime(2024, 1, 31, 10, tzinfo=UTC), None, None], pa.timestamp("ns", "UTC")),
        "embedding": [[1, 2], None, [1, 2, 3]],
        "price": [Decimal("1.5"), None, None],
        "score": [float("nan"), 1.0, None],
        "genre": pa.array(["war", "war", None]).dictionary_encode(),
        "more": [{"a": 1, "b": None}, None, None],
        "__index_level_0__": [5, 6, 7],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [
        {"id": 7, "time": "2024-01-31T10:00:00Z", "vector": [1, 2], "price": 1.5, "genre": "war", "more": {"a": 1}},
        {"score": 1.0, "genre": "war"},
        {"id": 9, "vector": [1, 2, 3]},
    ]


def test_a_named_pandas_index_is_no_coordinate(tmp_path):
    saved = pa.table({"x": [1.0], "y": [2.0], "film": [70]}, metadata={"pandas": '{"index_columns": ["film"]}'})
    pq.write_table(saved, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [{"film": 70, "vector": [1, 2]}]
