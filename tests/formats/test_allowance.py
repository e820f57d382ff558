"""Many readers at once: each keeps to its allowance of memory, and few keep a descriptor."""

import gc
import gzip
import io
import json
import lzma
import os
import random
import tracemalloc
from contextlib import ExitStack, closing
from functools import cache
from itertools import cycle, repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.failures import is_skippable
from feedline.formats.csv.format import CsvFormat
from feedline.formats.custom import CustomFormat
from feedline.formats.npy import NpyFormat
from feedline.formats.text import TextLineFormat
from feedline.storage import descriptors
from feedline.storage.buffering import AMPLE_BYTES, LEAST_BYTES, allowing
from feedline.storage.ranges import LEAST_REQUEST
from feedline.testing import assert_same
from tests.formats import test_conformance
from tests.http_server import serve
from tests.record_files import outcomes, resolved

TEXTS = [random.Random(number).randbytes(20 + number % 25).hex() for number in range(12_000)]


def npy(texts):
    np.save(content := io.BytesIO(), np.array(texts, "S90"))
    return content.getvalue()


def parquet(texts):
    """Arrow keeps all that it has read of a column chunk whose pages are under 16 KiB."""
    options = {"row_group_size": 5000, "data_page_size": 20_000, "write_batch_size": 64, "use_dictionary": False}
    pq.write_table(pa.table({"text": texts}), content := io.BytesIO(), **options)
    return content.getvalue()


FORMATS = test_conformance.FORMATS | {
    "npy": (NpyFormat(), npy),
    "parquet": (test_conformance.FORMATS["parquet"][0], parquet),
    "tar": (test_conformance.FORMATS["tar"][0], lambda texts: test_conformance.tar(texts[:700])),
}
del FORMATS["custom with an index"]
CASES = [(name, packed) for name in FORMATS for packed in (False, True) if (name, packed) != ("parquet", True)]


@cache
def content_of(name):
    return FORMATS[name][1](TEXTS)


def sample(folder, name, packed=False):
    path = folder / "data"
    path.write_bytes(gzip.compress(content_of(name), 1) if packed else content_of(name))
    return resolved(CustomFormat.of(FORMATS[name][0]), path), fl.File(str(path))


def step(parts, allowance=LEAST_BYTES):
    with allowing(allowance):
        return next(parts, None)


def chunks(parts, allowances):
    return list(iter(lambda: step(parts, next(allowances)), None))


def rows(parts):
    return [row for part in parts for row in part.chunk.rows()]


def held_by(file_format, file):
    """The most that a suspended reader and its last chunk hold."""
    list(file_format.read(file, fl.Block()))
    most, arrow = 0, pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        with closing(file_format.read(file, fl.Block())) as parts:
            for _ in range(12):
                part = step(parts)
                gc.collect(0)
                most = max(most, tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - arrow)
    finally:
        tracemalloc.stop()
    assert part
    return most


@pytest.mark.parametrize("name, packed", CASES)
def test_a_suspended_reader_holds_little(tmp_path, name, packed):
    inflater = 128 << 10
    assert held_by(*sample(tmp_path, name, packed)) < 14 * LEAST_BYTES + packed * inflater


@pytest.mark.parametrize("name, packed", CASES)
def test_elements_and_places_do_not_depend_on_the_allowance(tmp_path, name, packed):
    file_format, file = sample(tmp_path, name, packed)
    ample = list(file_format.read(file, fl.Block()))
    mixed = chunks(file_format.read(file, fl.Block()), cycle([LEAST_BYTES, LEAST_BYTES, 70_000]))
    expected = list(map(repr, rows(ample)))
    assert list(map(repr, rows(mixed))) == expected
    for parts, other in (ample, LEAST_BYTES), (mixed, AMPLE_BYTES):
        *before, part = parts[:3]
        if part.place_after:
            count = len(part.chunk) * 2 // 3
            place = json.loads(json.dumps(part.place_after(count)))
            rest = chunks(file_format.read(file, fl.Block(place=place)), repeat(other))
            assert list(map(repr, rows(rest))) == expected[len(rows(before)) + count :]


def test_long_gzip_headers_and_other_compressions(tmp_path):
    plain = gzip.compress(b"a\nb\n")
    extra = plain[:3] + b"\4" + plain[4:10] + (60_000).to_bytes(2, "little") + b"x" * 60_000 + plain[10:]
    for name, content in ("a.gz", extra + extra), ("a.xz", lzma.compress(b"a\nb\n" * 2)):
        (tmp_path / name).write_bytes(content)
        parts = TextLineFormat().read(fl.File(str(tmp_path / name)))
        assert rows(chunks(parts, repeat(LEAST_BYTES))) == [b"a", b"b"] * 2


