"""`from_array`, and how `from_sequence` reads."""

import random

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_resumes, assert_same
from tests.support import ints

ROWS = np.arange(600).reshape(200, 3)


class Chunked:
    """Has what HDF5 and Zarr arrays have, and notes which chunks it would decompress."""

    def __init__(self, rows, chunk=16):
        self.rows, self.shape, self.dtype, self.chunks, self.touched = rows, rows.shape, rows.dtype, (chunk, 3), []

    def __getitem__(self, key):
        self.touched += np.unique(np.arange(len(self.rows))[key] // self.chunks[0]).tolist()
        return self.rows[key].copy()


def test_each_chunk_is_read_once_and_in_order():
    for chain in (lambda ds: ds, lambda ds: ds.shuffle(50, seed=0).batch(7).unbatch(), lambda ds: ds.distribute(1, 2)):
        one, other = Chunked(ROWS), Chunked(ROWS + 1, 10)
        expected = list(chain(Dataset.from_tensor_slices({"a": ROWS, "b": ROWS + 1})))
        assert_same(list(chain(Dataset.from_array({"a": one, "b": other}))), expected)
        assert (one.touched, other.touched) == (list(range(13)), list(range(20)))


def test_a_rank_passes_over_chunks_that_hold_nothing_of_its_own():
    array = Chunked(ROWS, 2)
    assert_same(list(Dataset.from_array(array).distribute(3, 20)), list(ROWS[3::20]))
    assert array.touched == list(range(1, 100, 10))


@pytest.mark.parametrize("kind", ["memmap", "big-endian", "hdf5", "zarr"])
def test_real_arrays(tmp_path, kind):
    def open_array(rows):
        if kind == "hdf5":
            h5py = pytest.importorskip("h5py")
            (tmp_path / "a.h5").unlink(missing_ok=True)
            with h5py.File(tmp_path / "a.h5", "w") as file:
                file.create_dataset("x", data=rows, chunks=(16, 3), compression="gzip")
            return h5py.File(tmp_path / "a.h5")["x"]
        if kind == "zarr":
            return pytest.importorskip("zarr").create_array(tmp_path / "z", data=rows, chunks=(16, 2), overwrite=True)
        np.save(tmp_path / "a.npy", rows.astype(">i8" if kind == "big-endian" else "<i8"))
        return np.load(tmp_path / "a.npy", mmap_mode="r")

    ds, held = Dataset.from_array(array := open_array(ROWS)), Dataset.from_tensor_slices(ROWS)
    assert (len(ds), ds.element_spec) == (200, held.element_spec)
    assert_same([*ds, ds[-1]], [*held, held[-1]])
    assert_same(ds.shuffle(seed=0).batch(9), held.shuffle(seed=0).batch(9))
    assert_same(list(ds.map(np.sum, 1, executor="process").skip(190)), list(ROWS[190:].sum(1)))
    assert [row.tolist() for row in Dataset.from_sequence(array)] == ROWS.tolist()
    assert_resumes(lambda: Dataset.from_array(array).shuffle(20, seed=0), max_elements=200, steps=[0, 17, 199])
    ds.peek()[:] = -1
    assert_same(list(ds.cache(tmp_path / "cache")), list(ROWS))
    changed = ROWS.copy()
    changed[77] = 0
    assert_same(list(Dataset.from_array(open_array(changed)).cache(tmp_path / "cache")), list(changed))


def test_what_is_no_array_is_refused():
    with pytest.raises(TypeError, match="not list"):
        Dataset.from_array([1, 2])
    with pytest.raises(ValueError, match="one length"):
        Dataset.from_array({"a": Chunked(ROWS), "b": Chunked(ROWS[:9])})


class Numbers:
    def __init__(self):
        self.singles, self.calls = [], []

    def __len__(self):
        return 300

    def __getitem__(self, index):
        self.singles.append(index)
        return self.item(index)

    def item(self, index):
        return index


class InBulk(Numbers):
    def __getitems__(self, indices):
        self.calls.append(indices)
        return [self.item(index) for index in indices]


def test_a_shuffle_buffer_reads_in_order_unless_ranks_share_the_work():
    whole, part = Numbers(), Numbers()
    expected = ints(Dataset.from_sequence(whole).shuffle(50, seed=0).batch(4).unbatch())
    assert whole.singles == list(range(300))
    assert ints(Dataset.from_sequence(part).shuffle(50, seed=0).distribute(1, 3)) == part.singles == expected[1::3]


def test_getitems_reads_many_at_once():
    numbers = InBulk()
    assert ints(Dataset.from_sequence(numbers).shuffle(seed=0)) == ints(Dataset.range(300).shuffle(seed=0))
    assert (numbers.singles, sum(map(len, numbers.calls))) == ([], 300) and len(numbers.calls) < 100


def test_workers_use_getitems():
    class OnlyInBulk(Numbers):
        def __getitems__(self, indices):
            return [-index for index in indices]

    assert ints(Dataset.from_sequence(OnlyInBulk(), 1, executor="process")) == [-index for index in range(300)]


def test_a_bad_item_costs_itself():
    class Failing(InBulk):
        def item(self, index):
            return 1 // (index % 100) * 0 + index

    assert ints(Dataset.from_sequence(Failing()).ignore_errors()) == [index for index in range(300) if index % 100]


def test_getitems_is_passed_over_where_it_would_change_the_items():
    class Overriding(InBulk):
        def __getitem__(self, index):
            return 2 * index

    class Collating(Numbers):
        def __getitems__(self, indices):
            return [np.array(indices), np.array(indices)]

    class Reusing(InBulk):
        buffer = np.zeros(1, np.int64)

        def item(self, index):
            self.buffer[0] = index
            return {"x": self.buffer[:]}

    assert ints(Dataset.from_sequence(Overriding())) == list(range(0, 600, 2))
    assert ints(Dataset.from_sequence(Collating())) == list(range(300))
    assert ints(row["x"][0] for row in list(Dataset.from_sequence(Reusing()))) == list(range(300))


def test_draws_stay_keyed_by_element():
    def drawing(base):
        return type("Drawing", (base,), {"item": lambda self, index: random.random()})()

    assert list(Dataset.from_sequence(drawing(InBulk), seed=0)) == list(Dataset.from_sequence(drawing(Numbers), seed=0))


@pytest.mark.interop
def test_a_torch_subset():
    from torch.utils.data import Subset

    numbers = InBulk()
    assert ints(Dataset.from_sequence(Subset(numbers, range(0, 300, 2)), fl.AUTOTUNE, executor="thread")) == list(
        range(0, 300, 2)
    )
    assert numbers.singles == []


def test_rows_of_varying_length_are_not_shared():
    def bump(row):
        row["tokens"] += 1
        return row["tokens"].tolist()[0]

    tokens = np.empty(20, object)
    tokens[:] = [np.full(n + 1, n) for n in range(20)]
    ds = Dataset.from_array({"tokens": tokens, "name": np.array(["a"] * 20)})
    assert list(ds.map(bump)) == list(range(1, 21))
    assert list(ds.repeat(5).map(bump)) == list(range(1, 21)) * 5
    assert [row[0] for row in tokens] == list(range(20))


@pytest.mark.interop
def test_a_hugging_face_item_does_not_depend_on_its_neighbours():
    datasets, data = pytest.importorskip("datasets"), pytest.importorskip("torch.utils.data")
    ids = [2**24 + 1 + 2 * n if n % 10 else None for n in range(200)]
    plain = datasets.Dataset.from_dict({"id": ids})
    arrays = plain.with_format("numpy")
    for rows in (plain, arrays, data.Subset(arrays, range(200))):
        read = [row["id"] for row in Dataset.from_sequence(rows)]
        assert [int(value) if n % 10 else None for n, value in enumerate(read)] == ids
    counted = plain.with_transform(lambda batch: {"rows": [len(batch["id"])] * len(batch["id"])})
    assert {row["a"]["rows"] for row in Dataset.from_sequence(data.StackDataset(a=counted))} == {1}


def described(value):
    if isinstance(value, (dict, list)):
        return [(key, described(value[key])) for key in (value if isinstance(value, dict) else range(len(value)))]
    return type(value), getattr(value, "dtype", None), getattr(value, "shape", None), repr(value)


@pytest.mark.interop
@pytest.mark.parametrize("kind", [None, "numpy", "torch", "transform"])
def test_hugging_face_rows_are_read_together_and_come_out_as_if_alone(kind, monkeypatch):
    datasets, data = pytest.importorskip("datasets"), pytest.importorskip("torch.utils.data")
    numbers = range(40)
    table = datasets.Dataset.from_dict(
        {
            "id": np.arange(40, dtype=np.int32),
            "score": [n / 3 if n % 7 else None for n in numbers],
            "flag": [n % 2 == 0 for n in numbers],
            "text": ["ab" * n if n % 9 else None for n in numbers],
            "ids": [list(range(n % 4)) if n % 11 else None for n in numbers],
            "gaps": [[n, None if n == 30 else 1] for n in numbers],
            "boxes": [[[0.1, n]] * (n % 3 + 1) for n in numbers],
            "uneven": [[[1] * (n % 2), [2]] for n in numbers],
            "grid": [[[n, 1], [2, 3]] for n in numbers],
            "words": [["a"] * (n % 3) for n in numbers],
            "meta": [{"n": n} for n in numbers],
        }
    ).cast_column("grid", datasets.Array2D((2, 2), "uint8"))

    def formatted(rows, **options):
        if kind == "transform":
            return rows.with_transform(lambda batch: {"n": [len(batch["id"])], "all": [batch["id"]]}, **options)
        return rows.with_format(kind, **options)

    for rows in (
        formatted(table),
        formatted(table.shuffle(seed=0), columns=["ids", "id"]),
        data.Subset(formatted(table, columns=["id", "boxes"], output_all_columns=True), [-1, *range(30)]),
    ):
        expected = [described(rows[index]) for index in range(len(rows))]
        order = [int(index) for index in Dataset.range(len(rows)).shuffle(seed=1)]
        with monkeypatch.context() as patch:
            patch.setattr(datasets.Dataset, "_getitem", None)
            assert list(map(described, Dataset.from_sequence(rows))) == expected
            assert list(map(described, Dataset.from_sequence(rows).shuffle(seed=1))) == [expected[n] for n in order]


@pytest.mark.interop
@pytest.mark.parametrize("kind", ["shuffled", "selected", "subset", "joined"])
def test_a_resume_refuses_the_same_number_of_other_rows(kind):
    import datasets
    from torch.utils.data import ConcatDataset, Subset

    table = datasets.Dataset.from_dict({"n": list(range(200))}).with_transform(lambda rows: {"n": rows["n"]})

    def build(seed):
        order = np.random.default_rng(seed).permutation(200)[:150].tolist()
        return Dataset.from_sequence(
            {
                "shuffled": table.shuffle(seed=seed),
                "selected": table.select(order).flatten_indices(),
                "subset": Subset(Chunked(ROWS), order),
                "joined": ConcatDataset([table, Subset(table, order)]),
            }[kind]
        )

    with iter(build(0)) as rows:
        next(rows)
        state = rows.state_dict()
    assert_same(list(build(0).iterate(state=state)), list(build(0))[1:])
    with pytest.raises(fl.CheckpointError):
        build(1).iterate(state=state)
