"""What launchers and frameworks say about this process's place in its job. No framework is imported."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_TORCH_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE")
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_PMI = ("PMI_RANK", "PMI_SIZE")
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLE = re.compile(rb"(^|\0)(RANK|LOCAL_RANK|OMPI_COMM_WORLD_RANK|PMI_RANK|PMIX_RANK)=")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers its batch, extern and interactive steps from here up.
_USUAL_RANKS_ON_HOST = 8
_counted: list[tuple[Any, int]] = [(None, 1)]


class _Task(NamedTuple):
    """A process that a scheduler started. It is a rank, unless it starts ranks of its own."""

    rank: int
    size: int
    on_host: int | None
    variables: tuple[str, ...]


def find_rank() -> tuple[int, int] | None:
    """Returns the rank and world size, or None outside a job. Raises if a job has several and this one is unknown."""
    # A process group comes first. Environment variables are inherited and may be stale, but collectives use the group.
    if found := _group_rank():
        return found
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    if rank is not None and size is not None:
        return _given_rank(rank, size)
    task = _task()
    if task and size in (None, task.size) and (task.size > 1 or not (rank or _number("LOCAL_RANK"))):
        return task.rank, task.size
    local, node = _number("LOCAL_RANK"), _node()
    if local is not None and size is not None:
        ranks = {node * count + local for count in _node_sizes(size, task)}
        if len(ranks) == 1:
            return ranks.pop(), size
    elif size == 1 and not node:
        return 0, 1
    elif size is None and not (rank or local or node or _number("PMIX_RANK")):
        return None
    raise _unclear("do not say which rank of how many this is", *_TORCH_VARIABLES, "PMIX_RANK")


def known_rank() -> tuple[int, int] | None:
    """Like `find_rank`, but returns None where that would raise."""
    try:
        return find_rank()
    except ValueError:
        return None


def ranks_on_host() -> int:
    """Returns how many ranks share this host.

    If no launcher says, this is an estimate, since asking the other ranks would need a collective call.
    """
    # Every stage calls this as it opens, and decoding the environment each time would double the cost of opening.
    now, (then, count) = (vars(os.environ)["_data"], _group_rank(), _gpus()), _counted[0]
    if now != then:
        count = _count_ranks_on_host()
        _counted[0] = (now[0].copy(), *now[1:]), count
    return count


def _count_ranks_on_host() -> int:
    try:
        task = _task()
    except ValueError:
        task = None
    tasks = task and task.on_host
    with suppress(ValueError):
        if given := _number("LOCAL_WORLD_SIZE"):
            return max(given, tasks or 1)
        _, size = _group_rank() or (0, _number("WORLD_SIZE") or (task.size if task else 1))
        if task and tasks:
            return max(tasks, tasks * size // task.size)
        if size > 1 and os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
            return size
        local = _number("LOCAL_RANK")
        most = max(_likely_ranks_on_host(), (local or 0) + 1)
        return max((count for count in _node_sizes(size, None) if count <= most), default=min(size, most))
    return tasks or 1


def cores_of_launcher() -> int:
    """The cores that this host's ranks had between them before any was pinned, or 0 if that is unknown."""
    with suppress(ValueError, OSError, AttributeError):
        task = _task()
        if task and task.variables == _SRUN:
            return _number("SLURM_CPUS_ON_NODE") or len(os.sched_getaffinity(os.getppid()))
        return len(os.sched_getaffinity(_launcher(os.getpid())))
    return 0


def torch_group() -> Any:
    """`torch.distributed`, if its default group is initialised."""
    torch = sys.modules.get("torch.distributed")
    # Another thread may be halfway through the import.
    return torch if torch and getattr(torch, "is_initialized", bool)() else None


def jax_client() -> Any:
    """The client of JAX's coordination service, if that is initialised."""
    return getattr(getattr(sys.modules.get("jax._src.distributed"), "global_state", None), "client", None)


def _group_rank() -> tuple[int, int] | None:
    torch = torch_group()
    if jax_client() and not (torch and torch.get_world_size() > 1):
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    return (torch.get_rank(), torch.get_world_size()) if torch else None


def _unclear(problem: str, *names: str) -> ValueError:
    found = ", ".join(f"{name}={os.environ[name]!r}" for name in names if name in os.environ)
    return ValueError(
        f"The launcher's variables ({found}) {problem}. Pass rank and world_size to distribute(), or initialise "
        "torch.distributed or JAX before iterating. For a process that works alone, set RANK=0 and WORLD_SIZE=1."
    )


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text in ("", "-1"):  # Training scripts use -1 for "not distributed".
        return None
    if not text.isdecimal():
        raise _unclear("must be whole numbers", name)
    return int(text)


