"""Mixtures whose weights are shares of tokens, and what the report says of a mixture."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_resumes, assert_same

MEANS, SIZES, WEIGHTS = (40, 8, 120), (300, 500, 200), [0.5, 0.3, 0.2]


def source(number):
    lengths = np.random.default_rng(number).integers(1, 2 * MEANS[number], SIZES[number])
    tokens = fl.Ragged(np.full(lengths.sum(), number), [0, *lengths.cumsum()])
    return Dataset.from_tensor_slices({"input_ids": tokens, "id": np.arange(SIZES[number]) + 1000 * number})


def mixture(weights=WEIGHTS, by="input_ids", seed=0, then=Dataset.repeat, **options):
    return Dataset.sample_from_datasets([then(source(n)) for n in range(3)], weights, seed, by=by, **options)


def shares(rows):
    tokens = np.bincount(np.concatenate([row["input_ids"] for row in rows]))
    return tokens / tokens.sum()


def ids(rows):
    return [int(row["id"]) for row in rows]


@pytest.mark.parametrize("by", ["input_ids", lambda row: len(row["input_ids"].tolist())])
@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.partition(4), lambda ds: ds.distribute(1, 2)])
def test_weights_are_shares_of_tokens(by, then):
    np.testing.assert_allclose(shares(then(mixture(by=by)).take(8000)), WEIGHTS, atol=0.025)


def test_the_seed_decides_the_order_and_chunks_do_not():
    expected = ids(mixture().take(900))
    one_by_one = mixture(then=lambda ds: Dataset.from_generator(lambda: iter(ds)).prefetch(1).repeat())
    assert ids(one_by_one.take(900)) == expected != ids(mixture(seed=1).take(900))


def test_finite_sources_give_each_element_once_or_stop_with_the_first():
    assert sorted(ids(mixture(then=lambda ds: ds))) == [n * 1000 + i for n in range(3) for i in range(SIZES[n])]
    stopped = ids(mixture(then=lambda ds: ds, stop_on_empty_dataset=True))
    assert stopped[-1] == 1499 and len(stopped) < sum(SIZES)


@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.partition(3, executor="process")])
def test_it_resumes(then):
    assert_resumes(lambda: then(mixture()).take(400), steps=[0, 1, 57, 399], max_elements=400)


def test_a_bad_length_names_its_element_and_costs_only_that():
    ds = mixture(by=lambda row: -1 if row["id"] == 7 else 1, then=lambda ds: ds)
    with pytest.raises(ValueError, match="not -1"):
        list(ds)
    assert len(set(ids(ds.ignore_errors())) - {7}) == sum(SIZES) - 1


def test_a_resume_can_change_the_weights_behind_a_buffer():
    def build(weights):
        return mixture(weights, then=lambda ds: ds).shuffle(50, seed=0)

    with iter(build(WEIGHTS)) as rows:
        before, state = list(islice(rows, 200)), json.loads(json.dumps(rows.state_dict()))
    with build([0.1, 0.1, 0.8]).iterate(state=state) as rows:
        middle, state = list(islice(rows, 20)), rows.state_dict()
        after = list(rows)
    assert_same(list(build([0.1, 0.1, 0.8]).iterate(state=state)), after)
    assert set(Counter(ids(before + middle + after)).values()) == {1} and len(before + middle + after) == sum(SIZES)
    assert shares(after[150:400])[2] > 0.6


@pytest.mark.parametrize("by", [None, "input_ids"])
@pytest.mark.parametrize("then", [lambda ds: ds, lambda ds: ds.partition(4, executor="process").distribute(0, 2)])
def test_the_report_gives_each_share_and_the_passes(by, then):
    streamed = source(1).filter(lambda row: True, name="forums").repeat(40)
    mixed = Dataset.sample_from_datasets([source(0).repeat(4), streamed], [0.7, 0.3], 0, by=by)
    with iter(then(mixed)) as rows:
        found, report = list(rows), rows.report()
    first, second = next(stage.sources for stage in report.stages if stage.sources)
    expected = shares(found)[0] if by else np.mean([row["id"] < 1000 for row in found])
    assert (first.share, first.passes, second.passes) == (pytest.approx(expected), 4, 40)
    assert "source 1 (forums) gave" in repr(report) and json.dumps(report.to_dict())


def test_the_report_keeps_the_users_numbers_and_says_when_it_counts_only_finished_passes():
    known, unknown = Dataset.range(10).repeat(), Dataset.range(10**6).filter(lambda n: n >= 0).repeat()
    with iter(Dataset.sample_from_datasets([known, unknown, known], [0, 0.5, 0.5], seed=0).take(100)) as mixed:
        list(mixed)
        (sources,) = (stage.sources for stage in mixed.report().stages if stage.sources)
    assert [(source.elements > 0, source.only_finished) for source in sources] == [(0, 0), (1, 1), (1, 0)]
    assert "has finished 0 passes" in " ".join(str(mixed.report()).split())
