"""A worker process sees what the trainer sees."""

import importlib
import io
import itertools
import os
import sqlite3
import sys
import textwrap
from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageFile

import feedline as fl
from feedline import Dataset
from feedline.functions.analysis import Analysis


def in_a_worker(function):
    return Dataset.range(1).map(function, 1, executor="process").peek()


@pytest.fixture
def settings(tmp_path, monkeypatch):
    source = """
        SIZE, OPTIONS, LOG, MISSING = 224, {"mode": "a"}, None, object()
        class Config:
            depth = 1
            def __call__(self, _):
                return self.depth
        def size(_, marker=MISSING):
            return helper() if marker is MISSING else None
        def helper():
            return SIZE, OPTIONS["mode"]
        def log_name(_):
            return LOG and LOG.name
    """
    (tmp_path / "own_settings.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_settings")
    del sys.modules["own_settings"]


def test_variables_of_modules_and_classes(settings):
    def importing(_):
        import own_settings

        return own_settings.SIZE

    settings.SIZE, settings.OPTIONS["mode"], settings.Config.depth = 64, "b", 2
    assert in_a_worker(settings.size) == (64, "b")
    assert in_a_worker(settings.Config()) == 2
    assert in_a_worker(lambda _: settings.SIZE) == in_a_worker(importing) == 64
    settings.helper = lambda: "replaced"
    assert in_a_worker(settings.size) == "replaced"


def test_a_variable_that_cannot_be_sent_raises(settings, tmp_path):
    with open(tmp_path / "log", "w") as settings.LOG, pytest.raises(fl.WorkerError, match=r"own_settings\.LOG was set"):
        in_a_worker(settings.log_name)


def test_a_librarys_switch_also_when_the_worker_imports_it_late(monkeypatch):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)).save(file, "JPEG")
    cut = file.getvalue()[:-500]

    def decode(_):
        from PIL import Image

        return np.asarray(Image.open(io.BytesIO(cut))).shape

    with pytest.raises(OSError, match="truncated"):
        in_a_worker(decode)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert in_a_worker(decode) == (64, 64)


def test_every_kind_of_change_arrives_within_a_repeated_pass(settings, monkeypatch):
    captured, weights, rebound = {"level": 0}, np.zeros(3), 0
    monkeypatch.setenv("OWN_GONE", "1")

    def look(_):
        environment = os.environ.get("OWN_MODE"), os.environ.get("OWN_GONE")
        return captured["level"], weights[1], rebound, settings.SIZE, ImageFile.MAXBLOCK, *environment

    def reaches(wanted):
        return any(seen == wanted for seen in itertools.islice(elements, 30_000))

    with iter(Dataset.range(10).map(look, 2, executor="process").repeat()) as elements:
        block = ImageFile.MAXBLOCK
        assert next(elements) == (0, 0, 0, 224, block, None, "1")
        captured["level"] = 1
        assert reaches((1, 0, 0, 224, block, None, "1"))
        weights[1] = 2
        assert reaches((1, 2, 0, 224, block, None, "1"))
        rebound, settings.SIZE = 3, 4
        assert reaches((1, 2, 3, 4, block, None, "1"))
        (
            monkeypatch.setattr(ImageFile, "MAXBLOCK", 5),
            monkeypatch.setenv("OWN_MODE", "6"),
            monkeypatch.delenv("OWN_GONE"),
        )
        assert reaches((1, 2, 3, 4, 5, "6", None))


def test_waiting_workers_see_the_environment_of_the_next_pass(monkeypatch):
    ds = Dataset.range(1).map(lambda _: (os.getpid(), os.environ.get("OWN_MODE")), 1, executor="process")
    ((pid, _),) = ds
    monkeypatch.setenv("OWN_MODE", "b")
    assert list(ds) == [(pid, "b")]
    ds.close()


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array).__name__ == "mmap"


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[5:50:3, ::-1].T, np.asarray])
def test_a_memmap_crosses_as_a_mapping(mode, view, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(400).reshape(100, 4))
    array = view(np.load(tmp_path / "x.npy", mmap_mode=mode))
    assert in_a_worker(lambda _: (is_mapped(array), type(array), array.tolist())) == (True, type(array), array.tolist())


@pytest.mark.parametrize("change", ["removed", "replaced", "written privately"])
def test_a_memmap_that_its_file_no_longer_gives_is_copied(change, tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros(10_000))
    array = np.load(path, mmap_mode="c")
    if change == "written privately":
        array[5000] = 1
    else:
        path.unlink()
    if change == "replaced":
        np.save(path, np.ones(10_000))
    assert in_a_worker(lambda _: array.sum()) == array.sum()


def test_workers_agree_on_the_hash_of_a_string(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    stages = [fl.Dataset.range(1).map(lambda x: (os.getpid(), hash("US")), 1, executor="process") for _ in range(2)]
    (one, first), (other, second) = (ds.get_single_element() for ds in stages)
    assert one != other and first == second


def test_a_function_that_hashes_is_not_moved_unasked(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert "hash()" in Analysis(lambda x: hash(x)).process_refusal
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert Analysis(lambda x: hash(x)).process_refusal is None


def test_a_connection_of_another_thread_names_the_way_out():
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(sqlite3.ProgrammingError) as caught:
        list(fl.Dataset.range(2).map(lambda x: connection.execute("select 1").fetchone()).prefetch(1))
    assert "check_same_thread=False" in caught.value.__notes__[-1]
