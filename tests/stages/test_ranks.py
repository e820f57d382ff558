import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, write_numbers


@pytest.fixture
def files(tmp_path):
    spans = range(10), range(10, 45), range(45, 145)
    return [path for span in spans for path in write_numbers(tmp_path / f"part-{span.start}", span)]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("remainder", "counts", "distinct"),
    [("drop", [36] * 4, 144), ("wrap", [37] * 4, 145), ("uneven", [37, 36, 36, 36], 145)],
)
def test_unequal_files_give_equal_steps(files, shuffled, remainder, counts, distinct):
    def rank(number):
        ds = fl.TFRecordDataset(files)
        return (ds.shuffle(seed=0) if shuffled else ds).distribute(number, 4, remainder=remainder)

    dealt = [ints(rank(number)) for number in range(4)]
    assert list(map(len, dealt)) == counts == [len(rank(number)) for number in range(4)]
    assert len(set().union(*dealt)) == distinct


def test_the_masked_mean_is_the_single_process_mean(files):
    ds = fl.TFRecordDataset(files).map(lambda record: {"x": int(record) ** 2}, fl.AUTOTUNE)
    ranks = [list(ds.distribute(rank, 4, remainder="pad").batch(8)) for rank in range(4)]
    assert {len(batches) for batches in ranks} == {5}
    kept = np.concatenate([batch["x"][batch["mask"]] for batches in ranks for batch in batches])
    assert (len(kept), kept.mean()) == (145, (np.arange(145) ** 2).mean())


def test_more_ranks_than_elements():
    assert [ints(Dataset.range(2).distribute(rank, 5, remainder="wrap")) for rank in range(5)] == [
        [0],
        [1],
        [0],
        [1],
        [0],
    ]


@pytest.mark.parametrize(
    "middle",
    [
        lambda ds: ds,
        lambda ds: ds.shuffle(seed=0),
        lambda ds: ds.shuffle(9, seed=0).repeat(1),
        lambda ds: ds.random_map(lambda x, rng: x, seed=0),
        lambda ds: Dataset.zip(ds, Dataset.counter()).map(lambda x, _: x),
    ],
)
def test_a_rank_reads_only_its_own(middle):
    read = []

    class Source:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            read.append(index)
            return index

    found = ints(middle(Dataset.from_sequence(Source())).distribute(1, 4))
    assert (len(found), found) == (10, read)


def test_ranks_come_from_the_launcher(monkeypatch):
    ds = Dataset.range(6).distribute()
    assert len(ds) == 6
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ints(ds) == [1, 4]


def test_an_unseeded_shuffle_before_it_raises():
    with pytest.raises(ValueError, match="no seed"):
        Dataset.range(9).shuffle(3).map(abs).distribute(0, 2)


def test_an_unseeded_shuffle_inside_a_function_before_it_raises():
    ds = Dataset.range(3).flat_map(lambda x: Dataset.range(9).shuffle(3)).distribute(0, 2)
    with pytest.raises(ValueError, match="no seed"):
        list(ds)


def test_ranks_never_share_draws():
    ranks = [Dataset.range(40).distribute(rank, 2).random_map(lambda x, rng: rng.random(), seed=0) for rank in range(2)]
    assert len({value for ds in ranks for value in ds}) == 40


@pytest.mark.parametrize("tail", [lambda ds: ds.batch(3), lambda ds: ds.shuffle(5, seed=1).batch(3).repeat(2)])
def test_one_ranks_state_restores_every_rank(files, tail):
    def rank(number):
        return tail(fl.TFRecordDataset(files).shuffle(20, seed=0).distribute(number, 3).map(int))

    first = iter(rank(0))
    for _ in range(7):
        next(first)
    for number in range(3):
        fl.testing.assert_same(list(rank(number).iterate(state=first.state_dict())), list(rank(number))[7:])


@pytest.mark.parametrize("buffer_size", [None, 20])
def test_a_changed_world_size_loses_and_repeats_nothing(files, buffer_size):
    def rank(number, world):
        ds = fl.TFRecordDataset(files).shuffle(buffer_size, seed=0)
        return ds.distribute(number, world, remainder="uneven").map(int, fl.AUTOTUNE).batch(4)

    old = [iter(rank(number, 4)) for number in range(4)]
    seen = [x for elements in old for _ in range(3) for x in next(elements)]
    seen += [x for number in range(3) for batch in rank(number, 3).iterate(state=old[2].state_dict()) for x in batch]
    assert sorted(seen) == list(range(145))


def test_a_changed_world_size_is_refused_behind_a_buffer():
    elements = iter(Dataset.range(99).distribute(0, 4).shuffle(5, seed=0))
    next(elements)
    with pytest.raises(fl.CheckpointError, match=r"4 ranks.*now 2.*shuffle"):
        Dataset.range(99).distribute(0, 2).shuffle(5, seed=0).iterate(state=elements.state_dict())


@pytest.mark.parametrize("source", [Dataset.range(1000), Dataset.from_generator(lambda: range(1000))])
def test_a_split_is_disjoint_and_never_changes(source):
    train, validation = source.split([0.8, 0.2], seed=1)
    assert sorted(ints(train) + ints(validation)) == list(range(1000))
    assert ints(validation) == ints(validation) == ints(source.split([0.8, 0.2], seed=1)[1])
    assert ints(validation) != ints(source.split([0.8, 0.2], seed=2)[1])
    assert abs(len(ints(validation)) - 200) < 50


def test_a_split_of_a_changing_order_is_refused():
    with pytest.raises(ValueError, match="leak"):
        Dataset.range(9).shuffle(seed=0).split([0.5, 0.5])


@pytest.mark.filterwarnings("error::feedline.PipelineWarning")
def test_a_full_shuffle_after_distribute_keeps_the_ranks_even(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert sorted(Dataset.range(8).distribute().shuffle(seed=0)) == [1, 3, 5, 7]
