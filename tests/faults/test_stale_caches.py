"""A cache is rebuilt when anything that it was made of changes, is reused otherwise, and leaves other entries be."""

import errno
import fcntl
import functools
import glob
import itertools
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline import Dataset
from feedline.stages.caching import disk
from feedline.storage.reads import Reads
from tests.http_server import serve
from tests.support import ints, run_script, start_script

_times = itertools.count(10**9)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


def write(path, text):
    """Two writes may come within one tick of the file system's clock."""
    Path(path).write_text(str(text))
    os.utime(path, (now := next(_times), now))


def read(ds):
    """The elements, and whether any cache computed some."""
    with iter(ds) as elements:
        values = ints(elements)
        return values, any(stage.counts.get("misses") for stage in elements.report().stages)


def assert_follows(build, change, before, after):
    """Each `build()` stands for a new run."""
    assert [read(build()), read(build())] == [(before, True), (before, False)]
    change()
    assert [read(build()), read(build())] == [(after, True), (after, False)]


def entries():
    return len(os.listdir("cache"))


def name(x):
    return f"data/{x}.txt"


def by_open(x):
    with open(name(x)) as file:
        return int(file.read())


def by_descriptor(x):
    with open(os.open(name(x), os.O_RDONLY)) as file:
        return int(file.read())


