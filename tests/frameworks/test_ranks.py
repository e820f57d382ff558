"""Jobs of two real ranks on loopback. Launches are slow, so each launcher runs once and the tests share its records."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import feedline as fl
from tests.frameworks import rank_jobs
from tests.frameworks.rank_jobs import BATCH, EPOCHS, SAVED_EPOCH, SAVED_STEPS, SIZE, WORLD, cases
from tests.support import eventually, ints
from tests.workers.test_cluster import isolation

pytestmark = [pytest.mark.interop, pytest.mark.xdist_group("ranks")]

LAUNCHERS = "torchrun", "lightning", "jax", "ray"
PHASES = "first", "resumed"
# The tests may themselves run under a launcher. Without bytecode, each process would compile its framework anew.
DROPPED = (
    "RAY_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "RANK", "LOCAL_", "WORLD_SIZE", "NODE_RANK", "GROUP_RANK", "MASTER_",
    "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI", "TF_CONFIG", "JAX_", "XLA_",
)  # fmt: skip
SETTINGS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps the node on 127.0.0.1.
    "RAY_memory_monitor_refresh_ms": "0",  # Or the memory of other tests could get a worker killed.
    "JAX_PLATFORMS": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def run_together(folder, commands, code=0, **settings):
    """Stops at the first failure, since the other ranks would wait for that one for minutes."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(DROPPED)}
    environment |= SETTINGS | {"HOME": str(folder), "FEEDLINE_CACHE_DIR": str(folder / "cache")} | settings
    log = folder / "log"
    with log.open("w") as output:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output, "start_new_session": True}
        processes = [subprocess.Popen(command, **options) for command in commands]

    def ended():
        codes = [process.poll() for process in processes]
        return bool(set(codes) - {None, code}) or None not in codes

    try:
        eventually(ended, 240)
        assert [process.returncode for process in processes] == [code] * len(processes)
    finally:
        print(log.read_text())
        for process in processes:
            process.terminate()  # torchrun's ranks are outside its group, and it ends them itself.
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def launch(launcher, folder):
    script = [rank_jobs.__file__, launcher, str(folder)]
    if launcher == "ray":
        # Ray's sockets go in this folder, and their paths must be short.
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
            run_together(folder, [[*isolation(), sys.executable, *script]], RAY_TMPDIR=short)
        return
    for phase in PHASES:
        port = free_port()
        if launcher == "torchrun":
            options = [f"--nproc-per-node={WORLD}", "--master-addr=127.0.0.1", f"--master-port={port}"]
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", *options]
            run_together(folder, [[*torchrun, *script, phase]])
        elif launcher == "lightning":
            run_together(folder, [[sys.executable, *script, phase]], MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        else:
            run_together(folder, [[sys.executable, *script, phase, str(host), port] for host in range(WORLD)])


class Records:
    def __init__(self, launcher, folder):
        self.launcher, self.folder = launcher, Path(folder)
        self.first, self.resumed = (
            [json.loads((self.folder / f"{phase}-{rank}.json").read_text()) for rank in range(WORLD)]
            for phase in PHASES
        )

    def streams(self, case, phase="first"):
        """For each rank and epoch, the numbers with their draws."""
        ranks = (rank["epochs"][case] for rank in getattr(self, phase))
        return [[[(number, tuple(draw)) for number, draw, _ in epoch] for epoch in epochs] for epochs in ranks]

    def slices(self, case):
        """The streams, with those of replicas counted once."""
        return self.streams(case)[: 1 if case.endswith("replicas") else WORLD]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Gives a launcher's records. A launch that failed is not tried again."""
    outcomes = {}

    def of(launcher):
        if launcher not in outcomes:
            outcomes[launcher] = None
            launch(launcher, folder := tmp_path_factory.mktemp(launcher))
            outcomes[launcher] = Records(launcher, folder)
        assert outcomes[launcher], "The launch failed in an earlier test."
        return outcomes[launcher]

    return of


each_launcher = pytest.mark.parametrize("launcher", LAUNCHERS)
each_case = pytest.mark.parametrize(("launcher", "case"), [(name, case) for name in LAUNCHERS for case in cases(name)])


@each_case
def test_each_epoch_has_each_element_once_though_rank_0_looks_ahead(records, launcher, case):
    slices = records(launcher).slices(case)
    assert [len(epochs) for epochs in slices] == [EPOCHS] * len(slices)
    orders = [tuple(number for part in parts for number, _ in part) for parts in zip(*slices)]
    assert [sorted(order) for order in orders] == [list(range(SIZE))] * EPOCHS
    assert len(set(orders)) == EPOCHS
    assert {len(epoch) for epochs in slices for epoch in epochs} == {SIZE // len(slices)}


@each_case
def test_no_draw_is_shared_between_ranks_or_epochs(records, launcher, case):
    draws = {draw for epochs in records(launcher).slices(case) for epoch in epochs for _, draw in epoch}
    assert len(draws) == EPOCHS * SIZE


@each_case
def test_fresh_processes_resume_exactly_in_mid_epoch(records, launcher, case):
    found = records(launcher)
    assert len({rank["pid"] for rank in found.first + found.resumed}) == 2 * WORLD
    for whole, resumed in zip(found.streams(case), found.streams(case, "resumed")):
        assert resumed == [whole[SAVED_EPOCH][SAVED_STEPS * BATCH :], *whole[SAVED_EPOCH + 1 :]]


@each_launcher
def test_functions_run_where_their_executor_says(records, launcher):
    for rank in records(launcher).first:
        for case, epochs in rank["epochs"].items():
            executor, pids = case.split("-")[1], {pid for epoch in epochs for _, _, pid in epoch}
            if executor == "thread":
                assert pids == {rank["pid"]}, case
            elif executor != "auto":
                assert rank["pid"] not in pids, case


@each_launcher
def test_seeded_streams_are_the_same_under_every_launcher_and_executor(records, launcher):
    expected = []
    for rank in range(WORLD):
        ds = fl.Dataset.range(SIZE).shuffle(seed=1).distribute(rank, WORLD).random_map(rank_jobs.augment, seed=2)
        passes = (ds.iterate(epoch=epoch) for epoch in range(EPOCHS))
        expected.append([[(int(row["number"]), tuple(ints(row["draw"]))) for row in each] for each in passes])
    for case in cases(launcher):
        if case.startswith("permuted") and not case.endswith("replicas"):
            assert records(launcher).streams(case) == expected, case


@pytest.mark.parametrize("case", [case for case in cases("jax") if case.endswith("replicas")])
def test_jax_hosts_that_hold_replicas_get_the_same_batches(records, case):
    one, other = records("jax").streams(case)
    assert one == other


@each_launcher
def test_ranks_that_disagree_raise(records, launcher):
    errors = [rank["errors"] for rank in records(launcher).first]
    assert [each["nothing"] for each in errors] == [None] * WORLD
    for name, words in ("seed", "shuffle(seed=1)"), ("recipe", "different pipelines"), ("pass", "different passes"):
        # A rank that is far ahead may finish before its neighbour begins. Then only the later one can tell.
        messages = [each[name] for each in errors if each[name]]
        assert messages, name
        assert all(words in message for message in messages)


@each_launcher
def test_ranks_that_save_to_one_folder_make_one_whole_dataset(records, launcher):
    folder = records(launcher).folder
    assert sorted(ints(fl.Dataset.load(folder / "saved-first"))) == list(range(SIZE + 1))
    assert sorted(ints(fl.Dataset.load(folder / "saved"))) == list(range(100, 100 + SIZE + 1))


README_JOB = """
import json, pathlib, torch.distributed
import feedline as fl

torch.distributed.init_process_group("gloo")
spec = {{"x": fl.io.FixedLenFeature([], "int64")}}
{recipe}
loader.load_state_dict(state)
rest, next_epoch = ([batch["x"].tolist() for batch in loader] for _ in range(2))
pathlib.Path(f"{{torch.distributed.get_rank()}}.json").write_text(json.dumps([rest, next_epoch]))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_the_readmes_recipe_divides_the_data_between_ranks(tmp_path):
    blocks = (Path(__file__).parents[2] / "README.md").read_text().split("```")[1::2]
    (recipe,) = (block.removeprefix("python") for block in blocks if ".distribute()" in block)
    (tmp_path / "job.py").write_text(README_JOB.format(recipe=recipe))
    fl.io.write_tfrecords(({"x": n} for n in range(1000)), tmp_path / "train", num_shards=4)
    ranks = [["env", f"RANK={rank}", sys.executable, "job.py"] for rank in range(2)]
    run_together(tmp_path, ranks, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())

    rests, epochs = zip(*(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)))
    assert [len(batches) for batches in rests] == [7, 7]  # The state was saved after the first batch.
    assert [len(batches) for batches in epochs] == [8, 8]
    assert sorted(number for batches in epochs for batch in batches for number in batch) == list(range(1000))
