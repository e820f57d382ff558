"""A resume gives exactly the rest, or is refused."""

import json
import os
import shutil
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.persist import recipe_digest
from feedline.testing import assert_same
from tests.http_server import serve
from tests.support import ints, write_numbers


def stopped(ds, steps=3):
    """The state after some steps, as it comes back from a file, and the rest of that pass."""
    with iter(ds) as elements:
        list(islice(elements, steps))
        return json.loads(json.dumps(elements.state_dict())), list(elements)


def assert_refused(ds, state, match="another pipeline"):
    with pytest.raises(fl.CheckpointError, match=match):
        next(ds.iterate(state=state))


def write_shards(folder, first=10):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.txt" for number in range(3)]
    for number, path in enumerate(paths):
        path.write_text("".join(f"{first + 10 * number + line}\n" for line in range(5)))
        os.utime(path, (first, first))
    return list(map(str, paths))


READERS = {
    "reader": fl.TextLineDataset,
    "shuffled": lambda paths: fl.TextLineDataset(paths, num_parallel_reads=2).shuffle(4),
    "fixed length": lambda paths: fl.FixedLengthRecordDataset(paths, 3).shuffle(),
    "list_files": lambda paths: Dataset.list_files(paths, shuffle=False).flat_map(fl.TextLineDataset),
    "column": lambda paths: Dataset.from_tensor_slices(paths).interleave(fl.TextLineDataset, 2),
    "sequence": lambda paths: Dataset.from_sequence(paths).flat_map(fl.TextLineDataset),
}


@pytest.mark.parametrize("name", [name for name in READERS if name != "list_files"])
def test_files_of_equal_size_in_another_order_are_noticed(tmp_path, name):
    paths = write_shards(tmp_path)
    assert_refused(READERS[name](paths[::-1]), stopped(READERS[name](paths))[0])


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_files_rewritten_at_the_same_size_are_noticed(tmp_path, read):
    ds = read(write_shards(tmp_path))
    state, _ = stopped(ds)
    paths = write_shards(tmp_path, first=50)
    assert_refused(read(paths), state, "other data")
    assert_refused(ds, state, "other data")


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_data_may_move_to_another_folder(tmp_path, read):
    state, rest = stopped(read(write_shards(tmp_path / "old")))
    moved = shutil.copytree(tmp_path / "old", tmp_path / "a" / "new", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "old")
    assert list(read(sorted(map(str, moved.iterdir()))).iterate(state=state)) == rest


def test_data_may_move_to_a_server_and_be_signed_afresh(tmp_path):
    state, rest = stopped(fl.TextLineDataset(write_shards(tmp_path)))
    with serve(tmp_path) as server:
        urls = [f"{server.url}/{number}.txt?signature=a/{number}" for number in range(3)]
        assert list(fl.TextLineDataset(urls).iterate(state=state)) == rest
        write_shards(tmp_path, first=50)
        assert_refused(fl.TextLineDataset(urls), state)


@pytest.mark.parametrize("place", [0, 50_000, 99_999])
def test_a_large_file_is_sampled_at_its_start_middle_and_end(tmp_path, monkeypatch, place):
    monkeypatch.setattr(recipe_digest, "_WHOLE_BYTES", 1000)
    path, content = tmp_path / "data", bytearray(100_000)
    path.write_bytes(content)
    state, rest = stopped(fl.FixedLengthRecordDataset(path, 10_000))
    assert list(fl.FixedLengthRecordDataset(path, 10_000).iterate(state=state)) == rest
    content[place] = 1
    path.write_bytes(content)
    assert_refused(fl.FixedLengthRecordDataset(path, 10_000), state)


def structured(values):
    return np.array([(value, 0.5) for value in values], [("a", "u1"), ("b", "<f8")])


ARRAYS = {
    "numbers": np.array,
    "rows": lambda values: np.outer(values, np.ones(3)),
    "strided": lambda values: np.outer(values, np.ones(4))[:, ::2],
    "nested": lambda values: {"same": np.arange(8), "other": (np.array(values),)},
    "text": lambda values: [f"word{value}" for value in values],
    "bytes": lambda values: [b"\xff%d" % value for value in values],
    "dates": lambda values: np.array(values, "M8[D]"),
    "records": structured,
    "ragged": lambda values: fl.Ragged(np.array(values), np.arange(9)),
}


