import os
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline.workers import budget


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_the_tightest_limit_of_a_version_2_group_and_its_parents(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000",
        "sys/fs/cgroup/pod/job/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/memory.max": "max",
        "sys/fs/cgroup/pod/job/memory.max": "4096",
    }
    assert budget.container_limits(tree(tmp_path, files)) == (2.5, 4096)


def test_a_version_1_group_that_is_mounted_as_the_root(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8192",
    }
    assert budget.container_limits(tree(tmp_path, files)) == (0.5, 8192)


def test_ranks_share_a_host_unless_they_are_pinned(monkeypatch):
    alone = budget.ram_budget(fl.Options())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert budget.ram_budget(fl.Options()) == alone // 8
    monkeypatch.setattr(budget, "container_limits", lambda: (np.inf, np.inf))
    for own, launchers, share in (96, 96, 12), (16, 16, 2), (12, 96, 12), (48, 96, 12), (4, 96, 4), (16, 0, 2):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid, count=own: range(count))
        monkeypatch.setattr(budget, "cores_of_launcher", lambda count=launchers: count)
        assert budget.cpu_budget(fl.Options()) == share
    assert budget.cpu_budget(fl.Options(cpu_budget=3)) == 3


def test_a_budget_of_one_core_starts_with_one_thread_for_all_stages():
    threads = set()

    def note(x):
        threads.add(threading.get_ident())
        return x

    list(fl.Dataset.range(5).map(note, fl.AUTOTUNE).map(note, fl.AUTOTUNE).with_options(fl.Options(cpu_budget=1)))
    assert threads == {threading.get_ident()}


def test_a_waiting_function_gets_many_threads_and_keeps_them_for_the_next_pass():
    ds = fl.Dataset.counter().map(lambda x: time.sleep(0.02), fl.AUTOTUNE, executor="thread")
    with iter(ds) as elements:
        while elements.report().stages[1].workers < 100:
            for _ in range(20):
                next(elements)
    with iter(ds) as elements:
        next(elements)
        assert elements.report().stages[1].choices[0].workers > 16


def test_worker_processes_get_one_blas_thread():
    def pools(x):
        import threadpoolctl

        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    assert set(fl.Dataset.range(1).map(pools, 1, executor="process").peek()) == {1}


@pytest.mark.interop
def test_worker_threads_start_no_openmp_team():
    import torch

    before = torch.get_num_threads()
    assert set(fl.Dataset.range(9).map(lambda x: torch.get_num_threads(), 2)) == {1}
    assert torch.get_num_threads() == before
