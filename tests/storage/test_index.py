import io
import os
import pickle
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedline._native.framing import frame
from feedline.errors import DataLossError, NoRandomAccessError
from feedline.formats import access, indexing
from feedline.formats.access import RecordTable
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage import progress
from tests.record_files import COMPRESSORS, flipped, random_records, read_all, save

AUTO = TFRecordFormat()
RECORDS = random_records(50)
CONTENT = frame(RECORDS)


@pytest.fixture(params=["mapped", "read"])
def either_way(request, monkeypatch):
    if request.param == "read":
        monkeypatch.setattr(access, "_MAX_MAPPED_FILES", 0)


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "data", CONTENT)


def overwrite_unnoticed(path, content):
    before = os.stat(path)
    with open(path, "wb") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def everything(table):
    return table.gather(np.arange(len(table))).rows()


def test_gathers_any_order_across_files(tmp_path, either_way):
    parts = [[], random_records(4000, 900), [], random_records(12, 400_000), [bytes(3 << 20), b""], []]
    paths = [save(tmp_path / str(number), frame(part)) for number, part in enumerate(parts)]
    records = [record for part in parts for record in part]
    table = pickle.loads(pickle.dumps(RecordTable.of_all(AUTO, paths)))
    assert len(table) == indexing.count(AUTO, paths) == len(records)
    assert everything(table) == records
    draws = [np.random.default_rng(size).integers(0, len(records), size) for size in (0, 1, 50, 3000)]
    with ThreadPoolExecutor(4) as pool:
        for indices, chunk in zip(draws, pool.map(table.gather, draws)):
            assert chunk.tree.tolist() == [records[i] for i in indices]


def test_no_files():
    assert (indexing.count(AUTO, []), everything(RecordTable.of_all(AUTO, []))) == (0, [])


def test_more_files_than_descriptors(tmp_path, either_way):
    paths = [save(tmp_path / str(number), frame([b"%d" % number])) for number in range(300)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 40, limits[1]))
    try:
        assert everything(RecordTable.of_all(AUTO, paths)) == [b"%d" % number for number in range(300)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_streaming_builds_no_index(path, private_cache_folder):
    read_all(AUTO, path)
    assert list(private_cache_folder.iterdir()) == []


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_the_index_is_kept_until_the_file_changes(tmp_path, private_cache_folder, compression):
    path = save(tmp_path / "data", CONTENT, compression)
    assert indexing.count(AUTO, [path]) == 50
    (stored,) = private_cache_folder.glob("index/*")
    assert stored.stat().st_size == 120 + (0 if compression else 8 * 51)
    written = stored.stat().st_ino
    assert indexing.count(AUTO, [path]) == 50
    assert stored.stat().st_ino == written
    save(tmp_path / "data", frame(RECORDS[:7]), compression)
    assert indexing.count(AUTO, [path]) == 7
    assert list(private_cache_folder.glob("index/*")) == [stored]


def test_a_new_modification_time_alone_rebuilds_the_index(path):
    indexing.count(AUTO, [path])
    overwrite_unnoticed(path, frame(RECORDS[::-1]))
    os.utime(path, ns=(1, 1))
    assert everything(RecordTable.of_all(AUTO, [path])) == RECORDS[::-1]


def test_a_damaged_index_is_rebuilt(path, private_cache_folder):
    indexing.count(AUTO, [path])
    (stored,) = private_cache_folder.glob("index/*")
    sound = stored.read_bytes()
    for damaged in [b"", sound[:56], sound[:-3], sound + b"1", *(flipped(sound, at) for at in range(0, 90, 4))]:
        stored.write_bytes(damaged)
        assert everything(RecordTable.of_all(AUTO, [path])) == RECORDS
        assert stored.read_bytes() == sound


def test_an_unusable_cache_folder_only_costs_time(path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", f"{path}/below-a-file")
    assert everything(RecordTable.of_all(AUTO, [path])) == RECORDS


@pytest.mark.parametrize("counted_first", [False, True])
def test_compressed_files_name_the_ways_out(tmp_path, path, counted_first):
    paths = [path, save(tmp_path / "packed", CONTENT, "GZIP")]
    assert not counted_first or indexing.count(AUTO, paths) == 100
    with pytest.raises(NoRandomAccessError, match=r"packed.*shuffle\(n\).*cache\(path\).shuffle\(\).*feedline convert"):
        RecordTable.of_all(AUTO, paths)


def test_a_stored_count_does_not_hide_a_wrong_compression(path):
    indexing.count(AUTO, [path])
    with pytest.raises(DataLossError, match="not compressed"):
        indexing.count(TFRecordFormat("GZIP"), [path])


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize(
    "tail, reason", [(CONTENT[:5], "truncated"), (CONTENT[:14], "truncated"), (bytes(20), "header is damaged")]
)
def test_indexing_reports_damage(tmp_path, compression, tail, reason):
    with pytest.raises(DataLossError, match=reason) as caught:
        indexing.count(AUTO, [save(tmp_path / "data", CONTENT + tail, compression)])
    assert (caught.value.record, caught.value.offset) == (50, len(CONTENT))


@pytest.mark.parametrize("change", [lambda at: flipped(CONTENT, at + 9), lambda at: flipped(CONTENT, at + 13), None])
def test_gather_reports_damage_that_came_after_indexing(tmp_path, path, change, either_way):
    table = RecordTable.of_all(AUTO, [save(tmp_path / "other", CONTENT), path])
    assert everything(table) == RECORDS * 2
    offset = len(frame(RECORDS[:20]))
    overwrite_unnoticed(path, change(offset) if change else CONTENT[: offset + 3])
    with pytest.raises(DataLossError, match="damaged" if change else "truncated") as caught:
        table.gather(np.array([70, 3, 69]))
    assert (caught.value.path, caught.value.record, caught.value.offset) == (path, 20, offset)
    assert table.gather(np.array([69])).rows() == [RECORDS[19]]


@pytest.mark.parametrize("size", [0, 4096, 10_000])
def test_a_file_cut_between_gathers_gives_an_error(tmp_path, either_way, size):
    path = save(tmp_path / "data", frame([b"x" * 84] * 1000))
    table = RecordTable.of_all(AUTO, [path])
    assert everything(table) == everything(pickle.loads(pickle.dumps(table)))
    os.truncate(path, size)
    with pytest.raises(DataLossError, match=f"record {size // 100} .*truncated"):
        everything(table)


def test_gather_names_a_removed_file(path):
    table = RecordTable.of_all(AUTO, [path])
    os.unlink(path)
    with pytest.raises(FileNotFoundError, match="data"):
        everything(table)


def test_gather_keeps_to_the_size_limit(tmp_path):
    table = RecordTable.of_all(TFRecordFormat(max_record_bytes=3), [save(tmp_path / "data", frame([b"abc", b"abcd"]))])
    assert table.gather(np.array([0])).rows() == [b"abc"]
    with pytest.raises(DataLossError, match=r"record 1 .*max_record_bytes"):
        everything(table)


def test_a_slow_index_shows_progress_on_a_terminal(path, monkeypatch):
    shown = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "Indexing records" in text:
                shown.set()
            return super().write(text)

    monkeypatch.setattr("sys.stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    progress.for_each_file(lambda _: shown.wait(60), [path])
    assert shown.is_set()
