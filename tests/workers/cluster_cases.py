"""Tests on a head and two worker nodes of one CPU each. `test_cluster.py` runs them in a network namespace."""

import importlib
import json
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.workers import cluster_link
from tests.support import eventually, ints, run_script, start_script, until_error, write_numbers

NODE = {"object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    if any(found.isup for name, found in psutil.net_if_stats().items() if name != "lo"):
        pytest.skip("runs only where loopback is the only network")
    # So that a lost node is noticed in seconds.
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=checks, **NODE)
        for _ in range(2):
            cluster.add_node(num_cpus=1, **NODE)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        stop(cluster)


def stop(cluster):
    import ray

    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_ray(function, count=4):
    return fl.Dataset.range(count).map(function, 2, executor="ray")


def records(executor, before=lambda number: None):
    """Reads, parses, augments and batches, over a relative path."""
    if not Path("numbers.tfrecord").exists():
        fl.io.write_tfrecords(({"number": number} for number in range(203)), "numbers.tfrecord")

    def augment(example, rng):
        before(int(example["number"]))
        return {**example, "noise": rng.random((4, 4), np.float32)}

    parsed = (
        fl.TFRecordDataset("numbers.tfrecord")
        .shuffle(seed=1)
        .parse_example({"number": fl.io.FixedLenFeature([], "int64")})
    )
    return parsed.random_map(augment, seed=2, num_parallel_calls=3).batch(8).with_options(fl.Options(executor=executor))


def contents(batches):
    return [{name: (leaf.dtype, leaf.shape, leaf.tobytes()) for name, leaf in batch.items()} for batch in batches]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_output_is_identical_and_the_report_shows_remote_work():
    iterator = iter(records("ray"))
    assert contents(iterator) == contents(records("thread"))
    stages = {stage.kind: stage for stage in iterator.report().stages}
    assert stages["TFRecordDataset"].executor == stages["random_map"].executor == "ray"
    assert stages["random_map"].counts["bytes_moved"] > 203 * 64
    assert stages["random_map"].counts["remote_seconds"] > 0


@pytest.mark.parametrize(("buffer_size", "compression"), [(None, None), (8, "GZIP")], ids=["indices", "raw records"])
def test_records_travel_only_if_they_have_no_random_access(buffer_size, compression):
    paths = fl.io.write_tfrecords((bytes(10_000 + n) for n in range(64)), "large", compression=compression)
    ds = fl.TFRecordDataset(paths).shuffle(buffer_size, seed=0).map(len, fl.AUTOTUNE).batch(16)
    iterator = iter(ds.with_options(fl.Options(executor="ray")))
    assert np.array_equal(list(iterator), list(ds.iterate(epoch=0)))
    share = sum(stage.counts.get("bytes_moved", 0) for stage in iterator.report().stages) / 640_000
    assert 1 < share < 1.2 if compression else 0 < share < 0.1


@pytest.mark.parametrize(("first", "second"), [("ray", "thread"), ("thread", "ray")])
def test_a_checkpoint_moves_between_local_and_cluster(first, second):
    head = []
    with iter(records(first)) as iterator:
        head += islice(iterator, 7)
        state = json.loads(json.dumps(iterator.state_dict()))
    assert contents([*head, *records(second).iterate(state=state)]) == contents(records("thread"))


def test_arrays_are_writable_on_both_sides_and_leave_the_store_free():
    import ray

    captured = np.zeros(3)

    def double(array):
        captured[:] = 0
        array *= 2
        return array, np.empty(0)

    source = np.ones((6, 1 << 18))
    kept = [array for array, _ in fl.Dataset.from_tensor_slices(source).map(double, 2, executor="ray")]
    eventually(lambda: not ray._private.worker.global_worker.core_worker.get_all_reference_counts())
    eventually(lambda: ray.available_resources()["object_store_memory"] == 3 * NODE["object_store_memory"])
    for array in kept:
        array += 1
    assert (np.array(kept) == 3).all() and (source == 1).all()


