"""Indexes beside the data."""

import os
import shutil

import pytest

import feedline as fl
from feedline.formats import indexing
from feedline.formats.text import TextLineFormat
from feedline.storage import index
from tests.record_files import flipped

LINES = [b"%d" % number for number in range(30_000)]


@pytest.fixture
def published(tmp_path):
    (path := tmp_path / "data" / "lines.txt").parent.mkdir()
    path.write_bytes(b"\n".join(LINES))
    ((beside, count),) = indexing.publish(TextLineFormat(), [str(path)])
    assert count == len(LINES)
    return path, tmp_path / "data" / os.path.basename(beside)


@pytest.fixture
def builds(monkeypatch):
    """The files that have been scanned, as on a host that has never seen them."""
    made, build = [], indexing.build
    monkeypatch.setattr(index, "_summaries", {})
    monkeypatch.setattr(indexing, "build", lambda *given: made.append(given[1].path) or build(*given))
    return made


def some(files):
    ds = fl.TextLineDataset(files)
    return len(ds), ds[0], ds[12_345], ds[-1]


EXPECTED = len(LINES), b"0", b"12345", b"29999"


def test_readers_use_it_and_globs_pass_it_over(published, builds):
    assert (some(str(published[0].parent / "*")), builds) == (EXPECTED, [])


def test_it_goes_with_a_copy_that_keeps_the_time(published, builds, tmp_path):
    shutil.copytree(published[0].parent, tmp_path / "copy")
    assert (some(tmp_path / "copy" / "lines.txt"), builds) == (EXPECTED, [])


@pytest.mark.parametrize("same_time", [False, True])
def test_a_changed_file_is_scanned_again(published, builds, same_time):
    path, before = published[0], os.stat(published[0])
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\n2\n", b" 2\n") if same_time else content.replace(b"\n5000\n", b" 5000\n"))
    os.utime(path, ns=(0, before.st_mtime_ns + (not same_time)))
    assert some(path) == (len(LINES) - 1, b"0", b"12346", b"29999")


@pytest.mark.parametrize("same_time", [False, True])
def test_a_copy_with_a_change_that_the_samples_miss(published, tmp_path, same_time):
    shutil.copytree(published[0].parent, tmp_path / "copy")
    (path := tmp_path / "copy" / "lines.txt").write_bytes(published[0].read_bytes().replace(b"\n5000\n", b" 5000\n"))
    if same_time:
        shutil.copystat(published[0], path)
        with pytest.raises(fl.DataLossError, match="does not fit its index"):
            list(fl.TextLineDataset(path).shuffle(seed=0).ignore_errors())
    else:
        assert some(path) == (len(LINES) - 1, b"0", b"12346", b"29999")


@pytest.mark.parametrize("at", [0, 9, 20, 50, 60, 100, 5000, None])
def test_a_damaged_one_is_passed_over(published, builds, at):
    path, beside = published
    beside.write_bytes(beside.read_bytes()[:-8] if at is None else flipped(beside.read_bytes(), at))
    assert (some(path), builds) == (EXPECTED, [str(path)])


def test_with_no_cache_folder_a_process_scans_once(published, builds, monkeypatch):
    path, beside = published
    beside.unlink()
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", f"{path}/below-a-file")
    assert ([some(path), some(path)], builds) == ([EXPECTED] * 2, [str(path)])
