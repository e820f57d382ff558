"""A state is accepted wherever nothing need be lost or repeated."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints


def run(ds, steps, state=None):
    with ds.iterate(state=state) as elements:
        return list(islice(elements, steps)), json.loads(json.dumps(elements.state_dict()))


def flat(batches):
    return [int(x) for batch in batches for x in np.ravel(batch)]


def job(build, world, steps, state=None):
    """The sorted global batches, and the merged state."""
    runs = [run(build(rank, world), steps, state) for rank in range(world)]
    batches = [sorted(flat(step)) for step in zip(*(batches for batches, _ in runs))]
    return batches, fl.merge_states([state for _, state in runs])


@pytest.mark.parametrize("partitioned", [False, True])
def test_other_world_sizes_see_the_same_global_batches(partitioned, caplog):
    def build(rank, world):
        ds = Dataset.range(999).shuffle(50, seed=0).repeat().map(int, 2)
        return (ds.partition(16) if partitioned else ds).distribute(rank, world).batch(24 // world).take(20)

    expected, _ = job(build, 4, None)
    found, state = job(build, 4, 3)
    for world, steps in (2, 4), (8, 5), (1, 1), (4, None):
        caplog.clear()
        batches, state = job(build, world, steps, state)
        found += batches
        assert [record.message.count("in place of") for record in caplog.records] == [2] * world
    assert found == expected and len(found) == 20


def test_one_ranks_state_is_not_enough_for_another_world():
    def build(rank, world):
        return Dataset.range(99).partition(4).distribute(rank, world)

    states = [run(build(rank, 2), 5)[1] for rank in range(2)]
    assert run(build(1, 2), 3, states[0])[0] == run(build(1, 2), 8)[0][5:]
    with pytest.raises(fl.CheckpointError, match="merge_states"):
        build(0, 4).iterate(state=states[0])
    with pytest.raises(fl.CheckpointError, match="1 of 2 ranks"):
        fl.merge_states(states[:1])
    moved = run(build(0, 4), 2, fl.merge_states(states))[1]
    with pytest.raises(fl.CheckpointError, match="changed its ranks"):
        build(1, 4).iterate(state=moved)
    with pytest.raises(fl.CheckpointError, match="filter"):
        job(lambda *ranks: build(*ranks).filter(bool), 4, 1, job(lambda *r: build(*r).filter(bool), 2, 1)[1])


def test_a_rank_that_gave_nothing_since_its_resume_sets_no_other_back():
    def build(rank, world):
        return Dataset.range(40).partition(4).distribute(rank, world)

    runs = [run(build(0, 1), 4)]
    runs += [run(build(rank, 2), steps, runs[0][1]) for rank, steps in enumerate([5, 0])]
    runs += [run(build(0, 1), None, fl.merge_states([state for _, state in runs[1:]]))]
    assert sorted(x for found, _ in runs for x in ints(found)) == list(range(40))


@pytest.mark.parametrize("size", [1, 3, 8])
def test_another_batch_size(size):
    def build(size):
        return Dataset.range(200).map(lambda x: np.full(1, x), 2).batch(size).prefetch(2)

    before, state = run(build(4), 5)
    middle, state = run(build(size), 3, state)
    assert flat([*before, *middle, *run(build(size), None, state)[0]]) == list(range(200))
    assert len(middle[0]) == size


def test_a_longer_take():
    def build(count):
        return Dataset.range(500).shuffle(30, seed=0).take(count).batch(7)

    before, state = run(build(100), None)
    assert flat(before + run(build(180), None, state)[0]) == flat(build(180))


def test_files_after_those_of_an_unshuffled_source(tmp_path):
    def build():
        return fl.TextLineDataset(str(tmp_path / "*")).map(int).distribute(0, 1).batch(2)

    (tmp_path / "b").write_text("0\n1\n2\n")
    before, state = run(build(), None)
    (tmp_path / "c").write_text("3\n4\n")
    assert flat(before + run(build(), None, state)[0]) == [0, 1, 2, 3, 4]
    (tmp_path / "a").write_text("9\n")
    with pytest.raises(fl.CheckpointError):
        build().iterate(state=state)


AFTER_MIXING = {
    "nothing": lambda ds: ds.map(lambda row: row["t"]),
    "shuffle": lambda ds: ds.shuffle(40, seed=0).map(lambda row: row["t"]),
    "pack": lambda ds: ds.filter(lambda row: len(row["t"])).pack(7, split=True).map(lambda row: row["t"]),
    "best fit": lambda ds: ds.pack(7, bins=4).map(lambda row: row["t"]),
    "sorted": lambda ds: ds.batch_by_tokens("t", 7, sort_window=30).map(lambda batch: batch["t"].ravel()),
    "partitions": lambda ds: ds.shuffle(20, seed=0).pack(7, split=True).map(lambda row: row["t"]).partition(3),
    "processes": lambda ds: ds.pack(7, split=True).map(lambda row: row["t"]).partition(2, executor="process"),
}


@pytest.mark.parametrize("name", AFTER_MIXING)
def test_other_weights(name):
    def build(*weights):
        parts = [Dataset.range(first, first + 900).map(lambda x: {"t": np.full(x % 4, x)}) for first in (1, 1001)]
        return AFTER_MIXING[name](Dataset.sample_from_datasets(parts, weights, seed=0))

    before, state = run(build(0.9, 0.1), 37)
    middle, state = run(build(0.1, 0.9), 3, state)
    late, state = run(build(0.2, 0.8), 60, state)
    found = Counter(flat(before + middle + late + run(build(0.2, 0.8), None, state)[0]))
    del found[0]  # The padding.
    assert found == {x: x % 4 for x in [*range(1, 901), *range(1001, 1901)] if x % 4}
    assert name == "processes" or np.mean(np.array(flat(late[30:])) > 1000) > 0.5


REFUSED = {
    "a shorter take": (lambda n: Dataset.range(99).take(60 - n), "take"),
    "a take before a shuffle": (lambda n: Dataset.range(99).take(9 + n).shuffle(20, seed=0), "longer take.*shuffle"),
    "batches that are dealt": (lambda n: Dataset.range(99).batch(2 + n).distribute(0, 2), "batch size.*distribute"),
    "batches in partitions": (lambda n: Dataset.range(99).batch(2 + n).partition(2), "batch size.*partition"),
    "batches that are undone": (lambda n: Dataset.range(99).batch(2 + n).unbatch(), "batch size.*unbatch"),
    "other partitions": (lambda n: Dataset.range(99).partition(2 + n), "count=2"),
    "weights before windows": (
        lambda n: Dataset.sample_from_datasets([Dataset.range(9)] * 2, [1, 1 + n], seed=0).window(3, 1),
        "other weights.*window",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_anything_else_is_refused(name):
    build, message = REFUSED[name]
    with pytest.raises(fl.CheckpointError, match=message):
        build(1).iterate(state=run(build(0), 3)[1])


def test_a_resume_costs_the_same_at_any_depth():
    calls = []

    def cost(steps):
        ds = Dataset.range(10**9).map(lambda x: calls.append(x) or x).partition(8)
        _, state = job(lambda *ranks: ds.distribute(*ranks).batch(50), 2, steps)
        calls.clear()
        assert ints(run(ds.distribute(0, 4).batch(50), 1, state)[0][0])[0] == steps * 100 // 8
        return min(calls)

    assert [cost(steps) for steps in (2, 200)] == [25, 2500]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("length", [10, 11, 12, 19])
def test_a_longer_take_after_a_short_uneven_round(streamed, length):
    def build(count, rank, world):
        numbers = Dataset.range(99).filter(lambda x: True) if streamed else Dataset.range(99)
        return numbers.take(count).distribute(rank, world, remainder="uneven")

    states = [run(build(10, rank, 3), 4)[1] for rank in range(3)]
    for world, saved in (3, states), (3, [fl.merge_states(states)] * 3), (2, [fl.merge_states(states)] * 2):
        rest = [x for rank in range(world) for x in build(length, rank, world).iterate(state=saved[rank])]
        assert sorted(rest) == list(range(10, length))


@pytest.mark.filterwarnings("ignore::feedline.PipelineWarning")
def test_partitions_can_change_to_wrapping_on_ranks_that_do_not_divide_them():
    def build(remainder):
        return lambda rank, world: Dataset.range(100).partition(4).distribute(rank, world, remainder=remainder).batch(2)

    before, state = job(build("drop"), 2, 5)
    after = [flat(build("wrap")(rank, 3).iterate(state=state)) for rank in range(3)]
    assert sorted(flat(before) + [x for rank in after for x in rank]) == list(range(100))
    with pytest.raises(fl.CheckpointError):
        build("uneven")(0, 3).iterate(state=state)


TAILS = {
    "batch": lambda ds, size: ds.map(lambda x: x).batch(size).prefetch(1),
    "whole batches": lambda ds, size: ds.batch(size, drop_remainder=True),
    "take": lambda ds, size: ds.batch(size).take(7),
    "repeat": lambda ds, size: ds.repeat(2).batch(size),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("remainder", ["drop", "wrap", "partitions"])
@pytest.mark.parametrize("worlds, sizes", [((2, 1), (3, 3)), ((1, 3), (3, 3)), ((2, 2), (2, 5))])
def test_what_is_left_after_a_change_is_known(tail, remainder, worlds, sizes):
    def build(rank, world, size):
        numbers = fl.Dataset.range(47).shuffle(seed=0)
        if remainder == "partitions":
            return TAILS[tail](numbers.partition(3).distribute(rank, world), size)
        return TAILS[tail](numbers.distribute(rank, world, remainder=remainder), size)

    ranks = [iter(build(rank, worlds[0], sizes[0])) for rank in range(worlds[0])]
    for _ in range(5):
        for batches in ranks:
            next(batches)
    state, ds = fl.merge_states([batches.state_dict() for batches in ranks]), build(0, worlds[1], sizes[1])
    if (remainder, tail) == ("partitions", "repeat") and worlds[0] != worlds[1]:
        with pytest.raises(fl.CheckpointError):
            ds.iterate(state=state)
        return
    resumed = ds.iterate(state=state)
    left = resumed.remaining(resumed.start_mark())
    assert left < 0 if ds.cardinality() < 0 else left == len(list(resumed))
