"""Draws from the global generators, and from those that a function keeps."""

import functools
import random
import threading
import time
from random import randrange

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_resumes


def by_importing(x):
    import random

    return random.random()


class Keeping:
    def __init__(self, make):
        self.rng = make()

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.rng.random()


class MakingItsOwn(Keeping):
    def __init__(self):
        self.rng = None

    def __getitem__(self, index):
        self.rng = self.rng or np.random.default_rng(0)
        return self.rng.random()


MODULE_RNG = np.random.default_rng(0)


class UsingTheModules(Keeping):
    def __init__(self):
        pass

    def __getitem__(self, index):
        return MODULE_RNG.random()


class InAThreadLocal(Keeping):
    def __init__(self):
        self.local = threading.local()

    def __getitem__(self, index):
        if not hasattr(self.local, "rng"):
            self.local.rng = np.random.default_rng(0)
        return self.local.rng.random()


class FromACachedFunction(Keeping):
    def __init__(self):
        self.get = functools.cache(lambda: np.random.default_rng(0))

    def __getitem__(self, index):
        return self.get().random()


class OneForEachClass(Keeping):
    def __init__(self):
        self.rngs = {}

    def __getitem__(self, index):
        if (label := int(index) // 10) not in self.rngs:
            self.rngs[label] = np.random.default_rng(label)
        return self.rngs[label].random()


class Spawning(Keeping):
    def __init__(self):
        self.seeds = np.random.SeedSequence(0)

    def __getitem__(self, index):
        return np.random.default_rng(self.seeds.spawn(1)[0]).random()


class FromAnIterator(Keeping):
    def __init__(self):
        def draws(rng):
            while True:
                yield rng.random()

        self.draws = draws(np.random.default_rng(0))

    def __getitem__(self, index):
        return next(self.draws)


DRAWS = {
    "random": lambda x: random.random(),
    "imported by name": lambda x: randrange(2**60),
    "imported inside": by_importing,
    "numpy": lambda x: np.random.normal(),
    "only for some": lambda x: np.random.rand() if x > 20 else int(x),
}
KEEPERS = {
    "Generator": lambda: Keeping(np.random.default_rng),
    "RandomState": lambda: Keeping(np.random.RandomState),
    "Random": lambda: Keeping(random.Random),
    "made on first use": MakingItsOwn,
    "a module's": UsingTheModules,
}


def two_passes(ds):
    passes = list(ds), list(ds)
    ds.close()
    return passes


@pytest.mark.parametrize("name", DRAWS)
def test_global_draws_are_the_same_on_every_executor(name):
    source = Dataset.range(40).shuffle(seed=3)
    first, second = expected = two_passes(source.map(DRAWS[name], 2, executor="process"))
    assert len(set(first) & set(second)) == (21 if name == "only for some" else 0)
    for workers, executor in (None, "auto"), (3, "auto"), (fl.AUTOTUNE, "auto"), (3, "thread"):
        ds = Dataset.range(40).shuffle(seed=3).map(DRAWS[name], workers, executor=executor).prefetch(3)
        assert two_passes(ds) == expected


@pytest.mark.parametrize("name", KEEPERS)
def test_kept_generators_never_repeat_and_follow_the_seed(name):
    def build(workers, executor="auto", seed=0):
        return Dataset.from_sequence(KEEPERS[name](), workers, executor=executor, seed=seed)

    first, second = expected = two_passes(build(2, "process"))
    assert len({*first, *second, *build(3, seed=1)}) == 120
    assert two_passes(build(3)) == two_passes(build(fl.AUTOTUNE)) == expected
    assert_resumes(lambda: build(3), steps=[0, 17])


@pytest.mark.parametrize("calls", [None, 3, fl.AUTOTUNE])
@pytest.mark.parametrize(
    "make",
    [
        KEEPERS["Generator"],
        MakingItsOwn,
        InAThreadLocal,
        FromACachedFunction,
        OneForEachClass,
        Spawning,
        FromAnIterator,
    ],
)
def test_a_generator_differs_by_rank_and_epoch_and_resumes_wherever_it_is_kept(make, calls):
    def build(rank):
        return Dataset.range(40).shuffle(seed=0).distribute(rank, 2).map(make().__getitem__, calls)

    first, second = two_passes(build(0))
    assert len({*first, *second, *build(1)}) == 60
    with iter(build(0)) as elements:
        assert [next(elements) for _ in range(7)] == first[:7]
        assert list(build(0).iterate(state=elements.state_dict())) == first[7:]


def test_a_generator_that_a_counting_function_makes_is_seeded_from_the_next_element():
    class Counting(MakingItsOwn):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return self[x]

    functions = Counting(), Counting()
    ranks = [list(Dataset.range(40).distribute(rank, 2).map(functions[rank], 2))[1:] for rank in range(2)]
    assert len({*ranks[0], *ranks[1]}) == 38
    assert [function.calls for function in functions] == [20, 20]


@pytest.mark.parametrize(("calls", "executor"), [(None, "auto"), (2, "auto"), (2, "thread"), (2, "process")])
def test_a_constant_drawn_on_first_use_comes_from_the_functions_own_seed(calls, executor):
    class Hashing:
        def __init__(self):
            self.rng, self.factor = np.random.default_rng(42), None

        def __call__(self, x):
            if self.factor is None:
                self.factor = int(self.rng.integers(2**31))
            return self.factor

    for rank in range(2):
        with Dataset.range(20).distribute(rank, 2).map(Hashing(), calls, executor=executor).iterate() as factors:
            assert set(factors) == {Hashing()(0)}


def test_a_function_called_in_order_with_no_seed_keeps_its_generators_sequence():
    rng = np.random.default_rng(5)
    assert list(Dataset.range(9).map(lambda x: rng.random())) == np.random.default_rng(5).random(9).tolist()


def mix_up(rows):
    return np.random.beta(1, 1) * np.array(rows), random.random()


STAGES = {
    "map": lambda ds: ds.map(lambda x: (random.random(), np.random.rand()), 2),
    "collate_fn": lambda ds: ds.batch(2, collate_fn=mix_up),
    "parallel collate_fn": lambda ds: ds.batch(2, False, 2, collate_fn=mix_up),
    "filter": lambda ds: ds.filter(lambda x: random.random() < 0.5),
    "interleave": lambda ds: ds.interleave(lambda x: Dataset.from_tensors(np.random.rand()), 3, 1, 2),
    "inside flat_map": lambda ds: ds.flat_map(lambda x: Dataset.range(1).map(lambda y: random.random())),
    "after flat_map": lambda ds: ds.flat_map(Dataset.from_tensors).map(lambda x: random.random()),
    "scan": lambda ds: ds.scan(0, lambda state, x: (state, random.random())),
    "inside a function": lambda ds: ds.map(lambda x: sum(Dataset.range(1).map(lambda y: random.random()))),
}


def shown(elements):
    return list(map(repr, elements))


@pytest.mark.parametrize("name", STAGES)
def test_draws_differ_by_seed_pass_and_rank_and_resume_exactly(name):
    def build(seed=0, rank=0):
        return STAGES[name](Dataset.range(80).shuffle(seed=seed).distribute(rank, 2, remainder="uneven")).prefetch(2)

    ds = build()
    runs = [shown(each) for each in (ds, ds, build(seed=1), build(rank=1))]
    assert shown(build()) == runs[0]
    assert len(set(map(tuple, runs))) == 4
    assert len(set(runs[0])) == len(runs[0])
    assert_resumes(build, steps=[0, 7])


@pytest.mark.parametrize("name", STAGES)
def test_the_trainers_own_draws_are_left_alone(name):
    def train(elements):
        random.seed(1), np.random.seed(1)
        return [(random.random(), time.sleep(0.0005), np.random.normal()) for _ in elements]

    steps = train(STAGES[name](Dataset.range(200)).prefetch(4))
    assert steps == train(steps)


def test_ranks_with_no_distribute_draw_apart(monkeypatch):
    def draws(rank):
        monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
        return set(Dataset.range(9).map(DRAWS["random"]))

    assert not draws(0) & draws(1)


@pytest.mark.parametrize(
    "deal", [lambda ds, rank: ds.distribute(rank, 2, remainder="uneven"), lambda ds, rank: ds.shard(2, rank)]
)
def test_ranks_agree_on_the_draws_before_they_are_dealt(deal):
    def kept():
        return Dataset.range(200).filter(lambda x: random.random() < 0.5)

    assert sorted([*deal(kept(), 0), *deal(kept(), 1)]) == list(kept())


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2}, {"executor": "process"}])
@pytest.mark.parametrize("draw", [DRAWS["numpy"], Keeping(random.Random).__getitem__])
def test_a_cache_after_draws_warns(draw, options):
    ds = Dataset.range(4).map(draw, **options).cache()
    with pytest.warns(fl.PipelineWarning, match="first draws are repeated"):
        list(ds)
    ds.close()


def test_a_cache_after_a_function_that_seeds_itself_does_not_warn():
    def noise(x):
        np.random.seed(x)
        return np.random.rand()

    assert list(Dataset.range(3).map(noise).cache()) == [np.random.RandomState(x).rand() for x in range(3)]
