"""Each module registers its contestants. They import their library when called, so a process holds only one."""

from benchmarks.workloads import (
    advice,
    autotune,
    budgets,
    busy,
    cluster,
    costs,
    files,
    functions,
    images,
    memory,
    partitions,
    pretrain,
    ranks,
    records,
)

__all__ = [
    "advice",
    "autotune",
    "budgets",
    "busy",
    "cluster",
    "costs",
    "files",
    "functions",
    "images",
    "memory",
    "partitions",
    "pretrain",
    "ranks",
    "records",
]
