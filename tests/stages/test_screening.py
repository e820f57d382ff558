"""`ignore_errors` costs the bad elements alone, counts them through caches, and says how many there were."""

import json
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints


def with_odd(places, odd=lambda x: np.full(3, x), count=20, **options):
    return Dataset.range(count).map(lambda x: odd(x) if x in places else np.full(2, x), **options)


def firsts(batches):
    return [batch[:, 0].tolist() for batch in batches]


def batches_without(places, size, count=20):
    kept = [x for x in range(count) if x not in places]
    return [kept[start : start + size] for start in range(0, len(kept), size)]


def failing(places, count=20, **options):
    return Dataset.range(count).map(lambda x: int("bad") if x in places else x, **options)


def lines(caplog):
    return [message for message in caplog.messages if "skipped" in message]


@pytest.mark.parametrize("places", [(), (0,), (5,), (3, 4), (0, 1), (1, 9, 19), (19,), (16,)], ids=str)
def test_a_misshapen_element_costs_only_itself(places):
    assert firsts(with_odd(places).batch(4).ignore_errors()) == batches_without(places, 4)


@pytest.mark.parametrize(("places", "size"), [((4,), 2), ((5,), 2), ((18,), 6), ((19,), 6), ((18,), 2)], ids=str)
def test_one_against_one_is_decided_by_the_other_batches(places, size):
    assert firsts(with_odd(places).batch(size).ignore_errors()) == batches_without(places, size)


def test_one_against_one_with_nothing_to_go_by_is_raised():
    with pytest.raises(ValueError, match="which of the elements"):
        list(with_odd((0,), count=2).batch(2).ignore_errors())


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_workers_that_stack_early_lose_no_more(executor):
    ds = with_odd((5, 130), count=200, num_parallel_calls=2, executor=executor).batch(8).prefetch(2).ignore_errors()
    assert firsts(ds) == batches_without((5, 130), 8, 200)
    ds.close()


@pytest.mark.parametrize("odd", [lambda x: None, lambda x: {"a": x}, lambda x: x, lambda x: b"text"])
def test_an_element_of_another_kind_costs_only_itself(odd):
    assert firsts(with_odd((6,), odd).batch(4).ignore_errors()) == batches_without((6,), 4)


def test_drop_remainder_keeps_batches_whole():
    assert firsts(with_odd((2, 17)).batch(4, True).ignore_errors()) == batches_without((2, 17), 4)[:-1]


def test_an_element_too_long_for_its_padding_costs_only_itself():
    ds = with_odd((6,), lambda x: np.full(9, x)).padded_batch(4, padded_shapes=[5]).ignore_errors()
    assert firsts(ds) == batches_without((6,), 4)


def test_lengths_that_padding_evens_out_are_not_misshapen():
    assert firsts(with_odd((6,)).padded_batch(4).ignore_errors()) == batches_without((), 4)


def test_a_record_that_does_not_parse_costs_only_itself():
    records = [fl.io.encode_example({"x": [x] * (3 if x == 6 else 2)}) for x in range(20)]
    records[13] = b"\xff\xff"
    ds = Dataset.from_tensor_slices(records).batch(4).parse_example({"x": fl.io.FixedLenFeature([2], np.int64)})
    assert firsts(batch["x"] for batch in ds.ignore_errors()) == batches_without((6, 13), 4)


def test_a_batch_before_a_cache_is_screened_too(tmp_path):
    for _ in range(2):
        assert firsts(with_odd((5,)).batch(4).cache(tmp_path).ignore_errors()) == batches_without((5,), 4)


def test_without_ignore_errors_a_misshapen_element_raises():
    for ds in with_odd((5,)).batch(4), with_odd((5,)).ignore_errors().batch(4):
        with pytest.raises(ValueError, match="shape"):
            list(ds)


def test_elements_that_mostly_differ_are_raised():
    with pytest.raises(ValueError, match="shape"):
        list(Dataset.range(1, 40).map(np.ones).batch(8).ignore_errors())


def test_each_misshapen_element_counts_towards_max_errors():
    assert firsts(with_odd((4, 5)).batch(8).ignore_errors(max_errors=2)) == batches_without((4, 5), 8)
    with pytest.raises(ValueError, match="max_errors=1"):
        list(with_odd((4, 5)).batch(8).ignore_errors(max_errors=1))


