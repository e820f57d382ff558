"""What threads may share, what each gets a copy of, and what makes calls go one at a time."""

import collections
import functools
import io
import itertools
import queue
import threading
import time
import types
from string import Formatter

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.support import ints, nothing_left_behind

COUNT = 80


def overlap():
    """Lets another thread run in the middle of a call."""
    time.sleep(0.001)


def run(ds):
    """The elements, and the notes of all stages."""
    with iter(ds) as elements:
        return list(elements), " ".join(note for stage in elements.report().stages for note in stage.notes)


def meets_others(function, **options):
    """Whether the function gets more than one thread."""
    ds = Dataset.range(COUNT).map(lambda x: (overlap(), function(x), threading.get_ident())[2], 4, **options)
    return len(set(ds)) > 1


class Packed:
    handle = None

    def __init__(self, path):
        self.path = path
        path.write_bytes(np.arange(COUNT).tobytes())

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.handle = self.handle or open(self.path, "rb")  # noqa: SIM115
        return read(self.handle, index)


def read(file, index):
    file.seek(8 * index)
    overlap()
    return int.from_bytes(file.read(8), "little")


def by_attribute(path):
    return Packed(path).__getitem__


def by_closure(path):
    file = None

    def get(index):
        nonlocal file
        if file is None:
            file = open(path, "rb")  # noqa: SIM115
        return read(file, index)

    return get


def by_dict(path):
    files = {}

    def get(index):
        if path not in files:
            files[path] = open(path, "rb")  # noqa: SIM115
        return read(files[path], index)

    return get


def by_memo(path):
    @functools.cache
    def opened():
        return open(path, "rb")

    return lambda index: read(opened(), index)


def by_global(path):
    names = {"read": read, "path": path, "file": None}
    exec("def get(index):\n global file\n file = file or open(path, 'rb')\n return read(file, index)", names)
    return names["get"]


def by_cached_property(path):
    class Lazy:
        @functools.cached_property
        def file(self):
            return open(path, "rb")

        def __call__(self, index):
            return read(self.file, index)

    return Lazy()


@pytest.fixture
def path(tmp_path):
    return Packed(tmp_path / "packed").path


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("make", [by_attribute, by_closure, by_dict, by_memo, by_global, by_cached_property])
def test_each_thread_opens_a_file_of_its_own(make, path):
    function = make(path)
    for _ in range(2):
        assert run(Dataset.range(COUNT).map(function, 4)) == (list(range(COUNT)), "")
    assert meets_others(function)


def test_copies_leave_the_original_unopened_and_close_their_files(path):
    packed = Packed(path)
    ds = Dataset.from_sequence(packed, 4)
    with nothing_left_behind():
        assert (ds.peek(), list(ds)) == (0, list(range(COUNT)))
    assert (ds[5], packed.handle) == (5, None)


@pytest.mark.parametrize("workers", [4, fl.AUTOTUNE])
@pytest.mark.parametrize("stage", ["map", "random_map", "interleave", "collate_fn"])
def test_an_open_file_has_one_call_at_a_time_and_the_report_says_why(stage, workers, path):
    numbers = Dataset.range(COUNT)
    with open(path, "rb") as file:
        ds = {
            "map": numbers.map(lambda i: read(file, i), workers),
            "random_map": numbers.random_map(lambda i, _: read(file, i), workers),
            "interleave": numbers.interleave(lambda i: Dataset.from_tensors(read(file, i)), 4, 1, workers),
            "collate_fn": numbers.batch(1, False, workers, collate_fn=lambda rows: read(file, rows[0])),
        }[stage]
        found, notes = run(ds)
    assert ints(found) == list(range(COUNT))
    assert "`file`" in notes
    assert 'executor="thread"' in notes


def test_stages_that_reach_one_object_take_turns(path):
    with open(path, "rb") as file:
        source = Dataset.from_generator(lambda: (read(file, i) for i in range(COUNT))).prefetch(4)
        ds = source.map(lambda i: read(file, i)).prefetch(4).filter(lambda i: read(file, i) == i).prefetch(4)
        lanes = ds.interleave(lambda i: Dataset.from_tensors(i).map(lambda j: read(file, j)), 4, 1, 4)
        assert list(lanes) == list(range(COUNT))


def test_a_function_may_read_a_dataset_that_reaches_the_same_object(path):
    with open(path, "rb") as file:

        def total(i):
            return read(file, i) + sum(Dataset.range(3).map(lambda j: read(file, j), 2))

        assert list(Dataset.range(5).map(total, 2)) == [3, 4, 5, 6, 7]


def filler(write):
    buffer = np.zeros(4, np.int64)

    def fill(x):
        write(buffer, x)
        overlap()
        return int(buffer[0])

    return fill


def store(buffer, x):
    alias = buffer[:2]
    alias[0] = x


