import glob
import os
import signal
from pathlib import Path

import fsspec
import pytest

import feedline as fl
from feedline.formats.tfrecord import leftovers
from feedline.storage import remote
from feedline.storage.patterns import shard_names
from feedline.storage.publishing import publishing
from tests.support import run_script, start_script

OLD, NEW = [b"old"] * 8, [b"new"] * 8
OPEN = """
import atexit, contextlib, gc, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
def opened():
    writer = fl.io.TFRecordWriter("train", sys.argv[1])
    writer.write_many([b"new"] * 8)
    return writer
def holding(action, cycle=False):
    held = [opened()]
    if cycle:
        held.append(held)
    action()
def fail():
    raise KeyError
"""
CRASHES = [
    "w = opened(); fail()",
    "w = opened(); sys.exit(1)",
    "w = opened(); raise SystemExit('no')",
    "w = opened(); signal.raise_signal(signal.SIGINT)",
    "w = opened()\nwith contextlib.suppress(SystemExit): sys.exit(0)\nraise SystemExit(1)",
    "w = opened()\ntry: fail()\nexcept KeyError: sys.exit()",
    "holding(fail)",
    "holding(lambda: sys.exit(1))",
    "try: holding(fail)\nexcept KeyError: pass",
    "try: holding(fail)\nexcept KeyError as error: saved = error\ndel saved",
    "with contextlib.suppress(KeyError): holding(fail, cycle=True)\ngc.collect()",
    "threading.Thread(target=holding, args=[fail]).start()",
    "ready = threading.Event()\n"
    "threading.Thread(target=holding, args=[lambda: ready.set() or time.sleep(300)], daemon=True).start()\n"
    "ready.wait()",
    "with opened(): fail()",
    "with contextlib.closing(opened()): fail()",
    "w = opened()\ntry: fail()\nfinally: w.close()",
    "w = opened(); atexit.register(w.close); sys.exit(1)",
]
SUCCESSES = [
    "w = opened()",
    "w = opened(); sys.exit(0)",
    "w = opened(); exit()",
    "holding(lambda: sys.exit())",
    "sys.exit(holding(int))",
    "holding(int); assert set(fl.TFRecordDataset('train')) == {b'new'}",
    "holding(int, cycle=True); gc.collect()",
    "w = opened()\ntry: fail()\nexcept KeyError: pass",
    "try: fail()\nexcept KeyError: holding(int)",
    "w = opened()\ntry: fail()\nexcept KeyError: w.close()",
    "threading.Thread(target=holding, args=[int]).start()",
    "import asyncio\nasync def main():\n    w = opened()\n    await asyncio.sleep(0)\nasyncio.run(main())",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def start(text, *arguments):
    return start_script(Path("..").resolve(), f"os.chdir('out')\n{text}", *arguments)


def read(pattern):
    return list(fl.TFRecordDataset(pattern))


@pytest.mark.parametrize("number", range(len(CRASHES)))
def test_a_crash_keeps_the_old_file_and_the_new_records(number):
    fl.io.write_tfrecords(OLD, "train")
    _, told = start(OPEN + CRASHES[number], ["", "GZIP", "ZLIB"][number % 3]).communicate()
    (line,) = [line for line in told.splitlines() if " kept in " in line]
    assert (read("*"), read(line.partition(" kept in ")[2])) == (OLD, NEW)
    assert "Exception ignored" not in told
    fl.io.write_tfrecords(NEW, "train")
    assert os.listdir() == ["train"]


@pytest.mark.parametrize("program", SUCCESSES)
def test_a_program_that_ends_well_publishes(program):
    fl.io.write_tfrecords(OLD, "train")
    process = start(OPEN + program, "GZIP")
    _, told = process.communicate()
    assert (process.returncode, read("train"), os.listdir()) == (0, NEW, ["train"]), told
    assert ("never closed" in told) == ("close()" not in program)
    assert "Exception ignored" not in told


def test_sys_exit_is_put_back(tmp_path):
    script = "before = sys.exit\nwith fl.io.TFRecordWriter('a'), fl.io.TFRecordWriter('b'): pass\n"
    assert run_script(tmp_path, script + "print(sys.exit is before)") == ("True\n", "")


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_ctrl_c_within_a_write_leaves_whole_records(compression):
    script = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
batch = [os.urandom(1000)] * 200
for run in range(20):
    try:
        with fl.io.TFRecordWriter(f"train{run}", sys.argv[1]) as writer:
            writer.write_many(batch)
            signal.setitimer(signal.ITIMER_REAL, 0.0003 * (run + 1))
            while True:
                writer.write_many(batch)
    except KeyboardInterrupt:
        pass
"""
    _, told = start(script, compression).communicate()
    counts = [len(read(line.partition(" kept in ")[2])) for line in told.splitlines() if " kept in " in line]
    assert len(counts) == 20
    assert all(count and count % 200 == 0 for count in counts)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_draft_is_cleared_only_once_its_writer_is_dead(compression):
    with start(OPEN + "w = opened(); w.flush(); print(); time.sleep(300)", compression) as process:
        try:
            process.stdout.readline()
            fl.io.write_tfrecords(OLD, "train")
        finally:
            process.kill()
    assert read("*") == OLD
    fl.io.write_tfrecords(OLD, "other")
    assert list(fl.TFRecordDataset(".train.*.partial/*").ignore_errors()) == NEW
    fl.io.write_tfrecords(OLD, "train", num_shards=2)
    assert glob.glob(".*") == []


def test_a_draft_of_another_host_and_a_strange_file_stay():
    hidden = Path(leftovers.folder_name("train"))
    hidden.mkdir()
    names = {"train.0123456789ab-4194999-1-01234567", "notes"}
    for name in names:
        (hidden / name).touch()
    fl.io.write_tfrecords(NEW, "train")
    assert set(os.listdir(hidden)) == names


@pytest.mark.parametrize("store", ["local", "memory"])
@pytest.mark.parametrize("before, after", [(4, 2), (2, 4), (4, 1), (1, 4), (4, 4), (12, 2)])
def test_new_shards_replace_the_old_and_nothing_else(tmp_path, store, before, after):
    root = f"memory://{tmp_path.name}" if store == "memory" else os.getcwd()
    others = fl.io.write_tfrecords(OLD, f"{root}/train-extra", num_shards=2)
    others += fl.io.write_tfrecords(OLD, f"{root}/train-00000-of-00004.bak")
    others += fl.io.write_tfrecords(OLD, f"{root}/train-00009-of-00003")
    with publishing(f"{root}/train-00000-of-00007") as file:
        file.write(b"someone's notes, which are no records")
    others.append(f"{root}/train-00000-of-00007")
    fl.io.write_tfrecords(OLD, f"{root}/train", num_shards=before, compression="GZIP" if after == 2 else None)
    paths = fl.io.write_tfrecords(NEW, f"{root}/train", num_shards=after)
    left = fsspec.filesystem(store).find(root)
    assert sorted(map(os.path.basename, left)) == sorted(map(os.path.basename, others + paths))
    assert read(paths) == NEW


def test_shards_written_one_by_one_replace_the_old_once_complete():
    old = fl.io.write_tfrecords(OLD, "train", num_shards=4)
    for number, path in enumerate(shard_names("train", 2)):
        with fl.io.TFRecordWriter(path) as writer:
            writer.write_many([b"new" for _ in read(old[number::2])])
    assert read("train-*") == NEW


def test_a_failed_upload_keeps_the_old_shards_and_the_new_records(tmp_path, monkeypatch, caplog):
    def failing(source, url, upload=remote.upload):
        if "00001-of" in url:
            raise OSError("the store is gone")
        upload(source, url)

    name = f"memory://{tmp_path.name}/train"
    fl.io.write_tfrecords(OLD, name, num_shards=2)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="gone"):
        patch.setattr(remote, "upload", failing)
        fl.io.write_tfrecords(NEW, name, num_shards=2)
    kept = caplog.messages[0].partition(" kept in ")[2]
    assert (read(f"{name}*"), read(kept)) == (OLD, NEW)
    assert len(fsspec.filesystem("memory").find(tmp_path.name)) == 2
    fl.io.write_tfrecords(NEW, name, num_shards=2)
    assert (read(f"{name}*"), glob.glob(kept)) == (NEW, [])


KILLED_AT_A_STEP = """
steps = int(sys.argv[1])
def count(event, details):
    global steps
    if event in ("os.rename", "os.remove") and ".partial" not in details[event == "os.rename"]:
        if (steps := steps - 1) < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
fl.io.write_tfrecords([b"new"] * 8, "train", num_shards=int(sys.argv[2]))
"""


@pytest.mark.parametrize("before, after", [(3, 2), (2, 2), (2, 1), (1, 2)])
def test_a_kill_at_any_step_of_publishing_leaves_no_readable_mix(before, after):
    for step in range(20):
        old = fl.io.write_tfrecords(OLD, "train", num_shards=before)
        assert sorted(os.listdir()) == old
        with start(KILLED_AT_A_STEP, step, after) as process:
            process.communicate()
        if process.returncode != -signal.SIGKILL:
            break
        for pattern in "train*", "train-*", f"train@{before}", f"train@{after}", f"train-*-of-{after:05d}":
            try:
                records = read(pattern)
            except (fl.DataLossError, FileNotFoundError):
                continue
            assert records in (OLD, NEW)
    assert (step > 2, process.returncode, read("train*")) == (True, 0, NEW)
