import os
import random
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fsspec
import numpy as np
import pytest

from feedline._native.framing import frame
from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.fixed_length import FixedLengthFormat
from feedline.formats.text import TextLineFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.formats.tfrecord.writer import ShardedWriter, TFRecordWriter
from feedline.storage import files, ranges, retries
from feedline.storage.patterns import expand
from feedline.storage.publishing import publishing
from tests.http_server import serve
from tests.record_files import (
    COMPRESSORS,
    check_resumes_everywhere,
    flipped,
    random_records,
    read_all,
    save,
)

AUTO = TFRecordFormat()
RECORDS = random_records(300)
CONTENT = frame(RECORDS)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "DELAYS", (0,) * len(retries.DELAYS))


@pytest.fixture
def server(tmp_path):
    save(tmp_path / "data", CONTENT)
    with serve(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    yield f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    moto.stop()


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.interop)])
def bucket(request, monkeypatch):
    if request.param == "s3":
        settings = {"endpoint_url": request.getfixturevalue("s3_endpoint"), "key": "dummy", "secret": "dummy"}
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    url = f"{request.param}://bucket-{uuid.uuid4().hex}"
    fsspec.filesystem(request.param).mkdir(url)
    return url


def put(url, content):
    with publishing(url) as file:
        file.write(content)
    return url


def test_a_file_costs_one_request_whatever_its_size(server):
    records = random_records(50, 200_000)
    save(server.folder / "large", frame(records))
    assert read_all(AUTO, f"{server.url}/large") == records
    assert files.read_file(f"{server.url}/data?signature=a*b") == CONTENT
    assert server.requests == 2


def test_one_connection_in_ten_dropped_loses_and_repeats_nothing(server):
    shards = [random_records(200, 2000, seed) for seed in range(64)]
    for number, shard in enumerate(shards):
        save(server.folder / f"s{number:02d}", frame(shard), list(COMPRESSORS)[number % 3])
    server.drop_every = 10
    urls = expand(server.url + "/s{00..63}")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda url: read_all(AUTO, url), urls)) == shards
    assert server.drops >= 12


@pytest.mark.parametrize("trouble", [{"drop_every": 2}, {"fail_every": 2}, {"ranges": False, "drop_every": 3}])
def test_seeks_and_reads_match_a_local_file(server, trouble):
    content = random.Random(0).randbytes(4 << 20)
    save(server.folder / "large", content)
    vars(server).update(trouble)
    draw = random.Random(1)
    with files.open_binary(f"{server.url}/large") as file:
        assert file.seek(0, os.SEEK_END) == len(content)
        for _ in range(12):
            start, count = draw.randrange(len(content) + 9), draw.randrange(2 << 20)
            file.seek(start)
            assert file.read(count) == content[start : start + count]


def test_a_file_that_changes_between_retries_is_refused(server):
    server.drop_every = 1
    server.on_drop = lambda: os.utime(server.folder / "data", ns=(1, 1))
    with pytest.raises(OSError, match="changed while it was being read"):
        read_all(AUTO, f"{server.url}/data")


def test_gives_up_on_a_server_that_keeps_failing(server):
    server.fail_every = 1
    with pytest.raises(ConnectionError, match=r"Gave up on http.*/data after 9 attempts.*503"):
        files.read_file(f"{server.url}/data")
    assert server.requests == 9


def test_a_missing_file_is_not_retried(server):
    with pytest.raises(FileNotFoundError, match="HTTP has no globs"):
        expand(f"{server.url}/d*")
    assert server.requests == 1


@pytest.mark.parametrize("options", [{}, {"ranges": False}, {"ranges": False, "lengths": False}])
def test_every_reader_over_http(server, options):
    vars(server).update(options)
    for name, content in {"few": frame(RECORDS[:4]), "empty": b"", "text": b"ab\ncd\n"}.items():
        save(server.folder / name, content)
    check_resumes_everywhere(AUTO, f"{server.url}/few", RECORDS[:4])
    assert indexing.count(AUTO, expand([f"{server.url}/empty", f"{server.url}/data"])) == 300
    assert read_all(TextLineFormat(), f"{server.url}/text") == [b"ab", b"cd"]
    assert read_all(FixedLengthFormat(3), f"{server.url}/text") == [b"ab\n", b"cd\n"]


