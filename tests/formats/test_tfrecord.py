import gzip
import hashlib
import io
import json
import os
import threading
import tracemalloc
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline._native.framing import frame
from feedline.errors import DataLossError
from feedline.formats import indexing
from feedline.formats.protocol import PlacedChunk
from feedline.formats.tfrecord.format import TFRecordFormat
from tests.record_files import (
    COMPRESSORS,
    check_resumes_everywhere,
    flipped,
    header,
    outcomes,
    random_records,
    read_all,
    read_file_as,
    save,
)

AUTO = TFRecordFormat()
RECORDS = random_records(12, 30)
CONTENT = frame(RECORDS)
STARTS = [len(frame(RECORDS[:count])) for count in range(len(RECORDS) + 1)]
each_compression = pytest.mark.parametrize("compression", COMPRESSORS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def record_at(offset):
    return sum(start <= offset for start in STARTS) - 1


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@each_compression
def test_blocks_are_about_a_megabyte_of_bytes_objects(path, compression):
    records = [*random_records(5000, 1200), bytes(3 << 20), b"", b"last\0"]
    save(path, frame(records), compression)
    blocks = list(read_file_as(TFRecordFormat(compression), str(path)))
    assert [record for block in blocks for record in block.chunk.tree] == records == read_all(AUTO, path)
    assert {block.chunk.tree.dtype.kind for block in blocks} == {"O"}
    assert 4 <= len(blocks) <= 8


@each_compression
@pytest.mark.parametrize("buffer_size", [None, 1, 70])
def test_resumes_from_every_place(path, compression, buffer_size):
    check_resumes_everywhere(TFRecordFormat(buffer_size=buffer_size), save(path, CONTENT, compression), RECORDS)


def test_resuming_a_plain_file_reads_nothing_before_the_place(path):
    save(path, CONTENT[:12] + bytes(STARTS[5] - 12) + CONTENT[STARTS[5] :])
    assert read_all(AUTO, path, [STARTS[5], 5]) == RECORDS[5:]


@each_compression
def test_a_place_beyond_the_end_is_an_error(path, compression):
    with pytest.raises(DataLossError, match="before the saved position"):
        read_all(AUTO, save(path, CONTENT, compression), [len(CONTENT) + 1, 12])


@each_compression
def test_empty_files(path, compression):
    assert read_all(AUTO, save(path, b"", compression)) == []
    assert read_all(TFRecordFormat(compression), save(path, b"")) == []


@given(st.lists(st.integers(0, len(CONTENT)), max_size=5))
def test_concatenated_gzip_members_may_split_anywhere(tmp_path_factory, cuts):
    cuts = [0, *sorted(cuts), len(CONTENT)]
    members = b"".join(gzip.compress(CONTENT[start:end]) for start, end in pairwise(cuts))
    assert read_all(AUTO, save(tmp_path_factory.getbasetemp() / "members", members + bytes(7))) == RECORDS


def test_thousands_of_named_gzip_members(path):
    records = random_records(4000, 300)
    members = io.BytesIO()
    for record in records:
        with gzip.GzipFile("a long name" * 9, "wb", fileobj=members) as member:
            member.write(frame([record]))
    assert read_all(AUTO, save(path, members.getvalue())) == records


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78, 0x0178])
def test_a_valid_header_wins_over_a_magic_number(path, length):
    assert read_all(AUTO, save(path, frame([bytes(length)]))) == [bytes(length)]


@each_compression
def test_reads_a_pipe(path, compression):
    os.mkfifo(path)
    feeder = threading.Thread(target=save, args=(path, CONTENT, compression))
    feeder.start()
    assert read_all(AUTO, path) == RECORDS
    feeder.join()