def _node() -> int:
    return _number("NODE_RANK") or _number("GROUP_RANK") or 0


def _given_rank(rank: int, size: int) -> tuple[int, int]:
    if rank >= size:
        raise _unclear("put the rank outside the job", "RANK", "WORLD_SIZE")
    # torchrun sets all of its variables afresh. Otherwise RANK may be one value that many processes inherited.
    if size > 1 and "TORCHELASTIC_RUN_ID" not in os.environ:
        if (_number("LOCAL_RANK") or 0) > rank and "NODE_RANK" in os.environ:
            raise _unclear("contradict each other", *_TORCH_VARIABLES)
        task = _task()
        if task and task.size == size and task.rank and not rank:
            raise _unclear("contradict each other", "RANK", "WORLD_SIZE", *task.variables)
    return rank, size


def _node_sizes(size: int, task: _Task | None) -> list[int]:
    """Returns the possible numbers of ranks a node. Lightning puts the same number on each, and does not export it."""
    local, node = _number("LOCAL_RANK") or 0, _node()
    given = _number("LOCAL_WORLD_SIZE") or (size // task.size if task and task.size > 1 else None)
    counts = [given] if given else range(1, size + 1)
    return [count for count in counts if count > local and size % count == 0 and (node + 1) * count <= size]


def _task() -> _Task | None:
    """Returns this process's task as its scheduler describes it, or None.

    The innermost scheduler is checked first: mpirun starts its daemons with srun, and ranks inherit their variables.
    """
    if task := _tensorflow_task() or _read_task(_OPEN_MPI, _number("OMPI_COMM_WORLD_LOCAL_SIZE")):
        return task
    if on_host := _number("MPI_LOCALNRANKS"):
        return _read_task(_PMI, on_host)
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun sets the step's variables.
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        return None if _in_slurm_shell() else _read_task(_SRUN, _slurm_tasks_on_host())
    return _read_task(_PMI, _number("PMI_LOCAL_SIZE"))


def _read_task(names: tuple[str, str], on_host: int | None) -> _Task | None:
    rank, size = map(_number, names)
    if not rank and size is None:
        return None
    if rank is None or size is None or rank >= size:
        raise _unclear("do not say which rank of how many this is", *names)
    return _Task(rank, size, on_host, names)


def _tensorflow_task() -> _Task | None:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster") or {}
        trainers = [(kind, k) for kind in ("chief", "master", "worker") for k in range(len(cluster.get(kind, ())))]
        if not trainers:
            return None
        if len(trainers) == 1 or config["task"]["type"] in ("evaluator", "ps"):
            return _Task(0, 1, 1, ("TF_CONFIG",))
        rank = trainers.index((config["task"]["type"], int(config["task"].get("index", 0))))
        hosts = [cluster[kind][k].rsplit(":", 1)[0] for kind, k in trainers]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _unclear("do not name a task of a cluster", "TF_CONFIG") from None
    return _Task(rank, len(trainers), hosts.count(hosts[rank]), ("TF_CONFIG",))


def _in_slurm_shell() -> bool:
    """Whether this process was started by hand in a Slurm step's terminal, so that no other task runs the program."""
    step = os.environ.get("SLURM_STEP_ID", "")
    if step and not (step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP):
        return True
    task = _number("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID") or task == os.getpid():
        return False
    # An srun from that terminal inherits SLURM_PTY_PORT, but its tasks read from pipes.
    try:
        return os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    except OSError:
        return True


def _slurm_tasks_on_host() -> int | None:
    """Returns this node's count of tasks. Slurm writes "2(x3),1" for three nodes with two tasks and one with one."""
    node = _number("SLURM_NODEID") or 0
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return None


def _likely_ranks_on_host() -> int:
    if jax_client() and not torch_group():
        return _gpus() // int(sys.modules["jax"].local_device_count())
    # Launchers that give each rank its own container set RANK and no LOCAL_RANK.
    return _gpus() or (1 if "RANK" in os.environ and "LOCAL_RANK" not in os.environ else _USUAL_RANKS_ON_HOST)


@cache
def _gpus() -> int:
    """Counts the GPUs by their device files, since asking a framework would initialise CUDA."""
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


@cache
def _launcher(pid: int) -> int:
    """Returns the nearest process, from `pid` upwards, that did not start as a rank. This skips a pinned wrapper."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        pid = multiprocessing.parent_process().pid
    with suppress(OSError):
        while _RANK_VARIABLE.search(Path(f"/proc/{pid}/environ").read_bytes()):
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if not parent:
                break
            pid = parent
    return pid
