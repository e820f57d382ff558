import json
import os
import subprocess
import sys

import pytest

from feedline.engine import launchers
from feedline.engine.launchers import find_rank, known_rank, ranks_on_host

BATCH = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_NTASKS_PER_NODE=4 SLURM_TASKS_PER_NODE=4(x2)"
SRUN = f"{BATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=7 SLURM_STEP_TASKS_PER_NODE=2(x3),1"
TASK_A_NODE = f"{SRUN} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_PROCID=1 SLURM_NODEID=1"
TORCHRUN = "TORCHELASTIC_RUN_ID=a RANK=6 WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 GROUP_RANK=1"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=3"


def tf_config(kind, index):
    cluster = {"chief": ["a:1"], "worker": ["a:2", "b:1"], "ps": ["a:3"], "evaluator": ["c:1"]}
    return "TF_CONFIG=" + json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}}).replace(" ", "")


@pytest.fixture
def launch(monkeypatch):
    def set_variables(text):
        for pair in text.split():
            monkeypatch.setenv(*pair.split("=", 1))

    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "PMI", "MPI_", "MASTER_")) or name.endswith(("RANK", "WORLD_SIZE")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(launchers, "_gpus", lambda: 0)
    return set_variables


@pytest.mark.parametrize(
    ("variables", "rank", "on_host"),
    [
        ("", None, 1),
        ("RANK= LOCAL_RANK=-1 TF_CONFIG={}", None, 1),
        ("RANK=1 WORLD_SIZE=3", (1, 3), 1),
        (TORCHRUN, (6, 8), 4),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", (1, 2), 2),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=16 MASTER_ADDR=127.0.0.1", (1, 16), 16),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=64", (1, 64), 8),
        ("LOCAL_RANK=3 NODE_RANK=1 WORLD_SIZE=8", (7, 8), 4),
        ("LOCAL_RANK=0 NODE_RANK=1 WORLD_SIZE=8 LOCAL_WORLD_SIZE=2", (2, 8), 2),
        (BATCH, None, 1),
        (f"{BATCH} LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", (1, 2), 2),
        (f"{SRUN} SLURM_PROCID=5 SLURM_NODEID=2", (5, 7), 2),
        (f"{SRUN} SLURM_PROCID=6 SLURM_NODEID=3 PMIX_RANK=6", (6, 7), 1),
        (f"{SRUN} SLURM_PROCID=3 SLURM_NODEID=1 WORLD_SIZE=7 LOCAL_RANK=1", (3, 7), 2),
        (f"{SRUN} SLURM_PROCID=3 RANK=0 WORLD_SIZE=1", (0, 1), 2),
        (f"{SRUN} SLURM_STEP_ID=4294967290", None, 1),
        (f"{SRUN} SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=7", None, 1),
        (f"{SRUN} SLURM_PTY_PORT=1 SLURM_PROCID=1", (1, 7), 2),
        (f"{TASK_A_NODE} {TORCHRUN}", (6, 8), 4),
        (f"{TASK_A_NODE} LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8", (5, 8), 4),
        (f"{TASK_A_NODE} {OPEN_MPI}", (5, 6), 3),
        (f"{TASK_A_NODE} PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=2", (3, 4), 2),
        ("PMI_RANK=1 PMI_SIZE=2", (1, 2), 2),
        (tf_config("chief", 0), (0, 3), 2),
        (tf_config("worker", 1), (2, 3), 1),
        (tf_config("evaluator", 0), (0, 1), 1),
        (tf_config("ps", 0), (0, 1), 1),
    ],
)
def test_each_launcher_gives_the_rank_and_the_ranks_on_the_host(launch, variables, rank, on_host):
    launch(variables)
    assert (find_rank(), known_rank(), ranks_on_host()) == (rank, rank, on_host)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ("RANK=one WORLD_SIZE=2", "RANK='one'"),
        ("RANK=0 WORLD_SIZE=x", "WORLD_SIZE='x'"),
        ("RANK=2 WORLD_SIZE=2", "RANK='2'"),
        ("RANK=1", "RANK='1'"),
        ("WORLD_SIZE=2", "WORLD_SIZE='2'"),
        ("WORLD_SIZE=0", "WORLD_SIZE='0'"),
        ("LOCAL_RANK=1", "LOCAL_RANK='1'"),
        ("NODE_RANK=1", "NODE_RANK='1'"),
        ("LOCAL_RANK=0 NODE_RANK=1 WORLD_SIZE=8", "NODE_RANK='1'"),
        ("RANK=0 LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=8", "LOCAL_RANK='1'"),
        (f"{SRUN} SLURM_PROCID=3 RANK=0 WORLD_SIZE=7", "SLURM_PROCID='3'"),
        ("PMIX_RANK=1", "PMIX_RANK='1'"),
        ("OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_SIZE='2'"),
        ("TF_CONFIG={", "TF_CONFIG"),
        ("TF_CONFIG=[]", "TF_CONFIG"),
        (tf_config("worker", 2), "TF_CONFIG"),
    ],
)
def test_unclear_variables_are_named_and_do_not_break_budgets(launch, variables, named):
    launch(variables)
    with pytest.raises(ValueError, match=f"{named}.*Pass rank and world_size"):
        find_rank()
    assert known_rank() is None
    assert ranks_on_host() >= 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_terminal_tells_a_slurm_shell_from_an_srun_started_in_it(launch):
    ends = os.openpty()
    for stdin, rank in (ends[1], None), (subprocess.PIPE, (0, 7)):
        with subprocess.Popen(["cat"], stdin=stdin) as task:
            try:
                launch(f"{SRUN} SLURM_PTY_PORT=1 SLURM_TASK_PID={task.pid}")
                assert find_rank() == rank
            finally:
                task.kill()
    for end in ends:
        os.close(end)


def test_a_step_has_the_cores_that_slurm_gave_it(launch):
    launch(f"{SRUN} SLURM_CPUS_ON_NODE=24")
    assert launchers.cores_of_launcher() == 24


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs cores to pin")
@pytest.mark.parametrize("pinned", ["rank", "launcher"])
def test_the_launchers_cores_are_found_past_a_wrapper_script(launch, pinned):
    cores = os.sched_getaffinity(0)
    pin = f"taskset -c {min(cores)}"
    code = "from feedline.engine.launchers import cores_of_launcher; print(cores_of_launcher())"
    # The `exit` keeps each shell from replacing itself with its command.
    launcher = f"""LOCAL_RANK=1 {pin} sh -c '"$0" -c "$1"; exit' "$0" "$1"; exit"""
    command = [*(pin.split() if pinned == "launcher" else ()), "sh", "-c", launcher, sys.executable, code]
    assert int(subprocess.check_output(command)) == (1 if pinned == "launcher" else len(cores))


@pytest.mark.interop
def test_an_initialised_group_outranks_variables(launch, monkeypatch):
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=9, world_size=32)
    try:
        assert (find_rank(), ranks_on_host()) == ((9, 32), 8)
        monkeypatch.setattr(launchers, "_gpus", lambda: 4)
        assert ranks_on_host() == 4
        launch(f"{TASK_A_NODE} RANK=1 WORLD_SIZE=2")
        assert (find_rank(), ranks_on_host()) == ((9, 32), 16)
    finally:
        dist.destroy_process_group()
