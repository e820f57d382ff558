import gzip
import io
import lzma
import os
import tarfile
import threading

import numpy as np
import pytest

import feedline as fl
from feedline._native.framing import frame
from feedline.elements.chunk import Columns
from feedline.formats import streamed
from feedline.formats.streamed import Records
from feedline.formats.tar import format as tar
from feedline.formats.tar import links, samples
from feedline.formats.tar.format import TarFormat
from feedline.formats.tfrecord.format import TFRecordFormat
from feedline.storage.file import File
from tests.formats.tables_support import assert_resumes_everywhere, stream

HARD, SOFT = tarfile.LNKTYPE, tarfile.SYMTYPE
each_pack = pytest.mark.parametrize("pack", [bytes, gzip.compress])


def archive(members, form=tarfile.PAX_FORMAT):
    """A member is a name, a name and its content, or a name, a kind of link and its target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as file:
        for member in members:
            name, *rest = (member, member.encode()) if isinstance(member, str) else member
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
                file.addfile(info)
            else:
                info.size = len(rest[0])
                file.addfile(info, io.BytesIO(rest[0]))
    return buffer.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(data, name="shard.tar"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return save


def test_random_access_and_blocks_give_what_streaming_gives(save, monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 9000)
    members = ["README"]
    for number in range(30):
        members += [(f"{'d' * number * 5}/{number}.bin", bytes([number]) * 300 * number), "NOTES"]
        members += [f"{'d' * number * 5}/{number}.cls"]
    paths = [save(archive(members)), save(archive([]), "empty.tar"), save(archive(members[:7]), "short.tar")]
    ds = fl.TarDataset(paths)
    whole = list(ds)
    assert [ds[i] for i in range(len(ds))] == whole and len(whole) == 32
    assert sorted(ds.shuffle(seed=0), key=whole.index) == sorted(whole, key=whole.index)
    blocks = TarFormat().blocks(file := File(paths[0]))
    parts = [part for block in blocks for part in TarFormat().read(file, block)]
    assert len(blocks) > 9 and [row for part in parts for row in part.chunk.rows()] == whole[:30]


def test_a_compressed_shard_has_a_length_and_no_random_access(save):
    ds = fl.TarDataset(save(lzma.compress(archive(["a.x", "a.y", "b.x"]))))
    assert len(ds) == 2
    with pytest.raises(fl.NoRandomAccessError, match="compressed"):
        ds[0]


@pytest.mark.parametrize("start, stop", [(0, 0), (0, 512), (512, 1024), (0, 2048), (1024, 2560)])
def test_bytes_that_are_not_one_sample_do_not_fit(start, stop):
    data = np.array([archive(["a.x", "b.x"])[start:stop]], object)
    with pytest.raises(fl.DataLossError, match="does not fit its index"):
        TarFormat().decode(Records(Columns(data, 1), ["shard"], *np.zeros((3, 1), np.int64)))


@pytest.mark.parametrize("format", [TarFormat(), TFRecordFormat()])
def test_large_members_are_indexed_from_their_headers(save, format, monkeypatch):
    class Counting(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

    contents, sizes = [bytes(20_000)] * 200, []
    data = archive([(f"{n}.x", c) for n, c in enumerate(contents)]) if format == TarFormat() else frame(contents)
    path = save(data)
    monkeypatch.setattr(io, "FileIO", Counting)
    pread = os.pread
    monkeypatch.setattr(os, "pread", lambda file, count, offset: sizes.append(count) or pread(file, count, offset))
    assert len(format.index(File(path))) == 201
    assert 0 < sum(sizes) < 0.035 * len(data)


@each_pack
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_links_give_whole_samples(save, pack, form, monkeypatch):
    monkeypatch.setattr(links, "MOST_HELD_BYTES", 300)
    long = "blobs/" + "b" * 150
    members = [(long, b"blob"), ("./d/0.x", b"first"), ("./d/0.y", HARD, "d/0.x"), ("d/1.x", HARD, long)]
    members += [("d/1.y", SOFT, "../e/3.x"), ("d/2.x", SOFT, "1.x"), ("e/3.x", b"last"), ("e/3.y", b"")]
    members += [("4.x", HARD, "e/3.y"), (long, b"replaced")]
    path = save(pack(archive(members, form)))
    expected = [
        {"__key__": "./d/0", "x": b"first", "y": b"first"},
        {"__key__": "d/1", "x": b"blob", "y": b"last"},
        {"__key__": "d/2", "x": b"blob"},
        {"__key__": "e/3", "x": b"last", "y": b""},
        {"__key__": "4", "x": b""},
    ]
    assert list(ds := fl.TarDataset(path)) == expected and len(ds) == 5
    assert_resumes_everywhere(TarFormat(), path)
    assert pack is not bytes or [ds[i] for i in range(5)] == expected


@pytest.mark.parametrize("kind, target", [(SOFT, "/elsewhere"), (SOFT, "b.y"), (HARD, "gone")])
def test_a_link_to_nothing_costs_its_sample(save, kind, target):
    ds = fl.TarDataset(save(archive(["a.x", "b.x", ("b.y", kind, target), "c.x"])))
    for read in list, lambda ds: ds[1]:
        with pytest.raises(ValueError, match=r"'b\.y' links to .* no file in it"):
            read(ds)
    for order in ds, ds.shuffle(seed=0):
        assert sorted(sample["__key__"] for sample in order.ignore_errors()) == ["a", "c"]


def test_a_link_in_a_pipe_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[archive(["a.x", ("b.x", HARD, "a.x")])])
    writer.start()
    with pytest.raises(ValueError, match="cannot be followed in a pipe"):
        list(fl.TarDataset(pipe).ignore_errors())
    writer.join()


@pytest.mark.parametrize("folder", ["", "./", "d/", "v1.2/d/"])
def test_the_files_of_macos_are_passed_over(save, folder):
    names = [".DS_Store", "._a.x", "a.x", "._a.y", "__MACOSX/b.x", ".DS_Store", "a.y", "._b.x", "b.x"]
    ds = fl.TarDataset(save(archive([folder + name for name in names])))
    assert [sorted(sample) for sample in ds] == [["__key__", "x", "y"], ["__key__", "x"]]
    assert [ds[0], ds[1]] == list(ds)


@each_pack
@pytest.mark.parametrize("block_bytes", [1000, 1 << 20])
@pytest.mark.parametrize("use", [iter, lambda ds: ds.take(1), lambda ds: ds.ignore_errors()])
def test_an_unsorted_shard_is_refused_before_its_first_sample(save, pack, block_bytes, use, monkeypatch):
    monkeypatch.setattr(tar, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(samples, "_MOST_RECENT_KEYS", 7)
    path = save(pack(archive([f"{number}.{kind}" for kind in "xy" for number in range(30)])))
    with pytest.raises(ValueError, match="sample '0' do not lie together"):
        next(iter(use(fl.TarDataset(path))))
    with pytest.raises(ValueError, match="do not lie together"):
        len(fl.TarDataset(path))
    with pytest.raises(ValueError, match="do not lie together"):
        next(TarFormat().scan(path, [40 * 1024, 40], None))


def test_a_file_added_to_a_plain_shard_is_found_beforehand(save, monkeypatch):
    monkeypatch.setattr(tar, "BLOCK_BYTES", 1000)
    ds = fl.TarDataset(save(archive([*(f"{number}.{kind}" for number in range(30) for kind in "xy"), "0.z"])))
    for read in lambda: ds.peek(), lambda: ds[0]:
        with pytest.raises(ValueError, match="do not lie together"):
            read()


def test_a_key_may_come_back_as_another_whole_sample(save):
    path = save(archive(["a.x", "a.y", "b.x", "a.y", "a.x"]))
    assert [sample["__key__"] for sample in stream(TarFormat(), path)] == ["a", "b", "a"]
