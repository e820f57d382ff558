import bz2
import gzip
import lzma
import os
import struct
import sys
import threading
import zlib

import numpy as np
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.failures import is_skippable
from feedline.storage.compression import inflate
from feedline.storage.file import File

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def skippable(content, kind=0):
    return struct.pack("<II", 0x184D2A50 + kind, len(content)) + content


def checked_zstd(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


PACKERS = {
    "GZIP": gzip.compress,
    "ZLIB": zlib.compress,
    "ZSTD": checked_zstd,
    "XZ": lzma.compress,
    "BZIP2": bz2.compress,
}
MAGIC = [
    b"\x1f\x8b\x08",
    b"\x1f\x8b\x08\0",
    b"x\x9c",
    b"x^",
    b"x\x01",
    b"(\xb5/\xfd",
    b"P*M\x18",
    b"\xfd7zXZ\0",
    b"BZh9",
]
MAGIC += [b"BZh91AY&SY", b"PK\3\4", b"\x04\x22\x4d\x18"]
LINES = [b"%07d" % number for number in np.random.default_rng(0).integers(10**7, size=3000)]
TEXT = b"\n".join(LINES) + b"\n"
each_packer = pytest.mark.parametrize("name", PACKERS)


@pytest.fixture
def save(tmp_path):
    def save(data, name="data"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return save


def before_error(elements, match):
    seen = []
    with pytest.raises(fl.DataLossError, match=match):
        for element in elements:
            seen.append(element)
    return seen


@each_packer
def test_every_reader_finds_the_compression_and_takes_its_name(save, name):
    pack = PACKERS[name]
    path = save(pack(TEXT[:1001]) + bytes(8) + pack(b"") + pack(TEXT[1001:]) + bytes(512))
    for given in None, name, name.lower():
        assert list(fl.TextLineDataset(path, given)) == LINES
        assert b"".join(fl.FixedLengthRecordDataset(path, 8, compression_type=given)) == TEXT
        assert list(fl.TFRecordDataset(save(pack(frame(LINES)), "records"), given)) == LINES
    with File(path).open() as file:
        assert (File(path).is_compressed, file.seekable(), file.read(9), file.tell()) == (True, False, TEXT[:9], 9)
        assert file.read() == TEXT[9:]


@pytest.mark.parametrize("spelling, name", [("zst", "ZSTD"), ("Zstandard", "ZSTD"), ("bz2", "BZIP2"), ("gz", "GZIP")])
def test_other_spellings(save, spelling, name):
    assert list(fl.TextLineDataset(save(PACKERS[name](TEXT)), spelling)) == LINES


@pytest.mark.parametrize("size", [0, 4, 100_000])
def test_skippable_frames(save, size):
    path = save(skippable(bytes(size)) + zstd.compress(TEXT) + skippable(b"table", 14))
    assert b"".join(fl.FixedLengthRecordDataset(path, 8)) == TEXT
    assert list(fl.TextLineDataset(path)) == LINES


@pytest.mark.parametrize("content", [b"", b"a table\n"])
def test_skippable_frames_alone_are_an_empty_file(save, content):
    assert list(fl.TextLineDataset(save(skippable(content, 1)))) == []
    assert list(fl.FixedLengthRecordDataset(save(skippable(content, 1) * 2), 8)) == []


@each_packer
def test_a_cut_comes_after_the_whole_elements(save, name):
    path = save(PACKERS[name](TEXT) + PACKERS[name](TEXT)[:-3])
    assert before_error(fl.TextLineDataset(path), "truncated")[:5000] == (LINES * 2)[:5000]
    with File(path).open("utf-8") as lines:
        assert "".join(before_error(lines, "truncated")).encode().startswith(TEXT)
        with pytest.raises(fl.DataLossError, match="truncated"):
            lines.read()


@each_packer
@pytest.mark.parametrize("content", [TEXT, TEXT[:40], bytes(800)], ids=["long", "short", "zeros"])
def test_an_early_cut_is_not_read_as_plain(save, name, content):
    packed = PACKERS[name](content)
    for size in range(1, min(len(packed), 100)):
        before_error(fl.FixedLengthRecordDataset(save(packed[:size]), 1, compression_type=name), "truncated")
        if size >= 15:
            before_error(fl.FixedLengthRecordDataset(save(packed[:size]), 1), "truncated")
            before_error(fl.TextLineDataset(save(packed[:size])), "truncated")


@each_packer
def test_early_damage_is_not_read_as_plain(save, name):
    for at in range(10, 100):
        packed = bytearray(PACKERS[name](TEXT))
        packed[at] ^= 0x55
        before_error(fl.TextLineDataset(save(packed)), f"{name} stream")
        assert at < 20 or File(save(packed)).is_compressed


def test_a_name_settles_what_the_content_leaves_open(save):
    damaged = b"\x1f\x8b\x08\xff" + gzip.compress(TEXT)[4:]
    assert (File(save(damaged)).is_compressed, File(save(damaged, "a.gz")).is_compressed) == (False, True)
    assert not File(save(TEXT, "a.gz")).is_compressed


@pytest.mark.parametrize("magic", MAGIC)
def test_records_that_begin_with_a_magic_number(save, magic):
    rng = np.random.default_rng(0)
    tokens = [np.arange(3000), np.zeros(3000), np.tile([35615, 8, 1, 2], 64), rng.integers(50_000, size=3000)]
    tokens += [np.arange(1, 9), np.ones(3000), rng.integers(100, size=3000)]
    for rest in [rng.bytes(5000), TEXT, *(array.astype("<u2").tobytes() for array in tokens)]:
        path = save(magic + rest)
        assert b"".join(fl.FixedLengthRecordDataset(path, 1)) == magic + rest
        with File(path).open() as file:
            assert file.seekable()


@pytest.mark.parametrize("start", ["x^2", "x^", "BZh9", "BZh91AY&SY", "HK", "80", "(", "B", "x"])
@pytest.mark.parametrize("rest", ["", " café", " café au lait" * 500])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_text_that_begins_with_a_magic_number(save, start, rest, encoding):
    path = save((start + rest).encode(encoding))
    assert list(fl.TextLineDataset(path)) == [(start + rest).encode(encoding)]
    with File(path).open(encoding) as file:
        assert (file.read(), File(path).is_compressed) == (start + rest, False)


@each_packer
def test_no_compression_is_taken_on_trust(save, name):
    packed = PACKERS[name](TEXT)
    assert b"".join(fl.FixedLengthRecordDataset(save(packed), 1, compression_type="")) == packed


def zstd_with_window(log):
    return b"(\xb5/\xfd\0" + bytes([log - 10 << 3]) + (3 << 3 | 1).to_bytes(3, "little") + b"ab\n"


def xz_with_huge_dictionary():
    data = bytearray(lzma.compress(b"ab\n"))
    data[16] = 40
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    return data


def test_the_window_limit(save):
    assert list(fl.TextLineDataset(save(zstd_with_window(31)))) == [b"ab"]
    for data in zstd_with_window(32), zstd_with_window(41), xz_with_huge_dictionary():
        for ds in fl.TextLineDataset(save(data)), fl.FixedLengthRecordDataset(save(data), 1):
            with pytest.raises(ValueError, match=r"data: .* over the limit of 2 GiB") as caught:
                list(ds.ignore_errors())
            assert not is_skippable(caught.value)


@each_packer
def test_a_bomb_comes_in_small_pieces(save, name):
    with open(save(PACKERS[name](bytes(6 << 20))), "rb") as file:
        sizes = list(map(len, inflate(file, name)))
    assert sum(sizes) == 6 << 20 and max(sizes) <= 1 << 20


def test_a_pipe_that_gives_a_byte_at_a_time(tmp_path):
    def write():
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            for byte in lzma.compress(TEXT):
                pipe.write(bytes([byte]))

    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write)
    writer.start()
    assert list(fl.TextLineDataset(tmp_path / "pipe")) == LINES
    writer.join()


def test_writers_name_what_they_cannot_write(tmp_path):
    with pytest.raises(ValueError, match="ZSTD can only be read"):
        fl.io.TFRecordWriter(tmp_path / "a", "zstd")


def test_text_said_to_be_plain_may_begin_as_gzip_does(save):
    assert list(fl.TextLineDataset(save(b"\x1f\x8b\x08 one\ntwo\n"), "")) == [b"\x1f\x8b\x08 one", b"two"]