OPENERS = {
    "open": lambda ds: ds.map(by_open),
    "os.open": lambda ds: ds.map(by_descriptor),
    "pathlib": lambda ds: ds.map(lambda x: int(Path(name(x)).read_text())),
    "numpy": lambda ds: ds.map(lambda x: np.loadtxt(name(x))),
    "read_file": lambda ds: ds.map(lambda x: fl.io.read_file(name(x))),
    "threads": lambda ds: ds.map(by_open, 2, executor="thread").prefetch(2),
    "processes": lambda ds: ds.map(by_open, 1, executor="process"),
    "flat_map": lambda ds: ds.flat_map(lambda x: fl.TextLineDataset(name(x))),
    "interleave": lambda ds: ds.interleave(lambda x: fl.TextLineDataset(name(x)), 2, num_parallel_calls=2),
    "by index": lambda ds: ds.flat_map(lambda x: fl.FixedLengthRecordDataset(name(x), 1).shuffle(None, 0, False)),
    "inner map": lambda ds: ds.flat_map(lambda x: Dataset.from_tensors(x).map(by_open)),
    "inner pass": lambda ds: ds.map(lambda x: next(iter(fl.TextLineDataset(name(x)).prefetch(1)))),
    "generator": lambda ds: Dataset.from_generator(lambda: map(by_open, range(3))),
    "scan": lambda ds: ds.scan(0, lambda state, x: (state, by_open(x))),
    "collate_fn": lambda ds: ds.batch(1, collate_fn=lambda xs: by_open(xs[0])),
    "earlier cache": lambda ds: ds.map(by_open).cache("earlier").map(int),
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_file_that_a_function_opens_is_checked(opener, caplog):
    for x in range(3):
        write(name(x), x)
    assert_follows(lambda: opener(Dataset.range(3)).cache("cache"), lambda: write(name(2), 7), [0, 1, 2], [0, 1, 7])
    assert "2.txt changed" in caplog.text
    assert entries() == 1


@pytest.mark.parametrize("suffix", ["index", "seg", "reads", "lock"])
def test_a_users_file_may_have_a_suffix_that_feedline_uses(suffix):
    def build():
        return Dataset.range(1).map(lambda x: Path(f"data/{x}.{suffix}").read_text()).cache("cache")

    write(f"data/0.{suffix}", 1)
    assert_follows(build, lambda: write(f"data/0.{suffix}", 2), [1], [2])


def test_shared_memory_holds_data_but_devices_do_not():
    reads = Reads()
    for path in "/dev/shm/no such data.npy", "/dev/urandom", "/proc/self/status":
        reads.note_path(path)
    assert list(reads.found) == ["file /dev/shm/no such data.npy"]


def test_one_dataset_notices_between_its_passes():
    write(name(0), 1)
    ds = Dataset.range(1).map(by_open).cache("cache")
    assert_follows(lambda: ds, lambda: write(name(0), 2), [1], [2])
    write(name(0), 3)
    assert ints(ds.shuffle()) == [3]


def test_a_cache_inherits_what_a_full_one_before_it_read():
    def earlier():
        return Dataset.range(1).map(by_open).cache("earlier")

    write(name(0), 1)
    list(earlier())
    assert_follows(lambda: earlier().map(int).cache("cache"), lambda: write(name(0), 2), [1], [2])


def test_an_unfinished_cache_is_checked_too():
    for x in range(50):
        write(name(x), x)
    list(Dataset.range(50).map(by_open).cache("cache").take(2))
    write(name(0), 99)
    assert ints(Dataset.range(50).map(by_open).cache("cache")) == [99, *range(1, 50)]


LISTERS = {
    "listdir": lambda _: len(os.listdir("data")),
    "scandir": lambda _: len(list(os.scandir("data"))),
    "iterdir": lambda _: len(list(Path("data").iterdir())),
    "walk": lambda _: sum(len(names) for _, _, names in os.walk("data")),
    "glob": lambda _: len(glob.glob("data/*.txt")),
    "Path.glob": lambda _: len(list(Path("data").glob("*.txt"))),
    "Path.rglob": lambda _: len(list(Path("data").rglob("*.txt"))),
    "reader": lambda _: len(list(fl.TextLineDataset("data/*.txt"))),
}


@pytest.mark.parametrize("count", LISTERS.values(), ids=LISTERS)
def test_a_folder_that_a_function_lists_is_checked(count):
    write(name(0), 0)
    assert_follows(lambda: Dataset.range(1).map(count).cache("cache"), lambda: write(name(1), 1), [1], [2])


@pytest.mark.parametrize("lister", ["glob", "Path.glob", "reader"])
def test_a_file_that_no_pattern_matches_changes_nothing(lister):
    write(name(0), 0)
    ds = Dataset.range(1).map(LISTERS[lister]).cache("cache")
    list(ds)
    write("data/notes.md", "")
    assert read(ds) == ([1], False)


def test_a_database_is_checked():
    def query(x, statement="pragma user_version"):
        with closing(sqlite3.connect(f"data/{x}.db")) as database:
            return sum(database.execute(statement).fetchone() or ())

    def store(value):
        query(0, f"pragma user_version = {value}")
        os.utime("data/0.db", (value, value))

    store(1)
    assert_follows(lambda: Dataset.range(1).map(query).cache("cache"), lambda: store(2), [1], [2])


def test_files_that_a_function_makes_are_no_input():
    def convert(x):
        with open("log", "a") as log, tempfile.NamedTemporaryFile("w+") as scratch:
            print(x, file=log)
            print(x, file=scratch, flush=True)
            return Path(scratch.name).read_text()

    assert read(Dataset.range(2).map(convert).cache("cache")) == ([0, 1], True)
    write("log", "")
    assert read(Dataset.range(2).map(convert).cache("cache")) == ([0, 1], False)


def test_what_another_program_leaves_in_a_temporary_folder_is_no_input():
    def convert(x):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["cp", name(x), folder], check=True)
            return Path(folder, *os.listdir(folder)).read_text()

    write(name(0), 1)
    for computed in True, False:
        assert read(Dataset.range(1).map(convert).cache("cache")) == ([1], computed)


# Asking for a size raises no audit event, so it stands for compiled code that opens a file.
UNSEEN = {
    "column": lambda: Dataset.from_tensor_slices([name(0), name(1)]).map(os.path.getsize),
    "computed": lambda: Dataset.range(2).map(name).map(os.path.getsize),
    "in a dict": lambda: (
        Dataset.range(2).map(lambda x: {"at": Path(name(x))}).map(lambda row: row["at"].stat().st_size)
    ),
    "batched": lambda: Dataset.range(2).map(name).batch(2).map(lambda at: list(map(os.path.getsize, at))).unbatch(),
    "processes": lambda: Dataset.range(2).map(name).map(os.path.getsize, 1, executor="process"),
    "named": lambda: Dataset.range(2).map(lambda x: os.path.getsize("data/1.txt") if x else 1),
}


