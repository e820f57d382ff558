"""Real jobs on loopback: `python jobs.py JOB WORLD PORT`. Each rank writes what it saw to a file of its own."""

import gc
import json
import os
import random
import signal
import sys
import threading
import traceback
import warnings
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl

STEPS, SAVED_AT, GLOBAL_BATCH = 14, 5, 32
decoded = []


def is_clean(document):
    return not document["text"].startswith("spam")


def tokenize(documents):
    decoded.extend(documents["text"])
    return {"input_ids": [[int(word) for word in text.split()] for text in documents["text"]]}


def pretraining():
    web = fl.ParquetDataset("web/*.parquet", ["text"]).shuffle(1000, seed=0, blocks=True).repeat()
    code = fl.JsonDataset("code/*.jsonl.zst", ["text"]).shuffle(1000, seed=1, blocks=True).repeat()
    mixed = fl.Dataset.sample_from_datasets([web, code], [0.8, 0.2], seed=0)
    return mixed.filter(is_clean).map(tokenize, fl.AUTOTUNE, batched=16).pack(24, split=True).partition(16)


def rows(batch):
    return np.asarray(batch["input_ids"]).tolist()


def write_corpus(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    from feedline.testing.formats import _zstandard

    texts = [("spam " if k % 9 == 0 else "") + " ".join([str(k)] * (1 + k % 11)) for k in range(3000)]
    for name in "web", "code":
        (folder / name).mkdir()
    for k in range(5):
        pq.write_table(pa.table({"text": texts[:2400][k::5]}), folder / f"web/{k}.parquet", row_group_size=50)
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts[2400:][k::5])
        (folder / f"code/{k}.jsonl.zst").write_bytes(_zstandard(lines.encode()))