@pytest.mark.parametrize("buffer_size", [None, 20])
def test_any_changed_byte_costs_exactly_its_record(path, buffer_size):
    for offset in range(len(CONTENT)):
        seen, fatal = outcomes(TFRecordFormat(buffer_size=buffer_size), save(path, flipped(CONTENT, offset, 0x40)))
        lost = record_at(offset)
        error = seen.pop(lost)
        assert (seen, fatal) == (RECORDS[:lost] + RECORDS[lost + 1 :], None)
        assert (type(error), error.path, error.record, error.offset) == (DataLossError, str(path), lost, STARTS[lost])
        assert "damaged" in str(error)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compressed_files_go_on_after_a_bad_payload_but_not_a_bad_header(path, compression):
    seen, fatal = outcomes(AUTO, save(path, flipped(CONTENT, STARTS[4] - 1), compression))
    assert (seen.pop(3).record, seen, fatal) == (3, RECORDS[:3] + RECORDS[4:], None)
    seen, fatal = outcomes(AUTO, save(path, flipped(CONTENT, STARTS[4]), compression))
    assert (seen, fatal.record, fatal.offset) == (RECORDS[:4], 4, STARTS[4])


@pytest.mark.parametrize("buffer_size", [None, 13])
@pytest.mark.parametrize("junk", [bytes(5000), b"\xff" * 77, b"x"], ids=["zeros", "ones", "one byte"])
def test_finds_the_next_header_behind_junk(path, junk, buffer_size):
    save(path, CONTENT[: STARTS[3]] + junk + CONTENT[STARTS[3] :])
    seen, fatal = outcomes(TFRecordFormat(buffer_size=buffer_size), path)
    assert (seen.pop(3).offset, seen, fatal) == (STARTS[3], RECORDS, None)


@pytest.mark.parametrize("offset", range(12))
def test_records_nested_in_a_payload_are_not_taken_for_the_files_own(path, offset):
    seen, _ = outcomes(AUTO, save(path, frame([b"a"]) + flipped(frame([CONTENT]), offset) + frame([b"b"])))
    assert (seen.pop(1).record, seen) == (1, [b"a", b"b"])


def test_a_damaged_length_that_lands_on_a_later_header_skips_nothing(path):
    records = [bytes([number]) * 48 for number in range(9)]
    seen, _ = outcomes(AUTO, save(path, flipped(flipped(frame(records), 64, 0x80), 72)))
    assert (seen.pop(1).record, seen) == (1, records[:1] + records[2:])


def test_a_plain_file_cut_anywhere_says_truncated(path):
    for size in set(range(len(CONTENT))) - set(STARTS):
        seen, fatal = outcomes(AUTO, save(path, CONTENT[:size]))
        whole = record_at(size)
        assert (seen, fatal.record, fatal.offset) == (RECORDS[:whole], whole, STARTS[whole])
        assert "truncated" in fatal.reason


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_compressed_file_cut_anywhere_says_truncated(path, compression):
    packed = COMPRESSORS[compression](CONTENT)
    for size in range(1, len(packed)):
        seen, fatal = outcomes(AUTO, save(path, packed[:size]))
        assert seen == RECORDS[: record_at(len(zlib.decompressobj(47).decompress(packed[:size])))]
        assert "truncated" in fatal.reason


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_bad_trailer_is_reported_after_every_record(path, compression):
    records = random_records(3000, 1000)
    seen, fatal = outcomes(AUTO, save(path, flipped(COMPRESSORS[compression](frame(records)), -2)))
    assert (seen, fatal.record) == (records, 3000)
    assert f"{compression} stream is damaged" in fatal.reason


def test_a_broken_deflate_block_is_reported_after_the_records_before_it(path):
    deflater = zlib.compressobj(wbits=31)
    broken = deflater.compress(CONTENT) + deflater.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 50
    seen, fatal = outcomes(AUTO, save(path, gzip.compress(CONTENT) + broken))
    assert (seen, type(fatal)) == (RECORDS * 2, DataLossError)


