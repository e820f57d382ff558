"""The stage that sleeps is the bottleneck, however slow or busy the machine is."""

import random
import time

import pytest

import feedline as fl
from benchmarks.workloads import advice
from feedline import Dataset


def slow(x):
    time.sleep(0.02)
    return x


def numbers():
    return map(slow, range(8))


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Dataset.range(8).map(slow, name="slow").batch(2), "pass num_parallel_calls=fl.AUTOTUNE"),
        (lambda: Dataset.range(16).map(slow, 2, name="slow"), "held to 2 workers"),
        (lambda: Dataset.range(4).map(slow, fl.AUTOTUNE, name="slow").repeat(2), "add cache() after it"),
        (lambda: Dataset.range(8).map(slow, name="slow").cache(), "filling a cache"),
        (lambda: Dataset.from_generator(numbers, name="slow").prefetch(), "runs on one thread"),
        (lambda: Dataset.range(8).flat_map(lambda x: Dataset.range(1).map(slow), name="slow"), "one input at a time"),
    ],
)
def test_it_names_the_slow_stage_and_what_to_do(build, says):
    report = build().profile()
    assert report.bottleneck == "slow"
    assert says in report.advice


def test_a_second_pass_without_a_random_stage_advises_a_cache():
    ds = Dataset.range(4).map(slow, fl.AUTOTUNE, name="slow").batch(2)
    assert "every pass" not in ds.profile().advice
    list(ds)
    with iter(ds) as batches:
        list(batches)
        assert "add cache() after it" in batches.report().advice


def test_a_random_function_is_not_advised_a_cache():
    ds = Dataset.range(4).random_map(lambda x, rng: slow(x), seed=0).repeat(2)
    assert "cache()" not in ds.profile().advice


def test_a_slow_consumer_has_no_bottleneck():
    report = Dataset.range(3).batch(1).profile(step_seconds=0.3)
    assert report.bottleneck is None
    assert "keeps up" in report.advice


@pytest.mark.parametrize("name", advice.CASES)
def test_each_piece_is_given_and_keeps_the_elements(name):
    case = advice.CASES[name]
    with advice.pipeline(case, False, 40) as before, advice.pipeline(case, True, 40) as after:
        if name != "partition":
            fl.testing.assert_same(list(after), list(before))
    with advice.pipeline(case, False, 80) as before:
        assert case.says in before.profile(seconds=60).advice


def test_partitions_deal_the_same_elements():
    def dealt(applied):
        for rank in range(4):
            with advice.pipeline(advice.CASES["partition"], applied, 40, rank=rank) as ds:
                yield from ds

    assert sorted(dealt(True)) == sorted(dealt(False)) == list(range(40))


@pytest.mark.parametrize(
    "before",
    [
        lambda ds: ds.shuffle(9),
        lambda ds: ds.map(lambda x: x + random.random()),
        lambda ds: ds.shuffle(9).batch(2),
        lambda ds: ds.take(2).flat_map(lambda _: ds.shuffle(9, seed=0)),
        lambda ds: ds.take(2).interleave(lambda _: ds.random_map(lambda x, rng: rng.random(), seed=0)),
    ],
)
def test_it_never_advises_a_cache_that_would_freeze_an_order_or_draws(before):
    ds = before(fl.Dataset.range(20)).map(advice.slow, fl.AUTOTUNE).repeat(3).prefetch()
    assert "cache" not in ds.profile().advice


def test_a_cache_warns_that_it_freezes_an_inner_shuffle():
    with pytest.warns(fl.PipelineWarning, match="first draws are repeated"):
        list(Dataset.range(2).flat_map(lambda _: Dataset.range(9).shuffle(9, seed=0)).cache())


def test_stacking_in_a_maps_workers_is_measured_against_those_workers():
    report = Dataset.range(512).map(advice.slow, 4).batch(2).profile()
    mapping, stacking = report.stages[1:]
    assert stacking.load / stacking.own_seconds == pytest.approx(mapping.load / mapping.own_seconds)


def test_workers_given_as_the_name_of_a_filter_are_refused():
    with pytest.raises(TypeError, match="num_parallel_calls"):
        Dataset.range(2).filter(bool, fl.AUTOTUNE)
