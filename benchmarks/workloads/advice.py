"""Each piece of the report's advice, applied. tests/report/test_advice.py checks that it is given, and is safe."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import NamedTuple

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from benchmarks.timing import contestant, metered

COUNT = 200


def slow(x):
    time.sleep(0.002)
    return x


class Counting:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        return slow(x)


class SlowFileSystem(MemoryFileSystem):
    protocol = "slow"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("slow://"))

    def _open(self, *arguments, **options):
        time.sleep(0.02)
        return super()._open(*arguments, **options)

    def cat_file(self, *arguments, **options):
        time.sleep(0.02)
        return super().cat_file(*arguments, **options)


def remote_lines(fl):
    fsspec.register_implementation("slow", SlowFileSystem, clobber=True)
    fsspec.filesystem("memory").pipe_file("/lines", b"".join(b"%d\n" % number for number in range(10)))
    return fl.TextLineDataset("slow://lines")


class Case(NamedTuple):
    """`build(fl, numbers, applied, folder)` gives the pipeline with or without the advice."""

    says: str
    build: Callable
    step_seconds: float = 0.0


def _generated(fl, numbers, applied, folder):
    if applied:
        return fl.Dataset.from_generator(lambda: range(len(numbers))).map(slow, fl.AUTOTUNE).prefetch()
    return fl.Dataset.from_generator(lambda: map(slow, range(len(numbers)))).prefetch()


def _interleaved(fl, numbers, applied, folder):
    def read(x):
        return fl.Dataset.from_tensors(slow(x))

    return numbers.interleave(read, 1, 1, fl.AUTOTUNE) if applied else numbers.flat_map(read)


def _scanned(fl, numbers, applied, folder):
    if applied:
        return numbers.map(slow, fl.AUTOTUNE).scan(0, lambda total, x: (total + x, total))
    return numbers.scan(0, lambda total, x: (total + slow(x), total))


def _cached(fl, numbers, applied, folder):
    mapped = numbers.take(20).map(slow, fl.AUTOTUNE)
    return (mapped.cache() if applied else mapped).repeat(50)


def _downloaded(fl, numbers, applied, folder):
    return (remote_lines(fl).cache(folder) if applied else remote_lines(fl)).repeat(10)


def _prefetched(fl, numbers, applied, folder):
    return remote_lines(fl).shuffle(5, seed=0).repeat(10).batch(10).apply(lambda ds: ds.prefetch() if applied else ds)


def _dealt(fl, numbers, applied, folder, rank=0):
    kept = numbers.filter(lambda x: slow(x) >= 0)
    return (kept.partition(4) if applied else kept).distribute(rank, 4)


def _calls(make):
    return lambda fl, numbers, applied, folder: make(numbers, fl.AUTOTUNE if applied else None).prefetch()


SERIAL = "pass num_parallel_calls=fl.AUTOTUNE"
CASES = {
    "map": Case(SERIAL, _calls(lambda ds, calls: ds.map(slow, calls))),
    "filter": Case(SERIAL, _calls(lambda ds, calls: ds.filter(slow, num_parallel_calls=calls))),
    "collate": Case(SERIAL, _calls(lambda ds, calls: ds.batch(1, num_parallel_calls=calls, collate_fn=slow))),
    "held": Case("held to 1 workers", _calls(lambda ds, calls: ds.map(slow, calls or 1))),
    "sharing": Case(
        'pass executor="thread"',
        lambda fl, ds, applied, folder: ds.map(Counting(), fl.AUTOTUNE, executor="thread" if applied else "auto"),
    ),
    "interleave": Case("interleave with cycle_length=1, block_length=1", _interleaved),
    "generator": Case("Let it yield keys", _generated),
    "scan": Case("in a map with fl.AUTOTUNE before it", _scanned),
    "cache": Case("add cache() after it", _cached),
    "download": Case("Add cache(path)", _downloaded),
    "prefetch": Case("End the pipeline with prefetch", _prefetched, step_seconds=0.05),
    "partition": Case("Put partition(count)", _dealt),
}


@contextmanager
def pipeline(case, applied, count=COUNT, **options):
    import feedline as fl

    with TemporaryDirectory() as folder:
        yield case.build(fl, fl.Dataset.range(count), applied, folder, **options)


def passes_a_second(case, applied):
    def measure():
        with pipeline(case, applied) as dataset:
            start = time.perf_counter()
            for _ in dataset:
                if case.step_seconds:
                    time.sleep(case.step_seconds)
            return 1 / (time.perf_counter() - start)

    measure()  # For the imports.
    return metered(measure)


for _name, _case in CASES.items():
    contestant(f"advice-{_name}", "before", case=_case, applied=False)(passes_a_second)
    contestant(f"advice-{_name}", "after", case=_case, applied=True)(passes_a_second)
