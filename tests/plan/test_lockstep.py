"""Ranks stay on one pass, share one checkpoint and save one dataset. Here one process plays each rank in turn."""

import json
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints


@pytest.fixture
def become(monkeypatch):
    def become(rank, world=2):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world))

    return become


def dealt(rank, buffer_size=None):
    return Dataset.range(48).shuffle(buffer_size, seed=0).distribute(rank, 2).batch(4)


def flat(batches):
    return [x for batch in batches for x in ints(batch)]


def look_and_close(ds):
    with iter(ds) as elements:
        next(elements)
        elements.state_dict()


LOOKS = {
    "next": lambda ds: next(iter(ds)),
    "closed": look_and_close,
    "take": lambda ds: list(ds.take(1)),
    "take and map": lambda ds: list(ds.take(1).map(len).prefetch(1)),
    "prefetched": lambda ds: next(iter(ds.prefetch(4))),
    "thrice": lambda ds: [next(iter(ds)) for _ in range(3)],
    "spec": lambda ds: ds.map(abs).element_spec,
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("buffer_size", [None, 16])
def test_a_look_on_one_rank_uses_no_pass(look, buffer_size):
    ranks, epochs = [dealt(rank, buffer_size) for rank in range(2)], set()
    for _ in range(3):
        look(ranks[0])
        epoch = flat(ranks[0]) + flat(ranks[1])
        assert sorted(epoch) == list(range(48))
        epochs.add(tuple(epoch))
    assert len(epochs) == 3


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_workers_that_read_ahead_do_not_make_a_look_count(become, executor):
    become(1)
    ds = Dataset.range(48).shuffle(seed=0).distribute().map(int, 2, executor=executor).batch(4)
    first = next(iter(ds))
    epoch = flat(ds)
    assert epoch == flat(dealt(1))
    assert epoch[:4] == ints(first)
    ds.close()


def test_a_pass_counts_from_its_second_element():
    left, whole = dealt(0), dealt(0)
    list(islice(left, 2))
    list(whole)
    assert flat(left) == flat(whole) != flat(dealt(0))


def test_a_pass_of_one_batch_counts_if_read_to_its_end():
    ds = Dataset.range(48).shuffle(seed=0).distribute(0, 2).batch(24)
    assert flat(ds) != flat(ds)


def test_a_loop_of_nothing_but_looks_moves_on():
    ds = dealt(0)
    assert len({tuple(next(iter(ds))) for _ in range(40)}) > 20


def test_without_distribute_every_look_is_a_pass():
    ds = Dataset.range(48).shuffle(seed=0).batch(8)
    assert ints(next(iter(ds))) != ints(next(iter(ds)))


def test_a_resumed_pass_is_followed_by_the_next():
    ds, resumed = dealt(0), dealt(0)
    with iter(ds) as batches:
        next(batches)
        state, rest = batches.state_dict(), flat(batches)
    assert flat(resumed.iterate(state=state)) == rest
    assert flat(resumed) == flat(ds)


def flattened(state, path=()):
    """As torch.distributed.checkpoint does it: dicts are opened, and so are lists that hold any."""
    if isinstance(state, dict):
        items = state.items()
    elif isinstance(state, list) and any(isinstance(item, dict) for item in state):
        items = enumerate(state)
    else:
        return {path: state}
    return {key: leaf for name, item in items for key, leaf in flattened(item, (*path, name)).items()}


def filled(template, stored, path=()):
    """Loading fills in the keys of the state that the loader already has."""
    if isinstance(template, dict):
        return {name: filled(item, stored, (*path, name)) for name, item in template.items()}
    return stored[path]


def shuffled():
    return Dataset.range(96).shuffle(16, seed=0)


def rarely_failing(x):
    return int("bad") if x % 11 == 0 else x


JOBS = {
    "dealt": lambda rank: shuffled().distribute().batch(2),
    "uneven": lambda rank: shuffled().distribute(remainder="uneven"),
    "shuffled after": lambda rank: Dataset.range(96).distribute().shuffle(8),
    "drawn after": lambda rank: shuffled().distribute().random_map(lambda x, rng: rng.integers(1000)),
    "filtered after": lambda rank: shuffled().repeat().distribute().filter(lambda x: x % 3).take(30),
    "skipped before": lambda rank: Dataset.range(96).map(rarely_failing).ignore_errors().shuffle(8, 0).distribute(),
    "sharded": lambda rank: shuffled().shard(2, rank).shuffle(4),
    "cut by hand": lambda rank: Dataset.range(rank, 96, 2).shuffle(8),
}


@pytest.mark.parametrize("build", JOBS.values(), ids=JOBS)
def test_each_key_of_a_state_may_come_from_either_rank(become, build):
    states, rests = [], []
    for rank in range(2):
        become(rank)
        with iter(build(rank)) as elements:
            list(islice(elements, 9))
            states.append(flattened(json.loads(json.dumps(elements.state_dict()))))
            rests.append(np.ravel(list(elements)).tolist())
    for key in states[0].keys() & states[1].keys():
        for chosen in range(2):
            stored = {**states[chosen], **states[1 - chosen], key: states[chosen][key]}
            for rank in range(2):
                become(rank)
                ds = build(rank)
                state = filled(iter(ds).state_dict(), stored)
                assert np.ravel(list(ds.iterate(state=state))).tolist() == rests[rank]


def save_parts(folder, build, world, ranks=None):
    for rank in range(world) if ranks is None else ranks:
        build().distribute(rank, world).save(folder)


def loaded(folder):
    return sorted(ints(Dataset.load(folder)))


def eleven():
    return Dataset.range(11)


@pytest.mark.parametrize("remainder", ["drop", "wrap", "uneven"])
def test_ranks_that_save_to_one_folder_make_one_whole_dataset(tmp_path, become, remainder):
    for rank in 2, 0, 1:
        become(rank, 3)
        eleven().shuffle(seed=0).distribute(remainder=remainder).map(lambda x: x * 2).save(tmp_path)
    assert loaded(tmp_path) == sorted(ints(Dataset.load(tmp_path).shuffle())) == list(range(0, 22, 2))


def test_shards_that_save_to_one_folder_do_too(tmp_path):
    eleven().shard(2, 0).save(tmp_path)
    assert loaded(tmp_path) == [0, 2, 4, 6, 8, 10]  # Outside a job, one shard may be meant as a sample.
    eleven().shard(2, 1).save(tmp_path)
    assert loaded(tmp_path) == list(range(11))


def test_a_missing_part_raises(tmp_path, become):
    save_parts(tmp_path / "dealt", eleven, 3, [0, 2])
    with pytest.raises(FileNotFoundError, match="2 of the 3 parts"):
        Dataset.load(tmp_path / "dealt")
    become(0)
    eleven().shard(2, 0).save(tmp_path / "sharded")
    with pytest.raises(FileNotFoundError, match="1 of the 2 parts"):
        Dataset.load(tmp_path / "sharded")


def test_a_new_save_replaces_one_of_any_number_of_ranks(tmp_path):
    for count, world in (9, 1), (10, 3), (11, 2), (12, 2), (13, 1):
        save_parts(tmp_path, lambda count=count: Dataset.range(count), world)
        assert loaded(tmp_path) == list(range(count))
    assert not list(tmp_path.glob("part-*"))


@pytest.mark.parametrize(
    "build",
    [
        lambda version: Dataset.range(10 + version),
        lambda version: Dataset.range(10).map(lambda x: x + version),
        lambda version: Dataset.from_tensor_slices(np.arange(10) + version),
    ],
    ids=["calls", "functions", "data"],
)
def test_parts_of_two_saves_are_never_joined(tmp_path, build):
    save_parts(tmp_path, lambda: build(0), 2)
    save_parts(tmp_path, lambda: build(1), 2, [0])
    with pytest.raises(fl.DataLossError, match="different saves"):
        Dataset.load(tmp_path)
    save_parts(tmp_path, lambda: build(1), 2)
    assert loaded(tmp_path) == ints(build(1))


@pytest.mark.parametrize("launched", [False, True])
def test_parts_of_two_passes_of_a_shuffle_are_never_joined(tmp_path, become, launched):
    ranks = [shuffled().distribute(*(() if launched else (rank, 2))) for rank in range(2)]
    for rank in 0, 1, 0:
        become(rank)
        ranks[rank].save(tmp_path)
    with pytest.raises(fl.DataLossError, match="different saves"):
        Dataset.load(tmp_path)
    become(1)
    ranks[1].save(tmp_path)
    assert loaded(tmp_path) == list(range(96))


def test_a_rank_may_save_again_and_have_a_function_of_its_own(tmp_path):
    save_parts(tmp_path / "again", eleven, 2, [0, 1, 0])
    for rank in range(2):
        eleven().distribute(rank, 2).map(lambda x, device=rank: x).save(tmp_path / "own")
    assert loaded(tmp_path / "again") == loaded(tmp_path / "own") == list(range(11))
