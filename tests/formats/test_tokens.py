import os
import pickle
import struct

import numpy as np
import pytest

import feedline as fl
from feedline.formats.tokens import windows

TOKENS = np.array([35615, 8, *range(1, 102)], np.uint16)  # They begin as a gzip file does.


def raw(folder, tokens=TOKENS):
    tokens.tofile(folder / "t.bin")
    return folder / "t.bin"


def npy(folder, tokens=TOKENS):
    np.save(folder / "t.npy", tokens)
    return folder / "t.npy"


def llmc(folder, tokens=TOKENS, magic=20240520, version=1):
    header = struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0")
    (folder / "t.bin").write_bytes(header + tokens.tobytes())
    return folder / "t.bin"


def megatron(folder, tokens=TOKENS, code=8):
    lengths = np.array([40, 0, len(tokens) - 40], "<i4")
    offsets = np.array([0, 40, 40], "<i8") * tokens.itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 3, 4)
    (folder / "t.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + np.arange(4, dtype="<i8").tobytes())
    return raw(folder, tokens)


def expected(tokens, length, stride):
    return [tokens[start : start + length].tolist() for start in range(0, len(tokens) - length + 1, stride)]


def read(ds):
    return [window.tolist() for window in ds]


@pytest.mark.parametrize(
    ("write", "dtype"),
    [
        (raw, "uint16"),
        (npy, None),
        (lambda folder: npy(folder, TOKENS.astype(">i4")), None),
        (llmc, None),
        (llmc, np.uint16),
        (lambda folder: llmc(folder, TOKENS.astype("<u4"), 20240801, 7), None),
        (megatron, None),
        (lambda folder: megatron(folder, TOKENS.astype("<i4"), 4).with_suffix(""), None),
        (lambda folder: megatron(folder).with_suffix(".*"), None),
        (lambda folder: megatron(folder).with_suffix(".idx"), None),
    ],
)
@pytest.mark.parametrize("stride", [None, 3, 11])
def test_each_layout_gives_the_same_windows(write, dtype, stride, tmp_path):
    ds, wanted = fl.TokenDataset(write(tmp_path), 5, dtype=dtype, stride=stride), expected(TOKENS, 5, stride or 5)
    assert read(ds) == wanted and len(ds) == len(wanted) and ds[-1].tolist() == wanted[-1]
    assert sorted(row for batch in read(ds.shuffle(seed=0).batch(8)) for row in batch) == sorted(wanted)
    assert ds.peek().dtype.isnative


@pytest.mark.parametrize("most_mapped", [0, 4096])
def test_many_files_hold_no_descriptor(most_mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_MAPPED", most_mapped)
    parts = [np.arange(n % 40) + 100 * n for n in range(300)]
    for number, part in enumerate(parts):
        np.save(tmp_path / f"{number:03}.npy", part)
    before = len(os.listdir("/proc/self/fd"))
    ds, wanted = fl.TokenDataset(tmp_path / "*.npy", 3), [row for part in parts for row in expected(part, 3, 3)]
    assert read(ds) == sorted(read(ds.shuffle(seed=0))) == wanted
    assert len(os.listdir("/proc/self/fd")) <= before


def test_ranks_and_processes_share_the_windows_and_get_no_data(tmp_path):
    tokens = np.arange(100_000, dtype=np.int32)
    ds = fl.TokenDataset(npy(tmp_path, tokens), 100)
    wanted = read(ds)
    assert len(pickle.dumps(ds)) < 5000
    assert sorted(row for rank in range(4) for row in read(ds.shuffle(seed=0).distribute(rank, 4))) == wanted
    parts = ds.shuffle(50, seed=0, blocks=True).partition(3, executor="process")
    assert sorted(read(parts)) == wanted
    parts.close()


@pytest.mark.parametrize("write", [raw, npy, llmc, megatron])
def test_a_cut_file_is_refused(write, tmp_path):
    path = write(tmp_path)
    os.truncate(path, path.stat().st_size - (1 if write is raw else 2))
    with pytest.raises(fl.DataLossError, match="truncated"):
        fl.TokenDataset(path, 5, dtype="uint16")


def cut_index(folder):
    path = megatron(folder)
    os.truncate(folder / "t.idx", 50)
    return path


@pytest.mark.parametrize(
    ("write", "dtype", "message"),
    [
        (raw, None, "Pass dtype="),
        (raw, "float32", "integer type"),
        (npy, "int32", "holds uint16, but dtype= is int32"),
        (llmc, "int32", "truncated"),
        (cut_index, None, "index is truncated"),
        (lambda folder: megatron(folder, code=7), None, "Only integers"),
        (lambda folder: llmc(folder, magic=20240522), "uint16", "not that of a file of tokens"),
        (lambda folder: npy(folder, np.ones((2, 2), int)), None, "from_array"),
        (lambda folder: [megatron(folder), npy(folder, np.arange(9))], None, "holds int64, but .* holds uint16"),
        (lambda folder: raw(folder).rename(folder / "t.bin.gz"), "uint16", "Unpack"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(write, dtype, message, tmp_path):
    with pytest.raises((TypeError, ValueError, fl.DataLossError), match=message):
        fl.TokenDataset(write(tmp_path), 5, dtype=dtype)


def test_a_file_that_shrinks_under_its_mapping_raises(tmp_path):
    ds = fl.TokenDataset(raw(tmp_path, np.arange(50_000)), 5, dtype=np.int64).batch(64)
    list(ds)
    os.truncate(tmp_path / "t.bin", 0)
    with pytest.raises(OSError, match="has changed"):
        list(ds.ignore_errors())


def test_a_state_of_other_tokens_is_refused(tmp_path):
    state = iter(fl.TokenDataset(npy(tmp_path), 5)).state_dict()
    with pytest.raises(fl.CheckpointError):
        fl.TokenDataset(npy(tmp_path, TOKENS + 1), 5).iterate(state=state)


def test_urls(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    megatron(tmp_path)
    store.put(str(tmp_path), root, recursive=True)
    try:
        ds = fl.TokenDataset(f"{root}/t.bin", 5, stride=3)
        assert read(ds) == expected(TOKENS, 5, 3)
        assert read(ds.shard(4, 1)) == expected(TOKENS, 5, 3)[1::4]
    finally:
        store.rm(root, recursive=True)