def train(rank, world, make_loader, synchronise):
    """The first run is killed two steps after rank 0 alone has saved its state."""
    loader, state = make_loader(pretraining().distribute().batch(GLOBAL_BATCH // world).take(STEPS)), Path("state.json")
    if resumed := state.exists():
        loader.load_state_dict(json.loads(state.read_text()))
    synchronise()
    seen = []
    for step, batch in enumerate(loader, 1):
        seen.append(rows(batch))
        Path(f"train-{world}-{resumed}-{rank}.json").write_text(json.dumps(seen))
        synchronise()
        if not resumed and step == SAVED_AT and rank == 0:
            state.write_text(json.dumps(loader.state_dict()))
        if not resumed and step == SAVED_AT + 2:
            synchronise()
            os.kill(os.getpid(), signal.SIGKILL)


def numbered(count=103):
    return fl.Dataset.range(count).map(lambda x: {"x": x})


def is_kept(row):
    return row["x"] % 3 == 0 or row["x"] % 2 == 0


UNEVEN = {
    "partitions": lambda how: numbered().filter(is_kept).partition(5).distribute(remainder=how).batch(4),
    "filter": lambda how: numbered().distribute(remainder=how).filter(is_kept).batch(4),
    "errors": lambda how: (
        numbered().distribute(remainder=how).map(lambda row: 1 // int(is_kept(row)) and row).ignore_errors().batch(4)
    ),
    "buckets": lambda how: (
        numbered()
        .distribute(remainder=how)
        .filter(is_kept)
        .bucket_by_sequence_length(lambda row: row["x"] % 4, [1, 2], [3, 4, 5])
    ),
    "pack": lambda how: (
        numbered()
        .distribute(remainder=how)
        .filter(is_kept)
        .map(lambda row: row | {"x": np.full(1 + row["x"] % 2, row["x"])})
        .pack(3, pad_value=-1)
        .batch(2)
    ),
    "an empty rank": lambda how: numbered().distribute(remainder=how).filter(lambda row: row["x"] % 2 == 0).batch(4),
}


def real_values(batch):
    values = np.asarray(batch["x"])
    values = values[np.asarray(batch["mask"])] if "mask" in batch else values
    if "x_positions" in batch:
        first = np.asarray(batch["x_positions"]) == 0
        values = values[first[np.asarray(batch["mask"])] if "mask" in batch else first]
    return [int(x) for x in values.ravel() if x >= 0]


def uneven(rank, world, make_loader, synchronise):
    found = {}
    for name, build in UNEVEN.items():
        for how in "drop", "pad", "wrap":
            loader, steps = make_loader(build(how)), []
            if rank == 0:
                next(iter(loader))  # A look on one rank must not wait for the others.
            try:
                for batch in loader:
                    steps.append(real_values(batch))
                    if name != "an empty rank" or how != "drop":
                        synchronise()
                counts = [stage.counts for stage in loader.report().stages if stage.kind == "distribute"]
                found[f"{name} {how}"] = steps, counts[0].get("dropped", 0)
            except ValueError as error:
                found[f"{name} {how}"] = str(error)
            synchronise()
    # A state from the last steps, when one rank is past its end, resumes on all.
    for how in "drop", "pad", "wrap":
        loader = make_loader(UNEVEN["filter"](how))
        for step, _ in enumerate(loader, 1):
            synchronise()
            if step == (7 if how == "drop" else 11) and rank == 0:
                Path("late.json").write_text(json.dumps(loader.state_dict()))
        synchronise()
        loader.load_state_dict(json.loads(Path("late.json").read_text()))
        found[f"{how} resumed"] = [real_values(batch) for batch in loader]
        synchronise()
    Path(f"uneven-{rank}.json").write_text(json.dumps(found))


class Pair(NamedTuple):
    number: int
    filling: np.ndarray


def with_lengths(lengths):
    world = len(lengths)
    return fl.Dataset.range(world * max(lengths)).distribute().filter(lambda x: x // world < lengths[x % world])


def lopsided(lengths):
    """The same elements, but each can be read only once."""
    seen = set()
    return with_lengths(lengths).filter(lambda x: x not in seen and not seen.add(x))


def lengths_of(world):
    rng = np.random.default_rng(0)
    return [[1] * (world - 1) + [3 * world + 2], [30] + [2] * (world - 1), *rng.integers(1, 14, (4, world)).tolist()]


def steps_and_states(loader, rank, synchronise):
    """Only rank 0 saves, and the other ranks get its states through a file."""
    steps, states = [], []
    for batch in loader:
        steps.append(np.asarray(batch).tolist())
        synchronise()
        if rank == 0:
            states.append(loader.state_dict())
    if rank == 0:
        Path("states.json").write_text(json.dumps(states))
    synchronise()
    states = json.loads(Path("states.json").read_text())
    synchronise()
    return steps, states


def resumed_from(state, loader, synchronise):
    loader.load_state_dict(state)
    return [np.asarray(batch).tolist() for batch in loader if not synchronise()]


def partitioned(batch_size):
    return fl.Dataset.range(200).filter(lambda x: x < 90 or x % 4 == 0).partition(5).distribute().batch(batch_size)


def batches_in(store):
    return [key for key in store.list_keys() if "/part/" in key or "/batch/" in key]


def raising_at(bad):
    return lambda x: {}["planted"] if x == bad else x


def jitter(x):
    """With the global generator, it runs only while the loop waits for a batch."""
    return x + random.random() / 2


def handing_over(rank, world, make_loader, synchronise):
    import torch.distributed as dist

    found = {"epochs": []}
    for lengths in lengths_of(world):
        steps, states = steps_and_states(make_loader(with_lengths(lengths)), rank, synchronise)
        resumed = [resumed_from(state, make_loader(with_lengths(lengths)), synchronise) for state in states]
        found["epochs"].append([steps, resumed, [int(x) for x in make_loader(lopsided(lengths))]])
    found["partitions"], states = steps_and_states(make_loader(partitioned(3)), rank, synchronise)
    Path(f"handed-states-{rank}.json").write_text(json.dumps(states))

    store, lengths = dist.distributed_c10d._get_default_store(), [2 * world + 1] + [1] * (world - 1)
    large = lopsided(lengths).map(lambda x: Pair(x, np.full(9 << 20, x, np.uint8)))
    found["large"] = [[type(x) is Pair, int(x.number), x.filling.unique().tolist()] for x in make_loader(large)]
    synchronise()
    found["left in the store"] = batches_in(store)
    synchronise()
    loader = make_loader(with_lengths([20 * world] + [1] * (world - 1)))
    for steps in 2, 3, 2, None:
        for _ in islice(loader, steps):
            synchronise()
    synchronise()
    found["left in the store"] += batches_in(store)
    del loader
    for _ in range(4):  # A loader has three iterators, and each one's finalizer holds the next.
        gc.collect()
    found["iterators left"] = sum(type(each) is fl.Iterator for each in gc.get_objects())
    synchronise()

    failing = {f"raises at {bad}": lopsided(lengths).map(raising_at(bad * world)) for bad in range(6)}
    for name, ds in {"unpicklable": lopsided(lengths).map(lambda x: threading.Lock()), **failing}.items():
        with pytest.raises((KeyError, fl.WorkerError)) as caught:
            list(make_loader(ds))
        found[name] = repr(caught.value)
        synchronise()

    found["none"] = list(make_loader(lopsided(lengths).map(lambda x: None)))
    found["drawing"] = [int(x) for x in make_loader(lopsided(lengths).map(jitter)) if not synchronise()]
    loader = make_loader(with_lengths(lengths))
    next(iter(loader))
    found["states after a peek"] = len(loader.state_dict()["iterator"]["by_rank"])
    Path(f"handed-{rank}.json").write_text(json.dumps(found))


def on_fewer_ranks(rank, world, make_loader, synchronise):
    states = json.loads(Path("handed-states-0.json").read_text())
    found = [resumed_from(state, make_loader(partitioned(1)), synchronise) for state in states]
    Path(f"fewer-{rank}.json").write_text(json.dumps(found))


def replicas(rank, world, make_loader, synchronise):
    """Hosts 0 and 1 hold one half of each batch, and hosts 2 and 3 the other."""
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    sharding = NamedSharding(Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model")), PartitionSpec("data"))
    loader = lopsided([3, 17]).batch(1).to_jax(sharding)
    found = [int(batch.addressable_data(0)[0]) for batch in loader if not synchronise()]
    Path(f"replicas-{rank}.json").write_text(json.dumps(found))


def one_state(rank, world, make_loader, synchronise):
    import torch.distributed.checkpoint as dcp

    def build():
        counted = fl.Dataset.range(10**9).distribute().map(lambda x: decoded.append(x) or x)
        return make_loader(counted.filter(lambda x: x % 3 and x % (5 + x % 2)).batch(8))

    loader = build()
    batches = iter(loader)
    for _ in islice(batches, 3000):
        pass
    synchronise()
    if rank == 0:
        Path("one.json").write_text(json.dumps(loader.state_dict()))
    dcp.save({"loader": loader}, checkpoint_id="dcp")
    expected = next(batches).tolist()
    batches.close()
    found = []
    for load in (
        lambda new: new.load_state_dict(json.loads(Path("one.json").read_text())),
        lambda new: dcp.load({"loader": new}, checkpoint_id="dcp"),
    ):
        load(resumed := build())
        decoded.clear()
        found.append([next(iter(resumed)).tolist() == expected, len(decoded)])
    if rank == 0:  # Alone, with nobody to answer.
        alone = build()
        batches = iter(alone)
        next(batches)
        found.append(len(alone.state_dict()["iterator"]["by_rank"]))
        batches.close()
    synchronise()
    Path(f"one-{rank}.json").write_text(json.dumps(found))


def run_torch(jobs, rank, world, port):
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=world)
    for job in jobs:
        job(rank, world, fl.Dataset.to_torch, dist.barrier)
    dist.barrier()


def run_jax(jobs, rank, world, port):
    import jax
    from jax.experimental.multihost_utils import sync_global_devices
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, world, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))

    class Local:
        """This host's rows of each global batch."""

        def __init__(self, ds):
            self.loader = ds.to_jax(sharding)

        def __getattr__(self, name):
            return getattr(self.loader, name)

        def __iter__(self):
            for batch in self.loader:
                assert len({len(leaf) for leaf in batch.values()}) == 1
                yield {key: leaf.addressable_data(0) for key, leaf in batch.items()}

    for name in "errors", "buckets", "pack":
        del UNEVEN[name]
    for job in jobs:
        job(rank, world, Local, lambda: sync_global_devices("step"))
    jax.distributed.shutdown()


def main(framework, names, world, port):
    """The ranks are forked, since importing a framework in each would take most of the time."""
    warnings.simplefilter("error", fl.PipelineWarning)
    if framework == "torch":
        import torch.distributed.checkpoint  # noqa: F401
    import pyarrow.parquet  # noqa: F401

    children = []
    for rank in range(world):
        if not (child := os.fork()):
            try:
                {"torch": run_torch, "jax": run_jax}[framework]([globals()[name] for name in names], rank, world, port)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(child)
    for _ in children:
        if os.waitstatus_to_exitcode(os.wait()[1]) not in (0, -signal.SIGKILL):
            sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2].split(","), int(sys.argv[3]), sys.argv[4])
