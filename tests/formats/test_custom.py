import threading
import time

import numpy as np
import pytest

import feedline as fl
from tests.formats.custom_formats import Fasta, IndexedFasta
from tests.support import nothing_left_behind


@pytest.fixture
def paths(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.fa").write_text("".join(f">{number}-{k}\nAC\n" for k in range(50)))
    return str(tmp_path / "*.fa")


def names(ds):
    return [row["name"] for row in ds]


def test_a_bad_element_costs_itself(tmp_path):
    (path := tmp_path / "a.fa").write_text(">a\nA\n>b\n>c\nC\n")
    with pytest.raises(ValueError, match="no bases"):
        list(fl.FileDataset(path, Fasta()))
    skipping = fl.FileDataset(path, IndexedFasta()).ignore_errors
    assert names(skipping()) == ["a", "c"]
    assert sorted(names(fl.FileDataset(path, IndexedFasta()).shuffle(seed=0).ignore_errors())) == ["a", "c"]
    fl.testing.assert_resumes(skipping)


def test_an_exception_that_is_raised_is_never_skipped(paths):
    class Broken(fl.Format):
        def read(self, file, block):
            yield 1
            raise KeyError("a bug")

    with pytest.raises(KeyError):
        list(fl.FileDataset(paths, Broken()).ignore_errors())


def test_a_buffer_and_a_place_that_the_format_keeps_are_safe(paths):
    class Stateful(fl.Format):
        def __init__(self):
            self.buffer = np.zeros(2, np.int64)

        def read(self, file, block):
            with file.open() as self.lines:
                for line in self.lines:
                    if line.startswith(b">"):
                        self.buffer[:] = [int(part) for part in line[1:].split(b"-")]
                        time.sleep(0.0002)
                        yield self.buffer

    ds = fl.FileDataset(paths, Stateful())
    assert [row.tolist() for row in list(ds.prefetch(4))] == [[number, k] for number in range(4) for k in range(50)]
    assert len(ds) == 200


def test_an_unsafe_object_is_never_entered_twice(paths):
    class Guarded(IndexedFasta):
        def __init__(self):
            self.lower, self.inside = False, set()

        def record(self, name, bases):
            self.inside.add(threading.get_ident())
            time.sleep(0.0002)
            crowd = len(self.inside)
            self.inside.discard(threading.get_ident())
            return crowd

    assert set(fl.FileDataset(paths, Guarded(), num_parallel_reads=4)) == {1}
    assert set(fl.FileDataset(paths, Guarded()).shuffle(seed=0).map(int, 4)) == {1}


def test_workers_read_by_index(paths):
    ds = fl.FileDataset(paths, IndexedFasta()).shuffle(seed=1)
    assert list(ds.map(lambda row: row["name"], 2, executor="process").iterate(epoch=0)) == names(ds.iterate(epoch=0))


def test_checkpoints_and_caches_know_its_options_and_version(paths, tmp_path):
    state = iter(fl.FileDataset(paths, Fasta())).state_dict()
    assert len(list(fl.FileDataset(paths, Fasta()).iterate(state=state))) == 200
    for other in Fasta(lower=True), type("Fasta", (Fasta,), {"version": 2})():
        with pytest.raises(fl.CheckpointError):
            fl.FileDataset(paths, other).iterate(state=state)
    for lower, bases in (False, b"AC"), (True, b"ac"):
        assert {row["bases"] for row in fl.FileDataset(paths, Fasta(lower)).cache(tmp_path / "cache")} == {bases}


def test_changed_code_gets_a_new_index(paths):
    def every(step):
        class Bytes(fl.Format):
            def read(self, file, block):
                yield b""

            def index(self, file):
                return range(0, 101, step)

        return Bytes()

    assert [len(fl.FileDataset(paths, every(step))) for step in (10, 20)] == [40, 20]


def test_closing_early_closes_its_file(paths):
    with nothing_left_behind(), iter(fl.FileDataset(paths, Fasta())) as elements:
        next(elements)


def test_mistakes_are_named(paths):
    class Unordered(Fasta):
        def index(self, file):
            return [5, 0]

    with pytest.raises(TypeError, match=r"instance.*the class Fasta"):
        fl.FileDataset(paths, Fasta)
    with pytest.raises(ValueError, match=r"Unordered.index must return rising"):
        len(fl.FileDataset(paths, Unordered()))