@pytest.mark.parametrize("build", UNSEEN.values(), ids=UNSEEN)
def test_a_path_that_compiled_code_opens_is_checked(build):
    write(name(0), "a")
    write(name(1), "b")
    assert_follows(lambda: build().cache("cache"), lambda: write(name(1), "bb"), [1, 1], [1, 2])


def by_urllib(url):
    with urllib.request.urlopen(url) as answer:
        return answer.read()


FETCHERS = {
    "urllib": lambda urls: urls.map(by_urllib),
    "read_file": lambda urls: urls.map(fl.io.read_file),
    "reader": lambda urls: urls.flat_map(fl.TextLineDataset),
}


@pytest.mark.parametrize("fetch", FETCHERS.values(), ids=FETCHERS)
def test_a_url_among_the_elements_is_checked(tmp_path, fetch):
    write(name(0), 1)
    with serve(tmp_path) as server:
        urls = [f"{server.url}/{name(0)}"]
        assert_follows(
            lambda: fetch(Dataset.from_tensor_slices(urls)).cache("cache"), lambda: write(name(0), 2), [1], [2]
        )
        server.status = 403
        assert read(fetch(Dataset.from_tensor_slices(urls)).cache("cache")) == ([2], False)


def test_a_url_that_is_only_text_is_never_asked_for(tmp_path):
    with serve(tmp_path) as server:
        ds = Dataset.from_tensor_slices([f"{server.url}/page"]).map(len).cache("cache")
        assert [read(ds)[1], read(ds)[1], server.requests] == [True, False, 0]


VARIABLE = "TEST_SCALE"
SCALES = {
    "item": lambda ds: ds.map(lambda x: x * int(os.environ["TEST_SCALE"])),
    "getenv": lambda ds: ds.map(lambda x: x * int(os.getenv("TEST_SCALE", "0"))),
    "global name": lambda ds: ds.map(lambda x: x * int(os.environ.get(VARIABLE))),
    "inner": lambda ds: ds.flat_map(lambda x: Dataset.from_tensors(x).map(lambda y: y * int(os.environ[VARIABLE]))),
    "processes": lambda ds: ds.map(lambda x: x * int(os.environ["TEST_SCALE"]), 1, executor="process"),
}


@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_a_variable_that_a_function_names_is_checked(monkeypatch, scale):
    def build():
        monkeypatch.setenv("TEST_UNRELATED", str(next(_times)))
        return scale(Dataset.range(3)).cache("cache")

    monkeypatch.setenv(VARIABLE, "1")
    assert_follows(build, lambda: monkeypatch.setenv(VARIABLE, "2"), [0, 1, 2], [0, 2, 4])


def test_a_variable_that_a_function_sets_itself_does_not_keep_it_from_being_cached(monkeypatch):
    monkeypatch.setenv(VARIABLE, "")
    for computed in True, False:
        del os.environ[VARIABLE]
        ds = Dataset.range(3).map(lambda x: x * int(os.environ.setdefault("TEST_SCALE", "2"))).cache("cache")
        assert read(ds) == ([0, 2, 4], computed)
        os.environ[VARIABLE] = ""


def test_a_package_reinstalled_at_the_same_version_is_noticed(tmp_path):
    package = tmp_path / "site-packages" / "scaling"
    package.mkdir(parents=True)
    script = """
        sys.path.insert(0, os.path.abspath("site-packages"))
        import scaling
        elements = iter(fl.Dataset.range(3).map(lambda x: scaling.scale(x)).cache("cache"))
        print(sum(elements), elements.report().stages[1].elements)
    """
    runs = []
    for factor in 1, 1, 2:
        write(package / "__init__.py", f"__version__ = '1.0'\ndef scale(x): return x * {factor}\n")
        runs.append(run_script(tmp_path, script))
    assert [out for out, _ in runs] == ["3 3\n", "3 0\n", "6 3\n"]
    assert "reinstalled" in runs[2][1]


class Settings:
    offset = 0


