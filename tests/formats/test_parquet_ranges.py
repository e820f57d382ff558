"""Reading a few rows of a large set of Parquet files."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.failures import is_skippable
from feedline.formats import indexing
from feedline.formats.parquet import reader
from feedline.formats.parquet.format import ParquetFormat
from feedline.formats.protocol import WHOLE
from feedline.testing import assert_same
from tests.http_server import serve
from tests.record_files import resolved


def write(path, count, gap=False):
    path.parent.mkdir(exist_ok=True)
    columns = {"n": [*range(count - 1), None if gap else 0], "tags": [[{"a": 1.5}]] * count}
    table = pa.table(columns | {"time": np.arange(count).astype("datetime64[s]")})
    pq.write_table(table, path, row_group_size=4, use_deprecated_int96_timestamps=True)
    return str(path)


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path / f"part={number}" / "a.parquet", 1 + number) for number in range(20)]


def rows(file_format, path, block=WHOLE):
    return [row for part in file_format.read(fl.File(path), block) for row in part.chunk.rows()]


@pytest.mark.parametrize("is_remote", [False, True])
def test_unchanged_files_are_not_opened_again(tmp_path, paths, monkeypatch, is_remote):
    with serve(tmp_path) as server:
        paths = [path.replace(str(tmp_path), server.url) for path in paths] if is_remote else paths
        first = resolved(ParquetFormat(), *paths)
        with monkeypatch.context() as patch:
            patch.setattr(reader, "Reader", None)
            again = pickle.loads(pickle.dumps(resolved(ParquetFormat(), *paths)))
            server.requests = 0
            for each in first, again:
                assert [each.count(fl.File(path)) for path in paths] == list(range(1, 21))
                assert each.blocks(fl.File(paths[5])) == [fl.Block(0, 4), fl.Block(4, 6)]
            assert not server.requests
        assert again == first and again.layout[:-1] == first.layout[:-1]
        assert_same(rows(again, paths[9]), rows(first, paths[9]))


def test_other_files_or_options_are_settled_anew(tmp_path, paths):
    before = resolved(ParquetFormat(), *paths)
    write(tmp_path / "part=3" / "a.parquet", 30, gap=True)
    assert before.count(fl.File(paths[3])) == 30
    assert (before.schema.as_floats, resolved(ParquetFormat(), *paths).schema.as_floats) == ((), ("n",))
    assert resolved(ParquetFormat(fill={"n": 0}), *paths).schema.as_floats == ()
    assert resolved(ParquetFormat(["tags"]), *paths).schema.names == ("tags",)


def test_a_remote_file_that_has_changed_is_not_cut_by_its_old_rows(tmp_path):
    write(tmp_path / "a.parquet", 8)
    with serve(tmp_path) as server:
        before = resolved(ParquetFormat(), url := f"{server.url}/a.parquet")
        write(tmp_path / "a.parquet", 12)
        assert indexing.count(before, [url]) == 12
        with pytest.raises(OSError, match="changed from 8 rows to 12") as caught:
            rows(before, url, fl.Block(4, 8))
    assert not is_skippable(caught.value)


def test_a_range_is_decoded_from_its_row_group_up_to_its_stop(tmp_path, monkeypatch):
    pq.write_table(pa.table({"n": range(90_000)}), path := str(tmp_path / "a.parquet"), row_group_size=30_000)
    file_format, decoded, by_name = resolved(ParquetFormat(), path), [], reader._by_name
    monkeypatch.setattr(reader, "_by_name", lambda batch: decoded.append(len(batch)) or by_name(batch))
    assert [row["n"] for row in rows(file_format, path, fl.Block(31_000, 31_500))] == list(range(31_000, 31_500))
    assert sum(decoded) == 1500