@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_other_array_contents_are_noticed(make):
    state, rest = stopped(Dataset.from_tensor_slices(make([0, 1, 2, 3, 4, 5, 6, 7])))
    assert_same(list(Dataset.from_tensor_slices(make([0, 1, 2, 3, 4, 5, 6, 7])).iterate(state=state)), rest)
    for other in [0, 1, 2, 3, 4, 9, 6, 7], [1, 0, 2, 3, 4, 5, 6, 7]:
        assert_refused(Dataset.from_tensor_slices(make(other)), state)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (np.arange(24).reshape(12, 2), np.arange(24).reshape(6, 4)),
        (np.arange(8, dtype=np.int32), np.arange(8, dtype=np.int32).view(np.float32)),
        ({"a": np.arange(8)}, {"b": np.arange(8)}),
    ],
    ids=["shape", "dtype", "key"],
)
def test_the_same_bytes_in_another_form_are_noticed(before, after):
    assert_refused(Dataset.from_tensor_slices(after), stopped(Dataset.from_tensor_slices(before))[0])


def test_an_array_changed_in_place_is_noticed():
    values = np.arange(8)
    ds = Dataset.from_tensor_slices(values)
    state, _ = stopped(ds)
    values[:] = values[::-1]
    assert_refused(ds, state)


def test_a_word_that_happens_to_name_a_file_is_only_a_word(tmp_path, monkeypatch):
    ds = Dataset.from_tensor_slices(list("abcdefgh"))
    state, rest = stopped(ds)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").touch()
    assert list(ds.iterate(state=state)) == rest


def test_another_sequence_is_noticed():
    state, rest = stopped(Dataset.from_sequence([{"x": x} for x in range(8)]))
    assert list(Dataset.from_sequence([{"x": x} for x in range(8)]).iterate(state=state)) == rest
    for other in range(9), range(1, 9):
        assert_refused(Dataset.from_sequence([{"x": x} for x in other]), state)


OPTIONS = {
    "columns": (fl.CsvDataset, {"columns": ["a"]}, {"columns": ["b"]}),
    "delimiter": (fl.CsvDataset, {"delimiter": ","}, {"delimiter": ";"}),
    "dtypes": (fl.CsvDataset, {"dtypes": {"a": np.int64}}, {"dtypes": {"a": np.float32}}),
    "header": (
        fl.CsvDataset,
        {"column_names": ["a", "b"], "header": True},
        {"column_names": ["a", "b"], "header": False},
    ),
    "record_bytes": (fl.FixedLengthRecordDataset, {"record_bytes": 4}, {"record_bytes": 2}),
    "header_bytes": (fl.FixedLengthRecordDataset, {"record_bytes": 4}, {"record_bytes": 4, "header_bytes": 4}),
    "num_parallel_reads": (fl.TextLineDataset, {}, {"num_parallel_reads": 2}),
}


@pytest.mark.parametrize(("reader", "before", "after"), OPTIONS.values(), ids=OPTIONS)
def test_other_reader_options_are_noticed(tmp_path, reader, before, after):
    paths = [tmp_path / "0.csv", tmp_path / "1.csv"]
    for path in paths:
        path.write_text("a,b\n1,2\n3,4\n5,6\n")
    state, rest = stopped(reader(paths, **before))
    assert_same(list(reader(paths, **before).iterate(state=state)), rest)
    assert_refused(reader(paths, **after), state)


def test_speed_settings_and_functions_may_change(tmp_path):
    paths = write_numbers(tmp_path / "data", range(20))
    state, rest = stopped(fl.TFRecordDataset(paths).map(int).shuffle(5).batch(2))
    tuned = fl.TFRecordDataset(paths, buffer_size=1 << 16, max_record_bytes=99, name="records")
    tuned = tuned.map(lambda record: int(record), 2, executor="thread").prefetch(3).shuffle(5).batch(2)
    assert_same(list(tuned.with_options(fl.Options(ram_budget=1 << 28)).iterate(state=state)), rest)


AFTER_A_GENERATOR = {
    "nothing": lambda ds: ds,
    "batch": lambda ds: ds.map(abs, 2).batch(4).prefetch(2),
    "shuffle": lambda ds: ds.shuffle(16),
    "distribute": lambda ds: ds.distribute(1, 2),
    "repeat": lambda ds: ds.repeat(2),
    "skip": lambda ds: ds.skip(3),
    "zip": lambda ds: Dataset.zip(ds, Dataset.range(100)),
    "flat_map": lambda ds: Dataset.range(2).flat_map(lambda _: ds),
}


@pytest.mark.parametrize("after", AFTER_A_GENERATOR.values(), ids=AFTER_A_GENERATOR)
def test_a_generator_must_repeat_itself(after):
    def build(seed):
        return after(Dataset.from_generator(lambda: iter(np.random.default_rng(seed).permutation(100))))

    state, rest = stopped(build(0), 10)
    assert_same(list(build(0).iterate(state=state)), rest)
    assert_refused(build(1), state, "gives other elements")


