import warnings

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset

SMALL = fl.Options(ram_budget=1 << 20)


def large(ds):
    return ds.map(lambda x: np.zeros(100_000, np.uint8))


WRONG = {
    "after the cache": lambda ds: ds.random_map(lambda x, rng: x, seed=0).map(abs).cache(),
    "cache needs an end": lambda ds: ds.repeat().cache(),
    "whole files": lambda ds: ds.distribute(0, 2).flat_map(Dataset.range),
    "will hold about 3 MB": lambda ds: large(ds).shuffle(30).with_options(SMALL),
}
REFUSED = {
    "never reach its second": lambda ds: ds.repeat().concatenate(ds),
    "drop them all": lambda ds: ds.take(3).distribute(0, 4).concatenate(ds),
    "Split before repeat": lambda ds: ds.repeat(2).split([0.5, 0.5])[0],
    "both cut": lambda ds: [(mixed := ds.shuffle(9)).batch(10).take(1), mixed.skip(10)][1],
    "would leak": lambda ds: [(mixed := ds.shuffle(9)).batch(3).take(2), mixed.skip(10)][1],
}
RIGHT = [
    lambda ds: ds.shuffle(9, seed=0).skip(5),
    lambda ds: [(mixed := ds.shuffle(9)).batch(4).take(1), mixed.skip(10)][1],
    lambda ds: ds.shuffle(9).shard(2, 0),
    lambda ds: ds.flat_map(lambda x: Dataset.range(9).shuffle(9)).shard(2, 0),
    lambda ds: ds.shuffle(9, seed=0, reshuffle_each_iteration=False).skip(5),
    lambda ds: ds.skip(5).shuffle(9),
    lambda ds: ds.split([0.5, 0.5])[0].cache().shuffle(9).repeat(),
    lambda ds: ds.shuffle(9, seed=0).shard(2, 0),
    lambda ds: ds.shard(2, 0).shuffle(9),
    lambda ds: ds.flat_map(lambda x: Dataset.range(9).shuffle(9, seed=0)).shard(2, 0),
    lambda ds: ds.shard(2, 0).flat_map(lambda x: Dataset.range(9).shuffle(9)),
    lambda ds: ds.repeat().take(9).cache(),
    lambda ds: ds.filter(bool).distribute(0, 2),
    lambda ds: ds.distribute(0, 2).filter(bool),
    lambda ds: ds.distribute(0, 2).map(lambda x: {"t": [x]}).pack(4),
    lambda ds: ds.repeat().distribute(0, 2).filter(bool),
    lambda ds: large(ds.shuffle(10**9)).with_options(SMALL),
    lambda ds: large(ds.take(5)).shuffle(10**6).with_options(SMALL),
]


def warnings_of(build):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ds = build(Dataset.range(40)).take(5)
        assert len(list(ds) + list(ds)) == 10
    return caught


@pytest.mark.parametrize("message", WRONG)
def test_a_mistake_warns_once_at_the_users_line(message):
    (warning,) = warnings_of(WRONG[message])
    assert warning.category is fl.PipelineWarning
    assert message in str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, WRONG[message].__code__.co_firstlineno)


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_that_gives_wrong_data_raises(message):
    with pytest.raises(ValueError, match=message):
        warnings_of(REFUSED[message])


@pytest.mark.filterwarnings("ignore::feedline.PipelineWarning")
def test_a_cache_makes_a_split_safe_only_if_both_parts_share_it():
    kept = Dataset.range(20).shuffle(20).cache()
    assert sorted([*kept.take(10), *kept.skip(10)]) == list(range(20))
    mixed = Dataset.range(20).shuffle(20)
    mixed.cache().take(10)
    with pytest.raises(ValueError, match="would leak"):
        mixed.skip(10)


def test_a_split_by_number_raises_once_other_elements_are_skipped():
    bad = {3}
    parts = Dataset.range(40).map(lambda x: x if x not in bad else int("")).ignore_errors()
    one, other = parts.split([0.5, 0.5])
    assert len({*one, *other}) == 39
    bad.clear()
    with pytest.raises(ValueError, match="key="):
        list(other)


def test_a_generator_that_is_used_up_raises():
    numbers = (number for number in range(3))
    ds = Dataset.from_generator(lambda: numbers)
    assert list(ds) == [0, 1, 2]
    with pytest.raises(ValueError, match="used up"):
        list(ds)


def test_a_look_at_one_shard_keeps_the_shards_disjoint():
    one, other = (Dataset.range(100).shuffle(seed=0).shard(2, index) for index in range(2))
    next(iter(one))
    assert sorted([*one, *other]) == sorted([*one, *other]) == list(range(100))


@pytest.mark.parametrize("build", RIGHT)
def test_the_correct_forms_stay_silent(build):
    assert warnings_of(build) == []


def test_dealing_file_names_warns_and_dropping_one_raises(tmp_path):
    names = Dataset.from_tensor_slices(fl.io.write_tfrecords([b""] * 9, tmp_path / "data", num_shards=3))
    with pytest.warns(fl.PipelineWarning, match="whole files"):
        records, lazily = (
            fl.TFRecordDataset(names.distribute(0, 2)),
            names.distribute(0, 2).flat_map(fl.TFRecordDataset),
        )
    for ds in records, lazily:
        with pytest.raises(ValueError, match="would drop 1 whole"):
            list(ds)


def test_habits_from_dataloader_get_a_way_out():
    with pytest.raises(TypeError, match=r"call shuffle\(\)"):
        Dataset.range(3).shuffle(True)
