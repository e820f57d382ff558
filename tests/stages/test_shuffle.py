import json

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.engine import keys
from tests.support import ints, unrewritten, write_numbers


def chi_square(counts):
    """In standard deviations from what uniform counts would give."""
    freedom = np.prod(np.array(counts.shape) - 1)
    return (((counts - counts.mean()) ** 2 / counts.mean()).sum() - freedom) / np.sqrt(2 * freedom)


def order(ds):
    return np.concatenate(list(ds.batch(4096)))


@pytest.mark.parametrize("buffer_size", [None, 8, 100])
@pytest.mark.parametrize("over", ["seeds", "epochs"])
def test_every_element_is_as_likely_at_every_place(buffer_size, over):
    shared = Dataset.range(8).shuffle(buffer_size, seed=0)
    counts = np.zeros((8, 8))
    for run in range(800):
        ds = shared if over == "epochs" else Dataset.range(8).shuffle(buffer_size, seed=run)
        counts[np.arange(8), list(ds)] += 1
    assert abs(chi_square(counts)) < 4


def test_a_large_permutation_is_one_and_is_uniform():
    size = 300_007
    permuted = keys.permute(keys.mix(1), np.arange(size), size)
    assert (np.sort(permuted) == np.arange(size)).all()
    assert abs(chi_square(np.histogram2d(np.arange(size), permuted, 32)[0])) < 4
    assert abs(chi_square(np.histogram2d(permuted[:-1], permuted[1:], 32)[0])) < 4


@pytest.mark.parametrize("buffer_size", [None, 4000])
def test_neighbouring_seeds_and_epochs_are_unrelated(buffer_size):
    def run(seed, epoch):
        return np.array(list(Dataset.range(4000).shuffle(buffer_size, seed).iterate(epoch=epoch)))

    orders = [run(0, 0), run(0, 1), run(1, 0), run(1, 1), run(2, 0)]
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 0.07


@pytest.mark.parametrize("size", [1, 2, 50, 70_000])
def test_output_k_is_among_the_first_k_plus_n_inputs(size):
    found = order(Dataset.range(100_000).shuffle(size, seed=3))
    assert (found < np.arange(100_000) + size).all()
    assert (found == np.arange(100_000) + size - 1).any()
    assert (np.sort(found) == np.arange(100_000)).all()


def test_moving_data_and_moving_indices_give_one_order():
    ds = Dataset.from_tensor_slices(np.arange(30_000)).shuffle(1000, seed=1, reshuffle_each_iteration=False)
    streamed = Dataset.from_generator(lambda: range(30_000)).shuffle(1000, seed=1, reshuffle_each_iteration=False)
    assert list(ds) == list(unrewritten(ds)) == list(streamed) == list(ds)


def test_elements_may_change_layout_in_the_buffer():
    ds = Dataset.from_tensor_slices(np.arange(20)).concatenate(Dataset.range(20, 40).map(int)).shuffle(15, seed=0)
    assert sorted(ints(ds)) == list(range(40))


def test_a_state_behind_a_large_buffer_is_small(tmp_path):
    paths = fl.io.write_tfrecords((b"%06d" % i + bytes(100_000) for i in range(2600)), tmp_path / "big")
    ds = fl.TFRecordDataset(paths).shuffle(2000, seed=0).map(lambda record: int(record[:6]))
    elements = iter(ds)
    first = [next(elements) for _ in range(300)]
    state = json.dumps(elements.state_dict())
    assert len(state) < 4096
    rest = list(ds.iterate(state=json.loads(state)))
    assert rest == list(elements)
    assert sorted(first + rest) == list(range(2600))


def test_resuming_reads_back_only_a_few_buffers():
    calls = []
    ds = Dataset.range(200_000).map(lambda x: calls.append(x) or x).shuffle(100, seed=0).batch(1000)
    elements = iter(ds)
    for _ in range(150):
        next(elements)
    state, expected = elements.state_dict(), next(elements)
    calls.clear()
    assert (next(ds.iterate(state=state)) == expected).all()
    assert min(calls) > 130_000


def test_a_global_shuffle_mixes_sorted_classes(tmp_path):
    paths = write_numbers(tmp_path / "sorted", np.arange(100_000) // 10_000)
    assert set(ints(fl.TFRecordDataset(paths).shuffle(seed=0).take(256))) == set(range(10))


def test_without_random_access_it_names_the_ways_out(tmp_path):
    compressed = fl.TFRecordDataset(write_numbers(tmp_path / "zipped", range(9), compression="GZIP"))
    assert len(compressed) == 9
    for ds in compressed, Dataset.range(9).filter(bool), Dataset.from_generator(list):
        with pytest.raises(fl.NoRandomAccessError, match=r"cache\(path\)"):
            ds.shuffle()
    assert sorted(ints(compressed.cache(tmp_path / "cache").shuffle())) == list(range(9))


def test_only_iterating_uses_up_a_pass(capsys):
    ds, fresh = (Dataset.range(50).shuffle(seed=0) for _ in range(2))
    len(ds), ds.peek(), ds.element_spec, ds.explain(), ds.profile(), ds[3], iter(ds), list(ds.iterate(epoch=7))
    assert list(ds) == list(fresh.iterate(epoch=0))
    assert list(ds.take(50)) == list(fresh.iterate(epoch=1))


def test_one_shuffled_dataset_zipped_with_itself_stays_aligned():
    shuffled = Dataset.range(99).shuffle(20)
    assert all(a == b for a, b in Dataset.zip(shuffled, shuffled.map(int)).repeat(2))


def test_random_maps_with_one_seed_draw_apart():
    def draw(*arguments):
        return *arguments[:-1], arguments[-1].random()

    ds = Dataset.range(50).random_map(draw, seed=0).random_map(draw, seed=0).repeat(2)
    assert len({value for _, *values in ds for value in values}) == 200


@pytest.mark.parametrize("size", [0, 1, 2, 3, 255, 256, 70_000])
def test_a_permutation_sorts_the_hashes(size):
    assert keys.permutation(7, size).tolist() == np.argsort(keys.hashes(7, np.arange(size))).tolist()
