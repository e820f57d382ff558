import gzip
import io
import pickle
import tarfile

import pytest

from feedline.errors import DataLossError
from feedline.formats.tar import format as tar
from feedline.formats.tar.format import TarFormat
from tests.formats.tables_support import assert_resumes_everywhere, stream
from tests.record_files import read_file_as

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
DEEP = "d" * 90 + "/" + "é" * 20
NAMES = ["__meta__/a.txt", "__index.x__", "README", "a.jpg", "a.CLS", "a.seg.png", "v1.2/b.txt", "d/._c.jpg", ".hidden"]
NAMES += [f"{DEEP}.txt", f"{DEEP}.bin", "./a.jpg", "e.jpg"]


def archive(names, form=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form, pax_headers={"comment": "global"}) as file:
        for kind in tarfile.DIRTYPE, tarfile.SYMTYPE:
            other = tarfile.TarInfo("other.jpg")
            other.type = kind
            file.addfile(other)
        for name in names:
            info = tarfile.TarInfo(name)
            info.size = len(name.encode())
            file.addfile(info, io.BytesIO(name.encode()))
    return buffer.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(data):
        (tmp_path / "shard.tar").write_bytes(data)
        return str(tmp_path / "shard.tar")

    return save


def read_to_damage(path):
    samples = []
    with pytest.raises(DataLossError) as caught:
        for block in read_file_as(TarFormat(), path):
            samples += block.chunk.rows()
    assert (caught.value.path, caught.value.record) == (path, len(samples))
    return samples


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMATS)
def test_groups_files_and_resumes(save, form, pack, monkeypatch):
    monkeypatch.setattr(tar, "BLOCK_BYTES", 4000)
    path = save(pack(archive(NAMES, form)))
    assert stream(pickle.loads(pickle.dumps(TarFormat())), path) == [
        {"__key__": "a", "jpg": b"a.jpg", "cls": b"a.CLS", "seg.png": b"a.seg.png"},
        {"__key__": "v1.2/b", "txt": b"v1.2/b.txt"},
        {"__key__": DEEP, "txt": f"{DEEP}.txt".encode(), "bin": f"{DEEP}.bin".encode()},
        {"__key__": "./a", "jpg": b"./a.jpg"},
        {"__key__": "e", "jpg": b"e.jpg"},
    ]
    assert_resumes_everywhere(TarFormat(), path)


@pytest.mark.interop
@pytest.mark.parametrize("form", FORMATS)
def test_agrees_with_webdataset(save, form):
    rules = pytest.importorskip("webdataset.tariterators")
    path = save(
        archive(
            [*(name for name in NAMES if "._" not in name), "x.y/.z", "x.y/z", "q.", "__a__.txt", "__a/b__.txt"], form
        )
    )
    with open(path, "rb") as file:
        expected = list(rules.group_by_keys(rules.tar_file_expander([{"url": path, "stream": file}])))
    assert [sample | {"__url__": path} for sample in stream(TarFormat(), path)] == expected


def test_a_repeated_file_loses_only_its_sample(save):
    path = save(archive(["a.x", "b.x", "b.X", "b.y", "c.x"]))
    first, fault, last = stream(TarFormat(), path)
    assert (first["__key__"], last["__key__"]) == ("a", "c")
    assert "sample 1 has the file 'b.X' twice" in str(fault)
    assert_resumes_everywhere(TarFormat(), path)


def test_a_cut_is_always_reported_and_gives_no_partial_sample(save):
    data = archive(NAMES)
    whole = stream(TarFormat(), save(data))
    for size in range(0, len(data.rstrip(b"\0")) + 512, 128):
        samples = read_to_damage(save(data[:size]))
        assert samples == whole[: len(samples)]
    assert samples == whole[:-1]


@pytest.mark.parametrize("damage", [b"z", bytes(512), bytes(1024)])
def test_a_damaged_header_is_reported(save, damage):
    data = bytearray(archive(["a.x", "b.x", "c.x", "d.x"]))
    header = data.index(b"c.x")
    data[header : header + len(damage)] = damage
    assert read_to_damage(save(data)) == [{"__key__": "a", "x": b"a.x"}]


def test_damage_to_the_gzip_stream_is_reported(save):
    packed = gzip.compress(archive(["a.x", "b.x"]))
    assert len(read_to_damage(save(packed[:-6]))) < 2
    assert len(read_to_damage(save(packed[:-8] + bytes(8)))) < 2


@pytest.mark.parametrize("form", FORMATS[1:])
def test_a_size_beyond_the_file_takes_no_memory(save, form):
    info = tarfile.TarInfo("a.x")
    info.size = 2**60
    with pytest.raises(DataLossError, match="more of a file is due"):
        stream(TarFormat(), save(info.tobuf(form) + bytes(2048)))


def test_a_name_that_begins_as_zlib_does(save):
    info = tarfile.TarInfo("x^2.x")
    assert stream(TarFormat(), save(info.tobuf() + bytes(1024))) == [{"__key__": "x^2", "x": b""}]


def test_an_empty_archive_has_no_samples_and_text_is_no_archive(save):
    assert stream(TarFormat(), save(bytes(10240))) == []
    with pytest.raises(DataLossError, match="no tar"):
        stream(TarFormat(), save(b"some text\n" * 100))