def of_an_array():
    values = np.arange(20_000)
    return lambda: Dataset.from_tensor_slices(values), lambda offset: np.add(np.arange(20_000), offset, out=values)


def of_a_captured_array(**options):
    held = np.zeros(1, int)
    return lambda: Dataset.range(300).map(lambda x: x + held[0], **options), held.fill


def of_a_dict():
    held = {"offset": 0}
    return lambda: Dataset.range(300).map(lambda x: x + held["offset"]), lambda offset: held.update(offset=offset)


def of_an_attribute():
    held = Settings()
    held.offset = 0
    return lambda: Dataset.range(300).map(lambda x: x + held.offset), lambda offset: setattr(held, "offset", offset)


def of_a_variable():
    def change(offset):
        nonlocal held
        held = offset

    held = 0
    return lambda: Dataset.range(300).map(lambda x: x + held), change


def of_the_environment():
    def change(offset):
        os.environ["TEST_SCALE"] = str(offset)

    return lambda: Dataset.range(300).map(lambda x: x + int(os.environ["TEST_SCALE"])), change


CHANGEABLE = {
    "array": of_an_array,
    "captured array": of_a_captured_array,
    "threads": lambda: of_a_captured_array(num_parallel_calls=2, executor="thread"),
    "processes": lambda: of_a_captured_array(num_parallel_calls=1, executor="process"),
    "dict": of_a_dict,
    "attribute": of_an_attribute,
    "variable": of_a_variable,
    "environment": of_the_environment,
}


@pytest.mark.parametrize("make", CHANGEABLE.values(), ids=CHANGEABLE)
def test_a_change_during_or_between_passes_poisons_no_entry(monkeypatch, make):
    monkeypatch.setenv(VARIABLE, "0")
    source, change = make()
    ds, count = source().cache("cache"), len(source())
    with iter(ds) as elements:
        next(elements)
        change(5)
        assert len(list(elements)) == count - 1
    change(0)
    assert ints(ds) == list(range(count))
    change(5)
    assert ints(ds) == list(range(5, count + 5))
    assert read(source().cache("cache")) == (list(range(5, count + 5)), False)


def test_a_change_after_an_unfinished_pass_poisons_no_entry():
    source, change = of_a_dict()
    ds = source().cache("cache")
    list(islice(ds, 3))
    change(5)
    list(islice(ds, 3))
    change(0)
    assert ints(ds) == list(range(300))


def test_what_a_generator_left_unfinished_is_never_joined_to_another_order():
    def numbers():
        return iter(np.random.default_rng().permutation(10**6)[:50].argsort())

    for path in "", "cache":
        ds = Dataset.from_generator(numbers).cache(path)
        list(ds.take(5))
        assert sorted(ints(ds)) == list(range(50))


@pytest.mark.parametrize("path", ["", "cache"])
def test_a_generator_that_agrees_only_where_it_was_left_is_not_joined_either(path):
    def numbers():
        first, last = (0, 49) if os.path.exists("again") else (49, 0)
        return iter([first, *range(1, 49), last])

    ds = Dataset.from_generator(numbers).cache(path)
    list(ds.take(5))
    Path("again").touch()
    assert sorted(ints(ds)) == list(range(50))


def failing_while_down(error, **options):
    def load(x):
        if x == 3 and os.path.exists(os.path.join("data", "down")):
            raise error
        return x

    return Dataset.range(6).map(load, **options)


LENIENT = {
    "before": lambda ds, path: ds.ignore_errors().cache(path),
    "after": lambda ds, path: ds.cache(path).ignore_errors(),
    "shuffled": lambda ds, path: ds.ignore_errors().cache(path).shuffle(seed=0),
    "two caches": lambda ds, path: ds.ignore_errors().cache().map(int).cache(path),
}