def test_junk_after_a_gzip_stream_is_reported(path):
    seen, fatal = outcomes(AUTO, save(path, gzip.compress(CONTENT) + CONTENT))
    assert (seen, type(fatal)) == (RECORDS, DataLossError)


@pytest.mark.parametrize("real, given", [(a, b) for a in COMPRESSORS for b in COMPRESSORS if a != b])
def test_a_wrong_compression_names_the_real_one(path, real, given):
    seen, fatal = outcomes(TFRecordFormat(given), save(path, CONTENT, real))
    assert seen == []
    assert f"the file is {real + '-' if real else 'not '}compressed" in fatal.reason


def test_a_wrong_compression_is_named_even_if_frames_show_through(path):
    seen, fatal = outcomes(TFRecordFormat(""), save(path, zlib.compress(CONTENT, 0)))
    assert seen == []
    assert "ZLIB-compressed" in fatal.reason


@each_compression
@pytest.mark.parametrize("content", [b"id,name\n1,caf\xc3\xa9\n" * 9, b"x^2 + y^2 = z^2\n", b"hi\n", b"\x89PNG" * 99])
def test_other_files_are_not_tfrecord(path, content, compression):
    seen, fatal = outcomes(AUTO, save(path, content, compression))
    (error,) = seen or [fatal]
    assert "not a TFRecord" in error.reason


def test_other_compressors_are_named(path):
    assert "ZIP" in outcomes(AUTO, save(path, b"PK\3\4" + CONTENT))[1].reason
    assert "compressed twice" in outcomes(AUTO, save(path, gzip.compress(CONTENT), "GZIP"))[1].reason


@each_compression
@pytest.mark.parametrize("length", [2**30, 2**40, 2**64 - 1])
def test_a_huge_length_is_refused_without_allocating_it(path, compression, length):
    save(path, CONTENT + header(length) + bytes(99), compression)
    (seen, fatal), peak = peak_memory(lambda: outcomes(AUTO, path))
    assert (seen[:12], fatal.record, fatal.offset) == (RECORDS, 12, len(CONTENT))
    assert f"{length:,} bytes" in fatal.reason
    assert peak < 8 << 20


@each_compression
def test_a_record_over_the_limit_costs_only_itself(path, compression):
    save(path, frame([b"a", bytes(101), bytes(100)]), compression)
    seen, fatal = outcomes(TFRecordFormat(max_record_bytes=100), path)
    assert "raise max_record_bytes" in seen.pop(1).reason
    assert (seen, fatal) == ([b"a", bytes(100)], None)


def test_a_file_that_inflates_hugely_streams_in_bounded_memory(path):
    deflater, megabyte = zlib.compressobj(1, wbits=31), frame([bytes(1008)] * 1024)
    save(path, b"".join([*(deflater.compress(megabyte) for _ in range(100)), deflater.flush()]))
    count, peak = peak_memory(lambda: sum(len(block.chunk) for block in read_file_as(AUTO, str(path))))
    assert count == 102_400
    assert peak < 10 << 20


def test_closing_early_closes_the_file(path):
    save(path, frame(random_records(9000)))
    before = os.listdir("/dev/fd")
    blocks = read_file_as(AUTO, str(path))
    assert isinstance(next(blocks), PlacedChunk)
    blocks.close()
    assert os.listdir("/dev/fd") == before


@pytest.mark.parametrize("options", [{"compression": "snappy"}, {"max_record_bytes": -1}, {"buffer_size": -5}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TFRecordFormat(**options)


def test_corpus_matches_its_manifest(corpus):
    for name, expected in json.loads((corpus / "manifest.json").read_text())["files"].items():
        records = read_all(AUTO, corpus / name)
        digest = hashlib.sha256(b"".join(len(record).to_bytes(8, "little") + record for record in records))
        assert (len(records), digest.hexdigest()) == (expected["records"], expected["sha256"]), name
        assert indexing.count(AUTO, [str(corpus / name)]) == expected["records"]
