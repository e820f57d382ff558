"""Each module registers its contestants. They import their library when called, so a process holds only one."""

from benchmarks.workloads import functions, images, memory, records

__all__ = ["functions", "images", "memory", "records"]
