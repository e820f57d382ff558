import os
import socket
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from tests.support import run_script, start_script

pytestmark = pytest.mark.interop


def on_cpus(count):
    return {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


def test_numbers_become_arrays_and_a_state_counts_what_was_delivered():
    import jax

    def loader():
        return fl.Dataset.range(8).map(lambda n: {"n": n, "name": b"%d" % n}).batch(2).to_jax()

    first, resumed = loader(), loader()
    head = list(islice(first, 1))
    resumed.load_state_dict(first.state_dict())
    batches = [*head, *resumed]
    assert all(isinstance(batch["n"], jax.Array) and batch["name"].dtype == object for batch in batches)
    assert np.concatenate([batch["n"] for batch in batches]).tolist() == list(range(8))


def test_integers_are_never_cut_to_32_bits():
    import jax

    loader = fl.Dataset.from_tensors([2**40]).to_jax()
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        list(loader)
    with jax.enable_x64(True):
        assert [batch.tolist() for batch in loader] == [[2**40]]


def test_a_sharding_that_cannot_be_used_is_refused():
    import jax

    with pytest.raises(TypeError, match="NamedSharding"):
        fl.Dataset.range(1).to_jax(jax.sharding.PartitionSpec("data"))
    with pytest.raises(ValueError, match="differ in structure"):
        list(fl.Dataset.from_tensors({"x": 1}).to_jax({"y": None}))


def test_sharding_over_devices(tmp_path):
    script = """
        import jax, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        devices = jax.devices()
        by_row = NamedSharding(Mesh(devices, "data"), PartitionSpec("data"))
        ds = fl.Dataset.from_tensors({"x": np.arange(4), "more": (0.5, "text", fl.Ragged([1, 2, 3], [0, 1, 3]))})
        (batch,) = ds.to_jax(by_row)
        assert [shard.data.tolist() for shard in batch["x"].addressable_shards] == [[0, 1], [2, 3]]
        scalar, text, ragged = batch["more"]
        assert scalar.is_fully_replicated and text == "text" and ragged.values.devices() == set(devices)
        (batch,) = ds.to_jax({"more": devices[1], "x": by_row})
        assert batch["x"].sharding == by_row and batch["more"][0].devices() == {devices[1]}
        with jax.default_device(devices[1]):
            assert next(iter(ds.to_jax()))["x"].devices() == {devices[1]}
        with pytest.raises(ValueError, match="drop_remainder"):
            list(fl.Dataset.range(3).batch(2).to_jax(by_row))
        print("checked")
    """
    assert run_script(tmp_path, script, env=on_cpus(2))[0] == "checked\n"


def test_the_batches_of_two_processes_make_one_global_array(tmp_path):
    script = """
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_cpu_collectives_implementation", None)
        address = sys.argv[1]
        jax.distributed.initialize(
            address, 2, int(sys.argv[2]), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
        by_row = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
        (batch,) = fl.Dataset.range(4).distribute().batch(2).to_jax(by_row)
        print(batch.shape, batch.addressable_data(0))
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    ranks = [start_script(tmp_path, script, address, rank, env=on_cpus(1)) for rank in range(2)]
    outputs = [rank.communicate() for rank in ranks]
    assert [out for out, _ in outputs] == ["(4,) [0 2]\n", "(4,) [1 3]\n"], outputs
