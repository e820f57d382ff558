import json
import os
import socket

import pytest

from tests.support import start_script

pytestmark = pytest.mark.interop

SCRIPT = """
import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from feedline.engine.launchers import find_rank
from feedline.frameworks.slices import data_rank

rank, address = int(sys.argv[1]), "127.0.0.1:" + sys.argv[2]
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)

def over(layout, *spec):
    return NamedSharding(Mesh(np.array(jax.devices())[np.array(layout)], ("data", "model")), P(*spec))

def ask(sharding):
    try:
        return data_rank(sharding)
    except ValueError as error:
        return str(error)

def rows(sharding):
    number, count = data_rank(sharding)
    array = jax.make_array_from_process_local_data(sharding, np.arange(4) + 4 * number)
    assert array.shape == (4 * count,)
    for shard in array.addressable_shards:
        assert np.array_equal(shard.data, np.arange(4 * count)[shard.index])
    return number, count

grid, local = [[0, 1], [2, 3]], jax.local_devices()[0]
print(json.dumps({
    "rank": find_rank(),
    "split": rows(over(grid, "data")),
    "both axes": rows(over(grid, ("data", "model"))),
    "reversed": rows(over(grid[::-1], "data")),
    "replicas": rows(over(grid, "model")),
    "replicated": rows(over(grid)),
    "interleaved": ask(over(grid, ("model", "data"))),
    "tree": ask({"x": over(grid, "data", None, "model"), "y": (over(grid, "data"), None, local)}),
    "local": [ask(None), ask(local), ask((jax.sharding.SingleDeviceSharding(local), None))],
    "disagree": ask((over(grid, "data"), over(grid))),
    "unequal": ask(over([[0], [1], [2]], "data")),
}))
"""


def test_each_process_supplies_the_rows_that_its_devices_hold(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "RANK": "0", "WORLD_SIZE": "1"}
    processes = [start_script(tmp_path, SCRIPT, rank, port, env=env) for rank in range(2)]
    try:
        outputs = [process.communicate(timeout=120) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    for rank, (out, _) in enumerate(outputs):
        found = json.loads(out.splitlines()[-1])
        assert "different ways" in found.pop("disagree")
        assert "unequal or partly overlapping" in found.pop("unequal")
        assert found == {
            **{name: [rank, 2] for name in ("rank", "split", "both axes", "interleaved", "tree")},
            **{name: [0, 1] for name in ("replicas", "replicated")},
            "reversed": [1 - rank, 2],
            "local": [None] * 3,
        }


def test_hosts_that_share_only_some_rows_are_refused():
    from types import SimpleNamespace
    from unittest.mock import Mock

    from feedline.frameworks.slices import _slice_numbers

    held = [(0, 0), (0, 1), (1, 1), (1, 2)]
    indices = {Mock(process_index=process): (slice(row, row + 1),) for process, row in held}
    with pytest.raises(ValueError, match="partly overlapping"):
        _slice_numbers(SimpleNamespace(device_set=indices, devices_indices_map=lambda shape: indices))
