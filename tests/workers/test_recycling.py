import gc
import os
import threading

import numpy as np
import pytest

import feedline as fl
from feedline._native import recycler
from feedline.workers import recycling

MB = 1 << 20


@pytest.fixture(autouse=True)
def no_other_claims(monkeypatch):
    gc.collect()
    monkeypatch.setattr(recycling, "_claims", {})
    recycler.set_limit(0)
    yield
    recycler.set_limit(0)


def kept():
    return recycler.set_limit(max(recycling._claims.values(), default=0))


def address(array):
    return array.__array_interface__["data"][0]


def test_a_freed_block_serves_the_next_array_and_zeros_are_zero():
    recycler.set_limit(8 * MB)
    with recycling.recycled():
        first = np.ones(MB, np.uint8)
        place = address(first)
        del first
        second = np.zeros(MB - 999, np.uint8)
        assert address(second) == place
        assert not second.any()


def test_no_more_is_kept_than_the_limit():
    recycler.set_limit(3 * MB)
    with recycling.recycled():
        arrays = [np.ones(MB, np.uint8) for _ in range(9)]
    del arrays
    assert 2 * MB <= recycler.set_limit(3 * MB) <= 3 * MB
    assert recycler.set_limit(0) == 0


def churn(seed):
    rng, live = np.random.default_rng(seed), {}
    with recycling.recycled():
        for turn in range(1, 300):
            slot, size = int(rng.integers(6)), int(2 ** rng.uniform(-1, 22.5))
            if slot in live:
                assert (live[slot][0] == live[slot][1]).all()
            if slot in live and rng.random() < 0.5:
                array, value = live[slot]
                before = len(array)
                array.resize(size, refcheck=False)
                assert (array[:before] == value).all()
                array[before:] = value
            else:
                live[slot] = np.full(size, turn % 256, np.uint8), turn % 256
    return True


def test_arrays_keep_their_contents_through_growing_shrinking_and_reuse_on_several_threads():
    recycler.set_limit(16 * MB)
    results = []
    threads = [threading.Thread(target=lambda seed=seed: results.append(churn(seed))) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 3


def test_an_impossible_array_is_a_memory_error():
    with recycling.recycled(), pytest.raises(MemoryError):
        np.empty(2**62, np.uint8)


def large_batches():
    return fl.Dataset.range(64).map(lambda x: np.full(MB // 8, x), 2).batch(4).prefetch(2)


def test_batches_that_are_kept_are_never_overwritten():
    ds = large_batches()
    held = [batch[1:2] for _ in range(2) for batch in ds]
    assert [(int(row.min()), int(row.max())) for row in held] == [(x, x) for x in range(1, 64, 4)] * 2


def test_memory_waits_for_the_next_pass_and_goes_with_the_dataset_or_a_break():
    ds = large_batches()
    assert sum(1 for _ in ds) == 16
    assert kept() > 0
    with iter(ds) as batches:
        next(batches)
    assert kept() == 0
    assert sum(1 for _ in ds) == 16
    ds.close()
    assert kept() == 0
    assert sum(1 for _ in ds) == 16
    del ds, batches
    gc.collect()
    assert kept() == 0


def test_the_consumer_keeps_numpys_own_allocator():
    for _ in fl.Dataset.range(3).map(lambda x: x):
        assert recycler.enter()
        recycler.leave()


def test_a_forked_child_can_use_and_free_what_it_inherited():
    recycler.set_limit(8 * MB)
    with recycling.recycled():
        array = np.ones(MB, np.uint8)
        if not (child := os.fork()):
            del array
            os._exit(int(np.zeros(MB, np.uint8).any()))
    assert os.waitpid(child, 0)[1] == 0
    assert array.all()


def test_a_resized_array_holds_no_more_than_twice_its_size():
    recycler.set_limit(256 * MB)
    with recycling.recycled():
        array = np.ones(9, np.uint8)
        array.resize(16 * MB, refcheck=False)
        del array
        array = np.ones(9, np.uint8)
        array.resize(MB, refcheck=False)
        assert recycler.set_limit(256 * MB) >= 16 * MB  # It did not take the large block.
        array.resize(9, refcheck=False)
        recycler.set_limit(0)
        recycler.set_limit(64 * MB)
        del array
        assert recycler.set_limit(64 * MB) == 0
