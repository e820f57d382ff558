"""State that a function holds in less obvious places."""

import decimal
import functools
import os
import sqlite3
import time
from string import Formatter

import numpy as np
import pytest

from feedline import Dataset
from tests.support import ints, run_script

COUNT = 120


@pytest.fixture
def numbers(tmp_path):
    np.arange(COUNT).tofile(tmp_path / "numbers")
    return tmp_path / "numbers"


@pytest.mark.parametrize("executor", ["auto", "process"])
def test_changes_to_a_cached_singleton_reach_workers(executor):
    @functools.lru_cache
    def settings():
        return {"size": 64}

    ds = Dataset.range(20).map(lambda _: settings()["size"], 2, executor=executor)
    for size in 128, 256:
        settings()["size"] = size
        assert set(ds) == {size}
    ds.close()


def test_a_scripts_cached_function_runs_in_processes(tmp_path):
    script = """
        import functools
        @functools.cache
        def square(x):
            return x * x
        print(list(fl.Dataset.range(4).map(lambda x: square(int(x)), 2, executor="process")))
    """
    assert run_script(tmp_path, script)[0] == "[0, 1, 4, 9]\n"


def test_a_connection_stays_on_the_thread_that_opened_it():
    class Rows:
        connection = None

        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            if self.connection is None:
                self.connection = sqlite3.connect(":memory:")
            time.sleep(0.001)
            return self.connection.execute("select ?", (int(index),)).fetchone()[0]

    ds = Dataset.from_sequence(Rows(), 4)
    assert list(ds) == list(ds) == list(range(COUNT))
    ds.close()


def test_a_file_that_a_function_keeps_on_itself(numbers):
    def read(index):
        if not hasattr(read, "file"):
            read.file = open(numbers, "rb")  # noqa: SIM115
        read.file.seek(8 * index)
        time.sleep(0.001)
        return int.from_bytes(read.file.read(8), "little")

    assert list(Dataset.range(COUNT).map(read, 4)) == list(range(COUNT))
    read.file.close()


def test_a_bare_descriptor(numbers):
    descriptor = os.open(numbers, os.O_RDONLY)

    def read(index):
        os.lseek(descriptor, 8 * index, 0)
        time.sleep(0.001)
        return int.from_bytes(os.read(descriptor, 8), "little")

    assert list(Dataset.range(COUNT).map(read, 4)) == list(range(COUNT))
    os.close(descriptor)


def through_items(buffers, value):
    for _, buffer in buffers.items():
        buffer[:] = value


def through_enumerate(buffers, value):
    for _, buffer in enumerate(buffers.values()):
        buffer.fill(value)


def through_a_ufunc(buffers, value):
    np.add(np.zeros(4), value, buffers["a"])


@pytest.mark.parametrize("fill", [through_items, through_enumerate, through_a_ufunc])
def test_a_buffer_that_is_first_written_late(fill):
    buffers = {"a": np.zeros(4)}

    def function(x):
        if x < 10:
            return x
        fill(buffers, x)
        time.sleep(0.001)
        return buffers["a"][0]

    assert ints(Dataset.range(COUNT).map(function, 4)) == list(range(COUNT))


def test_children_of_a_kept_generator_differ_by_pass_and_resume():
    rng = np.random.default_rng(0)
    ds = Dataset.range(8).map(lambda _: rng.spawn(1)[0].random(), 4)
    first, second = list(ds), list(ds)
    assert len({*first, *second}) == 16
    assert list(ds.iterate(epoch=0)) == first


@pytest.mark.parametrize("executor", ["auto", "process"])
def test_a_generator_that_a_librarys_object_makes_on_first_use(executor):
    holder = Formatter()
    ds = Dataset.range(40).map(
        lambda _: vars(holder).setdefault("rng", np.random.default_rng(5)).random(), 3, executor=executor
    )
    first, second = list(ds), list(ds)
    assert len({*first, *second}) == 80
    assert list(ds.iterate(epoch=0)) == first
    ds.close()


def test_threads_have_the_trainers_context():
    ds = Dataset.range(1).map(lambda _: decimal.Decimal("0.5").quantize(1)).prefetch(1)
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert list(ds) == [1]
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        list(Dataset.range(1).map(lambda x: np.float64(x) / 0).prefetch(1))


def test_a_memoryview_of_a_buffer_is_copied():
    buffer = bytearray(1)

    def function(x):
        buffer[0] = x
        return memoryview(buffer)

    assert [view[0] for view in list(Dataset.range(4).map(function))] == [0, 1, 2, 3]