@pytest.mark.parametrize("options", [{"drop_every": 10}, {"ranges": False}])
def test_random_access_by_ranges_beside_a_local_file(server, options):
    vars(server).update(options)
    table = RecordTable.of_all(AUTO, [f"{server.url}/data", str(server.folder / "data")])
    indices = np.random.default_rng(0).integers(0, 600, 60)
    assert table.gather(indices).rows() == [RECORDS[i % 300] for i in indices]
    assert table.gather(indices[:0]).rows() == []


def test_remote_random_access_joins_neighbours_and_checks_them(server):
    table = RecordTable.of_all(AUTO, [f"{server.url}/data"])
    table.gather(np.array([0]))  # This loads the index.
    server.requests = 0
    assert (table.gather(np.arange(300)).rows(), server.requests) == (RECORDS, 1)
    for content, reason in (flipped(CONTENT, -1), "damaged"), (CONTENT[:-1], "truncated"), (b"1", "truncated"):
        save(server.folder / "data", content)
        with pytest.raises(DataLossError, match=f"record 299 .*{reason}"):
            table.gather(np.array([299]))


def test_more_open_files_than_a_default_pool_has_connections(server, monkeypatch):
    monkeypatch.setattr(ranges, "READ_AHEAD", 1024)
    save(server.folder / "large", bytes(1 << 20))
    with ExitStack() as stack:
        opened = [stack.enter_context(files.open_binary(f"{server.url}/large")) for _ in range(110)]
        assert [file.read(1) for file in opened] == [b"\0"] * 110


def test_http_cannot_be_written(server):
    with pytest.raises(ValueError, match="HTTP is for reading"):
        TFRecordWriter(f"{server.url}/new")


@pytest.mark.parametrize(
    "scheme, package, extra", [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("https", "aiohttp", "http")]
)
def test_a_missing_extra_names_its_install_command(scheme, package, extra):
    script = (
        f"import sys; sys.modules['{package}'] = None\n"
        f"from feedline.storage.patterns import expand; expand('{scheme}://127.0.0.1/file')"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"pip install 'feedline[{extra}]'" in run.stderr


def test_object_store_round_trip(bucket, monkeypatch):
    monkeypatch.setattr(ranges, "READ_AHEAD", 8000)
    with ShardedWriter(f"{bucket}/train", 2) as writer:
        writer.write_many(RECORDS)
        with pytest.raises(FileNotFoundError, match="No file matches"):
            expand(f"{bucket}/train*")
    assert expand(f"{bucket}/train@2") == writer.paths
    paths = expand(f"{bucket}/train*")
    assert [read_all(AUTO, path) for path in paths] == [RECORDS[::2], RECORDS[1::2]]
    assert sum(stat.size for stat in files.stat_all(paths)) == len(CONTENT)
    assert RecordTable.of_all(AUTO, paths).gather(np.array([150, 2])).rows() == [RECORDS[1], RECORDS[4]]
    assert files.read_file(put(f"{bucket}/empty", b"")) == b""


def test_shards_in_an_object_store_replace_any_other_count(bucket):
    for run, shards in enumerate([4, 2, 2, 1, 4]):
        with ShardedWriter(f"{bucket}/train", shards) as writer:
            writer.write(RECORDS[run])
        paths = expand(f"{bucket}/**")
        assert (len(paths), [record for path in paths for record in read_all(AUTO, path)]) == (shards, [RECORDS[run]])


def test_object_store_mistakes(bucket):
    put(f"{bucket}/folder/t-00000-of-00002", CONTENT)
    with pytest.raises(FileNotFoundError, match="t-00001-of-00002"):
        expand(f"{bucket}/folder/t@2")
    with pytest.raises(IsADirectoryError, match="glob"):
        expand(f"{bucket}/folder")


def test_an_object_replaced_while_it_is_read_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(ranges, "READ_AHEAD", 10_000)
    with files.open_binary(put(f"{bucket}/data", CONTENT)) as file:
        assert file.read(10) == CONTENT[:10]
        put(f"{bucket}/data", CONTENT[::-1])
        with pytest.raises(OSError, match="changed while it was being read"):
            file.read()


@pytest.mark.interop
def test_missing_credentials_are_explained(s3_endpoint, tmp_path):
    environment = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "FSSPEC_S3_ENDPOINT_URL": s3_endpoint,
        "AWS_ENDPOINT_URL": s3_endpoint,
    }
    command = [sys.executable, "-m", "feedline", "count", "s3://bucket/data"]
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "s3://bucket/data: Unable to locate credentials. Set the store's credentials" in run.stderr
