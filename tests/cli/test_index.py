"""index and count, for every kind of file."""

import errno
import gzip
import json
import os
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.formats import indexing
from feedline.storage import index as stored
from tests.cli.inputs import encoded, folder_contents, write, write_tar
from tests.http_server import serve

READERS = {
    "data": fl.TFRecordDataset,
    "data.txt": fl.TextLineDataset,
    "data.jsonl": fl.JsonDataset,
    "data.json": fl.JsonDataset,
    "data.csv": fl.CsvDataset,
    "data.tar": fl.TarDataset,
    "data.parquet": fl.ParquetDataset,
}
STREAMED = [name for name in READERS if name != "data.parquet"]


@pytest.fixture(autouse=True)
def data(feedline):
    rows = [{"n": n, "text": "a\nb" * n} for n in range(1, 21)]
    write("data", frame([b"%d" % n for n in range(20)]))
    write("data.txt", "".join(f"line {n}\n" for n in range(20)))
    write("data.jsonl", "\n".join(map(json.dumps, rows)))
    write("data.json", json.dumps(rows, indent=1))
    write("data.csv", "n,text\n" + "".join('{n},"{text}"\n'.format(**row) for row in rows))
    write_tar("data.tar", {f"{n:02}.{kind}": b"%d" % n for n in range(20) for kind in ("a", "b")})
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")


@pytest.fixture
def another_host(monkeypatch, tmp_path_factory):
    """Call it to empty the cache folder, and to forbid scans."""

    def move():
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path_factory.mktemp("empty")))
        monkeypatch.setattr(stored, "_summaries", {})
        monkeypatch.setattr(indexing, "build", lambda *_: pytest.fail("The file was scanned."))

    return move


def placed(name, place, tmp_path):
    if place == "local":
        return name
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{name}", Path(name).read_bytes())
    return f"memory://{tmp_path.name}/{name}"


@pytest.mark.parametrize("place", ["local", "remote"])
@pytest.mark.parametrize("name", STREAMED)
def test_readers_on_another_host_use_the_index(feedline, another_host, tmp_path, name, place):
    path = placed(name, place, tmp_path)
    assert feedline(f"index {path}") == "Indexed 20 records in 1 file.\n"
    another_host()
    rows = READERS[name](path)
    assert (len(rows), rows[13]) == (20, list(rows)[13])
    assert feedline(f"count {path}") == "20\n"


@pytest.mark.parametrize("name", STREAMED)
def test_a_compressed_file_gets_a_count(feedline, another_host, name):
    write(f"{name}.gz", gzip.compress(Path(name).read_bytes()))
    (file,) = feedline.json(f"index {name}.gz")["files"]
    assert (file["records"], os.path.isfile(file["index"])) == (20, True)
    another_host()
    assert len(READERS[name](f"{name}.gz")) == 20


def test_options_that_change_an_index(feedline, another_host):
    write("table", "Title\n1;2\n3;4\n")
    write("packed", gzip.compress(Path("data").read_bytes()))
    feedline("index table --from csv --skip-rows 1 --column-names a,b --no-header")
    feedline("index packed --compression-type GZIP")
    another_host()
    assert fl.CsvDataset("table", column_names=["a", "b"], header=False, skip_rows=1)[1] == {"a": 3, "b": 4}
    assert len(fl.TFRecordDataset("packed", "GZIP")) == 20


def test_a_changed_file_is_counted_anew_and_globs_pass_over_indexes(feedline):
    feedline("index data.txt")
    write("data.txt", "one\n")
    assert feedline("count '*.txt*'") == "1\n"


def test_files_that_need_no_index(feedline):
    np.save("data.npy", np.zeros((7, 2)))
    before = folder_contents()
    assert feedline.json("index data.npy")["files"] == [{"path": "data.npy", "index": None, "records": 7}]
    assert "nothing was written for 1 file" in feedline("index data.npy")
    assert folder_contents() == before


def test_count_takes_every_kind(feedline):
    np.savez("data.npz", x=np.zeros(20))
    for number in range(20):
        write(f"pets/cat/{number}.png", encoded(np.zeros((1, 1))))
    for name in *READERS, "data.npz", "pets", "data.jsonl --from text":
        assert feedline(f"count {name}") == "20\n"
    assert feedline.json("index data.parquet")["records"] == 20


def test_records_named_as_text_are_still_records(feedline):
    feedline("convert data copy.txt")
    assert feedline("count copy.txt") == "20\n"


def test_http_is_refused_but_serves_an_index(feedline, another_host, tmp_path):
    feedline("index data.txt")
    another_host()
    with serve(tmp_path) as server:
        outcome = feedline.attempt(f"index {server.url}/data.txt")
        assert len(fl.TextLineDataset(f"{server.url}/data.txt")) == 20
    assert outcome.status == 2
    assert "HTTP is for reading. Index a copy" in outcome.err


def test_a_read_only_folder_is_refused_before_any_scan(feedline, another_host, monkeypatch):
    another_host()
    monkeypatch.setattr(os, "access", lambda *_: False)  # Modes do not hold root back.
    outcome = feedline.attempt("index data")
    assert outcome.status == 2
    assert "the folder is read-only. Index a copy" in outcome.err


def test_a_store_that_refuses_the_write(feedline, monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Access Denied")

    path = placed("data", "remote", tmp_path)
    monkeypatch.setattr(type(fsspec.filesystem("memory")), "put_file", refuse)
    outcome = feedline.attempt(f"index {path}")
    assert outcome.status == 2
    assert "Access Denied" in outcome.err
    assert "Index a copy" in outcome.err
