"""What each stage means before `partition`, and that workers never change the output."""

import os
import random
import signal
import threading
import time
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from feedline.testing import assert_resumes, assert_same
from feedline.workers import tuner
from feedline.workers.settings import Settings
from tests.support import holdings, ints, nothing_left_behind, run_script, until_error, write_numbers


def test_elements_come_in_turn_and_ranks_deal_the_partitions():
    ds = Dataset.range(11).filter(lambda x: x != 4).partition(3)
    assert ints(ds) == [0, 5, 8, 1, 6, 9, 2, 7, 10, 3]
    assert [ints(ds.distribute(rank, 2)) for rank in range(2)] == [[0, 8, 1, 9, 2, 10, 3], [5, 6, 7]]
    with pytest.raises(ValueError, match="3 partitions for 4 ranks"):
        ds.distribute(0, 4)


@pytest.mark.parametrize("world", [2, 3, 6])
def test_every_world_that_divides_the_count_sees_the_same_rounds(world):
    def build():
        noisy = Dataset.range(50).shuffle(12, seed=0).repeat().map(lambda x: x + random.random())
        return noisy.random_map(lambda x, rng: x + rng.random(), seed=0).partition(6)

    ranks = [list(build().distribute(rank, world).take(120 // world)) for rank in range(world)]
    assert [x for step in zip(*ranks) for x in step] == list(build().take(120))


def test_partitions_share_no_draws():
    class Noise:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, _):
            return self.rng.random(), random.random()

    ds = Dataset.range(60).map(Noise()).random_map(lambda a, b, rng: (a, b, rng.random()), seed=0)
    assert len({draw for draws in ds.partition(6) for draw in draws}) == 180
    assert len(set(ints(Dataset.random(seed=0).partition(4).take(40)))) == 40
    orders = np.array(ints(Dataset.range(60).shuffle(60, seed=0).partition(3))).reshape(20, 3) % 20
    assert len(set(map(tuple, orders.T))) == 3


def test_a_full_shuffle_stays_one_permutation_and_a_buffer_is_divided():
    whole = ints(Dataset.range(90).map(int).shuffle(seed=3))
    cut = Dataset.range(90).map(int).shuffle(seed=3).partition(3)
    assert [x for rank in range(3) for x in ints(cut.distribute(rank, 3).iterate(epoch=0))] == whole
    first = ints(Dataset.range(4000).shuffle(40, seed=0).partition(4).distribute(0, 4))
    assert max(x - place for place, x in enumerate(first)) == 9


WHOLE_STREAM = {
    "take": lambda ds: ds.take(30),
    "skip": lambda ds: ds.skip(7),
    "enumerate": lambda ds: ds.enumerate().map(lambda k, x: 100 * k + x),
    "zip": lambda ds: Dataset.zip((ds, Dataset.counter())).map(lambda x, k: 100 * k + x),
    "shard": lambda ds: ds.shard(2, 1),
    "split": lambda ds: ds.split([0.5, 0.5])[0],
}


@pytest.mark.parametrize("name", WHOLE_STREAM)
def test_a_stage_that_needs_the_whole_stream_is_sliced_by_index_or_refused(tmp_path, name):
    indexed = WHOLE_STREAM[name](fl.TFRecordDataset(write_numbers(tmp_path / "a", range(50))).map(int))
    assert sorted(ints(indexed.partition(4))) == sorted(ints(indexed))
    with pytest.raises(TypeError, match=f"cannot divide {name} .*after partition"):
        WHOLE_STREAM[name](Dataset.range(50).filter(bool)).partition(4)


@pytest.mark.parametrize(
    "name, ds",
    [
        ("scan", Dataset.range(5).scan(0, lambda total, x: (total + x, total))),
        ("unique", Dataset.range(5).unique()),
        ("from_generator", Dataset.from_generator(lambda: range(5)).map(int)),
    ],
)
def test_the_rest_are_refused_by_name(name, ds):
    with pytest.raises(TypeError, match=f"cannot divide {name}"):
        ds.partition(2)
    assert sorted(ints(ds.cache().partition(2))) == sorted(ints(ds))


def test_the_length_is_known_where_the_shares_tell_it(tmp_path):
    assert Dataset.range(10).shuffle(3).partition(4).cardinality() == 10
    assert len(batches := Dataset.range(10).batch(2).partition(4)) == len(list(batches)) == 6
    assert len(fl.TFRecordDataset(write_numbers(tmp_path / "a", range(9))).partition(2)) == 9
    with pytest.raises(ValueError, match="expected 9 elements"):
        list(Dataset.range(8).filter(bool).assert_cardinality(9).partition(2))


class Tokenizer:
    """It keeps a buffer and a lazily opened file."""

    def __init__(self, path):
        self.path, self.file = path, None

    def __getstate__(self):
        return {"path": self.path, "file": None}

    def __call__(self, record):
        if self.file is None:
            self.file = open(self.path, "rb")  # noqa: SIM115
        self.file.seek(int(record) % 200)
        return {"ids": np.frombuffer(self.file.read(1 + int(record) % 9), np.uint8) + np.int64(record)}


def packed(folder, **options):
    (folder / "table").write_bytes(bytes(range(256)))
    parts = [
        fl.TFRecordDataset(str(folder / f"{name}-*")).shuffle(30, seed=seed, blocks=True).repeat()
        for seed, name in enumerate("ab")
    ]
    mixed = Dataset.sample_from_datasets(parts, [0.7, 0.3], seed=0).filter(lambda record: int(record) % 5)
    return mixed.map(Tokenizer(folder / "table"), fl.AUTOTUNE).pack(16, split=True).partition(6, **options).batch(4)


@pytest.fixture
def folder(tmp_path):
    write_numbers(tmp_path / "a", range(300), num_shards=4)
    write_numbers(tmp_path / "b", range(1000, 1100), num_shards=2, compression="GZIP")
    return tmp_path


def test_output_and_checkpoints_are_the_same_on_every_executor(folder):
    expected = list(packed(folder).take(150))
    for cores in 1, 16:
        assert_same(list(packed(folder).take(150).with_options(fl.Options(cpu_budget=cores))), expected)
    with iter(packed(folder, executor="process")) as batches:
        assert_same(list(islice(batches, 101)), expected[:101])
        state = batches.state_dict()
    with packed(folder, executor="thread").iterate(state=state) as batches:
        assert_same(list(islice(batches, 20)), expected[101:121])
        state = batches.state_dict()
    assert_same(list(islice(packed(folder, executor="process").iterate(state=state), 29)), expected[121:])


def test_a_killed_worker_costs_no_elements(folder):
    expected = list(packed(folder).take(900))
    with (
        nothing_left_behind(),
        iter(packed(folder, executor="process").with_options(fl.Options(ram_budget=1 << 20))) as it,
    ):
        found = []
        for _ in range(3):
            found += islice(it, 300)
            os.kill(holdings()[1][0], signal.SIGKILL)
    assert_same(found, expected)


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_an_error_keeps_its_place_and_type(executor):
    ds = Dataset.range(40).map(lambda x: {25: None}[x].missing if x == 25 else x).partition(2, executor=executor)
    found, error = until_error(ds)
    assert (ints(found), type(error)) == ([0, 20, 1, 21, 2, 22, 3, 23, 4, 24, 5], AttributeError)


@pytest.mark.parametrize("on_disk", [False, True])
def test_caches_that_are_filled_in_different_passes_fit_together(folder, on_disk):
    calls = []
    lines = fl.TFRecordDataset(Dataset.list_files(str(folder / "a-*"))).map(lambda r: calls.append(r) or int(r))
    with pytest.warns(fl.PipelineWarning):
        ds = lines.cache(folder / "cache" if on_disk else "", version=1).partition(3)
    assert sorted(x for rank in range(3) for x in ints(ds.distribute(rank, 3).iterate(epoch=rank))) == list(range(300))
    assert len(calls) == 300


def test_a_cache_after_it_and_skipping_behind_a_buffer_resume(folder):
    def build():
        parsed = fl.TFRecordDataset(str(folder / "b-*")).map(lambda record: 1 // (int(record) % 9) + int(record))
        return parsed.shuffle(12, seed=0, reshuffle_each_iteration=False).ignore_errors().partition(3)

    assert_resumes(build, steps=[0, 1, 17, 60, 89])
    cached = build().cache(folder / "cache")
    assert ints(cached) == ints(cached) == ints(build())


def test_the_report_has_the_stages_inside(folder):
    report = packed(folder, executor="process").take(50).profile()
    stages = {stage.kind: stage for stage in report.stages}
    assert stages["pack"].elements >= 200 and stages["map"].own_seconds > 0
    assert stages["partition"].executor == "process" and stages["partition"].counts["bytes_moved"] > 0
    assert "run 6 times" in packed(folder).explain()


def test_a_thousand_partitions_keep_to_few_files_threads_and_bytes(tmp_path):
    fl.io.write_tfrecords((os.urandom(1000) for _ in range(200_000)), tmp_path / "a", num_shards=16)
    script = """
        import psutil, resource, threading
        resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
        ds = fl.TFRecordDataset("a-*").shuffle(4096, seed=0, blocks=True).repeat().map(len, fl.AUTOTUNE).prefetch(2)
        before, most = psutil.Process().memory_info().rss, [0, 0]
        for _ in ds.partition(1024).batch(1000).take(30).with_options(fl.Options(ram_budget=256 << 20, cpu_budget=2)):
            most = list(map(max, most, [psutil.Process().memory_info().rss - before, threading.active_count()]))
        print(json.dumps([most[0] < 256 << 20, most[1] < 80]))
    """
    assert run_script(tmp_path, script)[0] == "[true, true]\n"


def test_a_mixture_of_many_sources_has_few_threads(tmp_path):
    paths = write_numbers(tmp_path / "a", range(20_000))
    parts = [fl.TFRecordDataset(paths).repeat().shuffle(50, seed=k).map(len, fl.AUTOTUNE) for k in range(100)]
    mixed = Dataset.sample_from_datasets(parts, seed=0).batch(100).take(100).with_options(fl.Options(cpu_budget=2))
    before = threading.active_count()
    assert max(threading.active_count() for _ in mixed) - before < 16


def test_a_rank_of_a_mixture_of_tables_reads_only_its_own():
    reads = []

    def mixed():
        parts = [
            Dataset.range(k, k + 500).shuffle(seed=k).repeat().map(lambda x: reads.append(x) or x) for k in (0, 999)
        ]
        return Dataset.sample_from_datasets(parts, [0.7, 0.3], seed=0)

    expected = ints(mixed().take(6400))[5::64]
    reads.clear()
    assert ints(mixed().distribute(5, 64).take(100)) == expected
    assert sorted(reads) == sorted(expected)
    assert_resumes(lambda: mixed().shuffle(9, seed=0).distribute(1, 3), max_elements=12)


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_partitions_that_divide_one_input_have_their_own_caches(executor):
    ds = Dataset.range(5).flat_map(lambda x: Dataset.range(100 * x, 100 * x + 100)).cache()
    assert sorted(ints(ds.partition(8, executor=executor))) == list(range(500))


@pytest.mark.filterwarnings("ignore::feedline.errors.PipelineWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda path: Dataset.range(64).random_map(lambda x, rng: rng.random(), seed=0).cache(),
        lambda path: Dataset.range(64).map(lambda x: random.random()).cache(path),
        lambda path: Dataset.range(4).flat_map(lambda x: Dataset.from_tensor_slices(np.random.rand(16))),
        lambda path: Dataset.range(4).flat_map(lambda x: Dataset.random().take(16)),
    ],
)
def test_no_two_partitions_draw_alike(build, tmp_path):
    assert len(set(build(tmp_path).partition(8))) == 64


def test_a_pattern_that_must_fit_its_sources_is_refused():
    sources = [Dataset.range(50), Dataset.range(50, 100)]
    for pattern in Dataset.range(2).repeat(50), Dataset.range(2).repeat():
        with pytest.raises(TypeError, match="Move it after partition"):
            list(Dataset.choose_from_datasets(sources, pattern).partition(4))
    to_the_end = Dataset.choose_from_datasets(sources, Dataset.range(2).repeat(), stop_on_empty_dataset=False)
    assert sorted(ints(to_the_end.partition(4))) == list(range(100))


def test_a_share_that_is_empty_by_chance_goes_on_and_one_that_stays_empty_raises():
    ds = Dataset.range(64).shuffle(seed=0).filter(lambda x: x % 5 == 0).repeat().partition(8)
    assert set(ints(ds.take(800))) == set(range(0, 64, 5))
    with pytest.raises(ValueError, match="share needs an element"):
        list(Dataset.range(64).filter(lambda x: x < 30).repeat().partition(4).take(9))


def test_partitions_that_moved_to_processes_begin_there_in_the_next_pass(monkeypatch):
    def to_processes(state, sample, limits):
        return tuner.replace(state, settings=Settings(2, "process"), trial=None)

    def slow(x):
        time.sleep(0.002)
        return x

    def one_pass():
        with iter(ds) as elements:
            assert sorted(map(int, elements)) == list(range(400))
            return [choice.executor for choice in elements.report().stages[-1].choices]

    monkeypatch.setattr(tuner, "decide", to_processes)
    ds = fl.Dataset.range(400).map(slow, fl.AUTOTUNE).partition(4)
    assert any(one_pass()[-1] == "process" for _ in range(100))
    assert one_pass() == ["process"]
