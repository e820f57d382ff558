import json

import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, run_script, write_numbers


def state_after(ds, steps):
    with iter(ds) as elements:
        for _ in range(steps):
            next(elements)
        return elements.state_dict()


def test_another_process_goes_on_with_other_settings_and_unseeded_stages(tmp_path):
    write_numbers(tmp_path / "data", range(500), num_shards=3)
    script = """
        workers, state = json.loads(sys.argv[1])
        ds = fl.TFRecordDataset("data@3", num_parallel_reads=2).shuffle(50)
        ds = ds.random_map(lambda x, rng: int(x) + rng.random(), workers).batch(8)
        ds = ds.prefetch(9) if workers else ds
        if state is None:
            list(ds)
            elements = iter(ds)
            [next(elements) for _ in range(20)]
            state = elements.state_dict()
        else:
            elements = ds.iterate(state=state)
        print(json.dumps([state, [batch.tolist() for epoch in (elements, ds) for batch in epoch]]))
    """
    state, expected = json.loads(run_script(tmp_path, script, "[3, null]")[0])
    assert json.loads(run_script(tmp_path, script, json.dumps([None, state]))[0])[1] == expected


def test_at_the_end_of_an_epoch_nothing_is_left_and_the_next_follows():
    first, second = (Dataset.range(20).shuffle(5) for _ in range(2))
    elements = iter(first)
    list(elements)
    assert list(second.iterate(state=elements.state_dict())) == []
    assert list(second) == list(first)


def test_an_indexed_source_calls_no_function_for_what_it_skips(tmp_path):
    calls = []
    ds = fl.TFRecordDataset(write_numbers(tmp_path / "data", range(5000))).map(lambda r: calls.append(r) or r)
    ds = ds.shuffle(seed=0).repeat(2).batch(100)
    state = state_after(ds, 90)
    calls.clear()
    assert len(list(ds.iterate(state=state))) == 10
    assert len(calls) == 1000


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Dataset.range(9).shuffle(4, seed=0).batch(2), r"buffer_size=3.*buffer_size=4"),
        (Dataset.range(9).shuffle(3, seed=1).batch(2), r"seed=0.*seed=1"),
        (Dataset.range(9).shuffle(3, seed=0), "no further stage"),
    ],
)
def test_a_state_of_another_pipeline_names_the_difference(other, message):
    with pytest.raises(fl.CheckpointError, match=message):
        other.iterate(state=state_after(Dataset.range(9).shuffle(3, seed=0).batch(2), 1))


def test_files_may_move_but_not_change_size(tmp_path):
    state = state_after(fl.TFRecordDataset(write_numbers(tmp_path / "a", range(9))), 7)
    (tmp_path / "moved").mkdir()
    assert ints(fl.TFRecordDataset(write_numbers(tmp_path / "moved" / "a", range(9))).iterate(state=state)) == [7, 8]
    with pytest.raises(fl.CheckpointError, match="other data"):
        fl.TFRecordDataset(write_numbers(tmp_path / "a", range(10))).iterate(state=state)


def test_what_is_no_state_is_refused():
    ds = Dataset.range(3)
    for state, message in ({}, "not a feedline state"), ({**state_after(ds, 1), "format": 3}, "Upgrade"):
        with pytest.raises(fl.CheckpointError, match=message):
            ds.iterate(state=state)


def test_an_unordered_iterator_refuses_to_save():
    ds = Dataset.range(9).map(abs, 2)
    for unordered in ds.with_options(fl.Options(deterministic=False)), ds.map(abs, 2, deterministic=False):
        with pytest.raises(fl.CheckpointError, match="deterministic=False"):
            state_after(unordered, 1)


def test_the_public_check_catches_a_function_with_state():
    def build():
        counter = iter(range(99))
        return Dataset.range(5).map(lambda x: next(counter))

    with pytest.raises(AssertionError, match="step 1"):
        fl.testing.assert_resumes(build)
