"""Stages made in a loop keep their values, and a single function sees later changes."""

import functools
import pickle

import cloudpickle
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, run_script

ONE = Dataset.range(1)


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2}, {"executor": "process"}])
def test_a_loops_variable_is_kept_and_the_others_stay_live(options):
    scale, parts = 1, []
    for label in range(3):
        parts.append(ONE.map(lambda _: label * scale, **options))  # noqa: B023
    label, scale = 9, 10
    assert [part.get_single_element() for part in parts] == [0, 10, 20]
    for part in parts:
        part.close()


def test_every_kind_of_stage_and_function_keeps_it():
    def helper():
        return label

    class Method:
        def __call__(self, *_):
            return label

    parts = []
    for label in 1, 2:
        parts += [
            ONE.map(lambda _: helper()),
            ONE.map(functools.partial(lambda a, _: a + label, 0)),  # noqa: B023
            ONE.random_map(Method()),
            Dataset.range(3).filter(lambda x: x == label),  # noqa: B023
            ONE.flat_map(lambda _: Dataset.from_tensors(label)),  # noqa: B023
            ONE.flat_map(lambda _: ONE.map(lambda _: label)),  # noqa: B023
            ONE.batch(1, collate_fn=lambda _: label),  # noqa: B023
            ONE.scan(0, lambda state, _: (state, label)),  # noqa: B023
            Dataset.from_generator(lambda: [label]),  # noqa: B023
        ]
    assert ints(part.get_single_element() for part in parts) == [1] * 9 + [2] * 9


def test_a_single_function_sees_later_changes():
    scale = 1
    first, second = (ONE.map(lambda _: scale) for _ in range(2))
    other = ONE.map(lambda _: -scale)
    scale = 2
    last = ONE.map(lambda _: 10 * scale)
    scale = 3
    assert [ds.get_single_element() for ds in (first, second, other, last)] == [3, 3, -3, 30]


def test_a_setting_that_a_stage_has_followed_stays_live_in_the_next_stage():
    def read(_):
        return epoch

    epoch, folds, seen = 0, [], []
    for _ in range(3):
        folds.append(ONE.map(read))
        for epoch in range(3):  # noqa: B007
            seen += folds[-1]
    assert seen == [0, 1, 2] * 3


def test_a_scripts_variables_are_kept_and_its_counter_still_counts(tmp_path):
    script = """
        calls, parts = 0, []
        def labelled(x):
            global calls
            calls += 1
            return label + offset
        offset = 0
        for label in range(3):
            parts.append(fl.Dataset.range(2).map(labelled, fl.AUTOTUNE))
            list(parts[0])
        offset = 10
        print([list(part) for part in parts], calls)
    """
    assert run_script(tmp_path, script)[0] == "[[10, 10], [11, 11], [12, 12]] 12\n"


def test_kept_values_reach_cache_keys_and_pickles(tmp_path):
    parts = [ONE.map(lambda _: label) for label in range(2)]  # noqa: B023
    assert parts[0].fingerprint() != parts[1].fingerprint()
    assert [list(part.cache(tmp_path)) for part in parts] == [[0], [1]]
    assert [list(part) for part in pickle.loads(cloudpickle.dumps(parts))] == [[0], [1]]


def test_an_iterator_that_has_begun_keeps_the_value_too():
    iterators = []
    for label in range(2):
        iterators.append(iter(Dataset.range(50_000).map(lambda _: label, fl.AUTOTUNE)))  # noqa: B023
        next(iterators[-1])
    assert [list(elements)[-1] for elements in iterators] == [0, 1]