@pytest.mark.parametrize(
    "other", [range(2000), [*range(1500), *range(1501, 4000)], [*range(1500), 0, *range(1500, 4000)]], ids=len
)
def test_a_long_generator_that_loses_or_gains_an_element_is_noticed(other):
    state, rest = stopped(Dataset.from_generator(lambda: iter(range(4000))), 3001)
    assert list(Dataset.from_generator(lambda: iter(range(4000))).iterate(state=state)) == rest
    assert_refused(Dataset.from_generator(lambda: iter(other)), state, "gives other elements")


def test_a_generator_of_objects_that_print_differently_resumes():
    ds = Dataset.from_generator(lambda: ((x, object()) for x in range(8)))
    assert [x for x, _ in ds.iterate(state=stopped(ds)[0])] == [3, 4, 5, 6, 7]


def flaky(places, error=RuntimeError, count=200, **options):
    def load(x):
        if x in places:
            raise error("it failed")
        return x

    return Dataset.range(count).map(load, **options)


AFTER_A_FAILURE = {
    "shuffle": lambda ds: ds.ignore_errors().shuffle(50, seed=0),
    "ignored later": lambda ds: ds.shuffle(50, seed=0).ignore_errors(),
    "batch": lambda ds: ds.ignore_errors().map(abs).shuffle(50, seed=0).batch(1),
    "repeat": lambda ds: ds.ignore_errors().shuffle(50, seed=0).take(150).repeat(1),
    "zip": lambda ds: Dataset.zip(ds, Dataset.range(200)).ignore_errors().shuffle(50, seed=0),
    "no shuffle": lambda ds: ds.ignore_errors(),
}


@pytest.mark.parametrize("after", AFTER_A_FAILURE.values(), ids=AFTER_A_FAILURE)
@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_an_error_that_has_passed_does_not_shift_the_stream(after, error):
    state, rest = stopped(after(flaky((7, 8, 31), error)), 40)
    for failing in (), (7, 8, 31):
        assert_same(list(after(flaky(failing, error)).iterate(state=state)), rest)


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_an_error_on_a_worker_does_not_shift_it_either(executor):
    def build(places):
        return flaky(places, num_parallel_calls=2, executor=executor).ignore_errors().shuffle(50, seed=0)

    state, rest = stopped(build((7, 31)), 40)
    assert list(build(()).iterate(state=state)) == rest


def test_skips_outlast_a_second_restart():
    def build(places):
        return flaky(places).ignore_errors().shuffle(50, seed=0)

    state, rest = stopped(build((7, 31)), 10)
    with build(()).iterate(state=state) as elements:
        seen = list(islice(elements, 5))
        state = elements.state_dict()
    assert seen + list(build(()).iterate(state=state)) == rest


def test_an_element_that_fails_only_on_the_replay_is_refused():
    state, _ = stopped(flaky(()).ignore_errors().shuffle(50, seed=0), 10)
    assert_refused(flaky((31,)).ignore_errors().shuffle(50, seed=0), state, "fails now")


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_more_errors_than_a_state_names_resume_if_they_recur(error):
    ds = flaky(range(0, 200, 3), error).ignore_errors().shuffle(50, seed=0)
    state, rest = stopped(ds, 10)
    assert list(ds.iterate(state=state)) == rest


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_more_errors_than_a_state_names_never_shift_the_stream(error):
    state, rest = stopped(flaky(range(0, 60, 2), error).ignore_errors().shuffle(50, seed=0), 10)
    try:
        resumed = list(flaky((), error).ignore_errors().shuffle(50, seed=0).iterate(state=state))
    except fl.CheckpointError:
        resumed = "refused"
    assert resumed in (rest, "refused")


def test_a_fixed_unseeded_shuffle_inside_a_function_resumes():
    def build(shuffles):
        fixed = [Dataset.range(20).shuffle(reshuffle_each_iteration=False) for _ in range(shuffles)]
        return Dataset.range(3).flat_map(lambda x: fixed[x % shuffles])

    state, rest = stopped(build(1), 25)
    assert ints(build(1).iterate(state=state)) == rest
    assert_refused(build(2), stopped(build(2), 25)[0], "Give each a seed")


def test_the_state_stays_small(tmp_path):
    paths = write_numbers(tmp_path / "data", range(1500), num_shards=30)
    for ds in (
        fl.TFRecordDataset(paths),
        Dataset.from_tensor_slices(np.arange(30_000)),
        Dataset.from_generator(lambda: iter(range(3000))),
        flaky(range(0, 3000, 5), count=3000).ignore_errors(),
    ):
        assert len(json.dumps(stopped(ds.shuffle(1000).batch(10), 100)[0])) < 1500
