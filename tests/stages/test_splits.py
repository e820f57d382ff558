"""The parts of a dataset never share an element, and together they lack none."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, run_script

BETWEEN = {
    "nothing": lambda ds: ds,
    "map": lambda ds: ds.map(abs, 2),
    "filter": lambda ds: ds.filter(lambda x: x % 7),
    "batch": lambda ds: ds.batch(2).prefetch(1),
    "zip": lambda ds: Dataset.zip(Dataset.range(40), ds),
    "concatenate": lambda ds: Dataset.range(2).concatenate(ds),
    "flat_map": lambda ds: ds.flat_map(Dataset.from_tensors),
    "fixed shuffle": lambda ds: ds.shuffle(5, seed=0, reshuffle_each_iteration=False),
    "shard": lambda ds: ds.shard(2, 0),
}


def late_at_times(x):
    """Makes calls finish out of turn."""
    time.sleep(0.004 * (x % 8 == 0))
    return x


@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
@pytest.mark.parametrize(("first", "second"), [("take", "skip"), ("skip", "take")])
def test_take_and_skip_of_a_reshuffle_point_to_split(between, first, second):
    ds = between(Dataset.range(40).shuffle(40, seed=0))
    getattr(ds, first)(8)
    with pytest.raises(ValueError, match=r"leak.*split\(\)"):
        getattr(ds, second)(8)


@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
def test_the_two_cuts_may_lie_on_different_branches(between):
    ds = Dataset.range(40).shuffle()
    between(ds).take(8)
    with pytest.raises(ValueError, match="split"):
        ds.map(int).skip(8)


def test_the_default_list_files_reshuffles_too(tmp_path):
    for name in "abcd":
        (tmp_path / name).touch()
    files = Dataset.list_files(str(tmp_path / "*"))
    files.take(1)
    with pytest.raises(ValueError, match="split"):
        files.skip(1)


@pytest.mark.parametrize("seed", [0, None])
def test_take_and_skip_of_a_fixed_shuffle_are_disjoint_in_every_pass(seed):
    ds = Dataset.range(40).shuffle(40, seed=seed, reshuffle_each_iteration=False)
    head, tail = ds.take(8), ds.skip(8)
    list(head)
    assert sorted(ints(head) + ints(tail)) == list(range(40))


def test_cuts_that_are_no_split_are_allowed():
    def shuffled():
        return Dataset.range(40).shuffle(40, seed=0)

    assert len(ints(shuffled().skip(5).take(10))) == 10
    assert len(ints(shuffled().take(10).skip(4))) == 6
    ds = shuffled()
    assert [len(ints(part)) for part in (ds.take(3), ds.take(9))] == [3, 9]
    ds = shuffled()
    assert [len(ints(part)) for part in (ds.take(1), ds.skip(30))] == [1, 10]
    ds = Dataset.range(40).random_map(lambda x, rng: x + rng.random() / 2)
    assert ints(ds.take(8)) + ints(ds.skip(8)) == list(range(40))


def test_an_unseeded_order_before_shard_is_the_same_in_every_process(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.txt").write_text(f"{number}\n")
    script = """
        index = int(sys.argv[1])
        [fl.Dataset.range(3).shuffle(3) for _ in range(index)]  # One process has built more than the other.
        numbers = fl.Dataset.range(12)
        inner = lambda start: fl.Dataset.range(start, start + 6).shuffle(6)
        sources = [
            fl.Dataset.list_files("*.txt").flat_map(fl.TextLineDataset),
            numbers.shuffle(),
            numbers.shuffle(12).map(int, 1, executor="process"),
            numbers.shuffle(12, reshuffle_each_iteration=False),
            fl.Dataset.sample_from_datasets([numbers.take(6), numbers.skip(6)]),
            fl.Dataset.range(0, 12, 6).flat_map(inner),
        ]
        shards = [ds.shard(2, index) for ds in sources]
        print(json.dumps([list(map(int, ds)) for ds in shards for epoch in range(2)]))
    """
    first, second = (json.loads(run_script(tmp_path, script, index)[0]) for index in range(2))
    assert [sorted(a + b) for a, b in zip(first, second)] == [list(range(12))] * 12
    assert first[0] != first[1]


def test_the_shards_of_one_shuffle_in_one_process_come_from_one_order():
    ds = Dataset.range(30).shuffle()
    shards = [ds.shard(3, index) for index in range(3)]
    epochs = [[x for shard in shards for x in ints(shard)] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(30))
    assert epochs[0] != epochs[1]


def test_an_unseeded_order_with_no_shard_stays_random():
    assert ints(Dataset.range(30).shuffle()) != ints(Dataset.range(30).shuffle())


def test_a_fixed_order_that_was_read_cannot_be_agreed_on_later():
    ds = Dataset.range(9).shuffle(9, reshuffle_each_iteration=False)
    list(ds)
    with pytest.raises(ValueError, match="Give it a seed"):
        ds.shard(2, 0)


UNORDERED = {
    "threads": lambda ds: ds.map(late_at_times, 4, deterministic=False, executor="thread"),
    "processes": lambda ds: ds.map(late_at_times, 2, deterministic=False, executor="process"),
    "options": lambda ds: ds.map(late_at_times, 4, executor="thread").with_options(fl.Options(deterministic=False)),
    "interleave": lambda ds: ds.batch(8).interleave(
        lambda xs: Dataset.from_tensor_slices(xs).map(late_at_times), 3, num_parallel_calls=3, deterministic=False
    ),
}


@pytest.mark.parametrize("unordered", UNORDERED.values(), ids=UNORDERED)
def test_parts_hold_the_order_above_them(unordered):
    ds = unordered(Dataset.from_generator(lambda: range(48)))
    for parts in (
        ds.split([0.5, 0.5]),
        [ds.distribute(rank, 2) for rank in range(2)],
        [ds.shard(2, index) for index in range(2)],
    ):
        assert sorted(x for part in parts for x in ints(part)) == list(range(48))
    ds.close()


@pytest.mark.parametrize("name", ["threads", "interleave"])
def test_take_and_skip_hold_the_order_too(name):
    ds = UNORDERED[name](Dataset.from_generator(lambda: range(48)))
    for count in 1, 5, 20:
        assert sorted(ints(ds.take(count)) + ints(ds.skip(count))) == list(range(48))


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("buffer_size", [None, 20])
def test_a_fixed_shuffle_keeps_its_order_inside_a_function(seed, buffer_size):
    fixed = Dataset.range(20).shuffle(buffer_size, seed=seed, reshuffle_each_iteration=False)
    order = ints(fixed)
    flat = Dataset.range(2).flat_map(lambda _: fixed)
    woven = Dataset.range(2).interleave(lambda _: fixed, 2, num_parallel_calls=2)
    for _ in range(2):
        assert ints(flat) == order * 2
        assert ints(woven) == np.repeat(order, 2).tolist()


def test_a_reshuffle_inside_a_function_differs_each_time():
    fresh = Dataset.range(20).shuffle(20, seed=0)
    first, second = Dataset.range(2).flat_map(lambda _: fresh).batch(20)
    assert ints(first) != ints(second)


def visits(users):
    return Dataset.from_tensor_slices({"user": np.asarray(users), "row": np.arange(len(users))})


def users_of(parts):
    return [{int(row["user"]) for row in part} for part in parts]


@pytest.mark.parametrize("key", ["user", lambda row: row["user"]], ids=["name", "function"])
def test_a_split_by_key_keeps_each_key_in_one_part(key):
    parts = visits(np.arange(1500) % 500).split([0.7, 0.2, 0.1], key=key)
    assert sorted(int(row["row"]) for part in parts for row in part) == list(range(1500))
    users = users_of(parts)
    assert sum(map(len, users)) == 500
    assert [len(part) for part in users] == pytest.approx([350, 100, 50], abs=30)


def test_a_split_by_key_outlasts_order_growth_and_repeats():
    before = users_of(visits(range(100)).split([0.5, 0.5], key="user"))
    after = users_of(visits(range(200)).shuffle().repeat(2).split([0.5, 0.5], key="user"))
    assert [part & set(range(100)) for part in after] == before
    endless = visits(range(100)).repeat().split([0.5, 0.5], key="user")
    assert users_of(part.take(200) for part in endless) == before
    assert users_of(visits(range(100)).split([0.5, 0.5], seed=1, key="user")) != before


def test_a_split_by_key_is_the_same_after_any_executor():
    expected = users_of(visits(range(60)).split([0.5, 0.5], key="user"))
    for executor in "thread", "process":
        ds = visits(range(60)).map(dict, 2, executor=executor)
        assert users_of(ds.split([0.5, 0.5], key="user")) == expected
        ds.close()


def test_the_part_of_a_key_never_changes():
    assert ints(Dataset.range(20).split([0.7, 0.3], key=int)[1]) == [1, 2, 9, 10, 11, 12, 13, 14, 15, 16, 19]
    words = Dataset.from_tensor_slices([f"user{number}" for number in range(12)]).enumerate()
    assert [int(number) for number, _ in words.split([0.7, 0.3], key=1)[1]] == [4, 6]


@pytest.mark.parametrize(
    "forms",
    [
        [int, np.int32, np.uint8, float, np.float32, lambda x: np.array([x])],
        ["k{}".format, lambda x: b"k%d" % x, lambda x: np.str_(f"k{x}"), lambda x: Path(f"k{x}")],
        [lambda x: (x, "a"), lambda x: [int(x), b"a"]],
    ],
    ids=["numbers", "text", "tuples"],
)
def test_a_key_is_the_same_in_every_type_that_readers_give(forms):
    parts = {tuple(ints(Dataset.range(50).split([0.5, 0.5], key=form)[0])) for form in forms}
    assert len(parts) == 1


@pytest.mark.parametrize("key", [lambda row: None, dict])
def test_what_is_no_key_is_raised_even_under_ignore_errors(key):
    with pytest.raises(TypeError, match="key must be"):
        list(visits(range(5)).split([0.5, 0.5], key=key)[0].ignore_errors())


def test_an_element_without_the_key_is_a_bad_element():
    parts = Dataset.from_generator(lambda: [{"user": 1}, {}, {"user": 2}]).split([0.5, 0.5], key="user")
    with pytest.raises(KeyError, match="user"):
        list(parts[0])
    assert set.union(*users_of(part.ignore_errors() for part in parts)) == {1, 2}


def test_a_split_by_key_resumes():
    part = Dataset.range(100).split([0.5, 0.5], key=int)[0]
    with iter(part) as elements:
        next(elements)
        state, rest = elements.state_dict(), list(elements)
    assert list(part.iterate(state=state)) == rest
    with pytest.raises(fl.CheckpointError):
        Dataset.range(100).split([0.5, 0.5], key=int)[1].iterate(state=state)


EMPTY = {
    "range": lambda: Dataset.range(0),
    "filter": lambda: Dataset.range(5).filter(lambda x: False),
    "shard": lambda: Dataset.range(2).shard(4, 3),
    "shuffled": lambda: Dataset.range(0).shuffle(),
    "mapped": lambda: Dataset.range(0).map(abs),
}


@pytest.mark.parametrize("empty", EMPTY.values(), ids=EMPTY)
def test_an_empty_source_that_repeats_for_ever_raises(empty):
    mixture = Dataset.sample_from_datasets([Dataset.range(5).repeat(), empty().repeat()], seed=0)
    for ds in empty().repeat(), mixture.take(50), mixture.ignore_errors().take(50):
        with pytest.raises(ValueError, match="input is empty"):
            list(ds)


@pytest.mark.parametrize("empty", EMPTY.values(), ids=EMPTY)
def test_an_empty_source_that_ends_is_just_empty(empty):
    assert ints(Dataset.sample_from_datasets([Dataset.range(5), empty().repeat(3)], seed=0)) == list(range(5))


def test_a_part_of_text_keeps_its_streamed_members_and_has_random_access(tmp_path):
    (path := tmp_path / "lines").write_text("".join(f"{number}\n" for number in range(500)))
    streamed = Dataset.from_generator(lambda: range(500)).split([0.7, 0.3], seed=4)
    for part, expected in zip(fl.TextLineDataset(path).split([0.7, 0.3], seed=4), map(ints, streamed)):
        assert ints(part) == expected
        assert (len(part), int(part[5]), sorted(ints(part.shuffle(seed=0)))) == (len(expected), expected[5], expected)
        assert sorted(number for half in part.split([0.5, 0.5], seed=1) for number in ints(half)) == expected