def test_captured_values_are_sent_once_a_pass_and_loaded_once_a_worker():
    class Table:
        def __init__(self):
            self.values = np.zeros(1 << 19)

        def __setstate__(self, state):
            vars(self).update(state, load=os.urandom(8))

    table = Table()
    ds = on_ray(lambda x: (os.getpid(), table.load, table.values[0]), 40).batch(2)
    for number in 1, 2:
        table.values[0] = number
        iterator = iter(ds)
        found = {row for batch in iterator for row in zip(*batch)}
        assert len(found) == len({pid for pid, _, _ in found})
        assert {value for _, _, value in found} == {number}
        assert 1 < iterator.report().stages[1].counts["bytes_moved"] / table.values.nbytes < 1.2


def test_global_generators_are_seeded_for_each_element():
    assert len(set(on_ray(lambda x: (np.random.random(), random.random()), 20))) == 20

    def drawn(executor):
        return list(fl.Dataset.range(5).random_map(lambda x, rng: random.random(), 1, seed=3, executor=executor))

    assert drawn("ray") == drawn("process")


def test_classes_and_exceptions_keep_their_type():
    @dataclass
    class Point:
        x: int

    class Refusal(Exception):
        def __init__(self, number, why):
            super().__init__(f"{number} is {why}")

    def convert(x):
        if x == 2:
            raise Refusal(x, "even")
        return Point(x)

    found, error = until_error(on_ray(convert))
    assert found == [Point(0), Point(1)]
    assert type(error) is Refusal and str(error) == "2 is even"
    assert 'raise Refusal(x, "even")' in str(error.__cause__)
    assert "at element 2" in error.__notes__[-1]
    assert list(on_ray(convert).ignore_errors()) == [Point(0), Point(1), Point(3)]


def test_what_does_not_pickle_is_named():
    lock = threading.Lock()
    with pytest.raises(fl.WorkerError, match=r"captured, cannot be pickled.*lock"):
        list(on_ray(lambda x: lock.locked()).ignore_errors())
    with pytest.raises(fl.WorkerError, match=r"result cannot be pickled.*lock"):
        list(on_ray(lambda x: threading.Lock()).ignore_errors())


@pytest.fixture
def private_file():
    """A TFRecord file that only this process can see, since its link goes through /proc/self."""
    write_numbers("real", range(4))
    with open("real", "rb") as file:
        os.symlink(f"/proc/self/fd/{os.dup2(file.fileno(), 987)}", "private.data")
    yield "private.data"
    os.close(987)


@pytest.mark.parametrize("reader", [None, fl.io.read_file, np.loadtxt])
def test_a_file_that_workers_cannot_see_is_not_a_bad_element(private_file, reader):
    ds = on_ray(lambda x: reader(private_file)) if reader else fl.TFRecordDataset(private_file).shuffle()
    with pytest.raises(fl.WorkerError, match=r"cannot see '/.*private\.data', though this process can"):
        list(ds.ignore_errors().with_options(fl.Options(executor="ray")))


def test_a_file_that_nobody_can_see_is_a_bad_element():
    Path("1").write_bytes(b"one")
    assert list(on_ray(lambda x: fl.io.read_file(str(x))).ignore_errors()) == [b"one"]


