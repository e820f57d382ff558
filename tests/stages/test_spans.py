"""Small records travel as spans of the blocks that they were read into, which must never show."""

import pickle
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from feedline._native import framing
from feedline.elements.chunk import Columns, Rows, Spans, concatenate, merge
from feedline.elements.pool import Pool
from feedline.elements.ragged import Ragged, splits_of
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
        lambda ds: ds.shuffle(700, seed=1).shuffle(50, seed=2).filter(lambda record: len(record) % 3).batch(64),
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


def test_a_bad_record_in_a_batch_of_spans_costs_only_itself(tmp_path):
    records = records_of([5] * 40)
    records[25] = example(("id", feature("int64", [1, 2])))
    ds = fl.TFRecordDataset(fl.io.write_tfrecords(records, tmp_path / "bad")).batch(10).parse_example(SPEC)
    before, error = until_error(iter(ds))
    assert len(before) == 2
    assert isinstance(error, fl.io.ParseError)
    assert "'id'" in str(error)
    assert [int(id) for batch in ds.ignore_errors() for id in batch["id"]] == [*range(25), *range(26, 40)]


def spans_of(strings, gap=0):
    splits = splits_of(list(map(len, strings)))
    return Spans.within(np.frombuffer(b"".join(strings) + bytes(gap), np.uint8), splits[:-1], splits[1:])


@pytest.mark.parametrize("gap", [0, 1 << 20], ids=["dense", "sparse"])
@pytest.mark.parametrize("arrivals", [3, 400])
def test_a_pool_gives_its_strings_back_and_lets_go_of_their_blocks(gap, arrivals):
    rng, pool, held = np.random.default_rng(0), Pool(), {}
    for step in range(300):
        strings = [rng.bytes(size) for size in rng.integers(0, 2000, arrivals)]
        parts = [spans_of(strings, gap)] if step % 7 else [spans_of(strings[:1]), spans_of(strings[1:])]
        held.update(zip(pool.add(concatenate(parts)).tolist(), strings))
        taken = rng.permutation(list(held))[: max(len(held) - 5 * arrivals, 0)]
        popped = pool.pop(taken)
        assert popped.rows() == [held.pop(handle) for handle in taken.tolist()]
        assert sum(map(len, popped.blocks)) < 3 * pool.nbytes + (6 << 20) and len(popped.blocks) < 80


def test_a_large_pool_leaves_no_gaps():
    pool, strings = Pool(), [bytes([number]) * 2000 for number in range(250)] * 8
    handles = [pool.add(spans_of(strings)) for _ in range(20)]
    oldest = pool.pop(handles[0])
    assert isinstance(oldest, Rows) and oldest.rows() == pool.pop(handles[-1]).rows() == strings


def test_joined_spans_name_each_block_once():
    first, second = spans_of([b"a", b"b"]), spans_of([b"c"])
    joined = concatenate([concatenate([second, first]), first.slice(1, 2), concatenate([first, second])])
    assert b"".join(joined.rows()) == b"cabbabc" and len(joined.blocks) == 2


def traced_peak(dataset):
    tracemalloc.start()
    try:
        return list(dataset), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_records_between_damaged_ones_do_not_each_keep_a_block(tmp_path):
    content = bytearray(framing.frame([bytes(184)] * 2000))
    content[100::400] = b"x" * 1000
    (tmp_path / "damaged").write_bytes(content)
    batches, peak = traced_peak(fl.TFRecordDataset(tmp_path / "damaged").ignore_errors().batch(1000))
    assert batches[0].tolist() == [bytes(184)] * 1000 and peak < 20 << 20


def test_a_window_that_is_kept_holds_only_its_own_records(tmp_path):
    records = fl.TFRecordDataset(fl.io.write_tfrecords([bytes(1000)] * 4000, tmp_path / "many")).repeat(25)
    windows = records.group_by_window(len, lambda _, window: fl.Dataset.from_generator(lambda: [window]), 50)
    kept, peak = traced_peak(windows.shard(40, 0))
    assert [len(list(window)) for window in kept] == [50] * 50 and peak < 60 << 20


def test_the_strings_that_are_picked_out_or_sent_away_leave_their_block_behind():
    spans = spans_of([b"a\0", b"", b"bc"], gap=1 << 20)
    picked, sent = spans.take(np.array([2, 0])), pickle.dumps(spans.slice(1, 3))
    assert picked.rows() == [b"bc", b"a\0"] and sum(map(len, picked.blocks)) == 4
    assert pickle.loads(sent).rows() == [b"", b"bc"] and len(sent) < 1000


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
