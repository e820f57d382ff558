import os
import threading

import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, until_error, write_numbers


def test_a_pipeline_that_only_streams_builds_no_index(tmp_path, private_cache_folder):
    ds = fl.TFRecordDataset(write_numbers(tmp_path / "data", range(99), num_shards=3))
    list(ds), list(ds.skip(1).shuffle(9, seed=0).distribute(0, 2).batch(2)), ds.cardinality(), bool(ds), ds.element_spec
    assert not os.listdir(private_cache_folder)
    assert len(ds) == 99
    assert os.listdir(private_cache_folder)


@pytest.mark.parametrize("reads", [None, 2, 3, fl.AUTOTUNE])
def test_indexing_follows_the_order_of_the_stream(tmp_path, reads):
    lengths = [3, 0, 7, 1, 1, 12, 0, 4]
    paths = [write_numbers(tmp_path / str(n), range(100 * n, 100 * n + length))[0] for n, length in enumerate(lengths)]
    ds = fl.TFRecordDataset(paths, num_parallel_reads=reads)
    assert [ds[index] for index in range(len(ds))] == list(ds)
    assert ds[-1] == list(ds)[-1]
    with pytest.raises(IndexError):
        ds[28]


@pytest.mark.parametrize("shuffled", [False, True])
def test_damage_raises_in_its_place_or_costs_one_record(tmp_path, shuffled):
    (path,) = write_numbers(tmp_path / "data", range(100, 200))
    with open(path, "r+b") as file:
        file.seek(40 * 19 + 13)
        file.write(b"x")
    ds = fl.TFRecordDataset(path).shuffle(seed=0) if shuffled else fl.TFRecordDataset(path)
    found, error = until_error(iter(ds))
    assert (error.path, error.record, error.offset) == (path, 40, 760)
    assert shuffled or len(found) == 40
    elements = iter(ds.map(int).batch(10).ignore_errors())
    assert sorted(x for batch in elements for x in batch) == [*range(100, 140), *range(141, 200)]
    assert elements.report().stages[-1].counts == {"errors": 1}


def test_parallel_interleave_opens_upcoming_inputs_early():
    together = threading.Barrier(3)

    def slow_to_open(x):
        if x < 3:
            together.wait(60)
        return Dataset.range(3 * x, 3 * x + 3)

    ds = Dataset.range(6).interleave(slow_to_open, cycle_length=1, num_parallel_calls=3)
    assert ints(ds) == list(range(18))


def test_an_unordered_interleave_passes_a_stuck_input():
    free = threading.Event()

    def numbers(x):
        for number in range(20_000):
            if not x and number == 19_000:
                free.wait(60)
            yield x * 20_000 + number

    ds = Dataset.range(2).interleave(lambda x: Dataset.from_generator(numbers, args=[x]), 2, 1, 2, deterministic=False)
    found = []
    for x in ds:
        found.append(x)
        if x == 39_999:
            free.set()
    assert sorted(found) == list(range(40_000))
    assert found.index(39_999) < found.index(19_000)


def test_a_function_must_return_a_dataset():
    with pytest.raises(TypeError, match="must be a feedline Dataset, not list"):
        list(Dataset.range(1).flat_map(lambda x: [x]))