@pytest.mark.parametrize("steps", range(5))
def test_screened_batches_resume(steps):
    ds = with_odd((1, 9, 10)).batch(4).ignore_errors()
    with iter(ds) as batches:
        seen = firsts(islice(batches, steps))
        state = json.loads(json.dumps(batches.state_dict()))
    assert seen + firsts(ds.iterate(state=state)) == batches_without((1, 9, 10), 4)


SOUND = [x for x in range(20) if x not in (3, 8, 15)]
AROUND_A_CACHE = {
    "after": lambda ds, path, most: ds.cache(path).ignore_errors(max_errors=most),
    "before": lambda ds, path, most: ds.ignore_errors(max_errors=most).cache(path),
    "shuffled": lambda ds, path, most: ds.cache(path).shuffle(seed=0).ignore_errors(max_errors=most),
    "two caches": lambda ds, path, most: ds.cache(path).map(int).cache().ignore_errors(max_errors=most),
}


@pytest.mark.parametrize("build", AROUND_A_CACHE.values(), ids=AROUND_A_CACHE)
def test_max_errors_holds_for_a_cache_that_another_run_filled(tmp_path, build):
    for most in None, 3:
        assert sorted(ints(build(failing((3, 8, 15)), tmp_path, most))) == SOUND
    with pytest.raises(ValueError, match="max_errors=2"):
        list(build(failing((3, 8, 15)), tmp_path, 2))


@pytest.mark.parametrize("build", AROUND_A_CACHE.values(), ids=AROUND_A_CACHE)
@pytest.mark.parametrize("on_disk", [False, True])
def test_trying_again_does_not_get_past_max_errors(tmp_path, build, on_disk):
    ds = build(failing((3, 8, 15)), tmp_path if on_disk else "", 2)
    for _ in range(4):
        with pytest.raises(ValueError, match="max_errors=2"):
            list(ds)


@pytest.mark.parametrize("build", AROUND_A_CACHE.values(), ids=AROUND_A_CACHE)
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_error_counts_once_in_each_pass_over_a_cache(tmp_path, caplog, build, on_disk):
    ds = build(failing((3, 8, 15)), tmp_path if on_disk else "", 3)
    list(ds.take(5))
    caplog.clear()
    for _ in range(3):
        assert sorted(ints(ds)) == SOUND
    assert ["skipped 3 elements" in line for line in lines(caplog)] == [True] * 3


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_errors_of_workers_are_stored_with_the_cache(tmp_path, executor):
    cached = failing((3, 8, 15), num_parallel_calls=2, executor=executor).cache(tmp_path)
    assert ints(cached.ignore_errors()) == SOUND
    with pytest.raises(ValueError, match=r"lacks 3 elements.*max_errors=2"):
        list(cached.ignore_errors(max_errors=2))
    cached.close()


def test_stored_and_new_errors_add_up(tmp_path):
    cached = failing((3, 8, 15)).cache(tmp_path).map(lambda x: int("bad") if x == 0 else x)
    assert ints(cached.ignore_errors(max_errors=4)) == SOUND[1:]
    with pytest.raises(ValueError, match="max_errors=3"):
        list(cached.ignore_errors(max_errors=3))


def test_a_cache_with_gaps_is_not_served_to_a_strict_reader(tmp_path):
    cached = failing((3,)).cache(tmp_path)
    list(cached.ignore_errors())
    with pytest.raises(ValueError, match="bad"):
        list(cached)


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_each_pass_logs_one_line_with_the_count(caplog, executor):
    ds = failing((3, 8, 15), num_parallel_calls=2, executor=executor).ignore_errors().repeat(2)
    for _ in range(2):
        with iter(ds) as elements:
            list(elements)
    assert ["skipped 6 elements" in line and "bad" in line for line in caplog.messages] == [True, True]
    ds.close()


def test_several_ignore_errors_share_the_line(caplog):
    inner = Dataset.range(2).flat_map(lambda _: failing((1,)).ignore_errors())
    list(inner.concatenate(failing((3, 4)).ignore_errors()))
    assert ["skipped 4 elements" in line for line in caplog.messages] == [True]


def test_a_pass_that_is_left_early_logs_too(caplog):
    with iter(failing((0,)).ignore_errors()) as elements:
        next(elements)
    assert ["skipped 1 element " in line for line in caplog.messages] == [True]


def test_a_pass_that_skips_nothing_is_silent(caplog):
    assert ints(failing(()).ignore_errors()) == list(range(20))
    assert caplog.messages == []
