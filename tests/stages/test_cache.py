import errno
import gc
import os
import tempfile
import threading
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.persist.segments import folder as segment_folder
from feedline.stages.caching import disk
from feedline.testing import assert_same
from tests.support import ints, nothing_left_behind


class Counted:
    """Counts its calls in a way that is no part of a cache's key."""

    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x

    def __feedline_fingerprint__(self):
        return "counted"


@pytest.fixture(params=["memory", "disk"])
def place(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else ""


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(disk, "SEGMENT_BYTES", 1)


def segments(path):
    return sorted(path.glob("**/*.seg"), key=lambda file: int(file.name.split("-")[1]))


def test_values_come_back_exactly(place):
    values = [
        1,
        2.5,
        None,
        b"a\0",
        "é",
        [1, 2],
        {"a": (np.float16(1), np.zeros((0, 2), ">i4"))},
        fl.Ragged([1], [0, 0, 1]),
    ]
    ds = Dataset.from_generator(lambda: values).cache(place)
    for _ in range(2):
        assert_same(list(ds), values)


def test_partial_passes_add_up_and_derived_datasets_share(place):
    count = Counted()
    ds = Dataset.range(100).map(count).cache(place)
    for stop in 20, 10, 60, 100:
        assert ints(ds.take(stop)) == list(range(stop))
    assert sorted(ints(ds.shuffle(9))) == list(range(100))
    assert count.calls == 100


def test_a_pipeline_rebuilt_five_times_computes_each_element_once(tmp_path):
    count = Counted()
    for part in range(5):
        ds = Dataset.range(100).map(count).cache(tmp_path).skip(20 * part).take(20)
        assert ints(ds) == list(range(20 * part, 20 * part + 20))
    assert ints(Dataset.range(100).map(count).cache(tmp_path)) == list(range(100))
    assert count.calls == 100


def test_two_readers_fill_it_once(place):
    count = Counted()
    cached = Dataset.range(20_000).map(count).cache(place)
    with nothing_left_behind():
        assert all(a == -b for a, b in Dataset.zip(cached, cached.map(np.negative, 2)))
    assert count.calls == 20_000


def test_readers_on_threads_survive_each_others_exits(place):
    cached, found = Dataset.range(30_000).map(int, 2).cache(place), {}

    def read(stop):
        with iter(cached) as elements:
            found[stop] = list(islice(elements, stop))

    threads = [threading.Thread(target=read, args=[stop]) for stop in (5, 900, 30_000, 29_000)]
    with nothing_left_behind():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == {stop: list(range(stop)) for stop in (5, 900, 30_000, 29_000)}


@pytest.mark.parametrize("length", [lambda x: 3, lambda x: x % 3 + 1])
def test_a_later_function_may_change_its_argument(place, length):
    def add_in_place(array):
        array += 1
        return int(array[0])

    ds = Dataset.range(50).map(lambda x: np.full(length(x), x)).cache(place).map(add_in_place)
    assert list(ds) == list(ds) == list(ds) == list(range(1, 51))


def test_a_state_holds_between_filling_and_full(place, tmp_path):
    def build(folder):
        return (
            Dataset.from_generator(lambda: range(200))
            .cache(place and folder)
            .shuffle(9, seed=0, reshuffle_each_iteration=False)
        )

    ds, states = build(place), []
    for _ in "filling", "full":
        with iter(ds) as elements:
            head = list(islice(elements, 70))
            states.append(elements.state_dict())
            rest = list(elements)
    assert sorted(head + rest) == list(range(200))
    assert list(ds.iterate(state=states[0])) == list(build(tmp_path / "empty").iterate(state=states[1])) == rest


def test_a_full_cache_is_shuffled_by_index(place, capsys):
    cached = Dataset.from_generator(lambda: range(50)).cache(place)
    assert "on indices" not in cached.shuffle(9).explain()
    assert sorted(cached.shuffle()) == list(range(50))
    assert "on indices" in cached.shuffle(9).explain()
    assert (len(cached), cached[7]) == (50, 7)


def test_an_unfinished_pass_goes_on_with_its_own_shuffle(tmp_path):
    with pytest.warns(fl.PipelineWarning, match="after the cache"):
        first, second = (Dataset.range(500).shuffle(99).cache(tmp_path) for _ in range(2))
    head = list(first.take(100))
    assert list(second)[:100] == head
    assert sorted(first) == list(range(500))


def test_a_generator_that_changes_its_order_starts_the_cache_afresh(place):
    rng = np.random.default_rng(0)
    ds = Dataset.from_generator(lambda: rng.permutation(500)).cache(place)
    list(ds.take(100))
    assert sorted(ds) == sorted(ds) == list(range(500))


def test_past_the_budget_it_spills_once_and_leaves_no_file(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    count = Counted()
    ds = (
        Dataset.range(400)
        .map(count)
        .map(lambda x: np.full(10_000, x))
        .cache()
        .with_options(fl.Options(ram_budget=8 << 20))
    )
    assert [row[-1] for row in ds] == list(range(400))
    elements = iter(ds.shuffle(seed=0))
    assert sorted(row[-1] for row in elements) == list(range(400))
    counts = elements.report().stages[3].counts
    assert (counts["hits"], count.calls, len(caplog.records), os.listdir(tmp_path)) == (400, 400, 1, [])
    assert counts["stored_bytes"] - counts["spilled_bytes"] < 10 << 20


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove", "manifest"])
def test_damage_is_recomputed_with_a_warning(tmp_path, small_segments, harm, shuffled):
    count = Counted()
    ds = Dataset.range(3000).map(count).cache(tmp_path)
    ds = ds.shuffle(seed=0) if shuffled else ds
    list(ds), list(ds)
    victim = next(tmp_path.glob("*/*.json")) if harm == "manifest" else segments(tmp_path)[2]
    data = victim.read_bytes()
    victim.unlink()
    if harm != "remove":
        victim.write_bytes(data[:-9] + b"\x7f" + data[-8:] if harm == "flip" else data[:-9])
    with pytest.warns(RuntimeWarning, match="again"):
        assert sorted(ds) == list(range(3000))
    assert sorted(ds) == list(range(3000))
    lost = 3000 if harm == "manifest" else int(victim.stem.split("-")[2])
    assert lost <= count.calls - 3000 <= min(9 * lost, 3000)  # A function may run one chunk ahead.


def test_on_a_full_disk_a_cache_carries_on_and_a_save_raises(tmp_path, small_segments, monkeypatch):
    Dataset.range(3).save(tmp_path / "saved")
    encode = segment_folder.encode_segment

    def until_full(chunks, meta):
        yield from encode(chunks, meta)[:1]
        raise OSError(errno.ENOSPC, "No space left on device")

    ds = Dataset.range(3000).map(abs).cache(tmp_path / "cache")
    list(ds.take(10))
    with monkeypatch.context() as patch:
        patch.setattr(segment_folder, "encode_segment", until_full)
        with pytest.warns(RuntimeWarning, match="uncached"):
            assert ints(ds) == list(range(3000))
        with pytest.raises(OSError, match="No space"):
            Dataset.range(9).save(tmp_path / "saved")
    assert not list(tmp_path.glob("**/*.partial"))
    assert ints(ds) == list(range(3000))
    assert ints(Dataset.load(tmp_path / "saved")) == [0, 1, 2]


def test_a_folder_that_cannot_be_written_fails_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file/cache"):
        Dataset.range(3).cache(tmp_path / "file" / "cache")


def test_what_cannot_be_stored_is_a_clear_error(tmp_path):
    with nothing_left_behind(), pytest.raises(TypeError, match="object"):
        list(Dataset.range(3).map(lambda x: {"key": object()}).cache(tmp_path))


def test_what_cannot_be_fingerprinted_points_to_version(tmp_path):
    numbers = (number for number in range(99))
    ds = Dataset.range(3).map(lambda x: numbers and x)
    with pytest.warns(fl.PipelineWarning, match="version="):
        list(ds.cache(tmp_path))
    assert len(list(ds.cache(tmp_path, version=1))) == 3


def test_a_function_that_counts_its_calls_is_not_rebuilt_but_a_changed_setting_is(tmp_path):
    calls, setting = [], {"scale": 1}
    ds = Dataset.range(5).map(lambda x: calls.append(x) or x * setting["scale"]).cache(tmp_path)
    assert (sum(ds), sum(ds), len(calls)) == (10, 10, 5)
    setting["scale"] = 2
    assert sum(ds) == 20


def test_ranks_keep_their_own_entries_and_other_files_stay(tmp_path):
    def build(rank, version=1):
        return Dataset.range(8).distribute(rank, 2).map(count).cache(tmp_path, version=version)

    count = Counted()
    for rank in 0, 1, 0, 1:
        assert ints(build(rank)) == list(range(rank, 8, 2))
    assert count.calls == 8
    notes = next(tmp_path.glob("0-*")) / "notes.txt"
    notes.touch()
    gc.collect()
    list(build(0, version=2))
    assert os.listdir(notes.parent) == ["notes.txt"]


def test_a_damaged_save_raises(tmp_path):
    Dataset.range(9).save(tmp_path)
    Dataset.range(5).save(tmp_path)
    (segment,) = segments(tmp_path)
    segment.write_bytes(segment.read_bytes()[:-1] + b"\1")
    with pytest.raises(fl.DataLossError, match="checksum"):
        list(Dataset.load(tmp_path))
    segment.unlink()
    with pytest.raises(fl.DataLossError, match="missing"):
        list(Dataset.load(tmp_path))


def test_caches_that_a_function_makes_go_when_their_datasets_end():
    from feedline.workers.budget import ledger

    ds = Dataset.range(4).repeat().flat_map(lambda _: Dataset.from_tensor_slices(np.zeros((4, 1 << 15))).cache())
    before = ledger.stored
    with iter(ds) as rows:
        for _ in range(4 * 100):
            next(rows)
        assert ledger.stored - before < 10 << 20


def test_many_small_caches_keep_to_the_budget_together():
    from feedline.workers.budget import ledger

    options = fl.Options(ram_budget=ledger.stored * 2 + (64 << 20))
    caches = [Dataset.from_tensor_slices(np.full((4, 1 << 15), n)).cache().with_options(options) for n in range(90)]
    for _ in range(2):
        assert [sum(int(row[0]) for row in ds) for ds in caches] == [4 * n for n in range(90)]
    assert ledger.stored <= options.ram_budget


@pytest.mark.parametrize(("before", "after"), [(1, 2), ({"vocabulary": 1}, {"vocabulary": 2})])
def test_a_checkpoint_is_refused_by_another_version(tmp_path, before, after):
    state = iter(Dataset.range(9).cache(tmp_path, version=before)).state_dict()
    assert len(list(Dataset.range(9).cache(tmp_path, version=before).iterate(state=state))) == 9
    with pytest.raises(fl.CheckpointError, match="version="):
        Dataset.range(9).cache(tmp_path, version=after).iterate(state=state)
