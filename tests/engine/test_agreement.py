import json
import os
import socket
import subprocess

import pytest

from feedline.engine.agreement import begin
from tests.support import start_script

# `meet` orders the ranks through files, because a collective would move the sequence number.
SCENARIOS = """
from feedline.engine import agreement, store as feedline_store
rank, address, found = int(sys.argv[1]), "127.0.0.1:" + sys.argv[2], {}
agreement._WAIT_SECONDS = 60

def meet(name):
    open(f"{name}.{rank}", "w").close()
    while not os.path.exists(f"{name}.{1 - rank}"):
        time.sleep(0.01)

def start(name, draws="pass 0", recipe=("range(9)",), wait=60):
    agreement._WAIT_SECONDS = wait
    begun = agreement.begin(name, (rank, 2))
    begun.publish(list(recipe), draws)
    return begun

def scenario(function):
    try:
        found[function.__name__] = function(function.__name__)
    except ValueError as error:
        found[function.__name__] = str(error)
    meet(function.__name__)

def common():
    @scenario
    def alike(name):
        for number in range(3):
            start(name, f"pass {number}").check(final=True)

    @scenario
    def recipes(name):
        start(name, recipe=["range(9)", f"take({rank})", f"skip({rank})"])

    @scenario
    def seeds(name):
        start(name, f"seed {rank}")

    @scenario
    def late(name):
        begun = None if rank else start(name, "seed 0", wait=0)
        meet("early")
        try:
            begun = begun or start(name, "seed 1")
        finally:
            meet("published")
        begun.check()

    @scenario
    def speeds(name):
        if rank:
            meet("ahead")
        for number in range(3):
            start(name, f"pass {number}", wait=0).check(final=True)
        if not rank:
            meet("ahead")

    @scenario
    def alone(name):
        for number in range(0 if rank else 3):
            # Only the first pass may wait, or this would never end.
            start(name, f"pass {number}", wait=1e9 if number else 0).check(final=True)

    found["others"] = [agreement.begin("a", ranks) for ranks in [(1 - rank, 2), (rank, 3), (0, 1)]]
"""

TORCH = """
import signal, torch, torch.distributed as dist
listener = int(sys.argv[3]) if rank == 0 else None
store = dist.TCPStore("127.0.0.1", int(sys.argv[2]), 2, rank == 0, master_listen_fd=listener)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
common()

def step():
    dist.all_reduce(torch.zeros(1))

@scenario
def extra_pass(name):
    begun = start(name)
    if rank == 0:
        begun = start(name, "pass 1", wait=0)
    meet("extra")
    begun.check()
    found["before_the_step"] = "quiet"
    step()
    begun.check()

@scenario
def extra_pass_then_barrier(name):
    if rank == 0:
        start(name, wait=0)
    dist.barrier()
    try:
        begun = start(name, f"pass {1 - rank}", wait=0)
    finally:
        meet("barrier")
    begun.check()

@scenario
def extra_pass_then_set_epoch(name):
    if rank == 0:
        start(name, wait=0)
    dist.barrier()
    begun = start(name, "pass 5")
    step()
    begun.check(final=True)

@scenario
def closed_late(name):
    first, _ = start(name), start(name, "pass 1")
    step()
    first.check(final=True)

@scenario
def lengths(name):
    ds = fl.Dataset.range(40).filter(lambda x: x != 3 or rank).distribute()
    elements = iter(ds)
    next(elements), next(elements)
    if not rank:
        list(elements)
    meet("ended")
    list(elements)

@scenario
def backs_off(name):
    begun, keys, get = start(name), [], feedline_store._Torch.get
    feedline_store._Torch.get = lambda store, key: keys.append(key) or get(store, key)
    for _ in range(1000):
        begun.check()
    feedline_store._Torch.get = get
    return len(keys)

@scenario
def forked(name):
    if not (child := os.fork()):
        os._exit(agreement.begin(name, (rank, 2)) is not None)
    return os.waitpid(child, 0)[1]

@scenario
def frozen(name):
    pids = [None, None]
    dist.all_gather_object(pids, os.getpid())
    if rank:
        limit, agreement._STORE_SECONDS = agreement._STORE_SECONDS, 0.1
        os.kill(pids[0], signal.SIGSTOP)
        try:
            while open(f"/proc/{pids[0]}/stat").read().split()[2] != "T":
                time.sleep(0.01)
            start(name, wait=1e9).check(final=True)
        finally:
            os.kill(pids[0], signal.SIGCONT)
        agreement._STORE_SECONDS = limit
        agreement.lost.clear()

begun = start("gone")
meet("leaving")
if rank:
    sys.stdin.read()
    begun.check(final=True)
    found["gone"] = agreement.begin("gone", (rank, 2))
print(json.dumps(found), flush=True)
os._exit(0)
"""

JAX = """
import jax
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)
common()
print(json.dumps(found))
"""


def run_ranks(folder, text, *arguments, **options):
    """Rank 1's input ends once rank 0 has exited."""
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu"}
    ranks = [start_script(folder, SCENARIOS + text, 0, *arguments, env=env, **options)]
    ranks.append(start_script(folder, SCENARIOS + text, 1, *arguments, env=env, stdin=subprocess.PIPE))
    try:
        outputs = [rank.communicate(timeout=120) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], outputs
    assert "TCPStore" not in outputs[1][1]
    return [json.loads(out.splitlines()[-1]) for out, _ in outputs]


def assert_common(found):
    assert found["alike"] is found["speeds"] is found["alone"] is None
    assert found["others"] == [None] * 3
    assert "rank 0: take(0)" in found["recipes"] and "rank 1: take(1)" in found["recipes"]
    assert "skip" not in found["recipes"]
    for name in "seeds", "late":
        assert all(part in found[name] for part in ("rank 0: seed 0", "rank 1: seed 1", "set_epoch", "peek()"))


def test_there_is_nothing_to_agree_on_without_a_group():
    assert begin("a", (0, 2)) is None


@pytest.mark.interop
def test_a_fake_group_has_no_neighbour():
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    try:
        assert begin("a", (1, 2)) is None
    finally:
        dist.destroy_process_group()


@pytest.mark.interop
def test_two_torch_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        first, second = run_ranks(tmp_path, TORCH, port, descriptor, pass_fds=[descriptor])
    for found in first, second:
        assert_common(found)
        assert found["before_the_step"] == "quiet"
        assert "rank 0: pass 1" in found["extra_pass_then_barrier"]
        assert found["extra_pass_then_set_epoch"] is found["closed_late"] is found["frozen"] is None
        assert (found["backs_off"], found["forked"]) == (10, 0)
    assert first["extra_pass"] is None
    assert "rank 1: pass 0\n  rank 0: pass 1" in second["extra_pass"]
    assert second["gone"] is None
    assert first["lengths"] is None and "40 elements on rank 1, and 39 on rank 0" in second["lengths"]


@pytest.mark.interop
def test_two_jax_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for found in run_ranks(tmp_path, JAX, port):
        assert_common(found)
