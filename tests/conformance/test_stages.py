"""One checklist for every stage."""

import pickle
from itertools import islice

import cloudpickle
import numpy as np
import pytest

import feedline as fl
from feedline.elements import pace
from feedline.elements.structure import leaves
from feedline.testing import assert_resumes, assert_same
from tests.conformance.cases import COUNT, FOREIGN_SOURCES, SOURCES, STAGES, Knobs, build, numbers
from tests.support import nothing_left_behind, unrewritten, until_error

foreign = [pytest.param(name, marks=pytest.mark.interop) for name in FOREIGN_SOURCES]
every_case = pytest.mark.parametrize("name", [*STAGES, *SOURCES, *foreign])
every_stage = pytest.mark.parametrize("name", STAGES)


def limit_chunks(monkeypatch, size):
    """Every stage reads through a cursor, so this bounds the chunks that any of them sees."""
    from feedline.engine.cursor import Cursor

    produce = Cursor._produce

    def at_most(cursor, want):
        return produce(cursor, min(want, size))

    monkeypatch.setattr(Cursor, "_produce", at_most)
    monkeypatch.setattr(pace, "LARGEST_CHUNK", size)


@every_case
def test_empty_input(name, tmp_path):
    own_elements = {
        "concatenate": 2,
        "assert_cardinality": 9,
        "sample_from_datasets": 5,
        "sample by tokens": 5,
        "choose_from_datasets": 3,
    }
    ds = build(name, Knobs(tmp_path), count=0)
    if name == "repeat for ever":
        with pytest.raises(ValueError, match="its input is empty"):
            list(ds)
    else:
        assert len(list(ds)) == own_elements.get(name, 0)


@every_case
def test_a_second_pass_is_the_next_epoch(name, tmp_path):
    ds = build(name, Knobs(tmp_path))
    first, second = list(ds), list(ds)
    assert first
    assert_same(list(build(name, Knobs(tmp_path)).iterate(epoch=0)), first)
    assert_same(list(build(name, Knobs(tmp_path)).iterate(epoch=1)), second)


@every_case
def test_size_spec_and_indexing_agree_with_the_stream(name, tmp_path):
    ds = build(name, Knobs(tmp_path))
    spec, peeked = ds.element_spec, ds.peek()
    elements = list(ds.iterate(epoch=0))
    assert_same(peeked, elements[0])
    assert ds.cardinality() in (len(elements), fl.UNKNOWN_CARDINALITY)
    assert len(leaves(spec)) == len(leaves(peeked))
    for declared, leaf in zip(leaves(spec), leaves(peeked)):
        assert declared.admits(getattr(leaf, "shape", ()))
    try:
        indexed = [ds[index] for index in range(len(elements))]
    except fl.NoRandomAccessError:
        return
    assert_same(indexed, elements)
    assert len(ds) == len(elements)


@every_case
@pytest.mark.parametrize("kind", ["table", "stream"])
def test_speed_never_changes_the_output(name, kind, tmp_path, monkeypatch):
    expected = list(unrewritten(build(name, Knobs(tmp_path), 150, kind)))
    for workers in None, 1, 3, fl.AUTOTUNE:
        assert_same(list(build(name, Knobs(tmp_path, workers), 150, kind)), expected)
    for size in 1, 7:
        with monkeypatch.context() as patch:
            limit_chunks(patch, size)
            assert_same(list(build(name, Knobs(tmp_path, 2), 150, kind)), expected)


@pytest.mark.parametrize("name", [name for name, case in (STAGES | SOURCES).items() if "run" in case.__code__.co_names])
def test_processes_give_the_same_output(name, tmp_path):
    ds = build(name, Knobs(tmp_path, 2, "process"), 60)
    assert_same(list(ds), list(build(name, Knobs(tmp_path), 60)))
    ds.close()


@every_case
@pytest.mark.parametrize("kind", ["table", "stream"])
def test_resumes_at_every_step_with_other_settings(name, kind, tmp_path):
    settings = iter([3, None, fl.AUTOTUNE] * 99)
    assert_resumes(lambda: build(name, Knobs(tmp_path, next(settings)), kind=kind))


@every_case
def test_a_resumed_iterator_can_be_saved_again(name, tmp_path, monkeypatch):
    expected, found, state = list(build(name, Knobs(tmp_path), 30)), [], None
    limit_chunks(monkeypatch, 3)
    for _ in expected[::2]:
        with build(name, Knobs(tmp_path), 30).iterate(state=state) as elements:
            found += islice(elements, 2)
            state = elements.state_dict()
    assert_same(found, expected)


@every_stage
@pytest.mark.parametrize("workers", [None, 2])
def test_an_error_keeps_its_place_and_the_state(name, workers, tmp_path):
    class Planted(Exception):
        pass

    def pipeline(bad):
        def check(x):
            if x == bad:
                raise Planted
            return x

        folder = tmp_path / str(bad)
        return STAGES[name](numbers(COUNT, "stream").map(check, workers), Knobs(folder, workers))

    expected, raised = list(pipeline(None)), 0
    for bad in range(COUNT):
        elements = iter(pipeline(bad))
        found, error = until_error(elements)
        if "ignore_errors" in name:
            assert error is None
            continue
        assert_same(found, expected[: len(found)])
        if error is None:  # The stage ended before it reached that element.
            assert len(found) == len(expected)
            continue
        raised += 1
        assert isinstance(error, Planted)
        assert "in map (added at" in error.__notes__[0]
        assert_same(list(pipeline(None).iterate(state=elements.state_dict())), expected[len(found) :])
    assert raised or "ignore_errors" in name


@every_case
def test_closing_early_leaves_nothing(name, tmp_path):
    ds = build(name, Knobs(tmp_path, 3), 200, "stream").prefetch(2)
    list(ds.take(1))
    with nothing_left_behind():
        with iter(ds) as elements:
            next(elements)
        assert list(elements) == []
    with nothing_left_behind():
        for _ in ds:
            break
    with nothing_left_behind():
        list(ds)
        ds.close()  # The tuner may have started processes, which wait for the next pass.


@every_case
def test_arrays_belong_to_their_receiver(name, tmp_path):
    ds = build(name, Knobs(tmp_path))
    expected = pickle.loads(pickle.dumps(list(ds.iterate(epoch=0))))
    for element, wanted in zip(ds.iterate(epoch=0), expected, strict=True):
        assert_same(element, wanted)
        for leaf in leaves(element):
            array = leaf.values if isinstance(leaf, fl.Ragged) else leaf
            if isinstance(array, np.ndarray):
                array[...] = 1
    assert_same(list(ds.iterate(epoch=0)), expected)


@every_case
def test_a_recipe_pickles_explains_and_reports(name, tmp_path, capsys):
    ds = build(name, Knobs(tmp_path))
    expected = list(ds.iterate(epoch=0))
    if name in FOREIGN_SOURCES:
        with pytest.raises(TypeError, match="cannot be pickled"):
            cloudpickle.dumps(ds)
    else:
        assert_same(list(pickle.loads(cloudpickle.dumps(ds))), expected)
    kind = ds._stage.origin.kind
    assert kind in repr(ds)
    assert kind in ds.explain()
    assert ds.profile().to_dict()["elements"] == len(expected)
