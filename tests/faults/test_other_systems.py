"""The stand-ins for what only Linux has, run on Linux with those things taken away."""

import glob
import json
import os

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.formats.tfrecord import leftovers
from tests.support import eventually, gone, run_script, start_script

WITHOUT_LINUX = """
import fcntl, os, psutil, socket
for module, name in (fcntl, "F_SETSIG"), (os, "memfd_create"), (os, "sched_getaffinity"), (socket, "MSG_NOSIGNAL"):
    vars(module).pop(name, None)
if hasattr(psutil.Process, "memory_maps"):
    del psutil.Process.memory_maps
"""


@pytest.fixture
def without_linux(tmp_path, monkeypatch):
    """Applies to each Python process that the test starts."""
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LINUX)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))


def test_large_arrays_and_private_changes_cross_and_leave_nothing(tmp_path, without_linux):
    np.save(tmp_path / "x.npy", np.zeros(1 << 18))
    script = """
        import psutil
        array = np.load("x.npy", mmap_mode="c")
        array[5000] = 7
        def work(x):
            assert not hasattr(os, "memfd_create")
            return np.asarray(array) + x
        ds = fl.Dataset.range(3).map(work, 1, executor="process")
        results = list(ds)
        started = [child.pid for child in psutil.Process().children(recursive=True)]
        ds.close()
        print(json.dumps([[result[[0, 5000, -1]].tolist() for result in results], os.listdir("temporary"), started]))
    """
    out, err = run_script(tmp_path, script)
    results, files, started = json.loads(out)
    assert (results, files, err) == ([[0, 7, 0], [1, 8, 1], [2, 9, 2]], [], "")
    assert len(started) == 2  # The worker and its watcher.
    eventually(lambda: all(map(gone, started)))


def test_a_stuck_worker_and_its_children_die_with_their_parent(tmp_path, without_linux):
    script = """
        import psutil, subprocess
        def stuck(x):
            subprocess.Popen(["sleep", "300"])
            print(os.getpid(), *(child.pid for child in psutil.Process().children()), flush=True)
            return sum(range(10**15))  # Never gives up the GIL.
        list(fl.Dataset.range(1).map(stuck, 1, executor="process"))
    """
    with start_script(tmp_path, script) as parent:
        started = list(map(int, parent.stdout.readline().split()))
        parent.kill()
    assert len(started) == 3
    eventually(lambda: all(map(gone, started)))


def test_without_proc_a_draft_is_cleared_only_once_its_writer_is_dead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(leftovers, "_ON_MACOS", True)
    monkeypatch.setattr(psutil, "boot_time", lambda: 1.0)  # Linux's moves when the clock is set.
    script = """
        import psutil
        from feedline.formats.tfrecord import leftovers
        leftovers._ON_MACOS, psutil.boot_time = True, lambda: 1.0
        writer = fl.io.TFRecordWriter("train")
        writer.write(b"new")
        writer.flush()
        print()
        time.sleep(300)
    """
    with start_script(tmp_path, script) as process:
        try:
            process.stdout.readline()
            fl.io.write_tfrecords([b"old"], "train")
            assert list(fl.TFRecordDataset(".train.*.partial/*")) == [b"new"]
        finally:
            process.kill()
    fl.io.write_tfrecords([b"old"], "train")
    assert glob.glob(".*") == []