@pytest.mark.parametrize("imported", ["with the function", "by the function"])
def test_a_package_that_workers_lack_is_not_a_bad_element(imported, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("only_here.py").write_text("def same(x): return x")
    module = importlib.import_module("only_here")
    Path("only_here.py").unlink()
    function = module.same if imported == "with the function" else lambda x: __import__("only_here").same(x)
    with pytest.raises(fl.WorkerError, match=r"lacks a package \(No module named 'only_here'\)"):
        list(on_ray(function).ignore_errors())
    del sys.modules["only_here"]


@contextmanager
def stalled_on_both_nodes():
    def stall(x):
        Path(f"{os.getpid()}.pid").touch()
        time.sleep(3600)

    with ThreadPoolExecutor() as reader, iter(fl.Dataset.range(99).map(stall, 4, executor="ray")) as iterator:
        reader.submit(list, iterator)
        eventually(lambda: len(list(Path().glob("*.pid"))) == 2)
        yield [int(path.stem) for path in Path().glob("*.pid")]


@pytest.mark.filterwarnings("ignore:No task of:RuntimeWarning")
def test_slow_tasks_are_heard_from_and_closing_cancels_them(monkeypatch):
    monkeypatch.setattr(cluster_link, "_WARNING_SECONDS", 1)
    with stalled_on_both_nodes() as workers:
        # What keeps the two tasks in the queue from being taken for a shortage of CPUs.
        begun = time.monotonic()
        eventually(lambda: cluster_link.Watchdog.heard > begun)
    eventually(lambda: not any(thread.name.startswith("feedline") for thread in threading.enumerate()))
    eventually(lambda: not any(map(is_running, workers)))
    assert ints(on_ray(abs)) == [0, 1, 2, 3]


def test_a_cluster_with_no_free_cpu_warns_and_waits_until_its_patience_ends(monkeypatch, recwarn):
    import ray

    monkeypatch.setenv("FEEDLINE_RAY_PATIENCE", "soon")
    with pytest.raises(ValueError, match="FEEDLINE_RAY_PATIENCE must be a number"):
        list(on_ray(abs))
    with ThreadPoolExecutor() as reader:
        group = ray.util.placement_group([{"CPU": 1}] * 2)
        try:
            assert group.wait(120)
            eventually(lambda: not ray.available_resources().get("CPU"))
            monkeypatch.setenv("FEEDLINE_RAY_PATIENCE", "1")
            with pytest.raises(fl.WorkerError, match=r"no free CPU \(2 in all\)"):
                list(on_ray(abs).ignore_errors())
            monkeypatch.delenv("FEEDLINE_RAY_PATIENCE")
            monkeypatch.setattr(cluster_link, "_WARNING_SECONDS", 0.2)
            waiting = reader.submit(ints, on_ray(abs))
            eventually(lambda: any("no free CPU" in str(warning.message) for warning in recwarn))
        finally:
            ray.util.remove_placement_group(group)
        assert waiting.result() == [0, 1, 2, 3]


def test_a_killed_worker_costs_no_element():
    def die_once(number):
        if number == 50 and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert contents(records("ray", die_once)) == contents(records("thread"))
    assert Path("died").exists()


def test_an_element_that_keeps_killing_workers_is_named():
    found, error = until_error(on_ray(lambda x: os._exit(1) if x == 3 else x).batch(2))
    assert np.array(found).tolist() == [[0, 1]]
    assert type(error) is fl.WorkerError
    assert str(error).startswith("Element 3 of map") and "ended 3 Ray workers" in str(error)


def test_workers_that_die_while_loading_blame_no_element():
    class Poison:
        def __reduce__(self):
            return os._exit, (1,)

    poison = Poison()
    with pytest.raises(fl.WorkerError, match="end before they get an element"):
        list(on_ray(lambda x: poison, 1).ignore_errors())


def test_two_ranks_share_the_cluster(cluster, tmp_path):
    script = """
        ds = fl.Dataset.range(40).shuffle(seed=1).map(lambda x: x * 2, fl.AUTOTUNE, executor="ray")
        print(json.dumps(list(map(int, ds.distribute(rank=int(sys.argv[1]), world_size=2)))))
        unfinished = iter(ds.repeat().prefetch(10**6))  # Tasks are still in flight when the program ends.
        next(unfinished)
    """
    ranks = [start_script(tmp_path, script, rank, env=os.environ | {"RAY_ADDRESS": cluster.address}) for rank in (0, 1)]
    local = fl.Dataset.range(40)
    for rank, process in enumerate(ranks):
        out, err = process.communicate()
        assert process.returncode == 0 and "Traceback" not in err, err
        assert json.loads(out) == ints(local.shuffle(seed=1).map(lambda x: x * 2).distribute(rank=rank, world_size=2))


def test_workers_that_lack_feedline_say_so(cluster, tmp_path):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.modules['feedline'] = None")
    script = """
        import ray
        ray.init(sys.argv[1], runtime_env={"env_vars": {"PYTHONPATH": os.path.abspath("site")}})
        try:
            list(fl.Dataset.range(1).map(abs, 1, executor="ray").ignore_errors())
        except fl.WorkerError as error:
            print(error)
    """
    assert f"lacks feedline {fl.__version__}" in run_script(tmp_path, script, cluster.address)[0]


def test_partitions_read_on_the_workers_and_outlive_them(tmp_path):
    write_numbers(tmp_path / "data", range(3000), num_shards=3)

    def build(executor):
        records = fl.TFRecordDataset(str(tmp_path / "data-*")).shuffle(100, seed=0, blocks=True).repeat()
        pairs = records.map(lambda record: (np.int64(record), np.int64(os.getpid())))
        return pairs.partition(4, executor=executor).batch(50).with_options(fl.Options(ram_budget=1 << 17))

    expected = [numbers.tolist() for numbers, _ in build("thread").take(90)]
    with iter(build("thread")) as batches:
        found = [numbers.tolist() for numbers, _ in islice(batches, 10)]
        state = batches.state_dict()
    with build("ray").iterate(state=state) as batches:
        workers = set()
        for step, (numbers, pids) in enumerate(islice(batches, 70)):
            found.append(numbers.tolist())
            workers.update(pids.tolist())
            if step == 10:
                os.kill(pids[0], signal.SIGKILL)
        state = batches.state_dict()
    found += [numbers.tolist() for numbers, _ in islice(build("process").iterate(state=state), 10)]
    assert found == expected
    assert len(workers) == 3 and os.getpid() not in workers
    eventually(lambda: not any(map(psutil.pid_exists, workers)))


def test_partitions_outlive_their_node(cluster):
    node = cluster.add_node(num_cpus=1, **NODE)
    cluster.wait_for_nodes()

    def build(executor):
        ds = fl.Dataset.range(6000).shuffle(60, seed=0).partition(6, executor=executor)
        return ds.with_options(fl.Options(ram_budget=1 << 14))

    with iter(build("ray")) as elements:
        found = ints(islice(elements, 600))
        cluster.remove_node(node, allow_graceful=False)
        assert found + ints(elements) == ints(build("thread"))


def test_a_node_that_is_removed_mid_epoch_costs_no_element(cluster):
    """It comes late, since it leaves one node."""

    def stall_the_first_time(number):
        import ray

        if number == 100 and not Path("doomed").is_symlink():
            Path("doomed").symlink_to(ray.get_runtime_context().get_node_id())  # Appears with its content.
            time.sleep(3600)

    with ThreadPoolExecutor() as reader, iter(records("ray", stall_the_first_time)) as iterator:
        batches = reader.submit(contents, iterator)
        eventually(Path("doomed").is_symlink)
        (node,) = (node for node in cluster.worker_nodes if node.node_id == os.readlink("doomed"))
        cluster.remove_node(node, allow_graceful=False)
        assert batches.result() == contents(records("thread"))


def test_a_local_cluster_is_started_outlives_its_first_pass_and_ends_with_the_program(cluster, tmp_path):
    """It comes last, since it ends the shared cluster."""
    stop(cluster)
    script = """
        import psutil
        for _ in range(2):
            assert list(fl.Dataset.range(3).map(abs, 1, executor="ray")) == [0, 1, 2]
        print(os.environ["RAY_USAGE_STATS_ENABLED"], *(child.pid for child in psutil.Process().children()))
    """
    environment = os.environ | {"RAY_ADDRESS": "local"}
    del environment["RAY_USAGE_STATS_ENABLED"]
    statistics, *children = ints(run_script(tmp_path, script, env=environment)[0].split())
    assert statistics == 0 and children
    eventually(lambda: not any(map(is_running, children)))
