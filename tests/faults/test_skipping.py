"""`ignore_errors` skips bad elements, and only those."""

import gzip
import io
import os
import sqlite3
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ImageFile

import feedline as fl
from feedline import _image
from feedline._native.framing import frame
from feedline.storage import retries
from tests.http_server import serve
from tests.record_files import flipped, save

REFUSAL = "skips only bad elements"


def tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in "abc":
            member = tarfile.TarInfo(f"{name}.x")
            member.size = 17
            archive.addfile(member, io.BytesIO(frame([b"a"])))
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"a": [1, 2, 3]}), file)
    return file.getvalue()


SOUND = {
    fl.TFRecordDataset: frame([b"a", b"b", b"c"]),
    fl.CsvDataset: b"a,b\n1,2\n3,4\n5,6\n",
    fl.ParquetDataset: parquet(),
    fl.TarDataset: tar(),
}
PAGE = b"<!DOCTYPE html>\n<html>\n<body>Sign in</body>\n</html>\n"
WRONG = [
    *((reader, content) for reader in SOUND for other, content in SOUND.items() if other is not reader),
    *((reader, content) for reader in SOUND for content in (PAGE, gzip.compress(PAGE))),
    (fl.TFRecordDataset, b"Forbidden"),
    (fl.CsvDataset, b"a,c\n1,2\n"),
    (fl.CsvDataset, b"a,b\n" + b"1,x\n" * 9),
]


def assert_raised(ds, kind=(OSError, ValueError)):
    with pytest.raises(kind) as caught:
        list(ds.ignore_errors().ignore_errors())
    assert sum(REFUSAL in note for note in caught.value.__notes__) == 1


def run(code, folder):
    command = [sys.executable, "-c", f"import feedline as fl\n{code}"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("reader, content", WRONG, ids=range(len(WRONG)))
def test_a_file_of_the_wrong_format_is_raised(tmp_path, reader, content):
    assert_raised(reader([save(tmp_path / "0", SOUND[reader]), save(tmp_path / "1", content)]))


def test_wrong_options_are_raised(tmp_path):
    plain, packed = save(tmp_path / "0", frame([b"a"])), save(tmp_path / "1", frame([b"a"]), "GZIP")
    for reader in fl.TFRecordDataset, fl.TextLineDataset:
        assert_raised(reader(plain, compression_type="GZIP"))
        assert_raised(reader(packed, compression_type=""))
    assert_raised(fl.FixedLengthRecordDataset(plain, 5))


def test_a_web_page_is_no_table(tmp_path):
    with pytest.raises(ValueError, match="HTML"):
        fl.CsvDataset(save(tmp_path / "0", PAGE))


@pytest.mark.parametrize(
    "reader, content, left",
    [
        (fl.TFRecordDataset, flipped(SOUND[fl.TFRecordDataset], 0), 2),
        (fl.TFRecordDataset, flipped(frame([bytes(2 << 20), b"b"]), 9), 1),
        (fl.TFRecordDataset, SOUND[fl.TFRecordDataset][:-1], 2),
        (fl.CsvDataset, b"a,b\n1,x\n3,4\n", 1),
        (fl.ParquetDataset, parquet()[:-9], 0),
        (fl.TarDataset, flipped(tar(), 0), 0),
        (fl.TarDataset, tar()[:2600], 2),
    ],
    ids=range(7),
)
def test_damage_is_skipped_and_counted(tmp_path, reader, content, left):
    paths = [save(tmp_path / str(n), data) for n, data in enumerate([SOUND[reader], content, SOUND[reader]])]
    elements = iter(reader(paths).ignore_errors())
    assert len(list(elements)) == 6 + left
    assert elements.report().stages[-1].counts == {"errors": 1}


@pytest.mark.parametrize("reader", SOUND)
def test_a_missing_file_is_raised(tmp_path, reader):
    paths = [save(tmp_path / name, SOUND[reader]) for name in "01"]
    ds = reader(paths)
    os.unlink(paths[1])
    assert_raised(ds, FileNotFoundError)
    assert_raised(fl.Dataset.from_tensor_slices(paths).flat_map(reader), FileNotFoundError)


def test_a_file_that_vanishes_under_random_access_is_raised(tmp_path):
    path = save(tmp_path / "0", frame([bytes(1 << 16)] * 999))
    elements = iter(fl.TFRecordDataset(path).shuffle(seed=0).ignore_errors())
    next(elements)
    os.unlink(path)
    with pytest.raises(FileNotFoundError):
        list(elements)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 501, 503])
def test_a_server_that_fails_is_raised(tmp_path, monkeypatch, status):
    monkeypatch.setattr(retries, "DELAYS", (0,))
    save(tmp_path / "0", frame([b"a"]))
    with serve(tmp_path) as server:
        url = f"{server.url}/0"
        ds, fetched = fl.TFRecordDataset(url), fl.Dataset.from_tensor_slices([url]).map(fl.io.read_file)
        server.status = status
        assert_raised(ds)
        if status == 404:
            assert list(fetched.ignore_errors()) == []
        else:
            assert_raised(fetched)


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_wrapped_outage_is_raised_from_a_worker(executor):
    def load(x):
        try:
            if x == 7:
                raise TimeoutError
            return 1 // int(x)
        except Exception as error:
            raise ValueError(f"cannot load {x}") from error

    assert len(list(fl.Dataset.range(7).map(load, 2, executor=executor).ignore_errors())) == 6
    assert_raised(fl.Dataset.range(9).map(load, 2, executor=executor), ValueError)


def test_a_lack_of_descriptors_is_raised(tmp_path):
    code = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
list(fl.Dataset.range(99).map(lambda x: os.open(os.devnull, os.O_RDONLY)).ignore_errors())
"""
    errors = run(code, tmp_path).stderr
    assert "Too many open files" in errors
    assert REFUSAL in errors


def test_a_decoder_without_memory_raises_memory_error(monkeypatch):
    def fail(error):
        def call(*arguments):
            raise error

        return call

    png, jpeg = (encode(np.zeros((4, 4), np.uint8)) for encode in (fl.image.encode_png, fl.image.encode_jpeg))
    monkeypatch.setattr(ImageFile.ImageFile, "load", fail(OSError("out of memory when reading image file")))
    if _image.HAS_JPEG:
        monkeypatch.setattr(_image, "decode_jpeg", fail(_image.JpegError("Insufficient memory (case 4)")))
    for data in png, jpeg:
        with pytest.raises(MemoryError):
            fl.image.decode(data)


@pytest.mark.parametrize(
    "error", [NameError("name 'f' is not defined"), sqlite3.OperationalError("database is locked")]
)
def test_a_fault_of_the_program_or_a_database_is_raised(error):
    def function(x):
        raise error

    with pytest.raises(type(error)):
        list(fl.Dataset.range(3).map(function).ignore_errors())
