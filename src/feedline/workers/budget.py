"""This process's share of the host's cores and memory, and who is using it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from feedline.elements.pace import CHUNK_BYTES
from feedline.engine.cursor import Context
from feedline.engine.launchers import cores_of_launcher, ranks_on_host
from feedline.engine.options import Options
from feedline.storage.buffering import LEAST_BYTES

_DEFAULT_MEMORY_SHARE = 0.5
_BUFFERS_EACH = 16
# Fractions of the budget. The rest is for the chunks that stages and the consumer are working on.
_USABLE, _ALWAYS_FOR_READ_AHEAD = 0.7, 0.2


def _group_files(root: Path, controller: str, name: str) -> Iterator[Path]:
    """Yields the file `name` of this process's cgroup and of each one above it, since any may set the limit."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            files = (root / "sys/fs/cgroup" / controller / folder / name for folder in (path, *path.parents))
            yield from filter(os.path.exists, files)


@cache
def container_limits(root: Path = Path("/")) -> tuple[float, float]:
    """The cores and bytes that control groups, of version 1 or 2, allow."""
    quotas = [file.read_text().split() for file in _group_files(root, "", "cpu.max")]
    for file in _group_files(root, "cpu", "cpu.cfs_quota_us"):
        quotas.append([file.read_text().strip(), file.with_name("cpu.cfs_period_us").read_text()])
    files = [*_group_files(root, "", "memory.max"), *_group_files(root, "memory", "memory.limit_in_bytes")]
    sizes = [file.read_text().strip() for file in files]
    return (
        min((int(quota) / int(period) for quota, period in quotas if quota.isdigit()), default=float("inf")),
        min((int(size) for size in sizes if size.isdigit()), default=float("inf")),
    )


def reachable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_budget(options: Options) -> float:
    if options.cpu_budget:
        return options.cpu_budget
    cores, ranks = reachable_cores(), ranks_on_host()
    # A pinned rank sees only its own cores, so divide the cores that the launcher had.
    shared = max(cores, cores_of_launcher()) if ranks > 1 else cores
    return max(1.0, min(cores, shared / ranks, container_limits()[0] / ranks))


def ram_budget(options: Options) -> int:
    if options.ram_budget:
        return int(options.ram_budget)
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min(physical, container_limits()[1]) * _DEFAULT_MEMORY_SHARE / ranks_on_host())


def chunk_bytes(ctx: Context) -> int:
    """Returns the bytes that one buffer may hold.

    A pipeline has several, and shares the budget with other open ones.
    """
    if ctx.crowd == 1:
        return CHUNK_BYTES
    return max(LEAST_BYTES, min(CHUNK_BYTES, ram_budget(ctx.run.options) // (_BUFFERS_EACH * ctx.crowd)))


class Ledger:
    """What all the pipelines of this process use."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()  # A finaliser may give memory back at any moment.
        self.read_ahead = 0
        self.stored = 0  # Bytes in shuffle buffers and memory caches.
        # Threads of stages in a crowd (see `Context.crowd`), which end when they have no work.
        self.passing_threads = 0
        self.cores: dict[int, float] = {}

    def hold(self, read_ahead: int = 0, stored: int = 0, threads: int = 0) -> None:
        with self._lock:
            self.passing_threads += threads
            self.read_ahead += read_ahead
            self.stored += stored

    def may_read_ahead(self, nbytes: int, budget: int) -> bool:
        return self.read_ahead + nbytes <= max(budget * _USABLE - self.stored, budget * _ALWAYS_FOR_READ_AHEAD)

    def may_store(self, nbytes: int, budget: int) -> bool:
        return self.stored + nbytes <= budget * _USABLE

    def cores_used_by_others(self, user: int) -> float:
        return sum(cores for key, cores in list(self.cores.items()) if key != user)


ledger = Ledger()
os.register_at_fork(after_in_child=ledger.reset)
