import gzip
import os
import resource
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedline._native.framing import frame
from feedline.errors import PipelineWarning
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.formats.tfrecord.shard import TFRecordOptions
from feedline.formats.tfrecord.writer import ShardedWriter, TFRecordWriter
from feedline.storage.patterns import expand
from tests.record_files import random_records, read_all

AUTO = TFRecordFormat()
RECORDS = random_records(3000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def kept(caplog):
    (line,) = caplog.messages
    return expand(line.partition(" kept in ")[2])


@pytest.mark.parametrize(
    "options, unpack",
    [
        (None, bytes),
        ("GZIP", gzip.decompress),
        (b"zlib", zlib.decompress),
        (TFRecordOptions(2, compression_level=9, window_bits=10, mem_level=3), gzip.decompress),
        (TFRecordOptions("ZLIB", flush_mode=zlib.Z_FULL_FLUSH, window_bits=9), zlib.decompress),
    ],
)
def test_the_file_appears_whole_on_close(path, options, unpack):
    with TFRecordWriter(path, options) as writer:
        for record in RECORDS[:1500]:
            writer.write(record)
        writer.flush()
        writer.flush()
        writer.write_many(iter(RECORDS[1500:]))
        assert not path.exists()
    writer.close()
    assert unpack(path.read_bytes()) == frame(RECORDS)
    assert read_all(AUTO, path) == RECORDS
    assert os.listdir(path.parent) == ["data"]


def test_records_are_copied_as_they_are_given(path):
    changing = bytearray(b"before")
    with TFRecordWriter(path) as writer:
        writer.write(changing)
        writer.write_many([memoryview(changing), "é", np.bytes_(b"n")])
        changing[:] = b"after!"
    assert read_all(AUTO, path) == [b"before", b"before", "é".encode(), b"n"]


@pytest.mark.parametrize("wrong", [5, {"x": 1}, np.arange(3), None])
def test_a_wrong_record_is_refused_and_harms_nothing(path, wrong):
    with TFRecordWriter(path) as writer:
        writer.write(b"kept")
        with pytest.raises(TypeError, match="encode_example"):
            writer.write_many([b"refused with it", wrong])
    assert read_all(AUTO, path) == [b"kept"]


@pytest.mark.parametrize("options", ["zstd", 7, TFRecordOptions("GZIP", compression_level=12)])
def test_bad_options_leave_nothing(path, options):
    with pytest.raises(ValueError, match="compression"):
        TFRecordWriter(path, options)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("shards", [1, 3])
def test_a_block_that_raises_publishes_nothing(path, shards, caplog):
    path.write_bytes(b"old")
    with pytest.raises(KeyError), ShardedWriter(path, shards) as writer:
        writer.write_many(RECORDS)
        raise KeyError
    assert (expand(path.parent / "*"), path.read_bytes()) == ([str(path)], b"old")
    assert [read_all(AUTO, file) for file in kept(caplog)] == [RECORDS[turn::shards] for turn in range(shards)]
    with pytest.raises(ValueError, match="is closed"):
        writer.write(b"late")


def test_a_failed_write_cannot_be_published(path, caplog):
    writer = TFRecordWriter(path)
    writer.write(b"kept")
    writer.flush()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            writer.write_many(RECORDS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(ValueError, match="a write failed"):
        writer.close()
    assert not path.exists()
    assert read_all(AUTO, *kept(caplog)) == [b"kept"]


def test_a_failure_to_publish_says_where_the_data_is(path, caplog):
    writer = TFRecordWriter(path)
    writer.write(b"kept")
    path.mkdir()
    with pytest.raises(IsADirectoryError):
        writer.close()
    assert read_all(AUTO, *kept(caplog)) == [b"kept"]


def test_a_forgotten_writer_warns_and_keeps_its_data(path):
    with pytest.warns(PipelineWarning, match="never closed"):
        TFRecordWriter(path, "GZIP").write(b"kept")
    assert read_all(AUTO, path) == [b"kept"]


def test_a_writer_open_at_exit_keeps_its_data_once_despite_a_fork(path):
    script = (
        "import os, sys; from feedline.formats.tfrecord.writer import TFRecordWriter\n"
        "writer = TFRecordWriter(sys.argv[1], 'GZIP'); writer.write(b'one')\n"
        "if os.fork(): os.wait(); writer.write(b'two')"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert run.stderr.count("was never closed") == 1
    assert read_all(AUTO, path) == [b"one", b"two"]


def test_forgotten_shards_are_not_published(path):
    with pytest.warns(PipelineWarning, match="discarded"):
        ShardedWriter(path, 2).write_many(RECORDS)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("shards", [1, 3, 40])
def test_shards_are_dealt_in_turn_across_calls(path, shards):
    with ShardedWriter(path, shards, "GZIP") as writer:
        for start, end in (0, 1), (1, 1), (1, 8), (8, 35):
            writer.write_many(RECORDS[start:end])
    assert writer.paths == (expand(f"{path}@{shards}") if shards > 1 else [str(path)])
    assert [read_all(AUTO, shard) for shard in writer.paths] == [RECORDS[turn:35:shards] for turn in range(shards)]


def test_threads_may_share_a_writer(path):
    with TFRecordWriter(path, "ZLIB") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write_many, [RECORDS] * 8))
    assert read_all(AUTO, path) == RECORDS * 8


def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    received = []
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()))
    reader.start()
    with TFRecordWriter(path) as writer:
        writer.write(b"piped")
    reader.join()
    assert path.is_fifo()
    assert received == [frame([b"piped"])]
