"""Small records travel in their frames, which must never show."""

import numpy as np
import pytest

import feedline as fl
from feedline.core.chunk import Columns, Rows, merge
from feedline.core.ragged import Ragged, splits_of
from feedline.stages.pool import Pool
from tests.example_records import example, feature
from tests.support import until_error

SPEC = {"id": fl.io.FixedLenFeature([], "int64"), "blob": fl.io.FixedLenFeature([], bytes)}


def records_of(sizes):
    return [
        fl.io.encode_example({"id": number, "blob": bytes([number % 251]) * size}) for number, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds.shuffle(700, seed=1),
        lambda ds: ds.shuffle(700, seed=1).batch(64),
        lambda ds: ds.shuffle(700, seed=1).batch(64).parse_example(SPEC),
        lambda ds: ds.batch(64).parse_example(SPEC).unbatch(),
        lambda ds: ds.parse_example(SPEC).shard(3, 1),
        lambda ds: ds.cache().repeat(2).enumerate().filter(lambda number, _: number % 3),
        lambda ds: ds.map(len, 2, executor="process"),
    ],
)
def test_a_file_of_small_and_large_records_reads_as_a_list_of_them_does(tmp_path, then):
    sizes = np.random.default_rng(0).integers(0, [90] * 3000 + [90_000] * 40 + [900] * 2000).tolist()
    records = records_of(sizes)
    files = fl.TFRecordDataset(fl.io.write_tfrecords(records, tmp_path / "mixed"))
    fl.testing.assert_same(list(then(files)), list(then(fl.Dataset.from_generator(lambda: records))))


def test_a_bad_record_in_a_batch_of_frames_costs_that_batch_alone(tmp_path):
    records = records_of([5] * 40)
    records[25] = example(("id", feature("int64", [1, 2])))
    ds = fl.TFRecordDataset(fl.io.write_tfrecords(records, tmp_path / "bad")).batch(10).parse_example(SPEC)
    before, error = until_error(iter(ds))
    assert len(before) == 2
    assert isinstance(error, fl.io.ParseError)
    assert "'id'" in str(error)
    assert [int(batch["id"][0]) for batch in ds.ignore_errors()] == [0, 10, 30]


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_ragged_rows_survive_any_order_of_adding_and_taking(dtype):
    rng, pool, held = np.random.default_rng(0), Pool(), {}
    for _ in range(300):
        splits = splits_of(rng.integers(0, rng.choice([1, 4, 60]), rng.integers(1, 30)))
        rows = Ragged(rng.integers(0, 10**6, splits[-1]).astype(dtype), splits)
        held.update(zip(pool.add(Columns(rows, len(rows))).tolist(), rows.to_list()))
        taken = rng.permutation(list(held))[: rng.integers(1, 30)]
        assert pool.pop(taken).tree.to_list() == [held.pop(handle) for handle in taken.tolist()]


@pytest.mark.parametrize(
    "second",
    [Columns({"x": np.array([7])}, 1), Columns({"x": np.array([7], np.int8)}, 1), Rows([{"x": np.int64(7)}])],
)
def test_merging_puts_each_element_in_its_place_whatever_the_layouts(second):
    merged = merge([Columns({"x": np.array([1, 2])}, 2), second], [np.array([2, 0]), np.array([1])])
    assert [row["x"] for row in merged.rows()] == [2, 7, 1]
    assert merged.rows()[1]["x"].dtype == second.rows()[0]["x"].dtype
