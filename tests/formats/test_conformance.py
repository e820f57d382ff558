"""Every format, a line each, through blocks, indexes, ranks, resume, damage and each compression."""

import io
import json
import tarfile
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.formats import indexing, streamed
from feedline.formats.csv.format import CsvFormat
from feedline.formats.fixed_length import FixedLengthFormat
from feedline.formats.json.format import JsonFormat
from feedline.formats.parquet.format import ParquetFormat
from feedline.formats.tar.format import TarFormat
from feedline.formats.text import TextLineFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.testing import assert_same, check_format
from tests.formats.custom_formats import Fasta, IndexedFasta
from tests.support import until_error

TEXTS = [f"text {number} " + "é" * (number * 7 % 40) for number in range(37)]


def tar(texts):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for number, text in enumerate(texts):
            for ending in "txt", "cls":
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def parquet(texts):
    pq.write_table(pa.table({"text": texts}), content := io.BytesIO(), row_group_size=5)
    return content.getvalue()


def joined(template, head=""):
    return lambda texts: (head + "".join(template.format(text) for text in texts)).encode()


FORMATS = {
    "tfrecord": (TFRecordFormat(), lambda texts: frame([text.encode() for text in texts])),
    "text": (TextLineFormat(), joined("{}\r\n", "\ufeff")),
    "fixed length": (FixedLengthFormat(90, 2, 1), lambda t: b"##" + b"".join(x.encode().ljust(90) for x in t) + b"#"),
    "json lines": (JsonFormat(), joined('{{"text": "{}", "tags": [1, {{"a": null}}]}}\n\n')),
    "json array": (JsonFormat(), lambda texts: json.dumps([{"text": text} for text in texts], indent=1).encode()),
    "csv": (CsvFormat(), joined('"{}\n,""",7\n', "text,n\n")),
    "tar": (TarFormat(), tar),
    "parquet": (ParquetFormat(), parquet),
    "custom": (Fasta(), joined(">{}\nAC\nGT\n")),
    "custom with an index": (IndexedFasta(), joined(">{}\nAC\nGT\n")),
}
IN_ORDER = ["parquet", "custom"]
WITH_INDEX = [name for name in FORMATS if name not in IN_ORDER]


@pytest.fixture
def sample(request, tmp_path):
    file_format, encode = FORMATS[request.param]
    (path := tmp_path / "sample").write_bytes(encode(TEXTS))
    return file_format, str(path), encode


def rows(file_format, path, *blocks):
    resolved = file_format.resolved([fl.File(path)])
    return [row for block in blocks for part in resolved.read(fl.File(path), block) for row in part.chunk.rows()]


@pytest.mark.parametrize("sample", FORMATS, indirect=True)
def test_conforms(sample, monkeypatch):
    file_format, path, _ = sample
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 700)
    assert len(list(fl.FileDataset(path, file_format))) == len(TEXTS)
    check_format(file_format, path, compressed=not isinstance(file_format, ParquetFormat))


@pytest.mark.parametrize("sample", [name for name in WITH_INDEX if "custom" not in name], indirect=True)
def test_any_cuts_into_ranges_of_bytes_hold_each_element_once(sample):
    file_format, path, _ = sample
    expected, size = list(fl.FileDataset(path, file_format)), fl.File(path).size
    for seed in range(6):
        cuts = [0, 1, *sorted(np.random.default_rng(seed).integers(1, size + 1, 3**seed % 50).tolist()), size + 9, None]
        assert_same(rows(file_format, path, *(fl.Block(*ends) for ends in pairwise(cuts))), expected)


@pytest.mark.parametrize("sample", WITH_INDEX, indirect=True)
def test_an_index_follows_its_file(sample):
    file_format, path, encode = sample
    assert len(fl.FileDataset(path, file_format)) == len(TEXTS)
    with open(path, "wb") as file:
        file.write(encode(TEXTS[::-1][:9]))
    dataset = fl.FileDataset(path, file_format)
    assert_same([dataset[index] for index in range(len(dataset))], list(dataset))
    assert len(dataset) == 9


@pytest.mark.parametrize("sample", IN_ORDER, indirect=True)
def test_the_rest_say_that_they_are_read_in_order(sample):
    with pytest.raises(fl.NoRandomAccessError, match=r"in order.*buffer size"):
        fl.FileDataset(sample[1], sample[0]).shuffle()


@pytest.mark.parametrize("sample", [name for name in FORMATS if "custom" not in name], indirect=True)
def test_a_count_is_made_once(sample, monkeypatch):
    file_format, path, _ = sample
    assert len(fl.FileDataset(path, file_format)) == len(TEXTS)
    monkeypatch.setattr(indexing, "build", lambda *_: pytest.fail("It was counted again."))
    assert len(fl.FileDataset(path, file_format)) == len(TEXTS)


@pytest.mark.parametrize("sample", ["tfrecord", "json lines", "json array", "csv", "tar"], indirect=True)
def test_a_cut_plain_file_gives_its_whole_elements_and_an_error(sample):
    file_format, path, encode = sample
    expected, content = list(fl.FileDataset(path, file_format)), encode(TEXTS)
    with open(path, "wb") as file:
        file.write(content[: content.index(b"text 30 ") + 4])
    found, error = until_error(fl.FileDataset(path, file_format))
    assert isinstance(error, fl.DataLossError | ValueError) and path in str(error)
    assert_same(found, expected[:30])


def test_the_check_finds_a_read_that_ignores_its_block(tmp_path):
    class Careless(IndexedFasta):
        def read(self, file, block):
            return super().read(file, fl.Block())

    (path := tmp_path / "sample").write_bytes(FORMATS["custom"][1](TEXTS))
    with pytest.raises(AssertionError, match="two halves"):
        check_format(Careless(), path)
    with pytest.raises(ValueError, match="index has 1 elements"):
        fl.FileDataset(path, Careless())[3]