def test_bad_first_rows_of_csv_can_be_skipped_under_any_allowance(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + f"x,{'y' * 500}\n" * 100 + "1,y\n" * 100)
    file_format = resolved(CsvFormat(dtypes={"a": "int64"}, header=True), path)
    with allowing(LEAST_BYTES):
        seen, error = outcomes(file_format, path)
    assert error is None and len(seen) == 200 and all(map(is_skippable, seen[:100]))


def open_descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.fixture
def few_kept(monkeypatch):
    monkeypatch.setattr(descriptors, "MOST_KEPT", 2)
    monkeypatch.setattr(descriptors, "_keepers", {})


@pytest.fixture
def none_kept(monkeypatch):
    monkeypatch.setattr(descriptors, "MOST_KEPT", 0)
    with allowing(LEAST_BYTES):
        yield


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("name", ["tfrecord", "json lines", "csv", "tar", "parquet", "npy", "custom"])
def test_few_readers_keep_a_descriptor(tmp_path, few_kept, name, is_remote):
    file_format, file = sample(tmp_path, name)
    expected = rows(file_format.read(file, fl.Block()))
    with serve(tmp_path) as server, ExitStack() as stack:
        file, before = fl.File(f"{server.url}/data") if is_remote else file, open_descriptors()
        readers = [stack.enter_context(closing(file_format.read(file, fl.Block()))) for _ in range(30)]
        first = [step(reader) for reader in readers]
        assert open_descriptors() - before < 20  # The server's and the event loop's count too.
        assert_same(rows([first[-1], *chunks(readers[-1], repeat(LEAST_BYTES))]), expected)


@pytest.mark.parametrize("trouble", [{}, {"ranges": False}, {"lengths": False}, {"drop_every": 3}])
def test_a_file_with_no_connection_asks_for_large_ranges(tmp_path, none_kept, trouble):
    file_format, file = sample(tmp_path, "tfrecord")
    with serve(tmp_path, **trouble) as server:
        assert rows(file_format.read(fl.File(f"{server.url}/data"))) == [text.encode() for text in TEXTS]
        if not trouble:
            assert (server.requests, server.sent) == (-(-file.size // LEAST_REQUEST), file.size)


@pytest.mark.parametrize("name", ["tfrecord", "text", "json lines", "fixed length"])
def test_a_remote_block_costs_little_more_than_its_bytes(tmp_path, name):
    file_format, file = sample(tmp_path, name)
    block = fl.Block(300_000, 600_000)
    expected = rows(file_format.read(file, block))
    with serve(tmp_path) as server:
        file = fl.File(f"{server.url}/data")
        parts = list(file_format.read(file, block))
        assert rows(parts) == expected
        assert server.sent < 400_000 and server.requests <= 10
        server.sent = 0
        assert rows(file_format.read(file, block._replace(place=parts[-1].place_after(0)))) == rows(parts[-1:])
        assert server.sent < 300_000


def test_a_reopened_file_behaves_as_an_open_one(tmp_path, none_kept, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_bytes(content := random.Random(0).randbytes(50_000))
    with fl.File("a").open() as file:
        monkeypatch.chdir("/")
        assert isinstance(file.raw, descriptors.ReopenedFile)
        assert (file.read(9), file.seek(-20_000, os.SEEK_END), file.read()) == (content[:9], 30_000, content[30_000:])
        file.seek(10_000)
        assert np.fromfile(file, np.uint8, 20_000).tobytes() + file.read() == content[10_000:]


@pytest.mark.parametrize("change", ["replace", "remove"])
def test_a_reopened_file_that_is_gone_is_refused(tmp_path, none_kept, change):
    file_format, file = sample(tmp_path, "text")
    next(parts := file_format.read(file))
    (tmp_path / "new").write_bytes(content_of("text"))
    os.replace(tmp_path / "new", file.path) if change == "replace" else os.remove(file.path)
    with pytest.raises(OSError, match=f"{change}d while it was being read") as caught:
        list(parts)
    assert not is_skippable(caught.value)


@pytest.mark.parametrize("name", ["text", "json lines", "tfrecord"])
def test_a_pipe_keeps_its_descriptor(none_kept, name):
    file_format, encode = FORMATS[name]
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(encode(TEXTS[:50]))
        pipe.close()
        assert len(rows(file_format.read(fl.File(f"/dev/fd/{reading}")))) == 50
