import pickle

import numpy as np
import pytest

from feedline.errors import DataLossError, NoRandomAccessError
from feedline.formats import indexing
from feedline.formats.access import RecordTable
from feedline.formats.fixed_length import FixedLengthFormat
from tests.record_files import COMPRESSORS, check_resumes_everywhere, outcomes, read_all, save

RECORDS = [bytes([number, 0, 0]) for number in range(20)]
CONTENT = b"head" + b"".join(RECORDS) + b"the footer"
LAYOUT = FixedLengthFormat(3, 4, 10)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records"


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("buffer_size", [None, 1, 29])
def test_resumes_from_every_place(path, compression, buffer_size):
    layout = FixedLengthFormat(3, 4, 10, buffer_size=buffer_size)
    check_resumes_everywhere(layout, save(path, CONTENT, compression), RECORDS)


def test_count_and_random_access(tmp_path):
    paths = [save(tmp_path / name, content) for name, content in zip("abc", [CONTENT, bytes(14), CONTENT])]
    packed = save(tmp_path / "packed", CONTENT, "GZIP")
    assert indexing.count(LAYOUT, [*paths, packed]) == 60
    table = pickle.loads(pickle.dumps(RecordTable.of_all(LAYOUT, paths)))
    indices = np.array([39, 0, 19, 20, 21, 0])
    assert (len(table), table.gather(indices).rows()) == (40, [RECORDS[i % 20] for i in indices])
    with pytest.raises(NoRandomAccessError, match="packed is compressed"):
        RecordTable.of_all(LAYOUT, [*paths, packed])


@pytest.mark.parametrize("start", [b"\x78\x9c", b"\x08\x1d", b"PK\x03\x04"])
def test_records_that_start_like_a_compressed_file(path, start):
    content = start + np.random.default_rng(0).bytes(5000)
    assert read_all(FixedLengthFormat(len(content)), save(path, content)) == [content]


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("size", [2, 13, len(CONTENT) - 1])
def test_a_size_that_does_not_fit(path, compression, size):
    seen, fatal = outcomes(LAYOUT, save(path, CONTENT[:size], compression))
    assert (type(fatal), fatal.reason[:9]) == (DataLossError, "truncated")
    assert seen == (RECORDS[: max(0, size - 14) // 3] if compression else [])


@pytest.mark.parametrize("sizes", [(0,), (1, -1), (1, 0, -1)])
def test_bad_sizes(sizes):
    with pytest.raises(ValueError, match="must be at least"):
        FixedLengthFormat(*sizes)
