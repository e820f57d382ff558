import gzip

import numpy as np
import pytest

import feedline as fl
from feedline.formats import npy
from feedline.formats.npy import NpyFormat

GRID = np.arange(600, dtype=np.int16).reshape(100, 2, 3)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(npy, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(npy, "BLOCK_BYTES", 300)


def save(form, tmp_path):
    if form in ("savez", "savez_compressed"):
        getattr(np, form)("x.npz", x=GRID)
        return "x.npz"
    np.save("x.npy", np.asfortranarray(GRID) if form == "fortran" else GRID)
    if form != "gzip":
        return "x.npy"
    (tmp_path / "x.npy.gz").write_bytes(gzip.compress((tmp_path / "x.npy").read_bytes()))
    return "x.npy.gz"


def rows_of(path, block):
    return [row["x"].tolist() for part in NpyFormat().read(fl.File(path), block) for row in part.chunk.rows()]


@pytest.mark.parametrize("form", ["plain", "fortran", "gzip", "savez", "savez_compressed"])
def test_blocks_places_and_counts_agree(form, tmp_path):
    file = fl.File(save(form, tmp_path))
    blocks = NpyFormat().blocks(file)
    assert len(blocks) == (4 if form == "plain" else 1)
    assert [row for block in blocks for row in rows_of(file.path, block)] == GRID.tolist()
    assert NpyFormat().count(file) == 100
    assert NpyFormat().index(file) == (range(101) if form == "plain" else None)
    second = list(NpyFormat().read(file))[1]
    assert rows_of(file.path, fl.Block(place=second.place_after(3))) == GRID[11:].tolist()
    assert second.chunk.tree["x"].flags.writeable


def test_files_share_the_first_name_and_give_random_access():
    np.save("a.npy", GRID[:60])
    np.save("b.npy", GRID[60:])
    rows = fl.FileDataset("*.npy", NpyFormat())
    assert [row["a"].tolist() for row in rows] == GRID.tolist()
    assert (len(rows), rows[77]["a"].tolist()) == (100, GRID[77].tolist())
    np.save("c.npy", GRID[:, 0])
    with pytest.raises(ValueError, match=r"c\.npy: its arrays differ"):
        list(fl.FileDataset("*.npy", NpyFormat()))


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_names_of_fields_in_any_script():
    np.save("x.npy", np.zeros(2, [("größe", "i4"), ("名", "f4")]))
    (part,) = NpyFormat().read(fl.File("x.npy"))
    assert part.chunk.tree["x"].dtype.names == ("größe", "名")


@pytest.mark.parametrize("form", ["plain", "fortran", "gzip", "savez"])
def test_a_cut_file_says_so(form, tmp_path):
    path = tmp_path / save(form, tmp_path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(fl.DataLossError, match="truncated"):
        rows_of(path.name, fl.Block())


def test_a_header_that_claims_terabytes_takes_no_memory():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2, 10**12)})
    with pytest.raises(fl.DataLossError, match="truncated"):
        rows_of("x.npy", fl.Block())


def with_header(text, data=bytes(16)):
    with open("x.npy", "wb") as file:
        file.write(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data)
    return "x.npy"


def header(descr, shape):
    return repr({"descr": descr, "fortran_order": False, "shape": shape})


@pytest.mark.parametrize(
    "text",
    [
        *(header("<u2", shape) for shape in [(-1,), (2, -1), (True,), (2, 0, 2**70), (1,) * 70]),
        *(header(descr, (2,)) for descr in [(), ",2", "2u2"]),
        "{'a': (",
        "{[]: 1}",
    ],
)
def test_a_damaged_header_is_refused_by_the_name_of_its_file(text):
    path = with_header(text)
    for read in lambda: rows_of(path, fl.Block()), lambda: fl.TokenDataset(path, 1):
        with pytest.raises(fl.DataLossError, match=r"x\.npy.*header.* is damaged"):
            read()


def test_text_that_is_not_unicode_is_damage():
    with pytest.raises(fl.DataLossError, match=r"x\.npy.*Unicode"):
        rows_of(with_header(header("<U1", (2,)), b"\xff" * 8), fl.Block())


@pytest.mark.parametrize("flip", [0x01, 0x0C, 0xE0])
def test_damage_to_the_directory_of_an_archive_does_no_harm_or_names_the_file(flip, tmp_path):
    path = tmp_path / save("savez", tmp_path)
    sound = path.read_bytes()
    for at in range(sound.index(b"PK\1\2"), len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ flip]) + sound[at + 1 :])
        try:
            found = [row for part in NpyFormat(["x"]).read(fl.File("x.npz")) for row in part.chunk.rows()]
        except (ValueError, fl.DataLossError) as error:
            assert "x.npz" in str(error)
        else:
            assert np.array_equal([row["x"] for row in found], GRID)
