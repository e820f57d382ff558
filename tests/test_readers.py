"""Every reader through the public API: local and remote, whole, resumed and sharded."""

import io
import json
import subprocess
import sys
import tarfile
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._native.framing import frame
from tests.http_server import serve
from tests.storage.test_remote import bucket, no_pauses, put, s3_endpoint  # noqa: F401

SHARDS, ROWS = 12, 50
EVERYTHING = list(range(SHARDS * ROWS))


def parquet(numbers):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), buffer, row_group_size=20)
    return buffer.getvalue()


def tar(numbers):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for number in numbers:
            archive.addfile(tarfile.TarInfo(f"{number}.txt"))
    return buffer.getvalue()


def lines(numbers):
    return b"".join(b"%04d\n" % number for number in numbers)


# How to write numbers, the reader, and how to get a number from an element.
READERS = {
    "tfrecord": (lambda numbers: frame(lines(numbers).split()), fl.TFRecordDataset, int),
    "text": (lines, fl.TextLineDataset, int),
    "fixed": (lines, lambda files, **options: fl.FixedLengthRecordDataset(files, 5, **options), int),
    "csv": (lambda numbers: b"n\n" + lines(numbers), fl.CsvDataset, lambda row: int(row["n"])),
    "parquet": (parquet, fl.ParquetDataset, lambda row: int(row["n"])),
    "tar": (tar, fl.TarDataset, lambda sample: int(sample["__key__"])),
}


class Reader:
    def __init__(self, kind):
        self._encode, self.open, self._number = READERS[kind]

    def save(self, folder):
        for shard in range(SHARDS):
            put(f"{folder}/part{shard:02d}", self._encode(EVERYTHING[shard * ROWS : (shard + 1) * ROWS]))
        return f"{folder}/part{{00..{SHARDS - 1}}}"

    def numbers(self, elements):
        return list(map(self._number, elements))

    def resumed(self, build, stop):
        """One pass, of which a dataset built anew delivers all but the first `stop` elements."""
        with iter(build()) as iterator:
            first = self.numbers(islice(iterator, stop))
            state = json.loads(json.dumps(iterator.state_dict()))
        return first + self.numbers(build().iterate(state=state))


@pytest.fixture(params=READERS)
def reader(request):
    return Reader(request.param)


@pytest.mark.parametrize("reads", [None, 4])
def test_resumes_exactly(reader, tmp_path, reads):
    files = reader.save(tmp_path)

    def build():
        return reader.open(files, num_parallel_reads=reads).shuffle(30, seed=1).prefetch(2)

    whole = reader.numbers(build())
    assert sorted(whole) == EVERYTHING
    for stop in 1, ROWS, 333, len(whole):
        assert reader.resumed(build, stop) == whole


def test_shards_by_element_by_rank_and_by_file(reader, tmp_path):
    files = reader.save(tmp_path)
    for index in range(3):
        assert reader.numbers(reader.open(files).shard(3, index)) == EVERYTHING[index::3]
        assert reader.resumed(lambda rank=index: reader.open(files).distribute(rank, 3), 70) == EVERYTHING[index::3]
        names = fl.Dataset.list_files(files, shuffle=False).shard(3, index)
        assert reader.numbers(reader.open(names)) == [n for n in EVERYTHING if n // ROWS % 3 == index]


@pytest.mark.parametrize("reads", [None, 4])
def test_a_server_that_drops_one_connection_in_ten_loses_and_repeats_nothing(reader, tmp_path, reads):
    files = reader.save(tmp_path)
    expected = reader.numbers(reader.open(files, num_parallel_reads=reads))
    with serve(tmp_path, drop_every=10) as server:
        urls = files.replace(str(tmp_path), server.url)
        for stop in 7, 333, 480:
            assert reader.resumed(lambda: reader.open(urls, num_parallel_reads=reads), stop) == expected
    assert server.drops >= 5


def test_reads_and_resumes_from_an_object_store(reader, bucket):  # noqa: F811
    reader.save(bucket)
    assert reader.resumed(lambda: reader.open(f"{bucket}/part0[0-2]"), 70) == EVERYTHING[: 3 * ROWS]


def test_writes_to_an_object_store(bucket):  # noqa: F811
    fl.io.write_tfrecords(({"n": n} for n in range(9)), f"{bucket}/train", num_shards=3, compression="GZIP")
    with fl.io.TFRecordWriter(f"{bucket}/train-extra") as writer:
        writer.write(fl.io.encode_example({"n": 9}))
    assert sorted(row["n"].item() for row in fl.TFRecordDataset(f"{bucket}/train*").parse_example()) == list(range(10))


@pytest.mark.parametrize("cell", ["(17.75)", "17.75-"])
def test_a_row_with_a_gap_and_a_bad_cell_is_refused_for_the_cell(tmp_path, cell):
    (tmp_path / "data.csv").write_text(f"units,price\n1,2.5\n3,0.25\n,{cell}\n4,8.0\n")
    with pytest.raises(ValueError, match=r"line 4, column 'price': .* is not a number"):
        list(fl.CsvDataset(tmp_path / "data.csv"))


@pytest.mark.parametrize("name", ["csv", "parquet"])
def test_missing_pyarrow_is_named_by_the_reader_and_by_the_command(tmp_path, name):
    script = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import feedline as fl, feedline.cli\n"
        f"print(feedline.cli.run(['size', 'data.{name}']))\n"
        f"fl.{name.title()}Dataset('data.{name}')"
    )
    (tmp_path / f"data.{name}").write_text("n\n1\n")
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    errors = run.stderr.splitlines()
    assert run.stdout == "2\n"
    assert all(line.endswith("pip install 'feedline[tables]'") for line in (errors[0], errors[-1]))
