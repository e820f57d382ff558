"""The stage that sleeps is the bottleneck, however slow or busy the machine is."""

import time

import pytest

import feedline as fl
from feedline import Dataset


def slow(x):
    time.sleep(0.02)
    return x


def numbers():
    return map(slow, range(8))


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: Dataset.range(8).map(slow, name="slow").batch(2), "pass num_parallel_calls=fl.AUTOTUNE"),
        (lambda: Dataset.range(16).map(slow, 2, name="slow"), "held to 2 workers"),
        (lambda: Dataset.range(4).map(slow, name="slow").repeat(2), "add cache() after it"),
        (lambda: Dataset.range(8).map(slow, name="slow").cache(), "filling a cache"),
        (lambda: Dataset.from_generator(numbers, name="slow").prefetch(), "runs on one thread"),
        (lambda: Dataset.range(8).flat_map(lambda x: Dataset.range(1).map(slow), name="slow"), "one input at a time"),
    ],
)
def test_it_names_the_slow_stage_and_what_to_do(build, advice):
    report = build().profile()
    assert report.bottleneck == "slow"
    assert advice in report.advice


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
