"""Collections that earlier releases stored must open, and go on as if nothing had happened."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest

from nearflow.store.connection import connect
from nearflow.store.keys import FORMAT
from tests.running.collection import Collection, replayed
from tests.store.stored.generate import FOLDER, OPTIONS, Stored

FILES = [f"format-{version}-{kind}.msgpack.gz" for version in range(1, FORMAT + 1) for kind in OPTIONS]


@pytest.mark.parametrize("file", FILES)
def test_a_stored_collection_resumes(file, redis_url, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = msgspec.msgpack.decode(gzip.decompress((FOLDER / file).read_bytes()), type=Stored)
    collection, kind = Collection(redis_url, name), file.split("-")[2].partition(".")[0]
    with connect(collection.options) as connection:
        for key, fields in stored.hashes.items():
            connection.client.hset(key.replace(kind.encode(), name.encode()), mapping=fields)
    assert collection.status().events == stored.taken
    Path("in.jsonl").write_text("".join(line + "\n" for line in stored.lines))
    Path("out.jsonl").write_bytes(stored.output)
    collection.run("in.jsonl", output="out.jsonl")
    # The wording of a rejection, and a distance's last digit on another CPU, may differ in what was stored.
    written = stored.output.count(b"\n")
    expected = replayed(list(map(json.loads, stored.lines)), **stored.options).splitlines()[written:]
    assert Path("out.jsonl").read_bytes().splitlines()[written:] == expected != []
