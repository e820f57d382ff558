"""Random chains with ranks, errors, caches and restarts, in which every element is accounted for.

A value is `1000 * number + noise`. The model follows the numbers in plain Python, and restarts must repeat the noise
too. A chain is Python source, so a failure prints a line to paste.
"""

import json
import random
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl

UNIT, PASSES = 1000, 2


def fail(modulus, residue):
    def check(x):
        if x // UNIT % modulus == residue:
            raise ValueError(x)
        return x

    return check


def children(x):
    return fl.Dataset.range(4 * (x // UNIT), 4 * (x // UNIT) + x // UNIT % 4).map(lambda n: n * UNIT + x % UNIT)


def noisy(x, rng):
    return x // UNIT * UNIT + (x + rng.integers(UNIT)) % UNIT


def values(size):
    return np.arange(size) * UNIT


NAMES = {"Dataset": fl.Dataset, "fail": fail, "children": children, "noisy": noisy, "values": values}
SOURCES = [
    "Dataset.range(0, {size} * 1000, 1000)",
    "Dataset.from_tensor_slices(values({size}))",
    "Dataset.from_generator(lambda: iter(values({size})))",
]


class Step(NamedTuple):
    source: str
    model: object = lambda n: [n]  # The numbers that one number becomes.
    shuffles: bool = False


def random_step(rng, kind, place):
    modulus, width, seed = rng.randint(2, 7), rng.randint(1, 5), rng.randint(0, 3)
    residue, workers = rng.randint(0, modulus - 1), rng.choice([None, 2])
    failing = f"fail({modulus}, {residue})"

    def kept(n):
        return [] if n % modulus == residue else [n]

    def born(n):
        return [4 * n + k for k in range(n % 4)]

    return {
        "map": Step(f".map(lambda x: x + {width * UNIT}, {workers})", lambda n: [n + width]),
        "noise": Step(f".random_map(noisy, {workers}, seed={seed})"),
        "filter": Step(f".filter(lambda x: x // 1000 % {modulus} != {residue})", kept),
        "fail": Step(f".map({failing}, {workers})", kept),
        "fail inside": Step(
            f".flat_map(lambda x: children(x).map({failing}))", lambda n: [m for c in born(n) for m in kept(c)]
        ),
        "ignore": Step(".ignore_errors()"),
        "flat_map": Step(".flat_map(children)", born),
        "interleave": Step(f".interleave(children, {width}, {seed + 1}, {workers})", born, shuffles=True),
        "buffer": Step(f".shuffle({width * modulus}, seed={seed})", shuffles=True),
        "permute": Step(f".shuffle(seed={seed})", shuffles=True),
        "memory": Step(".cache()"),
        "disk": Step(f".cache(folder + '/{place}')"),
        "rebatch": Step(f".batch({width}).unbatch()"),
        "prefetch": Step(f".prefetch({width})"),
    }[kind]


KINDS = [
    "map", "noise", "filter", "fail", "fail", "fail inside", "ignore", "flat_map", "interleave", "buffer", "buffer",
    "permute", "permute", "memory", "disk", "disk", "rebatch", "prefetch",
]  # fmt: skip


class Chain(NamedTuple):
    source: str
    size: int
    before: list  # The steps before the ranks part.
    after: list
    world: int
    remainder: str
    counts: set  # How many elements the ranks may share out.

    def build(self, rank, folder):
        ds = eval(self.source, {**NAMES, "rank": rank, "folder": folder})
        return ds.with_options(fl.Options(executor="thread"))  # Worker processes would take most of the time.


def random_chain(rng):
    size, world = rng.randint(4, 24), rng.choice([2, 2, 3, 3, 4, 1])
    remainder = rng.choice(["drop", "wrap", "uneven", "shard"])
    source = rng.choice(SOURCES).format(size=size)
    has_access, unguarded, sides = "generator" not in source, False, ([], [])
    counts = {size}
    for side in sides:
        for kind in rng.choices(KINDS, k=rng.randint(1, 4)):
            needs_cache = kind == "permute" and not has_access
            for each in ["memory", kind] if needs_cache else [kind]:
                side.append(random_step(rng, each, f"{len(sides[0])}-{len(sides[1])}"))
                source += side[-1].source
                has_access = each in ("memory", "disk") or (has_access and each in ("map", "noise", "fail", "permute"))
                unguarded = each.startswith("fail") or (unguarded and each != "ignore")
                if side is sides[0]:
                    # Ranks that read by index are dealt the failing elements too, unless those are dropped first.
                    pending = unguarded and each in ("map", "noise", "fail", "permute", "prefetch")
                    counts = (counts if pending else set()) | {len(modelled(range(size), side))}
        if side is sides[0]:
            dealing = f".distribute(rank, {world}, remainder={remainder!r})"
            source += f".shard({world}, rank)" if remainder == "shard" else dealing
    source += ".ignore_errors()" * unguarded + rng.choice(["", ".batch(3)"])
    if len(modelled(range(size), sides[0])) < world:  # Dropping every element is an error of its own.
        return random_chain(rng)
    return Chain(source, size, *sides, world, remainder, counts)


def modelled(numbers, steps):
    for step in steps:
        numbers = [new for number in numbers for new in step.model(number)]
    return list(numbers)


def account(chain, ranks):
    """`ranks` has the numbers that each rank got in one pass."""
    dealt, world = modelled(range(chain.size), chain.before), chain.world

    def change(count):
        return {"drop": -(count % world), "wrap": -count % world}.get(chain.remainder, 0)

    if len(chain.counts) == 1 and not any(step.shuffles for step in chain.before):
        stream = (dealt * 2)[: len(dealt) + change(len(dealt))]
        arrange = sorted if any(step.shuffles for step in chain.after) else list
        expected = [modelled(stream[rank::world], chain.after) for rank in range(world)]
        assert list(map(arrange, ranks)) == list(map(arrange, expected))
        return
    # The model cannot tell which elements make the short round, only how many they are.
    seen = Counter(number for rank in ranks for number in rank)
    families = [family for number in dealt if (family := modelled([number], chain.after))]
    assert seen.keys() <= {number for family in families for number in family}
    assert all(len({seen[number] for number in family}) == 1 for family in families)
    odd = [seen[family[0]] for family in families if seen[family[0]] != 1]
    assert set(odd) <= {0 if chain.remainder == "drop" else 2}
    # An element that later steps drop leaves no trace of having been in that round.
    assert any(0 <= abs(change(count)) - len(odd) <= count - len(families) for count in chain.counts)


def plain(elements):
    return [np.atleast_1d(element).tolist() for element in elements]


def restarted(build, stops, looks):
    """All passes, by a job that starts anew from its state after each of that pass's `stops` elements."""
    ds, passes = build(), []
    with ds.iterate(epoch=0) as iterator:  # This leaves the caches partly full.
        plain(islice(iterator, looks))
    for stops_of_pass in stops:
        iterator, elements = iter(ds), []
        for stop in stops_of_pass:
            with iterator, closing(ds):
                elements += plain(islice(iterator, stop - len(elements)))
                state = json.dumps(iterator.state_dict())
            ds = build()
            iterator = ds.iterate(state=json.loads(state))
        passes.append(elements + plain(iterator))
    return passes


@pytest.mark.filterwarnings("ignore:(?s).*different numbers of steps:feedline.errors.PipelineWarning")
@pytest.mark.filterwarnings("ignore:(?s).*comes before this cache:feedline.errors.PipelineWarning")
@pytest.mark.parametrize("seed", range(40))
def test_every_element_comes_once_in_each_pass_and_restarts_change_nothing(seed, tmp_path):
    rng = random.Random(seed)
    chain = random_chain(rng)
    print(chain.source)
    # The first pass fills the caches, whose folders the ranks share, and the second reads them.
    datasets = [chain.build(rank, f"{tmp_path}/warm") for rank in range(chain.world)]
    passes = [[plain(ds) for ds in datasets] for _ in range(PASSES)]
    for ranks in passes:
        account(chain, [[value // UNIT for element in rank for value in element] for rank in ranks])
    rank, caches, looks = rng.randrange(chain.world), rng.choice(["cold", "cold", "warm"]), rng.randint(0, 1)
    whole = [ranks[rank] for ranks in passes]
    stops = [sorted(rng.choices(range(len(each) + 1), k=rng.choice([1, 1, 2]))) for each in whole]
    print(f"Rank {rank} looks at {looks} and restarts at {stops}, with {caches} caches on disk.")
    assert restarted(partial(chain.build, rank, f"{tmp_path}/{caches}"), stops, looks) == whole


def test_a_gap_that_was_served_from_a_partly_full_cache_does_not_refuse_a_restart():
    def build():
        return fl.Dataset.from_tensor_slices(values(3000)).map(fail(5000, 1)).cache().shuffle(50, 0).ignore_errors()

    assert restarted(build, [[60]], looks=1) == [plain(build())]


def test_a_failure_that_is_read_again_to_fill_the_last_round_is_skipped_once_on_a_restart():
    def build():
        good = fl.Dataset.from_tensor_slices(values(8)).map(fail(8, 0)).shuffle(2, 0).ignore_errors()
        return good.distribute(1, 2, remainder="wrap").shuffle(8, 0)

    assert restarted(build, [[1]], looks=0) == [plain(build())]