@pytest.mark.parametrize("lenient", LENIENT.values(), ids=LENIENT)
@pytest.mark.parametrize("path", ["", "cache"], ids=["memory", "disk"])
def test_a_failure_that_may_pass_is_not_stored_as_a_gap(lenient, path):
    ds = lenient(failing_while_down(RuntimeError("try later")), path)
    write("data/down", "")
    assert sorted(ints(ds)) == [0, 1, 2, 4, 5]
    os.remove("data/down")
    assert sorted(ints(ds)) == list(range(6))
    values, computed = read(ds)
    assert (sorted(values), computed) == (list(range(6)), False)


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize(("error", "after"), [(RuntimeError, [0, 1, 2, 3, 4, 5]), (ValueError, [0, 1, 2, 4, 5])])
def test_only_bad_data_leaves_a_gap(executor, error, after):
    ds = failing_while_down(error, num_parallel_calls=1, executor=executor).ignore_errors().cache("cache")
    write("data/down", "")
    assert ints(ds) == [0, 1, 2, 4, 5]
    os.remove("data/down")
    assert read(ds) == (after, error is RuntimeError)
    ds.close()


@pytest.mark.parametrize("path", ["", "cache"], ids=["memory", "disk"])
def test_the_gap_of_a_missing_file_lasts_until_it_comes(path):
    write(name(0), 0)
    ds = Dataset.range(2).map(by_open).ignore_errors().cache(path)
    assert_follows(lambda: ds, lambda: write(name(1), 1), [0], [0, 1])


def test_the_gap_of_a_damaged_file_lasts_until_it_is_mended():
    write(name(0), 0)
    write(name(1), "?")
    ds = Dataset.range(2).map(by_open).ignore_errors().cache("cache")
    assert_follows(lambda: ds, lambda: write(name(1), 1), [0], [0, 1])


@pytest.mark.parametrize("harm", [os.remove, lambda path: write(path, "[")], ids=["lost", "damaged"])
def test_without_its_list_of_reads_an_entry_is_rebuilt(harm):
    write(name(0), 1)
    ds = Dataset.range(1).map(by_open).cache("cache")
    assert_follows(lambda: ds, lambda: harm(*glob.glob("cache/*/*.reads")), [1], [1])


def test_pipelines_in_one_folder_keep_their_entries_and_superseded_ones_go(tmp_path):
    script = """
        def cached(ds):
            elements = iter(ds.cache("cache"))
            list(elements)
            return elements.report().stages[-1].counts.get("misses", 0)

        factor, numbers = int(sys.argv[2]), fl.Dataset.range(6)
        if sys.argv[1] == "train":
            print(cached(fl.TextLineDataset("train.txt").map(lambda line: line * factor)))
        else:
            print(cached(fl.TextLineDataset("test.txt")), cached(numbers.take(2)), cached(numbers.skip(2)))
    """
    write("train.txt", "a\nb\n")
    write("test.txt", "c\n")
    runs = [("train", 1), ("test", 1), ("train", 2), ("test", 1)]
    assert [run_script(tmp_path, script, *run)[0] for run in runs] == ["2\n", "1 2 4\n", "2\n", "0 0 0\n"]
    assert entries() == 4


def test_two_functions_of_one_source_keep_their_entries():
    def run():
        doubled = Dataset.range(3).map(lambda x: x * 2).cache("cache")
        first = read(doubled)
        del doubled
        return [first, read(Dataset.range(3).map(lambda x: x * 3).cache("cache"))]

    assert run() == [([0, 2, 4], True), ([0, 3, 6], True)]
    assert run() == [([0, 2, 4], False), ([0, 3, 6], False)]


def test_two_arrays_cached_by_one_line_keep_their_entries():
    def run():
        both = [Dataset.from_tensor_slices(np.arange(3) + start).cache("cache") for start in (0, 10)]
        return [read(ds)[1] for ds in both]

    assert run() + run() == [True, True, False, False]


def test_an_entry_of_files_that_changed_goes():
    for value in range(3):
        write(name(0), value)
        assert (read(fl.TextLineDataset(name(0)).cache("cache")), entries()) == (([value], True), 1)