@pytest.mark.parametrize(
    "write",
    [
        store,
        lambda buffer, x: buffer.fill(x),
        lambda buffer, x: np.copyto(buffer, x),
        lambda buffer, x: np.multiply(x, 1, out=buffer),
        lambda buffer, x: np.multiply(x, 1, buffer),
        lambda buffer, x: io.BytesIO(np.int64(x).tobytes()).readinto(buffer),
    ],
)
def test_a_buffer_is_never_filled_by_two_calls_at_once(write):
    found, notes = run(Dataset.range(COUNT).map(filler(write), 4))
    assert found == list(range(COUNT))
    assert "`buffer`" in notes


def in_a_cell():
    calls = 0

    def count(x):
        nonlocal calls
        before = calls
        overlap()
        calls = before + 1
        return before

    return count


def in_an_attribute():
    class Counter:
        __slots__ = ("calls",)

        def bump(self):
            self.calls += 1
            return self.calls - 1

    holder = types.SimpleNamespace(counter=Counter())
    holder.counter.calls = 0
    return lambda x: (overlap(), holder.counter.bump())[1]


def in_a_default():
    return lambda x, seen=[]: (seen.append(x), overlap(), len(seen) - 1)[2]


def in_a_vocabulary():
    vocabulary = {}
    return lambda x: (overlap(), vocabulary.setdefault(int(x), len(vocabulary)))[1]


def in_a_defaultdict():
    numbers = collections.defaultdict(itertools.count().__next__)
    return lambda x: (overlap(), numbers[int(x)])[1]


def in_a_partial():
    def count(state, x):
        overlap()
        state["calls"] += 1
        return state["calls"] - 1

    return functools.partial(count, {"calls": 0})


def by_the_element_before():
    class Previous:
        last = -1

        def __call__(self, x):
            overlap()
            before, self.last = self.last, int(x)
            return before + 1

    return Previous()


@pytest.mark.parametrize("workers", [4, fl.AUTOTUNE])
@pytest.mark.parametrize(
    "make",
    [in_a_cell, in_an_attribute, in_a_default, in_a_vocabulary, in_a_defaultdict, in_a_partial, by_the_element_before],
)
def test_a_count_goes_in_order_and_is_not_hidden_in_a_copy(make, workers):
    function = make()
    found, notes = run(Dataset.range(COUNT).map(function, workers))
    assert found == list(range(COUNT))
    assert function(COUNT) == COUNT
    assert "one at a time" in notes


def test_a_count_beside_a_lazy_file_misses_no_call(path):
    class Counting(Packed):
        calls = 0

        def __getitem__(self, index):
            self.calls = self.calls + 1
            return super().__getitem__(index)

    counting = Counting(path)
    assert list(Dataset.from_sequence(counting, 4)) == list(range(COUNT))
    assert counting.calls == COUNT
    counting.handle.close()


def test_plain_data_loaded_on_first_use_is_loaded_on_the_original():
    class Lazy:
        table = None

        def __call__(self, x):
            if self.table is None:
                self.table = np.arange(COUNT)
            return self.table[x]

    lazy = Lazy()
    assert meets_others(lazy)
    assert lazy.table is not None


def test_what_is_safe_is_shared():
    table, settings, log, lock, total, inbox = np.arange(COUNT), {"a": [1]}, [], threading.Lock(), [0], queue.Queue()

    def function(x):
        row = np.take(table, [x]) + settings["a"][0]
        row[0] += 1
        log.append(x)
        inbox.put(x)
        with lock:
            total[0] += 1
        return row

    assert meets_others(function)
    assert (sorted(log), total, inbox.qsize()) == (list(range(COUNT)), [COUNT], COUNT)


def test_a_librarys_object_is_copied_and_a_log_beside_it_is_not():
    formatter, used = Formatter(), []
    assert meets_others(lambda x: used.append(formatter))
    assert len(used) == COUNT
    assert len(set(map(id, used))) > 1
    assert not any(copy is formatter for copy in used)


def test_the_user_can_let_threads_share_anything():
    counter = itertools.count()
    assert meets_others(lambda x: next(counter), executor="thread")
    assert not meets_others(lambda x: next(counter))
    assert next(counter) == 2 * COUNT


def test_copies_see_a_setting_that_changes_during_a_pass(path):
    class Scaled(Packed):
        scale = 1

        def __getitem__(self, index):
            return super().__getitem__(index), self.scale

    scaled = Scaled(path)
    with iter(Dataset.from_sequence(scaled, 2).repeat()) as elements:
        assert next(elements) == (0, 1)
        scaled.scale = 2
        assert next(itertools.islice(elements, 10 * COUNT - 1, None)) == (0, 2)


def test_an_unsafe_object_that_turns_up_during_a_pass_is_not_shared(path):
    files = {"file": None}

    def get(i):
        overlap()
        return read(files["file"], i) if files["file"] else i

    with open(path, "rb") as file, iter(Dataset.range(COUNT).repeat(8).map(get, 4)) as elements:
        next(elements)
        files["file"] = file
        assert ints(elements)[-COUNT:] == list(range(COUNT))


def test_many_rows_are_not_taken_apart():
    from feedline.functions.reach import Reach

    rows = [{"path": f"{n}.jpg", "boxes": [[n, n]]} for n in range(50_000)]
    assert len(Reach(lambda i: rows[i]).nodes) < 10