@pytest.fixture
def without_flock(monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(disk, "SEGMENT_BYTES", 1)


def test_without_flock_a_killed_run_blocks_nobody(tmp_path, without_flock):
    script = """
        import errno, fcntl, signal
        def flock(*arguments):
            raise OSError(errno.ENOSYS, "Function not implemented")
        fcntl.flock = flock
        elements = iter(fl.Dataset.range(50_000).cache("cache"))
        next(elements)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    killed = start_script(tmp_path, script)
    assert (killed.communicate()[1], killed.returncode) == ("", -signal.SIGKILL)
    assert [path.stat().st_size > 0 for path in tmp_path.glob("cache/*/feedline.lock")] == [True]
    for computed in True, False:
        assert read(Dataset.range(50_000).cache("cache")) == (list(range(50_000)), computed)
    assert entries() == 1


def test_without_flock_two_living_runs_both_get_everything(without_flock):
    def build():
        return Dataset.range(50_000).cache("cache")

    with iter(build()) as first, iter(build()) as second:
        one, other = ints(islice(first, 5)), ints(islice(second, 30_000))
        assert one + ints(first) == other + ints(second) == list(range(50_000))
    assert read(build()) == (list(range(50_000)), False)


def test_the_command_line_counts_if_the_function_reads_it(monkeypatch):
    def build():
        return Dataset.range(2).map(lambda x: x * int(sys.argv[1])).cache("cache")

    for argument, expected in ("1", ([0, 1], True)), ("1", ([0, 1], False)), ("7", ([0, 7], True)):
        monkeypatch.setattr(sys, "argv", ["train.py", argument])
        assert read(build()) == expected


def test_a_cached_singleton_counts():
    @functools.cache
    def settings():
        return {"scale": 1}

    ds = Dataset.range(2).map(lambda x: x * settings()["scale"]).cache("cache")
    assert [read(ds), read(ds)] == [([0, 1], True), ([0, 1], False)]
    settings()["scale"] = 5
    assert read(ds) == ([0, 5], True)


def test_a_variable_in_an_expanded_text_counts(monkeypatch):
    ds = Dataset.range(1).map(lambda _: int(os.path.expandvars("${FEEDLINE_TEST_SIZE}0"))).cache("cache")
    for size in 1, 2:
        monkeypatch.setenv("FEEDLINE_TEST_SIZE", str(size))
        assert read(ds) == ([10 * size], True)


@pytest.mark.parametrize(
    "source",
    [
        lambda: Dataset.range(1).map(lambda _: pq.read_table("data")["a"][0].as_py()),
        lambda: Dataset.range(1).map(lambda x: pq.read_table(f"data/part-{x}.parquet")["a"][0].as_py()),
        lambda: Dataset.from_sequence(["data"]).map(lambda folder: pq.read_table(folder)["a"][0].as_py()),
    ],
    ids=["held", "put together", "an element"],
)
def test_tables_in_a_folder_that_compiled_code_reads_count(source):
    for value in 1, 2:
        pq.write_table(pa.table({"a": [value] * value}), "data/part-0.parquet")
        assert read(source().cache("cache")) == ([value], True)
    write("data/_log.txt", "unrelated")
    assert read(source().cache("cache")) == ([2], False)


def test_a_function_may_hold_an_open_archive():
    np.savez("data/arrays.npz", a=np.arange(3))
    with np.load("data/arrays.npz") as arrays:
        assert ints(Dataset.range(3).map(lambda x: arrays["a"][x]).cache("cache", version=1)) == [0, 1, 2]


@pytest.mark.parametrize("mended", [False, True])
def test_a_resume_fills_a_cache_past_a_bad_element_or_is_refused_if_that_is_mended(mended):
    def build(folder, parse=int):
        texts = Dataset.from_sequence(["x" if x == 3 else str(x) for x in range(500)])
        return texts.map(parse).ignore_errors().cache(folder).shuffle(20, seed=0)

    with iter(build("lost")) as elements:
        list(islice(elements, 10))
        state, rest = elements.state_dict(), list(elements)
    if mended:
        with pytest.raises(fl.CheckpointError, match="Other elements fail"):
            list(build("cache", lambda text: int(text.replace("x", "3"))).iterate(state=state))
    else:
        assert list(build("cache").iterate(state=state)) == rest
        assert not read(build("cache"))[1]
